"""The observer that logs a run."""

import math
import time

from gq_agent.policies import EpsilonGreedy
from gq_agent.schedules import NEVER
from gq_agent.training.actors import Actors
from gq_agent.training.diagnostics import Estimate, Exact
from gq_agent.training.driver import Observer
from gq_agent.training.logger import AnyLogger

DEFAULT_POINTS = 200


def default_interval(n_steps: int) -> int:
    return max(math.ceil(n_steps / DEFAULT_POINTS), 1)


def log_point(logger: AnyLogger, step: int, values: dict[str, float]) -> None:
    for tag, value in values.items():
        logger.record(tag, float(value))
    logger.record("time/total_timesteps", step, exclude="tensorboard")
    logger.dump(step)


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
        self._learning = learning = actors.learning
        self._first_step = self._logged_step = self._measured_step = self._measure_at = learning.steps
        stride = diagnostics.stride if diagnostics else 1
        self._measure_interval = log_interval or stride * default_interval(stop - learning.steps)
        self._started = time.perf_counter()
        learning.task.status["td_error_sum"] = 0.0

    def start(self) -> None:
        if self._diagnostics and self._learning.steps == 0:
            self.log()
        self._plan_measurement()
        self._started = time.perf_counter()

    def pause(self, at_point: bool) -> bool:
        if at_point and self._diagnostics and self._learning.steps < self._stop:
            self.log(measure=self._learning.steps >= self._measure_at)
        return True

    def finish(self, cut_short: bool) -> None:
        if self._diagnostics and self._learning.steps > self._measured_step:
            self.log()
        self._learning.rings["sample_from"] = NEVER

    def _plan_measurement(self) -> None:
        steps = self._learning.steps
        self._measure_at = min(steps - steps % self._measure_interval + self._measure_interval, self._stop)
        if self._diagnostics:
            self._diagnostics.expect(self._measure_at)

    def _progress(self) -> dict[str, float]:
        learning, settings, steps = self._learning, self._learning.settings, self._learning.steps
        values = learning.values.measurements() | {f"train/{name}": learning.rate(name) for name in settings.rates}
        if settings.guarded:
            values["train/guard_stage"] = learning.task.fully_corrected
        if steps > self._logged_step:
            values["train/td_error"] = learning.task.status["td_error_sum"] / (steps - self._logged_step)
            values["time/fps"] = (steps - self._first_step) / (time.perf_counter() - self._started)
        if self._actors.logged:
            return values
        returns, lengths = learning.episodes.recent()
        if len(returns):
            values |= {"rollout/ep_rew_mean": returns.mean(), "rollout/ep_len_mean": lengths.mean()}
        if isinstance(settings.behavior_policy, EpsilonGreedy):
            values["rollout/exploration_rate"] = learning.exploration
        return values

    def log(self, measure: bool = True) -> None:
        steps = self._learning.steps
        values = self._progress() if steps > self._logged_step or steps == 0 else {}
        self._logged_step = steps
        self._learning.task.status["td_error_sum"] = 0.0
        if measure and self._diagnostics:
            values |= self._diagnostics.measure()
            self._measured_step = steps
            self._plan_measurement()
        log_point(self._logger, steps, values)
