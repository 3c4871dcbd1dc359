"""Fitted Q-iteration (Ernst, Geurts and Wehenkel 2005): regress on the Bellman targets until they stop changing."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gq_agent.data.experience import LONGEST_HORIZON
from gq_agent.fitting.regressor import Fitted, Regressor
from gq_agent.fitting.tally import Tally

_MEMORY, _PERIOD = 20, 4  # iterations that Anderson's extrapolation looks back over, and from one to the next
_WORSE = 10.0  # times the least change so far: past this, an extrapolation is undone
_LEVELS_SHARE = 0.01  # a change is measured against the values' spread, and against this much of their level
_LOST_IN_NOISE = 0.05  # a change of this share of the regression's own error is as good as none
_PROGRESS, _WAIT = 0.95, 3  # it must shrink the change to this share within this many iterations

type Backup = Callable[[np.ndarray], np.ndarray]  # from a row of action values for each state to each state's value


class _Anderson:
    """The mixture of the latest results whose changes would best cancel (Anderson 1965)."""

    def __init__(self, size: int) -> None:
        self._images, self._changes = np.zeros((2, _MEMORY, size))  # differences from one iteration to the next
        self._products = np.zeros((_MEMORY, _MEMORY))
        self.forget()

    def forget(self) -> None:
        self._count, self._last = 0, list[np.ndarray]()

    def note(self, image: np.ndarray, change: np.ndarray) -> None:
        if self._last:
            slot, self._count = self._count % _MEMORY, self._count + 1
            self._images[slot], self._changes[slot] = image - self._last[0], change - self._last[1]
            used = slice(self._count)
            self._products[slot, used] = self._products[used, slot] = self._changes[used] @ self._changes[slot]
        self._last = [image, change]

    def mixture(self) -> np.ndarray:
        (image, change), used = self._last, slice(self._count)
        shares = np.linalg.lstsq(self._products[used, used], self._changes[used] @ change, rcond=1e-12)[0]
        return image - shares @ self._images[used]


def fixed_point(
    step: Callable[[np.ndarray], np.ndarray], start: np.ndarray, tolerance: float, limit: int
) -> tuple[np.ndarray, int, bool]:
    """Iterate, and extrapolate now and then. Plain steps alone may circle, and extrapolations alone may stall."""
    point, least, latest, anderson, extrapolated = start, np.inf, start, _Anderson(len(start)), False
    for iteration in range(1, limit + 1):
        image = step(point)
        change = image - point
        size = float(np.sqrt(change @ change / len(change)))
        if size <= tolerance * (image.std() + _LEVELS_SHARE * np.abs(image).max()):
            return image, iteration, True
        if extrapolated and not size <= _WORSE * least:
            anderson.forget()
            point, extrapolated = latest, False
            continue
        anderson.note(image, change)
        least, latest, extrapolated = min(size, least), image, iteration % _PERIOD == 0
        point = anderson.mixture() if extrapolated else image
    return latest, limit, False


class Effort(NamedTuple):
    accuracy: float  # the error allowed, as a share of the values' spread
    horizons: float  # the most iterations, as a multiple of the steps that the log's values look ahead
    most_iterations: int = 2_000


class Solution(NamedTuple):
    fitted: Fitted
    state_values: np.ndarray
    errors: np.ndarray  # what the regression leaves of each target, with no offset taken off
    iterations: int
    converged: bool
    in_range: bool  # whether the values are within what the rewards allow, but for some overshoot


class Bellman:
    """The Bellman operator of logged data, followed by a regression.

    `known` holds values that were learnt before, for each state and action. The regression fits what they leave.
    """

    def __init__(self, tally: Tally, gamma: float, known: np.ndarray | None = None) -> None:
        self.tally, self._known = tally, known
        self.known_taken = 0.0 if known is None else tally.taken(known)
        self.discounts, self.range = tally.experience.discounts(gamma), tally.experience.possible_values(gamma)
        if known is not None:
            self.range = min(self.range[0], known.min()), max(self.range[1], known.max())
        shape = len(tally.counts), tally.n_states
        self._moves = sparse.csr_array((self.discounts, (tally.pairs, tally.there)), shape=shape)
        self._reached = np.bincount(tally.there, self.discounts, tally.n_states) > 0
        self._horizon = tally.experience.horizon(gamma)

    def level(self) -> np.ndarray:
        """For each state, the one value that fits all transitions best."""
        value = self.tally.experience.rewards.mean() * self._horizon
        return np.full(self.tally.n_states, np.clip(value, *self.range))

    def targets(self, state_values: np.ndarray) -> np.ndarray:
        """r + γ′ V̄(s′), for each transition."""
        return self.tally.experience.rewards + self.discounts * state_values[self.tally.there]

    def solve(
        self, regressor: Regressor, backup: Backup, offsets: np.ndarray | float, start: np.ndarray, effort: Effort
    ) -> Solution:
        """`offsets` are taken off the rewards."""
        reward_sums = self.tally.pair_sums(self.tally.experience.rewards - offsets - self.known_taken)
        fitted, unclipped, given = None, start, start

        def step(state_values: np.ndarray) -> np.ndarray:
            nonlocal fitted, unclipped, given
            given = state_values
            fitted = regressor.fit(reward_sums + self._moves @ state_values)
            fitted = fitted if self._known is None else fitted._replace(q=fitted.q + self._known)
            unclipped = backup(fitted.q)
            return np.where(self._reached, np.clip(unclipped, *self.range), start)

        tolerance = effort.accuracy / self._horizon
        limit = int(min(effort.horizons * self._horizon + 1, effort.most_iterations))
        values, iterations, converged = fixed_point(step, start, tolerance, limit)
        change = 0.0 if converged else np.sqrt(np.mean((step(values) - values) ** 2))
        assert fitted
        errors = self.targets(given) - self.tally.taken(fitted.q)
        converged = converged or bool(change <= _LOST_IN_NOISE * errors.std())
        largest = np.abs(self.range).max()
        if self._horizon == LONGEST_HORIZON and np.abs(values).max() >= largest > 0:
            converged = False  # only the clip has stopped them
        in_range = np.all(np.abs(unclipped - values)[self._reached & np.isfinite(unclipped)] <= largest / 2)
        return Solution(fitted, values, errors, iterations, converged, bool(in_range))
