"""The mean squared projected Bellman error J(θ) and its gradient, exactly: the paper's equations 11 and 12."""

import functools
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from gq_agent.environments.mdp import FiniteMDP
from gq_agent.exact.occupancy import occupancy
from gq_agent.exact.projection import DIRECT_FEATURES, Projection, is_diagonal
from gq_agent.features.basis import Basis
from gq_agent.features.choice import FeaturesLike, Observed, choose_features
from gq_agent.features.state_values import StateEncoder
from gq_agent.policies import Greedy, Policy
from gq_agent.policies.choice import AnyPolicy, PolicyLike, as_policy, as_target
from gq_agent.policies.policy import backup, probabilities
from gq_agent.support import checks
from gq_agent.support.matrices import dense, matrix

_LARGEST_WEIGHT = 1e150
_REMEMBERED_ACTIONS = 1_000_000  # in the greedy policies whose regret is kept


type Parameters = float | np.ndarray | None  # the value of a scheduled ε or σ: one for all θ, or one for each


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
        features: FeaturesLike | Basis | None = None,
        behavior_policy: PolicyLike | None = None,
        target_policy: PolicyLike | None = None,
        gamma: float | None = None,
        time_limit: int | None = None,
    ) -> None:
        if not isinstance(mdp, FiniteMDP):
            raise TypeError(f"mdp must be a FiniteMDP, such as env.unwrapped.mdp, not {checks.brief(mdp)}")
        self.mdp = mdp
        states = list(range(mdp.n_states))
        shape = (mdp.n_states, mdp.n_actions)

        def setting(name: str, chosen: object, default: object) -> object:
            return mdp.defaults.get(name, default) if chosen is None else chosen

        def policy_setting(name: str, chosen: object, default: object) -> object:
            found = setting(name, chosen, default)
            return mdp.completed(name, found) if isinstance(found, np.ndarray | list | tuple) else found

        def tabulated(name: str, policy: AnyPolicy) -> Policy | np.ndarray:
            return checks.distribution(name, [policy(state) for state in states], shape) if callable(policy) else policy

        if not isinstance(features, Basis):
            observed = Observed(spaces.Discrete(mdp.n_states), lambda: states)
            features = choose_features(
                mdp.defaults.get("features") if features is None else features, observed, shape[1:]
            )
        behavior = as_policy("behavior_policy", policy_setting("behavior_policy", behavior_policy, "uniform"), *shape)
        self.behavior_policy = tabulated("behavior_policy", behavior)
        self.target_policy = tabulated(
            "target_policy", as_target(policy_setting("target_policy", target_policy, Greedy()), *shape)
        )
        self.gamma = checks.number("gamma", setting("gamma", gamma, 0.99), high=1)
        self.time_limit = checks.optional_count("time_limit", time_limit)
        self.n_weights = features.encoder.n_weights
        self.state_values = isinstance(features.encoder, StateEncoder)
        rows = np.repeat(features.reader.state_rows(mdp.n_states), mdp.n_actions, axis=0)
        self.phi, self._used = features.matrix(rows, np.tile(np.arange(mdp.n_actions), mdp.n_states))
        self.adaptive = isinstance(self.behavior_policy, Policy)
        self._regrets: dict[bytes, float] = {}

    @property
    def costly(self) -> bool:
        """Whether one measurement takes much more than a few milliseconds."""
        large = self.phi.shape[1] > (200 if self.adaptive else DIRECT_FEATURES)
        return len(self.mdp.pair) > 20_000 or self.mdp.n_states > 1_000 or (large and not is_diagonal(self.phi))

    @property
    def has_landscape(self) -> bool:
        """Whether J is one fixed function of two weights, and small enough to draw."""
        return self.n_weights == 2 and not self.adaptive and self.mdp.rewards.size <= 2_000

    def behavior(self, theta: ArrayLike, parameter: float | None = None) -> np.ndarray:
        """b(a | s), of shape (S, A). `parameter` is the current value of a scheduled ε or σ."""
        q = self._by_state(self.phi @ self._columns("theta", theta))[0]
        return probabilities(self.behavior_policy, q, parameter)

    def _by_state(self, q: np.ndarray) -> np.ndarray:
        """(M, S, A) from (S·A, M), with −∞ for an action that a state does not have."""
        q = q.T.reshape(-1, *self.mdp.rewards.shape)
        return np.where(self.mdp.allowed, q, -np.inf) if "allowed_actions" in self.mdp.defaults else q

    def _project(self, q: np.ndarray, parameters: Parameters) -> Projection:
        by_state, each_parameter = self._by_state(q), np.broadcast_to(parameters, q.shape[1:])  # type: ignore[arg-type]
        found: dict[bytes, np.ndarray] = {}  # runs that have learnt often share a policy
        columns = []
        for values, parameter in zip(by_state, each_parameter, strict=True):
            policy = probabilities(self.behavior_policy, values, parameter)
            if policy.tobytes() not in found:
                found[policy.tobytes()] = occupancy(self.mdp, policy, self.time_limit)
            shares = found[policy.tobytes()]
            if self.state_values:  # importance ratios reweight the actions
                shares = shares.sum(axis=1, keepdims=True) * probabilities(self.target_policy, values)
            columns.append(shares.ravel())
        return Projection(self.phi, np.transpose(columns) if len(columns) > 1 else columns[0])

    @functools.cached_property
    def _fixed_projection(self) -> Projection:
        return self._project(np.zeros((self.mdp.rewards.size, 1)), None)

    def _columns(self, name: str, weights: ArrayLike, batch: tuple[int, ...] = ()) -> np.ndarray:
        weights = checks.finite_array(name, weights, (*batch, self.n_weights), _LARGEST_WEIGHT)
        return weights.reshape(-1, self.n_weights)[:, self._used].T

    def _spread(self, column: np.ndarray) -> np.ndarray:
        whole = np.zeros(self.n_weights)
        whole[self._used] = column[:, 0]
        return whole

    def terms(self, thetas: ArrayLike, parameter: Parameters = None, batch: tuple[int, ...] = ()) -> Terms:
        q = self.phi @ self._columns("theta", thetas, batch)
        values, slopes = backup(self.target_policy, self._by_state(q))
        errors = self.mdp.rewards.reshape(-1, 1) + self.gamma * (self.mdp.continuation @ values.T) - q
        return Terms(q, slopes, errors, self._project(q, parameter) if self.adaptive else self._fixed_projection)

    def _gradient(self, terms: Terms, omega_star: np.ndarray) -> np.ndarray:
        """∇J = 2 (γ E[φ̂′ φᵀ] ω* − E[δφ])."""
        arriving = self.mdp.continuation.T @ (terms.projection.weighting * (self.phi @ omega_star))
        by_pair = (arriving.T[:, :, None] * terms.slopes).reshape(len(terms.slopes), -1).T
        return 2 * (self.gamma * (self.phi.T @ by_pair) - terms.projection.correlation(terms.errors))

    def values(self, thetas: np.ndarray) -> np.ndarray:
        """J for each row of `thetas`, under a fixed behaviour policy."""
        terms = self.terms(thetas, None, (len(thetas),))
        return terms.projection.objective(terms.errors)[0]

    def nearest_minimum(self, theta: ArrayLike) -> np.ndarray:
        """A local minimum of J, found by going downhill from θ."""
        from scipy.optimize import minimize

        return minimize(
            self.value, np.asarray(theta, float), jac=self.gradient, method="BFGS", options={"gtol": 1e-11}
        ).x

    def value(self, theta: ArrayLike) -> float:
        """J(θ)."""
        terms = self.terms(theta)
        return float(terms.projection.objective(terms.errors)[0][0])

    def gradient(self, theta: ArrayLike) -> np.ndarray:
        """∇J(θ)."""
        terms = self.terms(theta)
        return self._spread(self._gradient(terms, terms.projection.solve(terms.errors)))

    def omega_star(self, theta: ArrayLike) -> np.ndarray:
        """ω*(θ), which ω tracks."""
        terms = self.terms(theta)
        return self._spread(terms.projection.solve(terms.errors))

    def tracking_error(self, theta: ArrayLike, omega: ArrayLike) -> float:
        """‖ω − ω*(θ)‖, within the range of C: no update moves ω outside it."""
        terms = self.terms(theta)
        return float(terms.projection.tracking_error(terms.errors, self._columns("omega", omega))[0])

    def expected_update(self, theta: ArrayLike, parameter: float | None = None) -> np.ndarray:
        """E[δφ]: the mean direction of Q-learning, or of TD."""
        terms = self.terms(theta, parameter)
        return self._spread(terms.projection.correlation(terms.errors))

    def expected_gradient_updates(self, theta: ArrayLike, omega: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The mean directions of θ and ω under Greedy-GQ, or TDC."""
        terms, omegas = self.terms(theta), self._columns("omega", omega)
        omega_step = terms.projection.correlation(terms.errors - self.phi @ omegas)
        return self._spread(-self._gradient(terms, omegas) / 2), self._spread(omega_step)

    def q_learning_jacobian(self, terms: Terms) -> np.ndarray:
        """The derivative of Q-learning's expected update E[δφ] with respect to the weights in use."""
        pairs = np.arange(self.mdp.rewards.size)
        mixing = matrix(terms.slopes.ravel(), pairs // self.mdp.n_actions, pairs, (self.mdp.n_states, len(pairs)))
        change = self.gamma * (self.mdp.continuation @ (mixing @ self.phi)) - self.phi
        return dense(self.phi.T @ (change * terms.projection.shares[:, None]))

    @functools.cached_property
    def optimal_values(self) -> np.ndarray:
        """V* for each state."""
        return self.mdp.optimal_values(self.gamma)

    @functools.cached_property
    def has_regret(self) -> bool:
        """Whether there is a policy to judge, and a finite V* to judge it by."""
        try:
            return not self.state_values and (self.gamma < 1 or self.optimal_values is not None)
        except ValueError:
            return False

    @functools.cached_property
    def _target_values(self) -> np.ndarray:
        """Q^π, or V^π for each action of a state, as (S·A, 1)."""
        policy = probabilities(self.target_policy, self._by_state(np.zeros((self.mdp.rewards.size, 1)))[0])
        values = self.mdp.policy_values(policy, self.gamma)
        by_pair = values.repeat(self.mdp.n_actions) if self.state_values else self.mdp.action_values(values, self.gamma)
        return np.where(self.mdp.allowed.ravel(), by_pair.ravel(), 0.0)[:, None]

    def value_error(self, theta: ArrayLike) -> float:
        """The root mean square error of θ's values, weighted by the data's shares. It needs a fixed target policy."""
        if isinstance(self.target_policy, Policy):
            raise ValueError("The value error needs a fixed target policy: an array of probabilities, or a function")
        return float(self._value_errors(self.terms(theta))[0])

    def _value_errors(self, terms: Terms) -> np.ndarray:
        weighting = terms.projection.weighting
        gaps = np.where(weighting > 0, terms.q - self._target_values, 0.0)  # a value that is never met may be infinite
        return np.sqrt((weighting * np.square(gaps)).sum(axis=0))

    def regret(self, theta: ArrayLike) -> float:
        """V* − V of θ's greedy policy, discounted, from the start states. Ties go to the first action."""
        return float(self._regrets_of(self.phi @ self._columns("theta", theta))[0])

    def _greedy_policies(self, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The different greedy policies among q's columns, and which of them each column has."""
        policies = np.ascontiguousarray(self._by_state(q).argmax(axis=2))
        as_one_value = policies.view(f"V{policies[0].nbytes}").ravel()  # many times quicker than unique(axis=0)
        _, firsts, which = np.unique(as_one_value, return_index=True, return_inverse=True)
        return policies[firsts], which

    def _regrets_of(self, q: np.ndarray) -> np.ndarray:
        policies, which = self._greedy_policies(q)
        return np.array([self.policy_regret(actions) for actions in policies])[which]

    def greedy_returns(self, thetas: np.ndarray, n_steps: int) -> np.ndarray:
        """For each row of `thetas`, its greedy policy's expected sum of rewards in an episode cut after `n_steps`."""
        policies, which = self._greedy_policies(self.phi @ self._columns("theta", thetas, (len(thetas),)))
        return np.array([self.mdp.episode_return(actions, n_steps) for actions in policies])[which]

    def policy_regret(self, actions: np.ndarray) -> float:
        """The regret of the policy that takes `actions[s]` in state s."""
        key = actions.tobytes()
        if key not in self._regrets:
            if len(self._regrets) * len(actions) > _REMEMBERED_ACTIONS:
                self._regrets.clear()
            starts = self.mdp.initial > 0
            chances, best = self.mdp.initial[starts], self.optimal_values[starts]
            gap = chances @ (best - self.mdp.policy_values(actions, self.gamma)[starts])
            self._regrets[key] = float(gap) if gap > 1e-10 * (chances @ np.abs(best)) else 0.0
        return self._regrets[key]

    def measure(
        self, thetas: np.ndarray, omegas: np.ndarray | None = None, parameter: Parameters = None
    ) -> dict[str, np.ndarray]:
        """J, ‖∇J‖², the tracking error, and the regret or the value error, for each row of `thetas` and `omegas`."""
        batch = (len(thetas),)
        if self.adaptive and len(thetas) > 1 and not is_diagonal(self.phi):  # each θ then has a C to invert
            parameters = np.broadcast_to(parameter, batch)  # type: ignore[arg-type]
            each = [
                self.measure(thetas[[i]], None if omegas is None else omegas[[i]], parameters[i]) for i in range(*batch)
            ]
            return {name: np.concatenate([one[name] for one in each]) for name in each[0]}
        terms = self.terms(thetas, parameter, batch)
        value, omega_star = terms.projection.objective(terms.errors)
        measured = {"J": value, "grad_J_norm_sq": np.square(self._gradient(terms, omega_star)).sum(axis=0)}
        if omegas is not None:
            measured["tracking_error"] = terms.projection.tracking_error(
                terms.errors, self._columns("omega", omegas, batch)
            )
        if isinstance(self.target_policy, np.ndarray):
            measured["value_error"] = self._value_errors(terms)
        elif self.has_regret:
            measured["regret"] = self._regrets_of(terms.q)
        return measured
