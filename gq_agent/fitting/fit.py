"""From logged experience to values, with nothing to tune."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gq_agent.fitting.by_step import explained_by_step
from gq_agent.fitting.iteration import Backup, Bellman, Effort, Solution
from gq_agent.fitting.regressor import Family, Regressor

_ROUNDS = 4
_SETTLED = 0.2  # targets that have changed by less than this share of their noise lead to the same choice
_FIRST, _ROUGH, _FINE = Effort(0.3, 2), Effort(0.3, 2), Effort(0.03, 6)
_EXACT = Effort(1e-8, math.inf, 20_000)  # for a table
_LEAST_NOISE = 1e-6  # as a share of the largest target, so that ties go the log's way


class Outcome(NamedTuple):
    regressor: Regressor
    solution: Solution
    noise: float  # about the error of one target
    offsets: np.ndarray  # see `explained_by_step`

    def refined(self, bellman: Bellman, backup: Backup) -> Outcome:
        earlier, effort = self.solution, _EXACT if self.regressor.exact else _FINE
        solution = bellman.solve(self.regressor, backup, self.offsets, earlier.state_values, effort)
        return self._replace(solution=solution._replace(iterations=earlier.iterations + solution.iterations))


def fit_values(bellman: Bellman, family: Family, backup_for: Callable[[Regressor, float], Backup]) -> Outcome:
    """Alternate between choosing what best predicts the Bellman targets, and solving roughly for the values with it.

    `backup_for` takes a regressor and the noise of its targets.
    """
    steps = bellman.tally.experience.steps
    values, offsets, iterations = bellman.level(), np.zeros(len(steps)), 0
    if bellman.discounts.any():
        regressor = family.first()
        solution = bellman.solve(regressor, backup_for(regressor, 0.0), offsets, values, _FIRST)
        values, iterations = solution.state_values, solution.iterations
        offsets = explained_by_step(solution.errors, steps)
    for _ in range(_ROUNDS):
        targets = bellman.targets(values) - offsets
        regressor, error = family.choose(targets - bellman.known_taken)
        noise = max(math.sqrt(error), _LEAST_NOISE * np.abs(targets).max())
        solution = bellman.solve(regressor, backup_for(regressor, noise), offsets, values, _ROUGH)
        values, iterations = solution.state_values, iterations + solution.iterations
        offsets = explained_by_step(solution.errors, steps)
        if np.var(bellman.targets(values) - offsets - targets) <= _SETTLED * noise**2:
            break
    return Outcome(regressor, solution._replace(iterations=iterations), noise, offsets)
