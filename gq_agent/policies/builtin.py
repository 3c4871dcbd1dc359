"""The built-in policies. Each can be the target or the behaviour policy."""

import math
from dataclasses import dataclass

from gq_agent.compiler.exponential import exp_of_negative
from gq_agent.compiler.intrinsics import Scratch, rarely
from gq_agent.compiler.jit import Compiled, inline, once
from gq_agent.policies.policy import Policy, PolicyCode, policy_code
from gq_agent.schedules import Rate

_CLOSE = 1e-3  # after a step this small, Halley's method is off by less than its cube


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

    def smoothness(self) -> tuple[float, float] | None:
        return math.inf, math.inf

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
    epsilon: Rate = 0.1

    @property
    def mostly_greedy(self) -> bool:
        return self.schedule.at(1, 1) <= 0.5

    def smoothness(self) -> tuple[float, float] | None:
        return (0.0, 0.0) if self.parameter == 1 else (math.inf, math.inf)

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


@dataclass(frozen=True)
class Explorer(EpsilonGreedy):
    """The default behaviour: greedy, except for a share `epsilon` of the time, when it heads for what is little tried.

    That depends on all that has been seen. So where b(a|s) is needed, as by the exact objective, ε-greedy's stands in.
    """

    name = "explorer"


@dataclass(frozen=True)
class HeldEpsilonGreedy(EpsilonGreedy):
    """ε-greedy that, with probability 2ε², also picks a random action and holds it (after Dabney et al. 2021).

    A hold lasts n steps or more with probability 1 / n, up to 100. Pushes that add up take a body much further
    than ones that cancel out.
    """

    name = "held-epsilon-greedy"


@once
def _boltzmann(n_actions: int, masked: bool) -> Compiled:
    largest, _, _ = _summaries(n_actions, masked)

    @inline
    def boltzmann(q: Scratch, sigma: float, out: Scratch) -> float:
        """Write softmax(σq), and return Σ exp(σ (q − max q))."""
        if n_actions == 2 and not masked:  # one exponential in place of two
            odds = exp_of_negative(-sigma * abs(q[0] - q[1]))
            total = 1.0 + odds
            out[0] = (1.0 if q[0] > q[1] else odds) / total
            out[1] = (odds if q[0] > q[1] else 1.0) / total
            return total
        best = largest(q)
        total = 0.0
        for action in range(n_actions):
            out[action] = 0.0 if masked and q[action] == -math.inf else exp_of_negative(sigma * (q[action] - best))
            total += out[action]
        for action in range(n_actions):
            out[action] /= total
        return total

    return boltzmann


@dataclass(frozen=True)
class Softmax(Policy):
    """π ∝ exp(`sigma` · q). The backup's gradient includes that of the policy itself."""

    name = "softmax"
    sigma: Rate = 1.0

    @property
    def mostly_greedy(self) -> bool:
        return self.schedule.at(1, 1) > 0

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


@once
def _balance_code(n_actions: int, masked: bool) -> tuple[Compiled, Compiled]:
    largest, _, _ = _summaries(n_actions, masked)

    @inline
    def balance(q: Scratch, value: float, policy: Scratch) -> tuple[float, float, float]:
        """log(Σ π (q − value)₊ / Σ π (value − q)₊) for π ∝ exp(bq), with its first two derivatives in b.

        It is 0 where π·q = value, and unlike π·q itself it is nearly straight.
        """
        above = above_1 = above_2 = below = below_1 = below_2 = 0.0
        for action in range(n_actions):
            if not masked or q[action] > -math.inf:
                gap = q[action] - value
                up, down = policy[action] * max(gap, 0.0), policy[action] * max(-gap, 0.0)
                above = above + up
                above_1 = above_1 + up * gap
                above_2 = above_2 + up * gap * gap
                below = below + down
                below_1 = below_1 + down * gap
                below_2 = below_2 + down * gap * gap
        per_above, per_below = 1.0 / above, 1.0 / below
        mean_above, mean_below = above_1 * per_above, below_1 * per_below
        bend = (above_2 * per_above - mean_above * mean_above) - (below_2 * per_below - mean_below * mean_below)
        return math.log(above * per_below), mean_above - mean_below, bend

    @inline
    def spread(q: Scratch) -> float:
        best, widest = largest(q), 0.0
        for action in range(n_actions):
            if not masked or q[action] > -math.inf:
                widest = max(widest, best - q[action])
        return widest

    return balance, spread


@dataclass(frozen=True)
class Mellowmax(Policy):
    """V̄ = log(mean exp(`tau` · q)) / `tau`, with its maximum-entropy policy (Asadi and Littman 2017)."""

    name = "mellowmax"
    tau: Rate = 5.0

    @property
    def mostly_greedy(self) -> bool:
        return self.schedule.at(1, 1) > 0

    def smoothness(self) -> tuple[float, float] | None:
        return math.nan, math.nan

    @staticmethod
    def compile(n_actions: int, masked: bool) -> PolicyCode:
        boltzmann = _boltzmann(n_actions, masked)
        largest, n_allowed, expectation = _summaries(n_actions, masked)
        balance, spread = _balance_code(n_actions, masked)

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
            """softmax(bq) with π·q = V̄. The root b lies in [0, τ]: Halley's method, kept in a bracket."""
            value, root, low, high = backup(q, tau, out), 0.0, 0.0, tau
            for action in range(n_actions):
                out[action] = q[action] > -math.inf
            for _ in range(100):
                imbalance, slope, bend = balance(q, value, out)
                low, high = (low, root) if imbalance > 0 else (root, high)
                step = -imbalance / max(slope - 0.5 * imbalance * bend / slope, 0.5 * slope)
                close = abs(step) * slope < _CLOSE and low <= root + step <= high
                root = root + step if low <= root + step <= high else (low + high) / 2
                boltzmann(q, root, out)
                if close or (high - low) * spread(q) < 1e-13:
                    break

        return PolicyCode(probabilities, backup)
