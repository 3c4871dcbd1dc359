"""The options that several commands share."""

import ast
from dataclasses import dataclass, fields
from typing import Annotated, Any

from cyclopts import Parameter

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
ENV_HELP = "MDP1 to MDP4, Baird or Garnet; any Gymnasium id; or a .toml file."


def env_arguments(pairs: list[str] | None) -> dict[str, Any]:
    arguments = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise ValueError(f"Write --env-option as KEY=VALUE, not {pair!r}")
        try:
            arguments[name] = ast.literal_eval(text.title() if text.lower() in ("true", "false", "none") else text)
        except (ValueError, SyntaxError):
            arguments[name] = text
    return arguments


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
    env_option: EnvOptions = None
    logdir: Logdir = "logs"

    def arguments(self) -> dict[str, Any]:
        same = {name: value for name, value in vars(self).items() if name not in ("seed", "env_option")}
        return same | {"first_seed": self.seed, "env_options": env_arguments(self.env_option), "progress": True}


@Parameter(name="*", group="Agent settings (defaults come from the environment)")
@dataclass
class AgentOptions:
    features: Many = None
    """one-hot, tiles[:TILINGS[:TILES[:LOW:HIGH]]], fourier[:ORDER[:LOW:HIGH]], or an (S, A, N) array in a .npy file."""
    target_policy: Many = None
    """greedy, epsilon-greedy:EPSILON, softmax:SIGMA or mellowmax:TAU."""
    behavior_policy: Many = None
    """One of those; uniform; probabilities such as 0.3,0.7; or an (S, A) array in a .npy file."""
    gamma: Many = None
    """The discount γ."""
    alpha: Many = None
    """θ's step size: a number, linear:START[:END[:FRACTION]], horizon:A for T^-A, or power:A for (1+t)^-A."""
    beta: Many = None
    """ω's step size, likewise."""
    trace_decay: Many = None
    """λ, from 0 to 1."""
    regularization: Many = None
    """κ. Above 0, this is QRC."""
    theta0: Many = None
    """The first θ: one number for all weights, a list as in --theta0=-1,2, or a .npy file."""
    omega0: Many = None
    """The first ω, likewise."""
    action_masks: bool = False
    """Honour the environment's action masks."""

    def grid(self) -> dict[str, list[Any]]:
        from gq_agent.notation import from_text

        given = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: [True] if values is True else list(map(from_text, values)) for name, values in given.items() if values
        }

    def single(self, several: str = "") -> dict[str, Any]:
        """One value of each setting, except the one named `several`."""
        grid = self.grid()
        for name, values in grid.items():
            if len(values) > 1 and name != several:
                raise ValueError(
                    f"--{name.replace('_', '-')} takes one value here. Write a vector as 1,2; for a grid, use sweep."
                )
        return {name: values if name == several else values[0] for name, values in grid.items()}
