"""The largest inputs accepted. Each is checked before the memory for it is taken."""

STATES = 10_000_000
ACTIONS = 4_096
TRANSITIONS = 100_000_000  # outcomes of a finite MDP, or rows of a dataset
WEIGHTS = 50_000_000
ARRAY_ENTRIES = 200_000_000  # a user's dense array
DENSE_FEATURES = 65_536  # features active at once
OBSERVATION_VALUES = 8_192
TILED_VALUES = 128  # of an observation, for `Tiles` and `Fourier`
CATEGORIES = 40  # different values in one grid, past which it counts as a photograph
TILINGS = 1_024
TILES = 100_000  # along one dimension
STEPS = 10**15
MAGNITUDE = 1e30  # of a feature, a reward in a model, or a setting
MDP_FILE_BYTES = 32 * 2**20
MDP_FILE_ROWS = 2_000_000  # with lists and "*" written out
MODEL_BYTES = 4 * 2**30  # unpacked
MODEL_JSON_BYTES = 4 * 2**20
SWEEP_RUNS = 1_000_000
SWEEP_SETTINGS = 100_000  # combinations in a grid
SWEEP_POINTS = 100_000_000  # runs × points on a curve
RULE_PARTS = 8  # vectors, rates or constants of one rule
BATCH = 1_000_000  # a count among a rule's constants
REPLAY = 1_000  # replayed updates for each step
BUFFER_BYTES = 256 * 2**20  # of the replay buffer, which forgets its oldest transitions to stay within this
SNAPSHOT_ENTRIES = 10_000_000  # weights × points, of one run
