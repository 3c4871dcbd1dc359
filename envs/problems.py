"""The finite problems of the literature."""

import numpy as np

from gq_agent import FiniteMDP, Greedy, HorizonPower, Softmax
from gq_agent.support import checks, limits
from gq_envs.finite import FiniteMDPEnv


class PaperMDP(FiniteMDPEnv):
    """MDP1 to MDP4 of Wang and Zou (2020): 4 states, 2 actions, and a reward of 1 at every step.

    Every policy is optimal, so these test convergence and not control. Each action leads to a uniformly
    random state, except that MDP3's first action stays. The behaviour policy takes the first action with
    probability 0.5, 0.4, 0.5 and 0.3. The start is the second state, θ₀ = (1, 2) and ω₀ = (0.1, 0.1).

    The paper gives no γ and no distribution for its two random features. Here γ = 0.95, and the features
    are standard normal draws from `feature_seed`, divided by the largest norm among them.
    """

    def __init__(self, number: int, feature_seed: int = 0, render_mode: str | None = None) -> None:
        transitions = np.full((4, 2, 4), 0.25)
        if number == 3:
            transitions[:, 0] = np.eye(4)
        features = np.random.default_rng(feature_seed).standard_normal((4, 2, 2))
        first_action = {1: 0.5, 2: 0.4, 3: 0.5, 4: 0.3}[number]
        defaults = {
            "features": features / np.linalg.norm(features, axis=2).max(),
            "behavior_policy": np.array([first_action, 1 - first_action]),
            "target_policy": Softmax(1.0),
            "gamma": 0.95,
            "alpha": HorizonPower(2 / 3),  # the step sizes that give Theorem 1's best bound
            "beta": HorizonPower(1 / 3),
            "theta0": np.array([1.0, 2.0]),
            "omega0": np.array([0.1, 0.1]),
        }
        super().__init__(
            FiniteMDP(transitions, np.ones((4, 2)), np.eye(4)[1], defaults=defaults), render_mode=render_mode
        )


def baird_transitions() -> np.ndarray:
    transitions = np.zeros((7, 2, 7))
    transitions[:, 0, :6], transitions[:, 1, 6] = 1 / 6, 1.0
    return transitions


class Baird(FiniteMDPEnv):
    """Baird's counterexample in its control form, on which Q-learning diverges: 7 states and no reward.

    Action 0, dashed, leads to one of states 0 to 5; action 1, solid, leads to state 6. The behaviour policy
    takes solid one time in seven. The 15 features can represent Q = 0, and make C singular.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        features = np.zeros((7, 2, 15))
        features[:, 0, 8:] = np.eye(7)
        features[:6, 1, :6], features[:6, 1, 7] = 2 * np.eye(6), 1.0
        features[6, 1, 6:8] = 1.0, 2.0
        defaults = {
            "features": features,
            "behavior_policy": np.array([6 / 7, 1 / 7]),
            "target_policy": Greedy(),
            "gamma": 0.99,
            "alpha": 0.01,
            "beta": 0.05,
            "ridge": 0.1,  # for a target network, which diverges with 0.03
            "theta0": np.where(np.arange(15) == 6, 10.0, 1.0),
        }
        mdp = FiniteMDP(baird_transitions(), np.zeros((7, 2)), action_names=("dashed", "solid"), defaults=defaults)
        super().__init__(mdp, render_mode=render_mode)


class Garnet(FiniteMDPEnv):
    """A random MDP. Each state and action reaches `branching` different states, with random probabilities,
    and pays a fixed reward that was drawn uniformly from [0, 1]. The start is uniform.

    With `n_features`, it brings that many features, drawn uniformly from [0, 1] and scaled so that the largest
    norm is 1, as in the analyses of Greedy-GQ's successors; and uniform behaviour.
    """

    def __init__(
        self,
        states: int = 30,
        actions: int = 4,
        branching: int = 3,
        seed: int = 0,
        render_mode: str | None = None,
        n_features: int | None = None,
        feature_seed: int = 0,
    ) -> None:
        states = checks.count("states", states, high=limits.STATES)
        actions = checks.count("actions", actions, high=limits.ACTIONS)
        branching, pairs = checks.count("branching", branching, high=states), states * actions
        checks.within_limit("transitions", pairs * branching, limits.TRANSITIONS)
        rng = np.random.default_rng(seed)
        # Floyd's algorithm, for all pairs at once: a uniform subset in memory that does not grow with `states`.
        successors = np.empty((pairs, branching), np.int32)
        for drawn, top in enumerate(range(states - branching, states)):
            pick = rng.integers(top + 1, size=pairs)
            successors[:, drawn] = np.where((successors[:, :drawn] == pick[:, None]).any(axis=1), top, pick)
        state, action = np.divmod(np.arange(pairs, dtype=np.int32).repeat(branching), actions)
        probabilities = rng.dirichlet(np.ones(branching), pairs).ravel()
        outcomes = (
            state,
            action,
            successors.ravel(),
            probabilities,
            rng.random(pairs).repeat(branching),
            np.zeros(len(state), bool),
        )
        defaults = {} if n_features is None else _random_features(states, actions, n_features, feature_seed)
        super().__init__(FiniteMDP.from_outcomes(states, actions, outcomes, defaults=defaults), render_mode=render_mode)


def _random_features(states: int, actions: int, n_features: int, seed: int) -> dict[str, object]:
    n_features = checks.count("n_features", n_features, high=limits.ARRAY_ENTRIES // (states * actions))
    rng = np.random.default_rng([seed, 1])  # apart from the stream that the same number gives the model
    by_pair, by_state = rng.random((states, actions, n_features)), rng.random((states, n_features))
    return {
        "features": by_pair / np.linalg.norm(by_pair, axis=-1).max(),
        "state_features": by_state / np.linalg.norm(by_state, axis=-1).max(),
        "behavior_policy": "uniform",
    }
