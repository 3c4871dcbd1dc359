"""The mean squared projected Bellman error J(θ) and its gradient, exactly: the paper's equations 11 and 12."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from gq_agent import checks
from gq_agent.core.readout import Readout, backup, probabilities
from gq_agent.features.choice import choose_features
from gq_agent.finite.matrices import Matrix, dense, matrix
from gq_agent.finite.mdp import FiniteMDP
from gq_agent.finite.occupancy import occupancy
from gq_agent.finite.projection import DIRECT_FEATURES, Projection, feature_matrix, is_diagonal
from gq_agent.policies import Policy
from gq_agent.settings import resolve

_LARGEST_WEIGHT = 1e150
_REMEMBERED_ACTIONS = 1_000_000  # in the greedy policies whose regret is kept


class Terms(NamedTuple):
    """What J is made of, with a column for each θ."""

    q: np.ndarray  # (S·A, M)
    slopes: np.ndarray  # ∂V̄/∂q, (M, S, A)
    errors: np.ndarray  # E[δ | s, a], (S·A, M)
    projection: Projection


class Objective:
    """J(θ) = E[δφ]·ω*(θ), with ω*(θ) = C⁺ E[δφ] and C = E[φφᵀ], for λ = 0.

    Arguments are those of `GreedyGQAgent`. None means what `mdp` brings; failing that, one-hot
    features, uniform behaviour, a greedy target and γ = 0.99. Expectations are over the long-run
    shares of the data, with restarts after termination and after `time_limit` steps. A behaviour
    policy that depends on θ is taken at θ, and held fixed in the gradient.
    """

    def __init__(
        self,
        mdp: FiniteMDP,
        features: Any = None,
        behavior_policy: Any = None,
        target_policy: Any = None,
        gamma: float | None = None,
        time_limit: int | None = None,
    ) -> None:
        if not isinstance(mdp, FiniteMDP):
            raise TypeError(f"mdp must be a FiniteMDP, such as env.unwrapped.mdp, not {checks.brief(mdp)}")
        self.mdp, states = mdp, list(range(mdp.n_states))
        space = spaces.Discrete(mdp.n_states)
        if not isinstance(features, Readout):
            features = mdp.defaults.get("features") if features is None else features
            features = choose_features(features, space, mdp.n_actions, lambda: states)
        if behavior_policy is None:
            behavior_policy = mdp.defaults.get("behavior_policy", "uniform")
        if callable(behavior_policy) and not isinstance(behavior_policy, type):
            behavior_policy = [behavior_policy(state) for state in states]
        chosen = {"behavior_policy": behavior_policy, "target_policy": target_policy, "gamma": gamma}
        settings = resolve(chosen, mdp.defaults, space, features, mdp.n_states)
        self.target_policy, self.behavior_policy, self.gamma = (
            settings.target_policy,
            settings.behavior_policy,
            settings.gamma,
        )
        self.time_limit = checks.optional_count("time_limit", time_limit)
        self.n_weights = features.encoder.n_weights
        rows = np.repeat(features.reader.state_rows(mdp.n_states), mdp.n_actions, axis=0)
        self.phi, self._used = feature_matrix(features, rows, np.tile(np.arange(mdp.n_actions), mdp.n_states))
        self.adaptive = isinstance(self.behavior_policy, Policy)
        self._regrets: dict[bytes, float] = {}

    @property
    def costly(self) -> bool:
        """Whether one measurement takes much more than a few milliseconds."""
        large = self.phi.shape[1] > (200 if self.adaptive else DIRECT_FEATURES)
        return len(self.mdp.pair) > 20_000 or self.mdp.n_states > 1_000 or (large and not is_diagonal(self.phi))

    def behavior(self, theta: Any, parameter: float | None = None) -> np.ndarray:
        """b(a | s), of shape (S, A). `parameter` is the current value of a scheduled ε or σ."""
        return self._behavior(self.phi @ self._columns("theta", theta), parameter)

    def _behavior(self, q: np.ndarray, parameter: float | None) -> np.ndarray:
        policy, shape = self.behavior_policy, self.mdp.rewards.shape
        if isinstance(policy, Policy):
            return probabilities(type(policy), policy.parameter if parameter is None else parameter, q.reshape(shape))
        return np.broadcast_to(np.asarray(policy), shape)

    def _project(self, q: np.ndarray, parameter: float | None) -> Projection:
        return Projection(self.phi, occupancy(self.mdp, self._behavior(q, parameter), self.time_limit).ravel())

    @functools.cached_property
    def _fixed_projection(self) -> Projection:
        return self._project(np.empty(0), None)

    def _columns(self, name: str, weights: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        weights = checks.finite_array(name, weights, (*batch, self.n_weights), _LARGEST_WEIGHT)
        return weights.reshape(-1, self.n_weights)[:, self._used].T

    def _spread(self, column: np.ndarray) -> np.ndarray:
        whole = np.zeros(self.n_weights)
        whole[self._used] = column[:, 0]
        return whole

    def terms(self, thetas: Any, parameter: float | None = None, batch: tuple[int, ...] = ()) -> Terms:
        q = self.phi @ self._columns("theta", thetas, batch)
        values, slopes = backup(self.target_policy, q.T.reshape(-1, *self.mdp.rewards.shape))
        errors = self.mdp.rewards.reshape(-1, 1) + self.gamma * (self.mdp.continuation @ values.T) - q
        return Terms(q, slopes, errors, self._project(q, parameter) if self.adaptive else self._fixed_projection)

    def _gradient(self, terms: Terms, omega_star: np.ndarray) -> np.ndarray:
        """∇J = 2 (γ E[φ̂′ φᵀ] ω* − E[δφ])."""
        arriving = self.mdp.continuation.T @ (terms.projection.shares[:, None] * (self.phi @ omega_star))
        by_pair = (arriving.T[:, :, None] * terms.slopes).reshape(len(terms.slopes), -1).T
        return 2 * (self.gamma * (self.phi.T @ by_pair) - terms.projection.correlation(terms.errors))

    def value(self, theta: Any) -> float:
        terms = self.terms(theta)
        return float(terms.projection.objective(terms.errors)[0][0])

    def gradient(self, theta: Any) -> np.ndarray:
        terms = self.terms(theta)
        return self._spread(self._gradient(terms, terms.projection.solve(terms.errors)))

    def omega_star(self, theta: Any) -> np.ndarray:
        terms = self.terms(theta)
        return self._spread(terms.projection.solve(terms.errors))

    def tracking_error(self, theta: Any, omega: Any) -> float:
        """‖ω − ω*(θ)‖, within the range of C: no update moves ω outside it."""
        terms = self.terms(theta)
        return float(terms.projection.tracking_error(terms.errors, self._columns("omega", omega))[0])

    def q_learning_jacobian(self, terms: Terms) -> np.ndarray:
        """The derivative of Q-learning's expected update E[δφ] with respect to the weights in use."""
        pairs = np.arange(self.mdp.rewards.size)
        mixing: Matrix = matrix(
            terms.slopes.ravel(), pairs // self.mdp.n_actions, pairs, (self.mdp.n_states, len(pairs))
        )
        change = self.gamma * (self.mdp.continuation @ (mixing @ self.phi)) - self.phi
        return dense(self.phi.T @ (change * terms.projection.shares[:, None]))

    @functools.cached_property
    def optimal_values(self) -> np.ndarray:
        """V* for each state."""
        return self.mdp.optimal_values(self.gamma)

    def regret(self, theta: Any) -> float:
        """V* − V of θ's greedy policy, discounted, from the start states. Ties go to the first action."""
        return float(self._regrets_of(self.phi @ self._columns("theta", theta))[0])

    def _regrets_of(self, q: np.ndarray) -> np.ndarray:
        policies = q.T.reshape(-1, *self.mdp.rewards.shape).argmax(axis=2)
        return np.array([self.policy_regret(actions) for actions in policies])

    def policy_regret(self, actions: np.ndarray) -> float:
        """The regret of the policy that takes `actions[s]` in state s."""
        key = actions.tobytes()
        if key not in self._regrets:
            if len(self._regrets) * len(actions) > _REMEMBERED_ACTIONS:
                self._regrets.clear()
            gap = self.mdp.initial @ (self.optimal_values - self.mdp.policy_values(actions, self.gamma))
            self._regrets[key] = float(gap) if gap > 1e-10 * np.abs(self.optimal_values).max() else 0.0
        return self._regrets[key]

    def measure(self, thetas: Any, omegas: Any = None, parameter: float | None = None) -> dict[str, np.ndarray]:
        """J, ‖∇J‖², the tracking error and the regret, for each row of `thetas` and `omegas`."""
        batch = (len(thetas),)
        if self.adaptive and len(thetas) > 1:
            each = [
                self.measure(thetas[[i]], None if omegas is None else omegas[[i]], parameter) for i in range(*batch)
            ]
            return {name: np.concatenate([one[name] for one in each]) for name in each[0]}
        terms = self.terms(thetas, parameter, batch)
        value, omega_star = terms.projection.objective(terms.errors)
        measured = {"J": value, "grad_J_norm_sq": np.square(self._gradient(terms, omega_star)).sum(axis=0)}
        if omegas is not None:
            measured["tracking_error"] = terms.projection.tracking_error(
                terms.errors, self._columns("omega", omegas, batch)
            )
        if self.gamma < 1:
            measured["regret"] = self._regrets_of(terms.q)
        return measured
