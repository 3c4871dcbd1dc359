"""An agent's settings: what the user chose, else what the environment brings, else what suits its spaces."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from gq_agent import checks, limits
from gq_agent.core.readout import Readout
from gq_agent.features.choice import load_array
from gq_agent.notation import from_text, to_text
from gq_agent.policies import EpsilonGreedy, Greedy, Policy, Softmax, as_policy
from gq_agent.schedules import Constant, HorizonPower, LinearDecay, Schedule, as_schedule

Behavior = Policy | np.ndarray | Callable[[Any], Any]  # an array has one row, or one for each state


@dataclass(frozen=True)
class Settings:
    target_policy: Policy
    behavior_policy: Behavior
    gamma: float
    alpha: Schedule
    beta: Schedule
    trace_decay: float
    regularization: float
    action_masks: bool

    @property
    def schedules(self) -> tuple[Schedule, Schedule, Schedule]:
        """Of α, β and the behaviour policy's parameter."""
        behavior = self.behavior_policy
        return self.alpha, self.beta, behavior.schedule if isinstance(behavior, Policy) else Constant(0.0)

    def describe(self) -> dict[str, Any]:
        """Each setting as a number, or in the text form that the constructor and the command line take."""
        described = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        for name, value in described.items():
            if isinstance(value, Constant):
                described[name] = value.value
            elif isinstance(value, np.ndarray):
                described[name] = to_text(value[0]) if len(value) == 1 else f"a table: {describe_array(value)}"
            elif not isinstance(value, float | bool):
                described[name] = "a function" if callable(value) else str(value)
        return described


def describe_array(values: np.ndarray) -> float | str:
    """One number if all are equal; a few in text form; many by a fingerprint."""
    if values.min() == values.max():
        return float(values.flat[0])
    short = values.ndim == 1 and len(values) <= 16
    return (
        to_text(values) if short else f"an array ({hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()[:12]})"
    )


def count_actions(space: spaces.Space) -> int:
    if not isinstance(space, spaces.Discrete):
        raise ValueError(
            f"Greedy-GQ needs Discrete actions, not {checks.brief(space)}. Wrap the environment in "
            "gymnasium.wrappers.DiscretizeAction (for a Box), or TransformAction."
        )
    checks.within_limit("actions", int(space.n), limits.ACTIONS)
    return int(space.n)


def _numbers(value: Any) -> Any:
    """Text on the command line is a list of numbers, or names a .npy file."""
    if isinstance(value, str):
        return load_array(value) if value.endswith(".npy") else from_text(value)
    return value


def as_behavior(value: Any, n_states: int | None, n_actions: int) -> Behavior:
    value = _numbers(value)
    if isinstance(value, str) and value.lower() == "uniform":
        value = np.full(n_actions, 1 / n_actions)
    if isinstance(value, str | Policy | type):
        return as_policy("behavior_policy", value)
    if callable(value):
        return value
    table = checks.floats("behavior_policy", value)
    if table.shape not in ((n_actions,), (1, n_actions), (n_states, n_actions)):
        by_state = f" or ({n_states}, {n_actions})" if n_states else ""
        raise ValueError(f"behavior_policy must have shape ({n_actions},){by_state}, not {table.shape}")
    return np.atleast_2d(checks.distribution("behavior_policy", table))


def as_target(value: Any) -> Policy:
    policy = as_policy("target_policy", value)
    if not isinstance(policy.schedule, Constant):
        raise ValueError(f"target_policy must stay fixed, but {policy} follows a schedule")
    return policy


def initial_weights(name: str, chosen: Any, brought: Any, n_weights: int) -> np.ndarray:
    """θ₀ or ω₀. One number fills the vector. What the environment brings is for features of its size."""
    weights = np.zeros(n_weights)
    if chosen is None and np.shape(brought) in ((), (n_weights,)):
        chosen = brought
    if chosen is not None:
        values = checks.floats(name, _numbers(chosen))
        weights[:] = checks.finite_array(name, values, (n_weights,) if values.ndim else ())
    return weights


def _is_discrete(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        return all(map(_is_discrete, space.values() if isinstance(space, spaces.Dict) else space))
    return space.dtype is not None and space.dtype.kind in "biu"


def _suited(given: dict[str, Any], published: bool, space: spaces.Space, readout: Readout) -> dict[str, Any]:
    if published:  # Algorithm 1, with the step sizes that give Theorem 1's best bound
        return {
            "target_policy": Softmax(1.0),
            "alpha": HorizonPower(2 / 3),
            "beta": HorizonPower(1 / 3),
            "trace_decay": 0.0,
        }
    encoder = readout.encoder
    discrete = _is_discrete(space) and np.all(encoder.arguments.get("discrete", True))
    # ω's correction prevents divergence, and slows control. Where Q-learning cannot diverge it is all cost;
    # a user's features over discrete states are what the counterexamples are made of.
    share = 1e-3 if encoder.aggregating else 1.0 if discrete and encoder.kind != "grid" else 1e-2
    default = LinearDecay(0.5 / max(encoder.largest_norm**2, 1.0))
    alpha = as_schedule("alpha", given.get("alpha", default))
    # Long traces speed up learning near the target policy, and can diverge far from it.
    near_target = "behavior_policy" not in given or isinstance(given["behavior_policy"], Policy)
    suited = {"target_policy": Greedy(), "alpha": default, "trace_decay": 0.8 if near_target and not discrete else 0.0}
    if isinstance(alpha, Constant):  # a run with no end in view: nothing else may depend on its length
        return suited | {"behavior_policy": EpsilonGreedy(0.1), "beta": alpha.value * share}
    like = alpha if isinstance(alpha, LinearDecay) else default
    return suited | {
        "behavior_policy": EpsilonGreedy(LinearDecay(1.0, 0.2, 0.5) if discrete else LinearDecay(0.2, 0.01, 0.5)),
        "beta": LinearDecay(like.start * share, like.end * share, like.fraction),
    }


def resolve(
    chosen: dict[str, Any], brought: dict[str, Any], space: spaces.Space, readout: Readout, n_states: int | None = None
) -> Settings:
    """`space` is the observation space before any feature wrapper."""
    given = brought | {name: value for name, value in chosen.items() if value is not None}
    if "behavior_policy" in given:
        shape = n_states or readout.reader.n_states, readout.encoder.layout.n_actions
        given["behavior_policy"] = as_behavior(given["behavior_policy"], *shape)
    values: dict[str, Any] = {"gamma": 0.99, "regularization": 0.0, "action_masks": False}
    values |= _suited(given, "behavior_policy" in brought, space, readout) | given
    if not isinstance(values["action_masks"], bool | np.bool_):
        raise TypeError(f"action_masks must be True or False, not {checks.brief(values['action_masks'])}")
    return Settings(
        as_target(values["target_policy"]),
        values["behavior_policy"],
        checks.number("gamma", values["gamma"], high=1),
        as_schedule("alpha", values["alpha"]),
        as_schedule("beta", values["beta"]),
        checks.number("trace_decay", values["trace_decay"], high=1),
        checks.number("regularization", values["regularization"]),
        bool(values["action_masks"]),
    )
