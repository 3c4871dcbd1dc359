"""Teaching an agent from logged data: by taking on a fit, or by passes of its rule."""

import dataclasses
import warnings

import numpy as np

from gq_agent.data.transitions import Transitions
from gq_agent.offline.fit import FIT, Fit, fit
from gq_agent.offline.log import Log
from gq_agent.offline.passes import DatasetStream, within_bounds
from gq_agent.policies import Policy
from gq_agent.rules.greedy_gq import GreedyGQ
from gq_agent.rules.q_learning import QLearning
from gq_agent.settings import Settings
from gq_agent.support import checks
from gq_agent.training.diagnostics import SampleErrors, omega_of
from gq_agent.training.learning_state import LearningState
from gq_agent.training.state import AgentState, FitReport
from gq_agent.values.caution import Caution

PASSES = "passes"
_BOUNDS_ROWS, _SAMPLE_ROWS = 4_096, 2_048


def check_method(method: str | None, epochs: int | None) -> None:
    if method not in (None, FIT, PASSES):
        raise ValueError(f"Unknown method {method!r}. {checks.suggestion(method, (FIT, PASSES))}")
    if method == FIT and epochs is not None:
        raise ValueError("The least-squares fit runs until it has converged, so it takes no epochs")


def choose_method(settings: Settings, method: str | None, epochs: int | None) -> str:
    """The fit, unless there is a setting that only passes of the rule would honour."""
    if method == FIT and settings.network:
        raise ValueError("The least-squares fit needs fixed features. A network learns from a log by passes.")
    plain_rule = settings.rule.update is (GreedyGQ.update if settings.guarded else QLearning.update)
    needs_passes = epochs or settings.offline_trace_decay or settings.radius or not settings.own_steps
    return method or (FIT if plain_rule and not (needs_passes or settings.network) else PASSES)


def take_in(state: AgentState, data: Transitions) -> Log:
    if state.settings.rule.state_values:
        raise ValueError("State values are learnt from an environment, or by `update`")
    return Log(state, dataclasses.replace(data))  # checks it again: its arrays may have been swapped since


def _suit_features(log: Log) -> None:
    """Move the bounds of features that have not learnt yet to where the log is."""
    state, experience = log.state, log.experience
    some_rows = state.readable(experience.rows[:: len(experience) // _BOUNDS_ROWS + 1].astype(float))
    if state.learning.untrained and np.isfinite(some_rows).all():
        state.learning.review_features(some_rows, len(experience))


def _note_learnt(log: Log, report: FitReport, caution: Caution | None) -> None:
    state = log.state
    state.learning.task.centering["levelled"] = True  # later learning online must keep the values' level
    state.learning.unfinished = {}
    state.fit, state.caution = report, caution
    state.trained_on = np.append(state.trained_on, log.experience.episode_keys())


def learn_by_fit(log: Log, cautious: bool, restart: bool) -> Fit | None:
    """None where least squares diverges, as it can off-policy, and the agent's passes would not."""
    state, experience = log.state, log.experience
    settings, learning = state.settings, state.learning
    if not log.may_choose_features:
        _suit_features(log)
    learning.plan_run(len(experience), restart)  # first, because a review that is due may change the weights
    found = fit(log, cautious)
    passes_would_do = settings.guarded and not callable(settings.target_policy) and experience.durations is None
    if not found.in_range and passes_would_do:
        return None
    if not found.report.converged:
        message = f"The fit has not converged in {found.report.iterations:,} iterations"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    state.adopt(found.values)
    _note_learnt(log, found.report, found.caution)
    learning.task.note_rewards(experience.rewards, experience.terminated)
    learning.clock["steps"] += len(experience)
    return found


def measure_fit(found: Fit, learning: LearningState) -> dict[str, float]:
    """What to log of it, by tag."""
    measured, settings = found.values.measurements(), learning.settings
    if isinstance(settings.target_policy, Policy):
        experience = found.log.experience
        sample = experience.part(np.random.default_rng(0).integers(len(experience), size=_SAMPLE_ROWS))
        errors = SampleErrors.of(found.values, sample, settings.target_policy, settings.gamma, np.ones(len(sample)))
        measured |= {"train/td_error": float(np.abs(errors.now).mean())} | errors.measure(omega_of(learning))
    return measured


def open_passes(log: Log, cautious: bool, epochs: int | None, restart: bool) -> DatasetStream:
    """A stream for the driver, with the run planned."""
    state, epochs = log.state, epochs or log.data.default_epochs
    if callable(state.settings.target_policy):
        raise ValueError("Passes over logged data cannot follow a function as the target policy. Give a table.")
    if log.experience.durations is not None:
        raise ValueError("Passes discount every step alike, so a log with durations needs the least-squares fit")
    _suit_features(log)
    experience, caution = within_bounds(log if state.values.takes_gaps else log.without_gaps(), cautious)
    _note_learnt(log, FitReport(PASSES, None, epochs, None), caution)
    stream = DatasetStream(experience, state)
    state.learning.plan_run(epochs * len(experience), restart)
    return stream
