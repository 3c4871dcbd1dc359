"""What an agent has learnt and counted, shared by all of its loops."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from gq_agent.core.memory import EPISODE_WINDOW, STATUS
from gq_agent.schedules import Segment

if TYPE_CHECKING:
    from gq_agent.settings import Settings

NEVER = 2**62
_RUNAWAY = 1e6


def norm(vector: np.ndarray) -> float:
    return math.sqrt(np.einsum("i,i", vector, vector))  # einsum leaves BLAS's threads asleep


class Weights:
    def __init__(self, settings: Settings, theta: np.ndarray, omega: np.ndarray | None, draws: int) -> None:
        self.theta, self.corrected = theta, omega is not None
        self.stored_omega = np.zeros(0) if omega is None else omega
        self.first_norm = norm(theta)
        self.status_array = np.zeros(1, STATUS)
        self.status = status = self.status_array[0]
        status["draws"], status["omega_scale"], status["record_from"] = draws, 1.0, NEVER
        status["target_parameter"] = settings.target_policy.parameter
        for name in ("gamma", "trace_decay", "regularization"):
            status[name] = getattr(settings, name)
        self._schedules, self._regularized = settings.schedules, settings.regularization > 0
        self._steps = self.status_array["steps"]
        self.segments = [Segment(0.0, 0.0, 0, 0)] * 3
        self.horizon = 0  # the length of the run that the schedules are stretched over
        self.knot = 0  # the step at which `follow_schedules` is next due

    @property
    def steps(self) -> int:
        return self._steps.item()

    @property
    def omega(self) -> np.ndarray:
        if not self._regularized:
            return self.stored_omega
        omega = self.stored_omega * self.status["omega_scale"]
        omega.flags.writeable = False  # a write to this copy would be lost without a word
        return omega

    def plan(self, n_steps: int, restart: bool) -> None:
        """Stretch the schedules over a run that ends `n_steps` from now."""
        if restart:
            for counter in ("steps", "episodes", "return_sum", "td_error_sum"):
                self.status[counter] = 0
        self.horizon = self.steps + n_steps
        self.follow_schedules()

    def follow_schedules(self) -> None:
        """Hand compiled code the stretch of each schedule that starts now."""
        steps = self.steps
        if steps < self.horizon:
            self.segments = [schedule.segment(steps, self.horizon) for schedule in self._schedules]
            self.knot = min(self.horizon, *(segment.end for segment in self.segments))
        else:
            self.segments = [Segment(schedule.steady(), 0.0, 0, 0) for schedule in self._schedules]
            self.knot = NEVER
        self.status["segments"] = self.segments

    def rate(self, which: int) -> float:
        return max(self.segments[which].at(self.steps), 0.0)

    def recent_episodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The returns and lengths of the last hundred."""
        count = min(self.status["episodes"], EPISODE_WINDOW)
        return self.status["returns"][:count], self.status["lengths"][:count]

    def amend_episode(self, back: int, record: Any) -> None:
        """Take a `Monitor`'s word for the episode `back` before the last: it sees rewards before scaling."""
        if back < EPISODE_WINDOW and isinstance(record, dict) and "r" in record and "l" in record:
            episode_return, length = float(record["r"]), int(record["l"])
            slot = (self.status["episodes"] - 1 - back) % EPISODE_WINDOW
            self.status["return_sum"] += episode_return - self.status["returns"][slot]
            self.status["returns"][slot], self.status["lengths"][slot] = episode_return, length

    @property
    def runaway(self) -> bool:
        """Whether θ is far larger than any sum of the rewards seen could explain."""
        bound = max(_RUNAWAY * max(self.status["largest_reward"], 1.0), 100 * self.first_norm)
        return bool(norm(self.theta) > bound)
