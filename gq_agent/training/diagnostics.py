"""J(θ) and the tracking error during a run: exact where the model is known, else estimated."""

from typing import NamedTuple

import numpy as np

from gq_agent.data.experience import Experience
from gq_agent.engine.question import BEHAVIOR, TARGET
from gq_agent.environments.kinds import AnyEnv
from gq_agent.environments.making import exact_model
from gq_agent.exact.objective import Objective
from gq_agent.exact.projection import Projection
from gq_agent.policies import Policy
from gq_agent.policies.heads import backup_by_heads
from gq_agent.training.actors import Actors
from gq_agent.training.learning_state import LearningState
from gq_agent.training.state import AgentState
from gq_agent.values import LinearValues

_ESTIMATE_ITERATIONS = 20


def exact_objective(env: AnyEnv | None, state: AgentState) -> Objective | None:
    """The objective of an agent on `env`, if its model is known."""
    settings = state.settings
    model = None if env is None or (settings.action_masks and settings.allowed is None) else exact_model(env)
    if model is None or state.known_learning is None or settings.network:  # whose features keep changing
        return None
    mdp, wrapping = model
    if settings.centering and settings.gamma == 1 and not mdp.outcomes.terminated.any():
        return None  # J is not defined for average reward
    features = wrapping.unwrapped_features(state.learning.basis)
    if features is None or (
        wrapping.features and (callable(settings.behavior_policy) or callable(settings.target_policy))
    ):
        return None
    return Objective(
        mdp, features, settings.behavior_policy, settings.target_policy, settings.gamma, wrapping.time_limit
    )


def omega_of(learning: LearningState) -> np.ndarray | None:
    return learning.task.vector("omega") if "omega" in learning.task.names else None


class Exact:
    """The `exact/` tags."""

    def __init__(self, objective: Objective, learning: LearningState) -> None:
        self._objective, self._learning = objective, learning
        self.stride = 20 if objective.costly else 1  # by default, measured at one point in this many

    def expect(self, step: int) -> None:
        pass

    def measure(self) -> dict[str, float]:
        learning, omega = self._learning, omega_of(self._learning)
        omegas = None if omega is None else omega[None]
        measured = self._objective.measure(learning.task.theta[None], omegas, learning.exploration)
        return {f"exact/{name}": float(values[0]) for name, values in measured.items()}

    def unexplained(self) -> float | None:
        """J as a share of what it is for weights of 0, or None if that is 0."""
        theta = self._learning.task.theta
        now, at_zero = self._objective.measure(np.array([theta, 0 * theta]), None, self._learning.exploration)["J"]
        return float(now / at_zero) if at_zero > 0 else None


class SampleErrors(NamedTuple):
    """TD errors, as columns, with the projection onto the features that the sample has."""

    projection: Projection
    used: np.ndarray  # the indices of those features' weights
    now: np.ndarray
    at_zero: np.ndarray  # for weights of 0

    @classmethod
    def of(
        cls, values: LinearValues, sample: Experience, target: Policy | np.ndarray, gamma: float, ratios: np.ndarray
    ) -> SampleErrors:
        """`target` is a policy over action values, or fixed probabilities at each next state."""
        next_q = values.action_values(sample.next_rows)
        if sample.next_masks is not None:
            next_q[~sample.next_masks] = -np.inf
        next_values = np.where(sample.terminated, 0.0, backup_by_heads(target, next_q, values.heads)[0])
        phi, used = values.basis.matrix(sample.rows, sample.choices)
        errors = sample.rewards + gamma * next_values - phi @ values.theta[used]
        projection = Projection(phi, np.full(len(sample), 1 / len(sample)), _ESTIMATE_ITERATIONS)
        return cls(projection, used, (ratios * errors)[:, None], (ratios * sample.rewards)[:, None])

    def objective(self, errors: np.ndarray) -> float:
        return float(self.projection.objective(errors)[0][0])

    def measure(self, omega: np.ndarray | None) -> dict[str, float]:
        measured = {"estimate/J": self.objective(self.now)}
        if omega is not None:
            measured["estimate/tracking_error"] = float(
                self.projection.tracking_error(self.now, omega[self.used, None])[0]
            )
        return measured


class Estimate:
    """The `estimate/` tags: the same quantities, with recent transitions in place of the model."""

    stride = 4

    def __init__(self, actors: Actors) -> None:
        self._actors, self._learning = actors, actors.learning
        actors.keep_sample()

    def expect(self, step: int) -> None:
        """Have the transitions that lead up to `step` kept."""
        self._learning.rings["sample_from"] = step - self._actors.sample_size

    def _fixed(self, role: int, rows: np.ndarray) -> np.ndarray:
        """The probabilities of the fixed behaviour or target policy, for whole rows."""
        form, tables = self._actors.row, self._actors.workspace.context.fixed
        if form.supplies_behavior if role == BEHAVIOR else form.supplies_target:
            return rows[:, form.behavior_start if role == BEHAVIOR else form.target_start :][:, : form.n_actions]
        return tables[rows[:, 0].astype(int) if len(tables) > 1 else np.zeros(len(rows), int), role]

    def _errors(self) -> SampleErrors | None:
        learning, settings, form = self._learning, self._learning.settings, self._actors.row
        kept = self._actors.workspace.sample[: learning.rings["sampled"]]
        if not len(kept):
            return None
        before, after = kept["row"].astype(float), kept["next_row"].astype(float)
        sample = Experience(
            rows=np.ascontiguousarray(before[:, : form.n_values]),
            next_rows=np.ascontiguousarray(after[:, : form.n_values]),
            choices=kept["action"],
            rewards=kept["reward"] - learning.task.centering["average_reward"],
            terminated=kept["terminated"],
            truncated=~kept["terminated"],
            next_masks=after[:, form.n_values : form.behavior_start] != 0 if form.masked else None,
        )
        target = settings.target_policy if isinstance(settings.target_policy, Policy) else self._fixed(TARGET, after)
        ratios = np.ones(len(kept))
        if settings.rule.state_values:
            taken = np.arange(len(kept)), kept["action"][:, 0]
            ratios = self._fixed(TARGET, before)[taken] / self._fixed(BEHAVIOR, before)[taken]
        values = LinearValues(self._actors.basis, learning.task.theta)
        return SampleErrors.of(values, sample, target, settings.gamma, ratios)

    def measure(self) -> dict[str, float]:
        errors = self._errors()
        return errors.measure(omega_of(self._learning)) if errors else {}

    def unexplained(self) -> float | None:
        """As `Exact`'s, but None unless the sample is large enough beside its features for noise not to decide."""
        if (errors := self._errors()) is None or 20 * len(errors.used) > len(errors.now):
            return None
        at_zero = errors.objective(errors.at_zero)
        return errors.objective(errors.now) / at_zero if at_zero > 0 else None
