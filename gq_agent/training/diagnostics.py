"""J(θ) and the tracking error during a run: exact where the model is known, else estimated."""

from __future__ import annotations

import numpy as np

from gq_agent.engine.actors import Actors
from gq_agent.engine.state import AgentState
from gq_agent.engine.workspace import BEHAVIOR, TARGET
from gq_agent.environments.kinds import AnyEnv
from gq_agent.environments.making import exact_model
from gq_agent.exact.objective import Objective
from gq_agent.exact.projection import Projection
from gq_agent.policies import Policy
from gq_agent.policies.heads import backup_by_heads

_ESTIMATE_ITERATIONS = 20


def exact_objective(env: AnyEnv | None, state: AgentState) -> Objective | None:
    """The objective of an agent on `env`, if its model is known."""
    settings = state.settings
    model = None if env is None or (settings.action_masks and settings.allowed is None) else exact_model(env)
    if model is None:
        return None
    mdp, wrapping = model
    if settings.centering and settings.gamma == 1 and not mdp.outcomes.terminated.any():
        return None  # J is not defined for average reward
    features = wrapping.unwrapped_features(state.linear)
    if features is None or (
        wrapping.features and (callable(settings.behavior_policy) or callable(settings.target_policy))
    ):
        return None
    return Objective(
        mdp, features, settings.behavior_policy, settings.target_policy, settings.gamma, wrapping.time_limit
    )


def omega_of(state: AgentState) -> np.ndarray | None:
    return state.weights.vector("omega") if "omega" in state.weights.names else None


class Exact:
    """The `exact/` tags."""

    def __init__(self, objective: Objective, state: AgentState) -> None:
        self._objective, self._state = objective, state
        self.stride = 20 if objective.costly else 1  # by default, measured at one point in this many

    def expect(self, step: int) -> None:
        pass

    def measure(self) -> dict[str, float]:
        theta, omega = self._state.weights.theta, omega_of(self._state)
        measured = self._objective.measure(theta[None], None if omega is None else omega[None], self._state.exploration)
        return {f"exact/{name}": float(values[0]) for name, values in measured.items()}

    def unexplained(self) -> float | None:
        """J as a share of what it is for weights of 0, or None if that is 0."""
        theta = self._state.weights.theta
        now, at_zero = self._objective.measure(np.array([theta, 0 * theta]), None, self._state.exploration)["J"]
        return float(now / at_zero) if at_zero > 0 else None


class Estimate:
    """The `estimate/` tags: the same quantities, with recent transitions in place of the model."""

    stride = 4

    def __init__(self, actors: Actors) -> None:
        self._actors = actors
        actors.keep_sample()

    def expect(self, step: int) -> None:
        """Have the transitions that lead up to `step` kept."""
        self._actors.weights.rings["sample_from"] = step - self._actors.sample_size

    def _fixed(self, role: int, rows: np.ndarray) -> np.ndarray:
        """The probabilities of the fixed behaviour or target policy, for whole rows."""
        form, tables = self._actors.row, self._actors.workspace.fixed
        if form.supplies_behavior if role == BEHAVIOR else form.supplies_target:
            return rows[:, form.behavior_start if role == BEHAVIOR else form.target_start :][:, : form.n_actions]
        return tables[rows[:, 0].astype(int) if len(tables) > 1 else np.zeros(len(rows), int), role]

    def _errors(self) -> tuple[Projection, np.ndarray, np.ndarray, np.ndarray] | None:
        """The sample's projection, the weights in use, and its TD errors for θ and for weights of 0."""
        actors = self._actors
        form = self._actors.row
        settings = self._actors.state.settings
        sample, theta = actors.workspace.sample[: actors.weights.rings["sampled"]], actors.weights.theta
        if not len(sample):
            return None
        whole, next_whole = sample["row"].astype(float), sample["next_row"].astype(float)
        rows, next_rows = (np.ascontiguousarray(side[:, : form.n_values]) for side in (whole, next_whole))
        next_q = actors.linear.values(next_rows, theta)
        if form.masked:
            next_q[next_whole[:, form.n_values : form.behavior_start] == 0] = -np.inf
        target = settings.target_policy
        next_values = backup_by_heads(
            target if isinstance(target, Policy) else self._fixed(TARGET, next_whole), next_q, actors.linear.heads
        )[0]
        phi, used = actors.linear.matrix(rows, sample["action"])
        errors = (
            sample["reward"] + settings.gamma * np.where(sample["terminated"], 0.0, next_values) - phi @ theta[used]
        )
        errors -= actors.weights.centering["average_reward"]
        ratios = np.ones(len(rows))
        if settings.rule.state_values:
            taken = np.arange(len(rows)), sample["action"][:, 0]
            ratios = self._fixed(TARGET, whole)[taken] / self._fixed(BEHAVIOR, whole)[taken]
        projection = Projection(phi, np.full(len(rows), 1 / len(rows)), _ESTIMATE_ITERATIONS)
        return projection, used, (ratios * errors)[:, None], (ratios * sample["reward"])[:, None]

    def measure(self) -> dict[str, float]:
        if (found := self._errors()) is None:
            return {}
        projection, used, errors, _ = found
        measured = {"estimate/J": float(projection.objective(errors)[0][0])}
        if (omega := omega_of(self._actors.state)) is not None:
            measured["estimate/tracking_error"] = float(projection.tracking_error(errors, omega[used, None])[0])
        return measured

    def unexplained(self) -> float | None:
        """As `Exact`'s, but None unless the sample is large enough beside its features for noise not to decide."""
        if (found := self._errors()) is None or 20 * len(found[1]) > len(found[2]):
            return None
        now, at_zero = found[0].objective(np.hstack(found[2:]))[0]
        return float(now / at_zero) if at_zero > 0 else None
