"""The testbeds of off-policy prediction. Each brings the features, policies and γ for a `ValuePredictor`."""

import numpy as np

from gq_agent import FiniteMDP
from gq_agent.support import checks
from gq_envs.finite import FiniteMDPEnv
from gq_envs.problems import baird_transitions


class BairdPrediction(FiniteMDPEnv):
    """Baird's counterexample as Sutton and Barto (2018, Figure 11.1) give it, on which off-policy TD diverges.

    It has the states and actions of `gq/Baird-v0`, and 8 features of the state. The target policy always takes the
    solid action. All true values are 0. The step sizes are those of their Figure 11.5.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        features = np.column_stack([np.diag([2.0] * 6 + [1.0]), [1.0] * 6 + [2.0]])
        defaults = {
            "state_features": features,
            "behavior_policy": np.array([6 / 7, 1 / 7]),
            "target_policy": np.array([0.0, 1.0]),
            "gamma": 0.99,
            "alpha": 0.005,
            "beta": 0.05,
            "theta0": np.where(np.arange(8) == 6, 10.0, 1.0),
        }
        mdp = FiniteMDP(baird_transitions(), np.zeros((7, 2)), action_names=("dashed", "solid"), defaults=defaults)
        super().__init__(mdp, render_mode=render_mode)


class Boyan(FiniteMDPEnv):
    """Boyan's chain (2002): 13 states, from 12 down to the terminal 0, one action, and γ = 1.

    A step goes down by one or two states with equal chances, and pays −3; from state 1 it ends, and pays −2. So
    V(s) = −2s, which the four features, triangles that peak at states 12, 8, 4 and 0, can represent exactly.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        states = np.arange(13)
        transitions = np.zeros((13, 1, 13))
        rewards = np.full((13, 1), -3.0)
        transitions[states[2:], 0, states[1:-1]] = transitions[states[2:], 0, states[:-2]] = 0.5
        transitions[1, 0, 0], rewards[:2, 0] = 1.0, (0.0, -2.0)
        features = np.maximum(1 - np.abs(states[:, None] - [12, 8, 4, 0]) / 4, 0.0)
        defaults = {"state_features": features, "gamma": 1.0}
        super().__init__(FiniteMDP(transitions, rewards, states == 12, [0], defaults=defaults), render_mode=render_mode)


_WALK_FEATURES = {
    "tabular": np.eye(5),
    "inverted": 1 - np.eye(5),
    "dependent": np.array([[1, 0, 0], [1, 1, 0], [1, 1, 1], [0, 1, 1], [0, 0, 1]]),
}


class RandomWalk(FiniteMDPEnv):
    """The five-state random walk, with the three sets of features of Sutton et al. (2009), each of norm 1.

    States 1 to 5 lie between the terminal 0 and 6, and the start is 3. Actions: left, right. Reaching 6 pays 1.
    γ = 1 and both policies are uniform, so V(s) = s / 6. `representation` is "tabular", "inverted" or "dependent".
    """

    def __init__(self, representation: str = "tabular", render_mode: str | None = None) -> None:
        if representation not in _WALK_FEATURES:
            raise ValueError(
                f"Unknown representation {representation!r}. {checks.suggestion(representation, _WALK_FEATURES)}"
            )
        inner = np.arange(1, 6)
        transitions = np.zeros((7, 2, 7))
        rewards = np.zeros((7, 2))
        transitions[inner, 0, inner - 1] = transitions[inner, 1, inner + 1] = rewards[5, 1] = 1.0
        features = _WALK_FEATURES[representation]
        defaults = {
            "state_features": np.pad(features / np.linalg.norm(features, axis=1, keepdims=True), ((1, 1), (0, 0))),
            "behavior_policy": "uniform",
            "gamma": 1.0,
        }
        mdp = FiniteMDP(
            transitions, rewards, np.arange(7) == 3, [0, 6], action_names=("left", "right"), defaults=defaults
        )
        super().__init__(mdp, render_mode=render_mode)
