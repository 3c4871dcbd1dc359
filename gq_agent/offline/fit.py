"""From logged data and settings to a value function. Nothing here changes an agent."""

import copy
import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from gq_agent.data.coverage import BehaviorModel, Coverage
from gq_agent.data.experience import Experience
from gq_agent.data.transitions import Transitions
from gq_agent.features.basis import Basis
from gq_agent.fitting.behavior import fit_behavior
from gq_agent.fitting.capacity import candidates
from gq_agent.fitting.fit import fit_values
from gq_agent.policies import Greedy, Policy
from gq_agent.policies.choice import fixed_probabilities
from gq_agent.settings import Settings
from gq_agent.spaces.actions import Actions
from gq_agent.training.state import FitReport
from gq_agent.values import LinearValues

FIT = "least-squares"


class Log(NamedTuple):
    """Logged data, as it came and as an agent reads it."""

    data: Transitions
    experience: Experience
    actions: Actions
    cautious: bool  # whether to keep to the actions that it supports
    earlier_coverage: Coverage | None

    def restricted(self, basis: Basis, settings: Settings) -> tuple[Experience, Coverage | None]:
        """The experience with the masks that go with `basis`, and the coverage that they come from."""
        experience = self.experience
        if self.cautious:
            coverage = copy.deepcopy(self.earlier_coverage) or Coverage.empty(basis, self.data.some_observations)
            coverage.behavior_model = None
            return experience.within(coverage, self.data, basis, self.actions, settings.gamma), coverage
        if settings.allowed is None:
            return experience, None
        masks = settings.allowed[basis.reader.state_numbers(experience.rows)]
        next_masks = settings.allowed[basis.reader.state_numbers(experience.next_rows)]
        return dataclasses.replace(experience, masks=masks, next_masks=next_masks), None


class Fit(NamedTuple):
    values: LinearValues
    report: FitReport
    in_range: bool  # whether the values are within what the rewards allow
    experience: Experience  # as `Log.restricted` gives these two
    coverage: Coverage | None


def _logged_behavior(log: Log, basis: Basis) -> tuple[BehaviorModel | None, np.ndarray | None]:
    """What the log did, and each action's rarity in each next state; if a grid can read the observations."""
    data, experience = log.data, log.experience
    coverage = Coverage.empty(basis, data.some_observations)
    if coverage.grid is None:
        return None, None
    rows = coverage.rows(data.observations, basis.reader, experience.rows)
    behavior = fit_behavior(coverage.grid, dataclasses.replace(experience, rows=rows))
    return behavior, behavior.rarity(coverage.rows(data.next_observations, basis.reader, experience.next_rows))


def fit(log: Log, settings: Settings, basis: Basis, prior: np.ndarray | None) -> Fit:
    """`prior` holds weights for `basis` that were learnt before. With none, the fit may choose simpler features."""
    target = settings.target_policy
    if not isinstance(target, Policy):
        observations, rows = log.data.next_observations, log.experience.next_rows
        target = fixed_probabilities(target, basis.reader, observations, rows, log.actions.count)
    has_parts = log.data.schema is not None or not basis.encoder.aggregating  # a table's columns may act one by one
    choices = candidates(basis) if settings.choose_features and prior is None and has_parts else [basis]
    behavior, rarity = _logged_behavior(log, basis) if log.cautious and isinstance(target, Greedy) else (None, None)
    restricted = functools.cache(lambda each: log.restricted(each, settings))
    basis, ridges, solution, caution = fit_values(
        choices, log.experience, lambda each: restricted(each)[0], target, settings.gamma, prior, rarity
    )
    experience, coverage = restricted(basis)
    if behavior and coverage:
        coverage.behavior_model = behavior._replace(caution=caution)
    report = FitReport(FIT, solution.converged and solution.in_range, solution.iterations, ridges and list(ridges))
    return Fit(LinearValues(basis, solution.theta), report, solution.in_range, experience, coverage)
