"""J(θ) and the tracking error during a run: exact where the model is known, else estimated."""

from __future__ import annotations

from typing import Any

import numpy as np

from gq_agent.core.learner import Learner
from gq_agent.core.memory import EXPLORATION
from gq_agent.core.readout import Readout, backup
from gq_agent.environments.anatomy import exact_model
from gq_agent.finite.objective import Objective
from gq_agent.finite.projection import Projection, feature_matrix
from gq_agent.settings import Settings

_ESTIMATE_ITERATIONS = 20


def exact_objective(env: Any, settings: Settings, readout: Readout) -> Objective | None:
    """The objective of an agent with these settings on `env`, if its model is known."""
    model = None if env is None or settings.action_masks else exact_model(env)
    if model is None:
        return None
    mdp, anatomy = model
    features = anatomy.unwrapped_readout(readout)
    if features is None or (anatomy.features and callable(settings.behavior_policy)):
        return None
    return Objective(
        mdp, features, settings.behavior_policy, settings.target_policy, settings.gamma, anatomy.time_limit
    )


class Exact:
    """The `exact/` tags."""

    def __init__(self, objective: Objective, learner: Learner) -> None:
        self._objective, self._weights = objective, learner.weights
        self.stride = 20 if objective.costly else 1  # by default, measured at one point in this many

    def expect(self, step: int) -> None:
        pass

    def measure(self) -> dict[str, float]:
        weights = self._weights
        omega = weights.omega[None] if weights.corrected else None
        measured = self._objective.measure(weights.theta[None], omega, weights.rate(EXPLORATION))
        return {f"exact/{name}": float(values[0]) for name, values in measured.items()}


class Estimate:
    """The `estimate/` tags: the same quantities, with recent transitions in place of the model."""

    stride = 4

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        learner.keep_sample()

    def expect(self, step: int) -> None:
        """Have the transitions that lead up to `step` kept."""
        self._learner.weights.status["record_from"] = step - self._learner.sample_size

    def sample(self) -> tuple[np.ndarray, ...]:
        """Rows, next rows, the next states' masks, actions, rewards and terminations."""
        learner, spec = self._learner, self._learner.spec
        recent = learner.memory.recent[: learner.weights.status["recorded"]]
        before, after, rest = np.split(recent, [spec.row_width, 2 * spec.row_width], axis=1)
        rows, next_rows = (np.ascontiguousarray(side[:, : spec.mask_start]) for side in (before, after))
        return rows, next_rows, after[:, spec.mask_start : spec.behavior_start], *rest.T

    def measure(self) -> dict[str, float]:
        readout, weights, settings = self._learner.readout, self._learner.weights, self._learner.settings
        rows, next_rows, masks, actions, rewards, terminated = self.sample()
        if not len(rows):
            return {}
        next_q = readout.values(next_rows, weights.theta)
        if masks.size:
            next_q[masks == 0] = -np.inf
        next_values = np.where(terminated, 0.0, backup(settings.target_policy, next_q)[0])
        phi, used = feature_matrix(readout, rows, actions)
        errors = rewards + settings.gamma * next_values - phi @ weights.theta[used]
        projection = Projection(phi, np.full(len(rows), 1 / len(rows)), _ESTIMATE_ITERATIONS)
        measured = {"estimate/J": float(projection.objective(errors[:, None])[0][0])}
        if weights.corrected:
            gap = projection.tracking_error(errors[:, None], weights.omega[used, None])
            measured["estimate/tracking_error"] = float(gap[0])
        return measured
