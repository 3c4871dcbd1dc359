"""Fitted Q-iteration (Ernst, Geurts and Wehenkel 2005): regress on the Bellman targets until they stop changing."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gq_agent.data.experience import LONGEST_HORIZON, Experience
from gq_agent.fitting.regression import Regression, Ridges, distinct
from gq_agent.policies import Greedy, Policy
from gq_agent.policies.heads import backup_by_heads
from gq_agent.support.returns import extreme_return

_MEMORY = 10  # iterations that Anderson's extrapolation looks back over
_MOST_ITERATIONS, _FEWEST_ALLOWED, _MOST_WORK = 20_000, 500, 2e10


class Solution(NamedTuple):
    theta: np.ndarray
    iterations: int
    converged: bool
    in_range: bool  # whether the values are within what the rewards allow, but for some overshoot


def fixed_point(
    step: Callable[[np.ndarray], np.ndarray], start: np.ndarray, tolerance: float, limit: int
) -> tuple[np.ndarray, int, bool]:
    """Iterate with Anderson's (1965) extrapolation, which is undone wherever it makes matters worse."""
    point, best, fallback = start, np.inf, start
    images: list[np.ndarray] = []
    changes: list[np.ndarray] = []
    plain_steps, patience = 0, 1
    for iteration in range(1, limit + 1):
        image = step(point)
        size = float(np.abs(image - point).max())
        if size <= tolerance * np.abs(image).max():
            return image, iteration, True
        if len(changes) > 1 and not size < 2 * best:
            point, images, changes, best = fallback, [], [], np.inf
            plain_steps, patience = patience, min(2 * patience, 64)
            continue
        if size < best:
            best, fallback = size, image
        if plain_steps:
            point, plain_steps = image, plain_steps - 1
            continue
        images, changes = [*images[-_MEMORY:], image], [*changes[-_MEMORY:], image - point]
        differences = np.diff(changes, axis=0)
        mixture = np.linalg.lstsq(differences @ differences.T, differences @ changes[-1], rcond=1e-12)[0]
        point = image - mixture @ np.diff(images, axis=0)
    return fallback, limit, False


class Bellman:
    """The Bellman operator of logged data, followed by a regression.

    `target` is a policy over action values, or fixed probabilities at each next state. An action there loses
    `caution` times the amount by which its `rarity` passes that of the log's usual action.
    """

    def __init__(
        self,
        regression: Regression,
        experience: Experience,
        target: Policy | np.ndarray,
        gamma: float,
        rarity: np.ndarray | None = None,
    ) -> None:
        self.regression = regression
        self._basis = regression.basis
        self._experience = experience
        self._gamma = gamma
        fixed, masks = None if isinstance(target, Policy) else target, experience.next_masks
        firsts, self._successors = distinct(self._basis, experience.next_rows, masks, fixed, rarity)
        self._next_rows = experience.next_rows[firsts]
        self._target = target if fixed is None else fixed[firsts]
        self._forbidden = None if masks is None else ~masks[firsts]
        self._rarity, self.caution = None, 0.0
        if rarity is not None:
            allowed = rarity[firsts] if masks is None else np.where(masks[firsts], rarity[firsts], np.inf)
            self._rarity = rarity[firsts] + backup_by_heads(Greedy(), -allowed, self._basis.heads)[0][:, None]
        self._reward_sums = np.bincount(regression.pairs, experience.rewards)
        going_on = ~experience.terminated
        self._moves = sparse.csr_array(
            (gamma * going_on, (regression.pairs, self._successors)), shape=(len(self._reward_sums), len(firsts))
        )
        self._horizon = 1 / max(1 - gamma, 1 / LONGEST_HORIZON)
        rewards, last_rewards = experience.rewards[going_on], experience.rewards[~going_on]
        self._range = (
            extreme_return(rewards.min(initial=0), last_rewards.min(initial=0), self._horizon),
            extreme_return(rewards.max(initial=0), last_rewards.max(initial=0), self._horizon),
        )

    def _next_values(self, theta: np.ndarray) -> np.ndarray:
        q = self._basis.values(self._next_rows, theta)
        if self._forbidden is not None:
            q[self._forbidden] = -np.inf
        if self._rarity is not None:
            q -= self.caution * self._rarity
        return backup_by_heads(self._target, q, self._basis.heads)[0]

    def targets(self, theta: np.ndarray) -> np.ndarray:
        """r + γ′ V̄(s′), for each transition."""
        next_values = np.clip(self._next_values(theta), *self._range)[self._successors]
        return self._experience.rewards + self._gamma * np.where(self._experience.terminated, 0.0, next_values)

    def solve(self, ridges: Ridges, prior: np.ndarray, start: np.ndarray, accuracy: float) -> Solution:
        """The ridges pull θ towards `prior`. `accuracy` is the error allowed, as a share of the largest value."""
        regression = self.regression
        known = self._reward_sums - regression.counts * regression.values(prior)

        def fitted(next_values: np.ndarray) -> np.ndarray:
            return prior + regression.fit(known + self._moves @ next_values, ridges)

        def step(next_values: np.ndarray) -> np.ndarray:
            return np.clip(self._next_values(fitted(next_values)), *self._range)

        work = len(self._next_rows) * self._basis.layout.n_active * self._basis.layout.n_actions
        limit = int(np.clip(_MOST_WORK / work, _FEWEST_ALLOWED, _MOST_ITERATIONS if regression.exact else 2_000))
        first = np.clip(self._next_values(start), *self._range)
        values, iterations, converged = fixed_point(step, first, accuracy / self._horizon, limit)
        theta = fitted(values)
        if self._horizon == LONGEST_HORIZON and np.abs(values).max() >= np.abs(self._range).max() > 0:
            converged = False  # only the clip has stopped them
        reached = self._next_values(theta)[np.unique(self._moves.indices[self._moves.data > 0])]
        slack = np.abs(self._range).max() / 2
        in_range = bool(np.all((self._range[0] - slack <= reached) & (reached <= self._range[1] + slack)))
        return Solution(theta, iterations, converged, in_range)
