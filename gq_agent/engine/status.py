"""The numbers that the engine shares with Python. Compiled code reads them at run time."""

import numpy as np

from gq_agent.support.limits import RULE_PARTS

KEPT_REWARDS = 32
SEGMENT = np.dtype([(name, "f8") for name in ("value", "slope", "start", "end")])  # a schedule's current `Segment`

# What all questions have in common.
CLOCK = np.dtype(
    [
        ("steps", "i8"),  # of this run, which the schedules follow
        ("draws", "i8"),  # position in the stream of random numbers for acting
        ("exploration", SEGMENT),  # the behaviour policy's parameter
        ("norm_squared", "f8"),  # the largest ‖φ‖², or the largest so far where that is not known
        ("per_norm", "f8"),  # 1 over that; or 1, while it is 0
    ]
)

# One of a rule's step sizes: its schedule, times its share, and over the largest ‖φ‖² if it is normalized.
RATE = np.dtype([("schedule", SEGMENT), ("share", "f8"), ("normalized", "i8")])

SETTINGS = np.dtype(
    [
        ("gamma", "f8"),
        ("trace_decay", "f8"),
        ("target_parameter", "f8"),
        ("radius", "f8"),  # ∞ for none
        ("rates", RATE, RULE_PARTS),
        ("constants", "f8", RULE_PARTS),
        ("full_beta_share", "f8"),  # see `guard.py`
        ("stepped", "u1", RULE_PARTS),  # for each vector, whether its weights have step sizes of their own
        ("lazy", "u1", RULE_PARTS),  # likewise, whether it is shrunk through its scale
        ("bounded", "?"),
        ("guarded", "?"),
        ("centered", "?"),
        ("tracks_usage", "?"),
    ],
    align=True,
)

# See `guard.py`.
GUARD = np.dtype(
    [
        ("least_reward", "f8"),  # of the steps that went on; each of these four starts at 0
        ("largest_reward", "f8"),
        ("least_last_reward", "f8"),  # of the steps that terminated
        ("largest_last_reward", "f8"),
        ("first_values", "f8"),  # a bound on |Q| under weights that were given
        ("terminations", "i8"),
        ("longest_episode", "i8"),
        ("low", "f8"),  # the bounds, as they were last worked out
        ("high", "f8"),
        ("overshoots", "f8"),  # a count that fades
        ("overshot_at", "i8"),  # in updates
        ("stage", "i8"),  # 1 once the correction has its full strength
        ("diverged_at", "i8"),  # the last update that met a value far out of bounds
        ("diverged_value", "f8"),
    ]
)

# See `centering.py`. The three sums are over the updates since the last review.
CENTERING = np.dtype(
    [
        ("average_reward", "f8"),  # r̄, which is 0 unless γ = 1 and no episode has terminated
        ("started_at", "i8"),  # in updates
        ("due", "i8"),  # the next review, likewise
        ("steps", "f8"),
        ("errors", "f8"),
        ("ends", "f8"),  # of 1 − γ′
        ("first_value", "f8"),  # the Q that those updates began with
        ("levelled", "i8"),  # whether the values have been moved to the rewards' level
        ("rewards", "f8", KEPT_REWARDS),  # a ring of recent ones
    ]
)

QUESTION = np.dtype(
    [
        ("settings", SETTINGS),
        ("updates", "i8"),  # fresh transitions learnt from, over all runs
        ("td_error_sum", "f8"),
        ("scales", "f8", RULE_PARTS),  # a lazy vector is its scale times its stored array
        ("guard", GUARD),
        ("centering", CENTERING),
        ("youth", "f8"),  # of the weights that the last update used; see `step_sizes.py`
        ("skips_rare_paths", "i8"),  # see `rare_paths.py`
        ("met_rare_path", "i8"),
    ],
    align=True,
)

# What a question remembers of one actor's episode.
MEMORY = np.dtype(
    [
        ("trace_size", "u4"),
        ("trace_scale", "f8"),
        ("carried", "f8"),
        ("on_policy", "f8"),  # π(a|s) of its last step, or ρ for state values; where an aid or replay needs that
    ],
    align=True,
)

# One live entry of a trace. `share` is the weight's own share of α when it was last active.
TRACE = np.dtype([("index", "u4"), ("share", "f4"), ("value", "f8")], align=True)
