"""The options that several commands share."""

import ast
from dataclasses import dataclass, fields
from typing import Annotated, Literal

from cyclopts import Parameter

from gq_agent.support.aliases import Options

Many = Annotated[list[str] | None, Parameter(consume_multiple=True, metavar="VALUE")]
Json = Annotated[bool, Parameter(name="--json", help="Print a machine-readable summary.")]
Logdir = Annotated[str, Parameter(help="The folder to write in.")]
Workers = Annotated[int | None, Parameter(help="Processes to run in. By default, one for each core.")]
EnvOptions = Annotated[
    list[str] | None,
    Parameter(
        name="--env-option",
        metavar="KEY=VALUE",
        help="An argument of gymnasium.make, such as max_episode_steps=-1. May be repeated.",
    ),
]
ENV_HELP = "MDP1 to MDP4, Baird, Garnet or another of ours; any Gymnasium id; or a .toml file."
ALGORITHMS = (
    "greedy-gq, qrc, q-learning, double-q, target-q, sarsa, true-online-sarsa, minibatch-greedy-gq, nested-greedy-gq, "
    "vr-greedy-gq; for state values td, tdc, gtd2, tdrc, emphatic-td; or MODULE:CLASS for a rule of your own"
)


_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False, "none": None}


def _value(text: str) -> object:
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except ValueError, SyntaxError:
        return text


def values_by_key(option: str, pairs: list[str] | None) -> dict[str, list]:
    """Each key of a repeated KEY=VALUE option, with all the values that it was given."""
    found: dict[str, list] = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise ValueError(f"Write {option} as KEY=VALUE, not {pair!r}")
        found.setdefault(name.replace("-", "_"), []).append(_value(text))
    return found


def env_arguments(pairs: list[str] | None) -> Options:
    found = values_by_key("--env-option", pairs)
    if repeated := [name for name, values in found.items() if len(values) > 1]:
        raise ValueError(f"--env-option {repeated[0]} takes one value here. For a grid, use sweep.")
    return {name: values[0] for name, values in found.items()}


@Parameter(name="*")
@dataclass
class RunOptions:
    seeds: int = 10
    """How many seeds to run."""
    steps: Annotated[float, Parameter(metavar="N")] = 100_000
    """The length of each run."""
    seed: int = 0
    """The first seed."""
    points: int = 50
    """Points on each curve."""
    workers: Workers = None
    scheduler: Annotated[str | None, Parameter(metavar="ADDRESS")] = None
    """Run on this Dask scheduler's workers."""
    snapshots: bool | None = None
    """Keep θ at every point, even past 64 weights."""
    env_option: EnvOptions = None
    logdir: Logdir = "logs"

    def arguments(self) -> Options:
        same = {name: value for name, value in vars(self).items() if name not in ("seed", "env_option")}
        return same | {"first_seed": self.seed, "progress": True}


@Parameter(name="*", group="Agent settings (defaults come from the environment)")
@dataclass
class AgentOptions:
    features: Many = None
    """one-hot, tiles[:TILINGS[:TILES[:LOW:HIGH]]], fourier[:ORDER[:LOW:HIGH]], subsets[:TILES], objects,
    network[:UNITS,UNITS], or an (S, A, N) array in a .npy file."""
    target_policy: Many = None
    """greedy, epsilon-greedy:EPSILON, softmax:SIGMA or mellowmax:TAU; or a fixed policy to evaluate, as below."""
    behavior_policy: Many = None
    """One of those; explorer:EPSILON; uniform; probabilities such as 0.3,0.7; or an (S, A) array in a .npy file."""
    gamma: Many = None
    """The discount γ."""
    alpha: Many = None
    """θ's step size: a number, linear:START[:END[:FRACTION]], horizon:A for T^-A, or power:A for (1+t)^-A."""
    beta: Many = None
    """ω's step size, likewise. The guard sets it, unless you give it or κ."""
    trace_decay: Many = None
    """λ, from 0 to 1."""
    regularization: Many = None
    """κ. Above 0, this is QRC."""
    theta0: Many = None
    """The first θ: one number for all weights, a list as in --theta0=-1,2, or a .npy file."""
    omega0: Many = None
    """The first ω, likewise."""
    replay: Many = None
    """Replayed updates for each step."""
    centering: Many = None
    """true or false: whether the error that all values share moves them together."""
    action_levels: Many = None
    """How many values each dimension of a Box action is cut into."""
    radius: Many = None
    """Project θ and ω onto the ball of this radius."""
    sampling: Many = None
    """trajectory, or independent."""
    rule_option: Annotated[list[str] | None, Parameter(metavar="KEY=VALUE")] = None
    """One of the rule's own settings, such as batch_size=20. May be repeated."""
    textbook: Annotated[bool | None, Parameter(negative="--no-textbook")] = None
    """Run the rule as published: no bound, step size for each weight, explorer, centring or replay."""
    action_masks: bool | None = None
    """Honour the environment's action masks."""

    def grid(self) -> dict[str, list]:
        from gq_agent.support.notation import from_text

        given = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "rule_option"}
        return values_by_key("--rule-option", self.rule_option) | {
            name: [values]
            if isinstance(values, bool)
            else [_WORDS.get(text.lower(), from_text(text)) for text in values]
            for name, values in given.items()
            if values is not None
        }

    def single(self, several: str = "") -> Options:
        """One value of each setting, except the one named `several`."""
        grid = self.grid()
        for name, values in grid.items():
            if len(values) > 1 and name != several:
                raise ValueError(
                    f"--{name.replace('_', '-')} takes one value here. Write a vector as 1,2; for a grid, use sweep."
                )
        return {name: values if name == several else values[0] for name, values in grid.items()}


@Parameter(name="*", group="The columns of a CSV or Parquet --dataset")
@dataclass
class TableColumns:
    observation: Many = None
    """What was known when deciding."""
    action: str | None = None
    """What was done."""
    reward: str | None = None
    """What that earned."""
    next_observation: Many = None
    """The observation one step later. Without it, rows follow each other in an episode."""
    episode: str | None = None
    """Says which rows belong together. With none, and --ends terminated, each row is one decision."""
    step: str | None = None
    """Numbers or times that order an episode's rows."""
    terminated: str | None = None
    """True where nothing more was to be earned."""
    truncated: str | None = None
    """True where an episode was cut short."""
    action_probability: str | None = None
    """With which each action was taken."""
    ends: Literal["terminated", "truncated"] | None = None
    """What an episode's last row is, where no column says."""
    categories: Many = None
    """Columns that hold labels, though they may look like numbers or times."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of a CSV file."""
    encoding: str | None = None
    """That of a CSV file, such as utf-16 or cp1252."""
    duration: str | None = None
    """The time until the next decision; γ is for one unit. Or the step column, for its gaps; or one number."""
    allowed: Annotated[list[str] | None, Parameter(consume_multiple=True, metavar="ACTION=COLUMN")] = None
    """An action that is not always allowed, and the column of flags that says when it is."""

    def given(self) -> Options:
        given: Options = {name: value for name, value in vars(self).items() if value is not None}
        if self.duration and type(number := _value(self.duration)) in (int, float):
            given["duration"] = number
        if self.allowed:
            if wrong := [pair for pair in self.allowed if "=" not in pair]:
                raise ValueError(f"Write --allowed as ACTION=COLUMN, not {wrong[0]!r}")
            given["allowed"] = dict(pair.rsplit("=", 1) for pair in self.allowed)
        return given
