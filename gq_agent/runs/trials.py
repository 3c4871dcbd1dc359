"""Running trials, and recording their curves."""

from __future__ import annotations

import time

import numpy as np

from gq_agent.engine.state import AgentState
from gq_agent.engine.weights import norm
from gq_agent.environments.making import exact_model
from gq_agent.environments.wrapping import Wrapping
from gq_agent.exact.objective import Objective
from gq_agent.runs.curves import mean_since_last, with_running_minimum
from gq_agent.runs.jobs import DIVERGED, EVALUATION_EPISODES, EVALUATION_SEEDS, FINISHED, Job, Trial, failure
from gq_agent.runs.names import DQN
from gq_agent.runs.rollouts import play
from gq_agent.support.errors import DivergenceError
from gq_agent.training.diagnostics import omega_of
from gq_agent.training.driver import Observer, drive
from gq_agent.training.learner import Learner

_BUFFERED_WEIGHTS = 100_000


def run_trials(job: Job, seeds: list[int]) -> list[Trial]:
    """A trial depends on its job and its seed alone, not on the others in its batch."""
    try:
        template = job.template()
        shared_objective = template.objective()
    except Exception as error:
        return [failure(seed, error) for seed in seeds]
    reusable = Wrapping.of(template.env).fusable  # a seeded reset is sure to erase all of its past
    trials = []
    for seed in seeds:
        try:
            learner, objective = template.reseeded(template.env if reusable else job.make_env(), seed), shared_objective
            model = None if reusable or not objective else exact_model(learner.env)
            if objective and model and model[0].fingerprint != objective.mdp.fingerprint:  # such as a random map
                objective = learner.objective()
            trials.append(
                _run_dqn(job, learner, objective) if job.algorithm == DQN else _run_linear(job, learner, objective)
            )
            if not reusable:
                learner.env.close()
        except Exception as error:
            trials.append(failure(seed, error))
    return trials


def _run_dqn(job: Job, learner: Learner, objective: Objective | None) -> Trial:
    from gq_agent.runs.dqn import run_dqn  # imports torch

    return run_dqn(job, learner.env, learner.seed, learner.state.settings.gamma, objective)


class _Recorder(Observer):
    """The curves of one trial. Exact measurements wait, so that many are made in one go."""

    def __init__(self, state: AgentState, objective: Objective | None, snapshots: bool) -> None:
        self._state, self._objective = state, objective
        self._totals: list[tuple[float, ...]] = []
        self._waiting: list[tuple[np.ndarray, np.ndarray | None]] = []
        self._measured: list[dict[str, np.ndarray]] = []
        self.thetas: list[np.ndarray] | None = [] if snapshots else None
        self.seconds, self._resumed = 0.0, 0.0  # of learning alone

    def start(self) -> None:
        self._record()
        self._resumed = time.thread_time()

    def pause(self, at_point: bool) -> bool:
        if at_point:
            self._record()
        return True

    def finish(self, cut_short: bool) -> None:
        self.seconds += time.thread_time() - self._resumed
        if cut_short:
            self._record()

    def _record(self) -> None:
        weights, objective = self._state.weights, self._objective
        episodes, theta = weights.episodes, weights.theta
        self._totals.append(
            (weights.steps, weights.clock["td_error_sum"], episodes["count"], episodes["return_sum"], norm(theta))
        )
        if self.thetas is not None:
            self.thetas.append(theta.copy())
        if objective:
            omega = omega_of(self._state)
            self._waiting.append((theta.copy(), None if omega is None else omega.copy()))
            if objective.adaptive or len(self._waiting) * (len(theta) + len(objective.mdp.pair)) > _BUFFERED_WEIGHTS:
                paused = time.thread_time()
                self._measure()
                self._resumed += time.thread_time() - paused

    def _measure(self) -> None:
        if self._objective and self._waiting:
            thetas, omegas = zip(*self._waiting, strict=True)
            all_omegas = None if omegas[0] is None else np.array(omegas)
            self._measured.append(self._objective.measure(np.array(thetas), all_omegas, self._state.exploration))
            self._waiting = []

    def curves(self) -> dict[str, np.ndarray]:
        self._measure()
        steps, errors, episodes, returns, norms = np.transpose(self._totals)
        names = self._measured[0] if self._measured else ()
        exact = {name: np.concatenate([part[name] for part in self._measured]) for name in names}
        return with_running_minimum(exact) | {
            "theta_norm": norms,
            "td_error": mean_since_last(errors, steps),
            "return": mean_since_last(returns, episodes),
        }


def _run_linear(job: Job, learner: Learner, objective: Objective | None) -> Trial:
    state, overflowed = learner.state, False
    stream, recorder = learner.open_stream(restart=True), _Recorder(state, objective, bool(job.snapshots))
    state.plan_run(job.steps, restart=True)
    try:
        drive(stream, job.steps, job.interval, [recorder])
    except DivergenceError:
        overflowed = True
    curves, greedy_return = recorder.curves(), np.nan
    if not state.settings.rule.state_values:
        greedy_return = float(
            play(state, learner.env, EVALUATION_EPISODES, EVALUATION_SEEDS + state.seed).returns.mean()
        )
    thetas, missing = np.array(recorder.thetas) if recorder.thetas else None, len(job.grid) - len(curves["return"])
    if overflowed:  # the run stays in every mean, with what its last finite weights give
        curves["return"][-1] = greedy_return
        curves["return"][np.isnan(curves["return"])] = greedy_return
        curves = {name: np.pad(values, (0, missing), "edge") for name, values in curves.items()}
        thetas = None if thetas is None else np.pad(thetas, ((0, missing), (0, 0)), "edge")
    status = DIVERGED if overflowed or state.weights.diverged else FINISHED
    return Trial(state.seed, status, recorder.seconds, greedy_return, curves, thetas=thetas)
