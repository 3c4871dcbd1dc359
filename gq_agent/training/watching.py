"""The observer that logs a run."""

from __future__ import annotations

import math
import time

from gq_agent.engine.actors import Actors
from gq_agent.engine.weights import norm
from gq_agent.policies import EpsilonGreedy
from gq_agent.schedules import NEVER
from gq_agent.training.diagnostics import Estimate, Exact
from gq_agent.training.driver import Observer
from gq_agent.training.logger import AnyLogger

DEFAULT_POINTS = 200


def default_interval(n_steps: int) -> int:
    return max(math.ceil(n_steps / DEFAULT_POINTS), 1)


class RunLog(Observer):
    """`diagnostics` is None where nobody would read them, and then only `log` logs."""

    def __init__(
        self,
        logger: AnyLogger,
        actors: Actors,
        diagnostics: Exact | Estimate | None,
        stop: int,
        log_interval: int | None,
    ) -> None:
        self._logger = logger
        self._actors = actors
        self._diagnostics = diagnostics
        self._stop = stop
        self._weights = weights = actors.weights
        self._first_step = self._logged_step = self._measured_step = self._measure_at = weights.steps
        stride = diagnostics.stride if diagnostics else 1
        self._measure_interval = log_interval or stride * default_interval(stop - weights.steps)
        self._started = time.perf_counter()
        weights.clock["td_error_sum"] = 0.0

    def start(self) -> None:
        if self._diagnostics and self._weights.steps == 0:
            self.log()
        self._plan_measurement()
        self._started = time.perf_counter()

    def pause(self, at_point: bool) -> bool:
        if at_point and self._diagnostics and self._weights.steps < self._stop:
            self.log(measure=self._weights.steps >= self._measure_at)
        return True

    def finish(self, cut_short: bool) -> None:
        if self._diagnostics and self._weights.steps > self._measured_step:
            self.log()
        self._weights.rings["sample_from"] = NEVER

    def _plan_measurement(self) -> None:
        steps = self._weights.steps
        self._measure_at = min(steps - steps % self._measure_interval + self._measure_interval, self._stop)
        if self._diagnostics:
            self._diagnostics.expect(self._measure_at)

    def _progress(self) -> dict[str, float]:
        state, weights, steps = self._actors.state, self._weights, self._weights.steps
        values = {"train/theta_norm": norm(weights.theta)}
        values |= {f"train/{name}": state.rate(name) for name in state.settings.rates}
        if state.settings.guarded:
            values["train/guard_stage"] = weights.fully_corrected
        if steps > self._logged_step:
            values["train/td_error"] = weights.clock["td_error_sum"] / (steps - self._logged_step)
            values["time/fps"] = (steps - self._first_step) / (time.perf_counter() - self._started)
        if self._actors.logged:
            return values
        returns, lengths = weights.recent_episodes()
        if len(returns):
            values |= {"rollout/ep_rew_mean": returns.mean(), "rollout/ep_len_mean": lengths.mean()}
        if isinstance(state.settings.behavior_policy, EpsilonGreedy):
            values["rollout/exploration_rate"] = state.exploration
        return values

    def log(self, measure: bool = True) -> None:
        steps = self._weights.steps
        values = self._progress() if steps > self._logged_step or steps == 0 else {}
        self._logged_step, self._weights.clock["td_error_sum"] = steps, 0.0
        if measure and self._diagnostics:
            values |= self._diagnostics.measure()
            self._measured_step = steps
            self._plan_measurement()
        for tag, value in values.items():
            self._logger.record(tag, float(value))
        self._logger.record("time/total_timesteps", steps, exclude="tensorboard")
        self._logger.dump(steps)
