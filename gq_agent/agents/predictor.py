"""The learner of state values."""

import numpy as np
from numpy.typing import ArrayLike

from gq_agent.agents.base import BaseAgent
from gq_agent.environments.making import EnvLike
from gq_agent.features.choice import FeaturesLike
from gq_agent.policies.choice import PolicyLike
from gq_agent.rules import Rule, RuleLike
from gq_agent.schedules import Rate
from gq_agent.support.aliases import Observation, PathLike


class ValuePredictor(BaseAgent):
    """Learns the state values V(s) = θ·x(s) of a fixed target policy, from a fixed behaviour policy's experience.

    Arguments that are not listed here are as for `Agent`.

    Args:
        algorithm: "td", "tdc", "gtd2", "tdrc", "emphatic-td", or a `Rule` of your own for state values.
        features: x: an (S, N) array, a `FeatureMap`, or a function from observation to vector.
        target_policy: "uniform", an (S, A) or (A,) array, or a function from observation to probabilities.
            By default the behaviour policy.
        behavior_policy: Likewise. By default the target policy, or else "uniform".
    """

    _default_rule = "tdc"

    @classmethod
    def _runs(cls, rule: type[Rule]) -> bool:
        return rule.state_values

    def __init__(
        self,
        env: EnvLike | None = None,
        algorithm: RuleLike | None = None,
        features: FeaturesLike | None = None,
        target_policy: PolicyLike | None = None,
        behavior_policy: PolicyLike | None = None,
        gamma: float | None = None,
        alpha: Rate | None = None,
        beta: Rate | None = None,
        trace_decay: float | None = None,
        regularization: float | None = None,
        theta0: ArrayLike | None = None,
        seed: int | None = None,
        tensorboard_log: PathLike | None = None,
        verbose: int = 0,
        **settings: object,
    ) -> None:
        chosen = {
            "features": features,
            "target_policy": target_policy,
            "behavior_policy": behavior_policy,
            "gamma": gamma,
            "alpha": alpha,
            "beta": beta,
            "trace_decay": trace_decay,
            "regularization": regularization,
            "theta0": theta0,
        }
        super().__init__(env, algorithm, chosen | settings, seed, tensorboard_log, verbose)

    def values(self, obs: Observation) -> np.ndarray:
        """V(s): a number for one observation, shape (n,) for a batch."""
        function = self._learner.state.values
        rows, batched = function.reader.rows(obs)
        values = function.action_values(rows)[:, 0]
        return values if batched else values[0]
