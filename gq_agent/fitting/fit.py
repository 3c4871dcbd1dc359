"""From logged experience to values, with nothing to tune."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gq_agent.data.experience import Experience
from gq_agent.features.basis import Basis
from gq_agent.fitting.capacity import Choice, Chooser, taken_values
from gq_agent.fitting.iteration import Bellman, Solution
from gq_agent.fitting.regression import Regression, Ridges
from gq_agent.policies import Policy

_ROUNDS = 5
_TRIES_TO_JUDGE = 10
_ROUGH, _FINE, _EXACT = 1e-2, 1e-3, 1e-8  # accuracies: while choosing, at the end, and for a table
STANDARD_ERRORS = 0.7  # by which a rarer action must seem better
_LEAST_NOISE = 1e-3  # as a share of the largest target: features always miss something


class Fitted(NamedTuple):
    basis: Basis
    ridges: Ridges | None  # None for a table
    solution: Solution
    caution: float  # see `BehaviorModel`


def is_table(features: Sequence[Basis]) -> bool:
    """Whether there is nothing to choose, and the fit simply solves the logged transitions as a model."""
    return len(features) == 1 and features[0].encoder.aggregating and len(features[0].heads) == 1


def fit_values(
    features: Sequence[Basis],
    experience: Experience,
    restricted: Callable[[Basis], Experience],
    target: Policy | np.ndarray,
    gamma: float,
    prior: np.ndarray | None = None,
    rarity: np.ndarray | None = None,
) -> Fitted:
    """Alternate between choosing what best predicts the Bellman targets, and solving for the values with it.

    `features` are the candidates, simplest first. `restricted` gives the experience with the masks that go with one
    of them. `prior` holds weights already learnt, if there is only one candidate. `rarity` is that of each action
    in each next state.
    """
    operators: dict[int, Bellman] = {}

    def solved(choice: Choice, start: np.ndarray | None, accuracy: float) -> Solution:
        basis = choice.basis
        if id(basis) not in operators:
            regression = Regression(basis, experience.rows, experience.choices)
            operators[id(basis)] = Bellman(regression, restricted(basis), target, gamma, rarity)
        operator = operators[id(basis)]
        centre = np.zeros(basis.encoder.n_weights) if prior is None else prior
        if rarity is not None:
            variance = choice.error * operator.regression.degrees_of_freedom(choice.ridges) / len(experience)
            operator.caution = STANDARD_ERRORS * math.sqrt(variance)
        return operator.solve(choice.ridges, centre, centre if start is None else start, accuracy)

    choice = Choice(features[0], Ridges(10.0, 100.0), float(experience.rewards.var()))
    if is_table(features):
        # The values are those of the logged model. Only the policy is cautious.
        solution = solved(choice._replace(error=0.0), None, _EXACT)
        operator = operators[id(choice.basis)]
        errors = operator.targets(solution.theta) - taken_values(choice.basis, experience, solution.theta)
        n_pairs, n_actions = len(operator.regression.counts), choice.basis.layout.n_actions
        variance = errors @ errors / max(len(errors) - n_pairs, 1) * n_pairs / n_actions / len(errors)
        judged = len(errors) >= _TRIES_TO_JUDGE * n_pairs  # else chance alone decides which actions look usual
        return Fitted(features[0], None, solution, STANDARD_ERRORS * math.sqrt(variance) if judged else 0.0)

    chooser = Chooser(features, experience)
    known = 0.0 if prior is None else taken_values(features[0], experience, prior)
    choice = choice._replace(basis=chooser.richest)
    solution, iterations, tried = solved(choice, None, _ROUGH), 0, set()
    for _ in range(_ROUNDS):
        iterations += solution.iterations
        tried.add((id(choice.basis), choice.ridges))
        targets = operators[id(choice.basis)].targets(solution.theta)
        earlier, choice = choice, chooser.choose(targets - known)
        choice = choice._replace(error=max(choice.error, (_LEAST_NOISE * np.abs(targets).max()) ** 2))
        start = solution.theta if choice.basis is earlier.basis else None
        if (id(choice.basis), choice.ridges) in tried:
            break
        solution = solved(choice, start, _ROUGH)
        start = solution.theta
    solution = solved(choice, start, _EXACT if choice.basis.encoder.aggregating else _FINE)
    solution = solution._replace(iterations=iterations + solution.iterations)
    return Fitted(choice.basis, choice.ridges, solution, operators[id(choice.basis)].caution)
