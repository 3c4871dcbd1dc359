"""Policies over a state's action values q. Each can be the target or the behaviour policy.

To add one, subclass `Policy`, give it a `name`, and write `compile`. In compiled code a masked
action has q = −∞.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from gq_agent import checks
from gq_agent.core.jit import Compiled, Scratch, inline, once, rarely
from gq_agent.notation import Named
from gq_agent.schedules import Constant, Schedule, as_schedule


class PolicyCode(NamedTuple):
    probabilities: Compiled  # (q, parameter, out): writes π
    backup: Compiled  # (q, parameter, out): writes ∂V̄/∂q and returns V̄


@dataclass(frozen=True)
class Policy(Named):
    """A policy with at most one parameter. For a behaviour policy, that may be a schedule."""

    family = "policy"
    kinds: ClassVar[dict[str, Any]] = {}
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

    def smoothness(self) -> tuple[float, float] | None:
        """Assumption 4's k₁ and k₂ for ‖φ‖ ≤ 1: infinite if π jumps, None if no formula is known."""
        return math.inf, math.inf

    @staticmethod
    def compile(n_actions: int, masked: bool) -> PolicyCode:
        raise NotImplementedError


@once
def policy_code(kind: type[Policy], n_actions: int, masked: bool) -> PolicyCode:
    return kind.compile(n_actions, masked)


@once
def _summaries(n_actions: int, masked: bool) -> tuple[Compiled, Compiled, Compiled]:
    """The largest action value, the number of allowed actions, and the mean of q under a policy."""

    @inline
    def largest(q: Scratch) -> float:
        best = q[0]
        for action in range(1, n_actions):
            best = q[action] if q[action] > best else best
        return best

    @inline
    def n_allowed(q: Scratch) -> int:
        allowed = n_actions
        if masked:
            for action in range(n_actions):
                allowed -= q[action] == -math.inf
        return allowed

    @inline
    def expectation(q: Scratch, policy: Scratch) -> float:
        total = -0.0
        for action in range(n_actions):
            if not masked or q[action] > -math.inf:
                total += policy[action] * q[action]
        return total

    return largest, n_allowed, expectation


@dataclass(frozen=True)
class Greedy(Policy):
    """All probability on the best action; tied actions share it equally."""

    name = "greedy"

    @staticmethod
    def compile(n_actions: int, masked: bool) -> PolicyCode:
        largest, _, _ = _summaries(n_actions, masked)

        @inline
        def backup(q: Scratch, _: float, out: Scratch) -> float:
            best = largest(q)
            ties = -0.0
            for action in range(n_actions):
                out[action] = 1.0 if q[action] >= best else 0.0
                ties += out[action]
            if rarely(ties > 1.0):
                for action in range(n_actions):
                    out[action] /= ties
            return best

        return PolicyCode(backup, backup)


@dataclass(frozen=True)
class EpsilonGreedy(Policy):
    """Greedy, except for a uniformly random action with probability `epsilon`."""

    name = "epsilon-greedy"
    largest_parameter = 1.0
    epsilon: Any = 0.1

    def smoothness(self) -> tuple[float, float] | None:
        return (0.0, 0.0) if self.parameter == 1 else super().smoothness()

    @staticmethod
    def compile(n_actions: int, masked: bool) -> PolicyCode:
        greedy = policy_code(Greedy, n_actions, masked).probabilities
        _, n_allowed, expectation = _summaries(n_actions, masked)

        @inline
        def probabilities(q: Scratch, epsilon: float, out: Scratch) -> None:
            greedy(q, 0.0, out)
            share = epsilon * (1.0 / n_allowed(q))
            for action in range(n_actions):
                if not masked or q[action] > -math.inf:
                    out[action] = (1.0 - epsilon) * out[action] + share

        @inline
        def backup(q: Scratch, epsilon: float, out: Scratch) -> float:
            probabilities(q, epsilon, out)
            return expectation(q, out)

        return PolicyCode(probabilities, backup)


@once
def _boltzmann(n_actions: int, masked: bool) -> Compiled:
    largest, _, _ = _summaries(n_actions, masked)

    @inline
    def boltzmann(q: Scratch, sigma: float, out: Scratch) -> float:
        """Write softmax(σq), and return Σ exp(σ (q − max q))."""
        if n_actions == 2 and not masked:  # one exponential in place of two
            odds = math.exp(-sigma * abs(q[0] - q[1]))
            total = 1.0 + odds
            out[0] = (1.0 if q[0] > q[1] else odds) / total
            out[1] = (odds if q[0] > q[1] else 1.0) / total
            return total
        best = largest(q)
        total = 0.0
        for action in range(n_actions):
            out[action] = 0.0 if masked and q[action] == -math.inf else math.exp(sigma * (q[action] - best))
            total += out[action]
        for action in range(n_actions):
            out[action] /= total
        return total

    return boltzmann


@dataclass(frozen=True)
class Softmax(Policy):
    """π ∝ exp(`sigma` · q). The backup's gradient includes that of the policy itself."""

    name = "softmax"
    sigma: Any = 1.0

    def smoothness(self) -> tuple[float, float] | None:
        return 2 * self.parameter, 8 * self.parameter**2  # Lemma 1

    @staticmethod
    def compile(n_actions: int, masked: bool) -> PolicyCode:
        boltzmann = _boltzmann(n_actions, masked)
        _, _, expectation = _summaries(n_actions, masked)

        @inline
        def backup(q: Scratch, sigma: float, out: Scratch) -> float:
            boltzmann(q, sigma, out)
            value = expectation(q, out)
            for action in range(n_actions):
                if not masked or q[action] > -math.inf:
                    out[action] *= 1.0 + sigma * (q[action] - value)
            return value

        return PolicyCode(boltzmann, backup)


@dataclass(frozen=True)
class Mellowmax(Policy):
    """V̄ = log(mean exp(`tau` · q)) / `tau`, with its maximum-entropy policy (Asadi and Littman 2017)."""

    name = "mellowmax"
    tau: Any = 5.0

    def smoothness(self) -> tuple[float, float] | None:
        return None

    @staticmethod
    def compile(n_actions: int, masked: bool) -> PolicyCode:
        boltzmann = _boltzmann(n_actions, masked)
        largest, n_allowed, expectation = _summaries(n_actions, masked)

        @inline
        def backup(q: Scratch, tau: float, out: Scratch) -> float:
            mean = boltzmann(q, tau, out) / n_allowed(q)
            if mean > 1.0 - 1e-6:
                # The logarithm would lose its digits. Here V̄ is the mean of q under π ∝ exp(τq/2).
                boltzmann(q, tau / 2, out)
                value = expectation(q, out)
                boltzmann(q, tau, out)
                return value
            return largest(q) + math.log(mean) / tau

        @inline
        def probabilities(q: Scratch, tau: float, out: Scratch) -> None:
            """softmax(bq) with π·q = V̄. The root b lies in [0, τ]: Newton's method, kept in a bracket."""
            value = backup(q, tau, out)
            low, high = 0.0, tau
            root = tau / 2
            for _ in range(100):
                boltzmann(q, root, out)
                excess = square = 0.0
                for action in range(n_actions):
                    if out[action] > 0:
                        excess += out[action] * (q[action] - value)
                        square += out[action] * (q[action] - value) ** 2
                if excess * excess <= 1e-26 * square or high - low <= 1e-14 * high:
                    break
                low, high = (low, root) if excess > 0 else (root, high)
                root -= excess / (square - excess * excess)
                if not low < root < high:
                    root = (low + high) / 2

        return PolicyCode(probabilities, backup)


def as_policy(setting: str, value: Any) -> Policy:
    if isinstance(value, str):
        return Policy.parse(value)
    if not isinstance(value, Policy):
        raise TypeError(
            f"{setting} must be Greedy(), EpsilonGreedy(epsilon), Softmax(sigma) or Mellowmax(tau), "
            f"not {checks.brief(value)}"
        )
    return value
