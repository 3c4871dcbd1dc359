"""Learning what the log did: the probability of each action, as a function of the observation."""

import dataclasses

import numpy as np

from gq_agent.data.coverage import RAREST, BehaviorModel
from gq_agent.data.experience import Experience
from gq_agent.features.basis import Basis
from gq_agent.fitting.capacity import Chooser, candidates
from gq_agent.fitting.regression import Regression

_LEVELS = 1_024
_ENOUGH_TRIES, _ENOUGH_CHANCE, _MOST_DOUBT = 400, 0.06, 30.0


def _rarities(probabilities: np.ndarray, n_choices: int) -> np.ndarray:
    """A standard error grows as 1 / √p. But where a log seldom strays from its usual action, the fit's bias matters
    more, which no standard error shows. Then every unusual action is doubted further.
    """
    rarest = max(float(np.median(probabilities.min(axis=1))), RAREST)
    doubt = (_ENOUGH_TRIES / (len(probabilities) * rarest)) ** 2 + (_ENOUGH_CHANCE * 3 / n_choices / rarest) ** 2
    chances = np.maximum(np.linspace(0, 1, _LEVELS + 1) ** 2, RAREST)
    unusual = np.maximum(1 - chances / 0.5, 0.0) * max(1 - 2 * n_choices * rarest, 0.0)
    return (1 + unusual * min(doubt, _MOST_DOUBT)) / np.sqrt(chances)


def fit_behavior(grid: Basis, experience: Experience) -> BehaviorModel:
    """Regress on whether each action was taken. `grid` reads `experience`'s rows, and is the finest that is tried."""
    n_actions, of_state = grid.layout.n_actions, grid.of_state()
    taken = np.zeros((len(experience), n_actions))
    np.put_along_axis(taken, experience.choices, 1.0, axis=1)
    states = dataclasses.replace(experience, choices=np.zeros((len(experience), 1), np.int64))
    basis, ridges, _ = Chooser(candidates(of_state), states).choose(taken)
    regression = Regression(basis, states.rows, states.choices)
    by_action = [regression.fit(np.bincount(regression.pairs, column), ridges) for column in taken.T]
    encoder = basis.encoder.with_arguments(n_actions)
    weights = np.zeros(encoder.n_weights)
    encoder.by_feature(weights)[:] = np.column_stack(by_action)  # type: ignore[index]
    fitted = Basis(grid.reader, encoder, grid.heads)
    ever_taken = fitted.values(states.rows, weights)[:, taken.any(axis=0)]
    return BehaviorModel(fitted, weights, _rarities(ever_taken, max(grid.heads)))
