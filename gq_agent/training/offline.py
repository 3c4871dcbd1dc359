"""Learning from logged data: by a least-squares fit, or by passes of the agent's rule."""

from __future__ import annotations

import copy
import dataclasses
import warnings

import numpy as np

from gq_agent.data.coverage import Coverage, Habits
from gq_agent.data.experience import Experience
from gq_agent.data.transitions import Transitions
from gq_agent.engine.actors import Actors
from gq_agent.engine.state import AgentState, FitReport
from gq_agent.features.linear import LinearQ
from gq_agent.fitting.capacity import candidates
from gq_agent.fitting.fit import fit_values
from gq_agent.fitting.habits import fit_habits
from gq_agent.policies import Greedy, Policy
from gq_agent.policies.choice import fixed_probabilities
from gq_agent.rules.greedy_gq import GreedyGQ
from gq_agent.rules.q_learning import QLearning
from gq_agent.settings import describe_array
from gq_agent.support import checks
from gq_agent.training.dataset_stream import DatasetStream
from gq_agent.training.driver import AgentStream, OnStep

FIT, PASSES = "least-squares", "passes"
_BOUNDS_ROWS = 4_096


def choose_method(state: AgentState, method: str | None, epochs: int | None) -> str:
    """The fit, unless the user has set something that only passes of the rule would honour."""
    if method not in (None, FIT, PASSES):
        raise ValueError(f"Unknown method {method!r}. {checks.suggestion(method, (FIT, PASSES))}")
    if method == FIT and epochs is not None:
        raise ValueError("The least-squares fit runs until it has converged, so it takes no epochs")
    settings = state.settings
    plain_rule = settings.rule.update is (GreedyGQ.update if settings.guarded else QLearning.update)
    traced = settings.trace_decay and "trace_decay" not in state.defaulted
    untuned = (
        plain_rule
        and settings.own_steps
        and "alpha" in state.defaulted
        and epochs is None
        and not traced
        and settings.radius is None
    )
    return method or (FIT if untuned else PASSES)


class FittedStream:
    """A finished fit, as one step of the driver, so that it is logged like any run."""

    def __init__(self, experience: Experience, state: AgentState, theta: np.ndarray) -> None:
        self.actors = Actors(state, 1, experience.masks is not None, logged=True)
        self._experience, self._theta = experience, theta

    def advance(self, n_steps: int, on_step: OnStep | None) -> bool:
        if n_steps:
            weights, experience = self.actors.weights, self._experience
            weights.theta[:] = self._theta
            weights.note_experience(experience.rewards, experience.terminated)
            weights.allow_present_values(self.actors.linear.encoder)
            sample, form = self.actors.workspace.sample, self.actors.row
            some = experience.part(np.random.default_rng(0).integers(len(experience), size=len(sample)))
            sample["row"][:, : form.n_values] = some.rows
            sample["next_row"][:, : form.n_values] = some.next_rows
            if form.masked:
                sample["next_row"][:, form.n_values : form.behavior_start] = (
                    1 if some.next_masks is None else some.next_masks
                )
            sample["action"] = some.choices
            sample["reward"] = some.rewards
            sample["terminated"] = some.terminated
            weights.rings["sampled"] = 0 if form.supplies_target else len(sample)
        return True


class OfflineRun:
    """Readies an agent's state for `data`. Either method returns a stream, and the steps that it has to offer."""

    def __init__(self, state: AgentState, data: Transitions, cautious: bool) -> None:
        if state.settings.rule.state_values:
            raise ValueError("State values are learnt from an environment, or by `update`")
        self._state, self._cautious = state, cautious
        self._data = data = dataclasses.replace(data)  # checks it again: its arrays may have been swapped since
        self._experience = Experience.read(data, state.linear, state.actions)
        self._untrained = not (state.weights.clock["updates"] or state.weights.theta.any())
        self._earlier_coverage = state.coverage
        self._restricted: dict[int, tuple[Experience, Coverage | None]] = {}
        rows = self._experience.rows
        if self._untrained and np.isfinite(some := rows[:: len(rows) // _BOUNDS_ROWS + 1].astype(float)).all():
            state.review_features(some, len(rows))
        state.trained_on = np.append(state.trained_on, self._experience.episode_keys())
        state.weights.centering["levelled"] = True  # later learning online must keep the values' level
        if "trace_decay" in state.defaulted:  # logged data is off-policy, where long traces can diverge
            state.settings = dataclasses.replace(state.settings, trace_decay=0.0)
            state.weights.turn_knobs(state.settings, state.linear.encoder)

    def _restrict(self, linear: LinearQ) -> tuple[Experience, Coverage | None]:
        """The experience with the masks that go with `linear`, and the coverage that they come from."""
        if id(linear) not in self._restricted:
            state, coverage, experience = self._state, None, self._experience
            if self._cautious:
                coverage = copy.deepcopy(self._earlier_coverage) or Coverage.empty(linear, self._data.some_observations)
                coverage.habits = None
                experience = experience.within(coverage, self._data, linear, state.actions, state.settings.gamma)
            elif (allowed := state.settings.allowed) is not None:
                masks = (allowed[linear.reader.state_numbers(rows)] for rows in (experience.rows, experience.next_rows))
                experience = dataclasses.replace(experience, masks=next(masks), next_masks=next(masks))
            self._restricted[id(linear)] = experience, coverage
        return self._restricted[id(linear)]

    def passes(self, epochs: int | None) -> tuple[AgentStream, int]:
        state, epochs = self._state, epochs or self._data.default_epochs
        if callable(state.settings.target_policy):
            raise ValueError("Passes over logged data cannot follow a function as the target policy. Give a table.")
        experience, state.coverage = self._restrict(state.linear)
        if experience.masks is not None and self._untrained and "theta0" in state.defaulted:
            # A rarely tried action must not look good merely because it started at 0.
            flat = state.linear.encoder.flat(min(experience.typical_return(state.settings.gamma), 0.0))
            if flat is not None:
                state.weights.theta[:], state.start = flat, state.start | {"theta0": describe_array(flat)}
        state.fit = FitReport(PASSES, None, epochs, None)
        return DatasetStream(experience, state), epochs * len(experience)

    def _habits(self) -> tuple[Habits | None, np.ndarray | None]:
        """What the log did, and each action's rarity in each next state; if a grid can read the observations."""
        linear, data, experience = self._state.linear, self._data, self._experience
        coverage = Coverage.empty(linear, data.some_observations)
        if coverage.grid is None:
            return None, None
        habits = fit_habits(
            coverage.grid,
            dataclasses.replace(experience, rows=coverage.rows(data.observations, linear.reader, experience.rows)),
        )
        return habits, habits.rarity(coverage.rows(data.next_observations, linear.reader, experience.next_rows))

    def fit(self) -> tuple[AgentStream, int]:
        """Where least squares diverges, as it can off-policy, a guarded agent makes passes instead."""
        state = self._state
        data = self._data
        experience = self._experience
        settings = self._state.settings
        target = settings.target_policy
        if not isinstance(target, Policy):
            next_observations, n_actions = self._data.next_observations, state.actions.count
            target = fixed_probabilities(
                target, state.linear.reader, next_observations, experience.next_rows, n_actions
            )
        free = self._untrained and "features" in state.defaulted
        free &= data.schema is not None or not state.linear.encoder.aggregating  # a table's columns may act one by one
        features = candidates(state.linear) if free else [state.linear]
        prior = None if self._untrained else state.weights.theta.copy()
        habits, rarity = self._habits() if self._cautious and isinstance(target, Greedy) else (None, None)
        linear, ridges, solution, caution = fit_values(
            features, experience, lambda linear: self._restrict(linear)[0], target, settings.gamma, prior, rarity
        )
        if not solution.in_range and settings.guarded and not callable(settings.target_policy):
            return self.passes(None)
        state.use_features(linear)
        experience, state.coverage = self._restrict(linear)
        if habits and state.coverage:
            state.coverage.habits = habits._replace(caution=caution)
        converged = solution.converged and solution.in_range
        state.fit = FitReport(FIT, converged, solution.iterations, ridges and list(ridges))
        if not converged:
            warnings.warn(
                f"The fit has not converged in {solution.iterations:,} iterations", RuntimeWarning, stacklevel=4
            )
        return FittedStream(experience, state, solution.theta), len(experience)
