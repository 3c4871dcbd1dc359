"""One call of `learn` or `learn_offline`: the chunks, with logging and callbacks between them."""

from __future__ import annotations

import math
import time
import warnings
from typing import Any

from gq_agent.core.memory import ALPHA, BETA, EXPLORATION
from gq_agent.core.weights import NEVER, norm
from gq_agent.errors import DivergenceError
from gq_agent.policies import EpsilonGreedy
from gq_agent.training.callbacks import Callbacks
from gq_agent.training.diagnostics import Estimate, Exact
from gq_agent.training.progress import progress_bar
from gq_agent.training.run import Stream, run_chunks

DEFAULT_POINTS = 200


class Session:
    """`diagnostics` is None where nobody would read them."""

    def __init__(
        self, agent: Any, stream: Stream, diagnostics: Exact | Estimate | None, stop: int, log_interval: int | None
    ) -> None:
        self._agent, self._stream, self._diagnostics, self._stop = agent, stream, diagnostics, stop
        self._weights = weights = stream.learner.weights
        self._first_step = self._logged_step = weights.steps
        self._interval = log_interval or max(math.ceil((stop - weights.steps) / DEFAULT_POINTS), 1)
        self._measure_interval = self._interval * (diagnostics.stride if diagnostics and not log_interval else 1)
        self._measured_step = self._measure_at = weights.steps
        self._started = time.perf_counter()
        weights.status["td_error_sum"] = 0.0

    def run(self, callbacks: Callbacks, show_progress: bool, tb_log_name: str) -> None:
        agent, weights = self._agent, self._weights
        on_step = callbacks.on_step if callbacks.per_step else None
        callbacks.start(agent, total_timesteps=self._stop, tb_log_name=tb_log_name)
        self._stream.advance(0, on_step)  # compiles, so that time/fps counts learning alone
        if self._diagnostics and weights.steps == 0:
            self.log()
        self._plan_measurement()
        self._started = time.perf_counter()
        try:
            with progress_bar("Steps", self._stop - self._first_step, show_progress) as show:
                callbacks.tell("on_rollout_start")
                for at_point in run_chunks(self._stream, self._stop, self._interval, on_step):
                    show(weights.steps - self._first_step)
                    if not all([each.on_pause(agent) for each in callbacks.periodic]):  # noqa: C419
                        break
                    if at_point and weights.steps < self._stop:
                        callbacks.tell("on_rollout_end")
                        if self._diagnostics:
                            self.log(measure=weights.steps >= self._measure_at)
                        callbacks.tell("on_rollout_start")
                callbacks.tell("on_rollout_end")
        except (DivergenceError, KeyboardInterrupt):
            self._finish()  # the curves of a run that was cut short are results too
            raise
        self._finish()
        callbacks.tell("on_training_end")
        if weights.runaway:
            warnings.warn(f"The weights are diverging: ‖θ‖ = {norm(weights.theta):.3g}", RuntimeWarning, stacklevel=4)

    def _finish(self) -> None:
        if self._diagnostics and self._weights.steps > self._measured_step:
            self.log()
        self._weights.status["record_from"] = NEVER

    def _plan_measurement(self) -> None:
        steps = self._weights.steps
        self._measure_at = min(steps - steps % self._measure_interval + self._measure_interval, self._stop)
        if self._diagnostics:
            self._diagnostics.expect(self._measure_at)

    def _progress(self) -> dict[str, float]:
        weights, steps = self._weights, self._weights.steps
        values = {"train/theta_norm": norm(weights.theta), "train/alpha": weights.rate(ALPHA)}
        if weights.corrected:
            values["train/beta"] = weights.rate(BETA)
        if steps > self._logged_step:
            values["train/td_error"] = weights.status["td_error_sum"] / (steps - self._logged_step)
            values["time/fps"] = (steps - self._first_step) / (time.perf_counter() - self._started)
        if self._stream.learner.logged:
            return values
        returns, lengths = weights.recent_episodes()
        if len(returns):
            values |= {"rollout/ep_rew_mean": returns.mean(), "rollout/ep_len_mean": lengths.mean()}
        if self._stream.learner.spec.behavior is EpsilonGreedy:
            values["rollout/exploration_rate"] = weights.rate(EXPLORATION)
        return values

    def log(self, measure: bool = True) -> None:
        steps = self._weights.steps
        values = self._progress() if steps > self._logged_step or steps == 0 else {}
        self._logged_step, self._weights.status["td_error_sum"] = steps, 0.0
        if measure and self._diagnostics:
            values |= self._diagnostics.measure()
            self._measured_step = steps
            self._plan_measurement()
        logger = self._agent.logger
        for tag, value in values.items():
            logger.record(tag, float(value))
        logger.record("time/total_timesteps", steps, exclude="tensorboard")
        logger.dump(steps)
