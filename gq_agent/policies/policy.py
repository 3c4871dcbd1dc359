"""What a policy is, and applying one to arrays of action values."""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from gq_agent.compiler.intrinsics import scratch
from gq_agent.compiler.jit import Compiled, kernel, once
from gq_agent.schedules import Constant, Schedule, as_schedule
from gq_agent.support import checks
from gq_agent.support.notation import Named


class PolicyCode(NamedTuple):
    """A policy's two functions, each decorated with `inline`. A masked action has q = −∞."""

    probabilities: Compiled  # (q, parameter, out): writes π
    backup: Compiled  # (q, parameter, out): writes ∂V̄/∂q and returns V̄


@dataclass(frozen=True)
class Policy(Named):
    """A policy over action values, with at most one parameter. For a behaviour policy, that may be a schedule.

    To add one, subclass this as a frozen dataclass whose field is the parameter, and write `compile`.
    A `name` gives it a text form. With a `cache_key`, its machine code is kept on disk.
    """

    family = "policy"
    kinds: ClassVar[dict[str, type]] = {}
    largest_parameter: ClassVar[float] = 1e12

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            rate = as_schedule(field.name, getattr(self, field.name))
            for step in (0, 1):
                checks.number(field.name, rate.at(step, 1), high=self.largest_parameter)
            self._store(**{field.name: rate.value if isinstance(rate, Constant) else rate})

    @property
    def schedule(self) -> Schedule:
        value = next(iter(vars(self).values()), 0.0)
        return value if isinstance(value, Schedule) else Constant(value)

    @property
    def parameter(self) -> float:
        if not isinstance(self.schedule, Constant):
            raise ValueError(f"A fixed policy is needed here, but {self} follows a schedule")
        return self.schedule.value

    @property
    def mostly_greedy(self) -> bool:
        """Whether, by the end of a run, it takes the best action more often than it explores."""
        return True

    def smoothness(self) -> tuple[float, float] | None:
        """Theorem 1's k₁ and k₂ for ‖φ‖ ≤ 1: infinite if π jumps, NaN if it is smooth, None if that is unknown."""
        return None

    @staticmethod
    def compile(n_actions: int, masked: bool) -> PolicyCode:
        """The compiled functions, for this many actions, some of which may be `masked`."""
        raise NotImplementedError


@once
def policy_code(kind: type[Policy], n_actions: int, masked: bool) -> PolicyCode:
    return kind.compile(n_actions, masked)


@kernel
def _policy_rows(kind: type[Policy], n_actions: int, backup: bool) -> Compiled:
    code = policy_code(kind, n_actions, True)
    apply = code.backup if backup else code.probabilities

    def run(all_q: np.ndarray, parameter: float, out: np.ndarray, values: np.ndarray) -> None:
        q, result = scratch(n_actions), scratch(n_actions)
        for number in range(len(all_q)):
            for action in range(n_actions):
                q[action] = all_q[number, action]
            if backup:
                values[number] = apply(q, parameter, result)
            else:
                apply(q, parameter, result)
            for action in range(n_actions):
                out[number, action] = result[action]

    return run


def _apply(kind: type[Policy], parameter: float, q: np.ndarray, backup: bool) -> tuple[np.ndarray, np.ndarray]:
    flat = np.ascontiguousarray(q, np.float64).reshape(-1, q.shape[-1])
    out, values = np.empty_like(flat), np.empty(len(flat))
    _policy_rows(kind, q.shape[-1], backup)(flat, float(parameter), out, values)
    return values.reshape(q.shape[:-1]), out.reshape(q.shape)


def backup(policy: Policy | np.ndarray, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """V̄ and ∂V̄/∂q, along q's last axis. An array is a fixed policy's probabilities."""
    if isinstance(policy, Policy):
        return _apply(type(policy), policy.parameter, q, True)
    slopes = probabilities(policy, q)
    return (slopes * np.where(slopes > 0, q, 0.0)).sum(axis=-1), slopes


def probabilities(policy: Policy | np.ndarray, q: np.ndarray, parameter: float | None = None) -> np.ndarray:
    """π, along q's last axis. `parameter` is the current value of a scheduled ε or σ."""
    if isinstance(policy, Policy):
        return _apply(type(policy), policy.parameter if parameter is None else parameter, q, False)[1]
    allowed = policy * (q > -np.inf)
    totals = allowed.sum(axis=-1, keepdims=True)
    return allowed / np.where(np.abs(totals - 1) < 1e-12, 1.0, np.maximum(totals, 1e-300))
