"""Teaching an agent from logged data: by taking on a fit, or by passes of its rule."""

import dataclasses
import warnings

import numpy as np

from gq_agent.data.experience import Experience
from gq_agent.data.transitions import Transitions
from gq_agent.offline.fit import FIT, Fit, Log, fit
from gq_agent.offline.passes import DatasetStream
from gq_agent.policies import Policy
from gq_agent.rules.greedy_gq import GreedyGQ
from gq_agent.rules.q_learning import QLearning
from gq_agent.settings import Settings
from gq_agent.support import checks
from gq_agent.training.diagnostics import SampleErrors, omega_of
from gq_agent.training.learning_state import LearningState
from gq_agent.training.state import AgentState, FitReport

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


def take_in(state: AgentState, data: Transitions, cautious: bool) -> Log:
    """Read `data`, and ready the agent to learn from it."""
    if state.settings.rule.state_values:
        raise ValueError("State values are learnt from an environment, or by `update`")
    learning = state.learning
    data = dataclasses.replace(data)  # checks it again: its arrays may have been swapped since
    experience = Experience.read(data, state.values.reader, state.actions)
    some_rows = experience.rows[:: len(experience) // _BOUNDS_ROWS + 1].astype(float)
    if learning.untrained and np.isfinite(some_rows).all():
        learning.review_features(some_rows, len(experience))
    learning.task.centering["levelled"] = True  # later learning online must keep the values' level
    learning.unfinished = {}
    state.trained_on = np.append(state.trained_on, experience.episode_keys())
    return Log(data, experience, state.actions, cautious, state.coverage)


def learn_by_fit(state: AgentState, log: Log, restart: bool) -> Fit | None:
    """None where least squares diverges, as it can off-policy, and the agent's passes would not."""
    settings, learning = state.settings, state.learning
    learning.plan_run(len(log.experience), restart)  # first, because a review that is due may change the weights
    found = fit(log, settings, learning.basis, None if learning.untrained else learning.task.theta.copy())
    if not found.in_range and settings.guarded and not callable(settings.target_policy):
        return None
    if not found.report.converged:
        message = f"The fit has not converged in {found.report.iterations:,} iterations"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    state.adopt(found.values)
    state.coverage, state.fit = found.coverage, found.report
    learning.task.note_rewards(found.experience.rewards, found.experience.terminated)
    learning.clock["steps"] += len(log.experience)
    return found


def measure_fit(found: Fit, learning: LearningState) -> dict[str, float]:
    """What to log of it, by tag."""
    measured, settings = found.values.measurements(), learning.settings
    if isinstance(settings.target_policy, Policy):
        sample = found.experience.part(np.random.default_rng(0).integers(len(found.experience), size=_SAMPLE_ROWS))
        errors = SampleErrors.of(found.values, sample, settings.target_policy, settings.gamma, np.ones(len(sample)))
        measured |= {"train/td_error": float(np.abs(errors.now).mean())} | errors.measure(omega_of(learning))
    return measured


def open_passes(state: AgentState, log: Log, epochs: int | None, restart: bool) -> DatasetStream:
    """A stream for the driver, with the run planned."""
    settings, learning, epochs = state.settings, state.learning, epochs or log.data.default_epochs
    if callable(settings.target_policy):
        raise ValueError("Passes over logged data cannot follow a function as the target policy. Give a table.")
    experience, state.coverage = log.restricted(learning.basis, settings)
    if experience.masks is not None and learning.untrained:
        # A rarely tried action must not look good merely because it started at 0.
        learning.basis.encoder.add_to_values(learning.task.theta, min(experience.typical_return(settings.gamma), 0.0))
    state.fit = FitReport(PASSES, None, epochs, None)
    stream = DatasetStream(experience, state)
    learning.plan_run(epochs * len(experience), restart)
    return stream
