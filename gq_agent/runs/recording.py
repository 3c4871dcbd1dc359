"""Recording the curves of one job's runs, whether they are a cohort's or a single one."""

import time

import numpy as np

from gq_agent.exact.objective import Objective
from gq_agent.runs.curves import mean_since_last, with_running_minimum
from gq_agent.training.driver import Observer
from gq_agent.training.learning_state import LearningState

_MEASURED_AT_ONCE = 200_000  # weights and outcomes; arrays of this size stay in the processor's cache


class Recorder(Observer):
    """`status` and `vectors` have a row for each run, and `learning` follows their schedules.

    Exact measurements wait, so that many are made in one go.
    """

    def __init__(
        self,
        learning: LearningState,
        status: np.ndarray,
        vectors: np.ndarray,
        objective: Objective | None,
        snapshots: bool,
    ) -> None:
        self._learning = learning
        self._status = status
        self._vectors = vectors
        self._objective = objective
        clock, task, episodes = status["clock"], status["task"], status["episodes"]
        self._running = clock["steps"], task["td_error_sum"], episodes["count"], episodes["return_sum"]
        self._totals: list[np.ndarray] = []
        self._thetas: list[np.ndarray] | None = [] if snapshots else None
        self._waiting: list[tuple[np.ndarray, np.ndarray | None, np.ndarray]] = []
        self._measured: list[dict[str, np.ndarray]] = []
        self.measuring_seconds = 0.0  # of CPU time

    def start(self) -> None:
        self._record()

    def pause(self, at_point: bool) -> bool:
        if at_point:
            self._record()
        return True

    def finish(self, cut_short: bool) -> None:
        if cut_short:
            self._record()

    def _omegas(self) -> np.ndarray | None:
        names = self._learning.task.names
        if "omega" not in names:
            return None
        return self._vectors[:, names.index("omega")] * self._status["task"]["scales"][:, names.index("omega"), None]

    def _explorations(self) -> np.ndarray:
        """Each run's ε or σ. One that has stopped is at an earlier step than the rest."""
        if not (self._objective and self._objective.adaptive):
            return np.zeros(len(self._status))
        steps, which = np.unique(self._status["clock"]["steps"], return_inverse=True)
        return np.array([self._learning.exploration_at(step) for step in steps.tolist()])[which]

    def _record(self) -> None:
        thetas = self._vectors[:, 0]
        self._totals.append(np.array([*self._running, np.sqrt(np.einsum("ri,ri->r", thetas, thetas))]))
        if self._thetas is not None:
            self._thetas.append(thetas.copy())
        if self._objective:
            self._waiting.append((thetas.copy(), self._omegas(), self._explorations()))
            if len(self._waiting) * len(thetas) >= self._batch_size(self._objective):
                self._measure(self._objective)

    @staticmethod
    def _batch_size(objective: Objective) -> int:
        return max(_MEASURED_AT_ONCE // (objective.n_weights + len(objective.mdp.pair)), 1)

    def _measure(self, objective: Objective) -> None:
        started, size = time.thread_time(), self._batch_size(objective)
        thetas = np.concatenate([each[0] for each in self._waiting])
        omegas = None if self._waiting[0][1] is None else np.concatenate([each[1] for each in self._waiting])
        explorations = np.concatenate([each[2] for each in self._waiting])
        for start in range(0, len(thetas), size):
            some = slice(start, start + size)
            self._measured.append(
                objective.measure(thetas[some], None if omegas is None else omegas[some], explorations[some])
            )
        self._waiting = []
        self.measuring_seconds += time.thread_time() - started

    def results(self, n_points: int) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray | None]:
        """The curves and the steps made, each (runs, points); and the snapshots of θ, (runs, points, weights).

        A run that stopped early keeps its last values.
        """
        if self._objective and self._waiting:
            self._measure(self._objective)
        points = np.minimum(np.arange(n_points), len(self._totals) - 1)
        steps, errors, episodes, returns, norms = np.moveaxis(np.array(self._totals)[points], 0, -1)
        exact = {
            name: np.concatenate([part[name] for part in self._measured]).reshape(len(self._totals), -1)[points].T
            for name in (self._measured[0] if self._measured else ())
        }
        curves = with_running_minimum(exact) | {
            "theta_norm": norms,
            "td_error": mean_since_last(errors, steps),
            "return": mean_since_last(returns, episodes),
        }
        return curves, steps, None if self._thetas is None else np.array(self._thetas)[points].swapaxes(0, 1)
