"""From logged data and settings to a value function. Nothing here changes an agent."""

from typing import NamedTuple

import numpy as np

from gq_agent.features.basis import Basis
from gq_agent.fitting.boosting import Boosting
from gq_agent.fitting.choosing import Chooser
from gq_agent.fitting.evidence import Bounds, Evidence, degrees_of_freedom
from gq_agent.fitting.fit import fit_values
from gq_agent.fitting.habit import Habit
from gq_agent.fitting.iteration import Backup, Bellman
from gq_agent.fitting.regression import RidgeFamily
from gq_agent.fitting.regressor import Regressor
from gq_agent.fitting.stages import added
from gq_agent.fitting.tally import Tally
from gq_agent.offline.log import Log, is_table
from gq_agent.policies import Greedy, Policy
from gq_agent.policies.choice import fixed_probabilities
from gq_agent.policies.heads import backup_by_heads, best_by_head
from gq_agent.training.state import FitReport
from gq_agent.values import LinearValues
from gq_agent.values.caution import Caution

FIT = "least-squares"
_MORE_CAUTION = (2, 4, 8)  # where the values do not settle. The nearer a policy is to the log, the steadier its fit.


class Fit(NamedTuple):
    values: LinearValues
    report: FitReport
    in_range: bool  # whether the values are within what the rewards allow
    caution: Caution | None
    log: Log  # as those values read it


class _Backups:
    """V̄ in each state of a tally, by the target policy, among the allowed actions and within the log's bounds."""

    def __init__(self, log: Log, bellman: Bellman, evidence: Evidence, cautious: bool) -> None:
        self._tally, self._lowest, target = bellman.tally, bellman.range[0], log.state.settings.target_policy
        if not isinstance(target, Policy):
            observations, rows = log.data.next_observations, log.experience.next_rows
            chances = fixed_probabilities(target, log.state.values.reader, observations, rows, self._tally.n_actions)
            target = self._tally.at_next_states(chances, 0.0)
        self._target, allowed = target, evidence.allowed
        self._evidence = evidence if cautious else None
        self._bounds: Bounds | None = None
        self._penalties: np.ndarray | float = 0.0 if allowed is None else np.where(allowed, 0.0, np.inf)

    def for_regressor(self, regressor: Regressor, noise: float) -> Backup:
        if self._evidence:
            freedom = None if regressor.exact else degrees_of_freedom(regressor, self._tally)
            self._bounds = self._evidence.bounds(freedom, noise if isinstance(self._target, Greedy) else 0.0)
            self._penalties = self._bounds.penalties
        return self.lower_bound

    def lower_bound(self, q: np.ndarray) -> np.ndarray:
        """A state about which the log says nothing gets the lowest value that the rewards allow."""
        scores, heads = q - self._penalties, self._tally.heads
        if isinstance(self._target, Greedy) and len(heads) == 1:
            values = best_by_head(scores, heads)[:, 0]
        else:
            values = backup_by_heads(self._target, scores, heads)[0]
        return np.where(self._bounds.unknown, self._lowest, values) if self._bounds else values

    def caution(self, first_action: int) -> Caution | None:
        return self._evidence.caution(self._bounds, first_action) if self._evidence and self._bounds else None


def _in_table(values: LinearValues, basis: Basis) -> np.ndarray:
    """The weights that give the same values, for a `basis` with one for each state and action."""
    sizes = basis.reader.columns.high.astype(int) + 1
    return values.action_values(np.indices(sizes, float).reshape(len(sizes), -1).T).ravel()


def _tally_by_features(log: Log) -> Tally:
    """Rows with other features are other states. Under random weights, they have other values."""
    basis = log.state.learning.basis
    weights = np.random.default_rng(0).random(basis.encoder.n_weights)
    return log.tally(basis.values(log.experience.visits(), weights).sum(axis=1, keepdims=True).view(np.uint64))


def _boosting(log: Log, tally: Tally, evidence: Evidence, updates: bool) -> Boosting:
    chooser = Chooser(tally, log.experience.horizon(log.state.settings.gamma))
    if updates:
        return Boosting(chooser, wary=True)
    has_habits = np.ptp(evidence.chances.q, axis=0).any()
    return Boosting(chooser, Habit(tally, evidence.chances) if has_habits else None)


def fit(log: Log, cautious: bool) -> Fit:
    """What the agent has learnt already is kept, and the fit adds what that leaves unexplained."""
    state, learning = log.state, log.state.learning
    earlier = None if learning.untrained else learning.values
    keeps_table = is_table(learning.basis) and not (state.schema and log.may_choose_features)
    grows_forest = log.may_choose_features and not keeps_table
    log = log if grows_forest else log.without_gaps()
    boosts = grows_forest or keeps_table
    tally = log.tally() if boosts else _tally_by_features(log)
    evidence, visits = Evidence(tally, log.allowed(tally), state.caution), log.experience.visits
    family = _boosting(log, tally, evidence, bool(earlier)) if boosts else RidgeFamily(learning.basis, tally, visits())
    known = earlier.action_values(visits()[tally.firsts]) if earlier else None
    bellman = Bellman(tally, state.settings.gamma, known)
    backups = _Backups(log, bellman, evidence, cautious)
    outcome = fit_values(bellman, family, backups.for_regressor).refined(bellman, backups.lower_bound)
    is_lowered = cautious and isinstance(state.settings.target_policy, Greedy)
    for factor in _MORE_CAUTION if is_lowered else ():
        if not outcome.solution.converged:
            outcome = outcome.refined(bellman, backups.for_regressor(outcome.regressor, factor * outcome.noise))

    solution, regressor = outcome.solution, outcome.regressor
    values = solution.fitted.as_values()
    if grows_forest:
        values = added(values, earlier) if earlier else values
    else:
        theta = _in_table(values, learning.basis) if keeps_table else values.theta
        values = LinearValues(learning.basis, theta + learning.task.theta)
    converged, ridges = solution.converged and solution.in_range, regressor.ridges and list(regressor.ridges)
    report = FitReport(FIT, converged, solution.iterations, ridges, regressor.description)
    return Fit(values, report, solution.in_range, backups.caution(state.actions.first or 0), log)
