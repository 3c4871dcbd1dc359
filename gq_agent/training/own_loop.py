"""`act` and `update`, for a loop that the user writes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from gymnasium import spaces

from gq_agent import checks
from gq_agent.core import loops
from gq_agent.core.learner import Learner
from gq_agent.features.observations import INTEGERS

_REALS = (float, np.floating, np.integer)
_FLAGS = (bool, np.bool_, int, np.integer, float, np.floating)


def _is_flag(value: Any) -> bool:
    return isinstance(value, _FLAGS) or (type(value) is np.ndarray and isinstance(value[()], _FLAGS))


class OwnLoop:
    def __init__(self, learner: Learner, action_space: spaces.Discrete) -> None:
        self.learner, self._weights, self._space = learner, learner.weights, action_space
        self._first_action, self._n_actions = int(action_space.start), int(action_space.n)
        self._inbox, self._shape = list(learner.memory.inbox), learner.plain_shape
        self._choose = learner.bind(loops.first_action(learner.spec), True)
        self._learn = learner.bind(loops.given_transition(learner.spec), 0, 0.0, False, False)

    def _deliver(self, slot: int, observation: Any, mask: Any, terminal: bool = False) -> None:
        if type(observation) is np.ndarray and observation.shape == self._shape and observation.dtype.kind == "f":
            self._inbox[slot][...] = observation
        elif self._shape == () and type(observation) in INTEGERS and abs(observation) < 2**31:
            self._inbox[slot][0] = observation
        else:
            self.learner.deliver(slot, observation, mask, terminal)

    def _keep_to_schedule(self) -> None:
        if self._weights.steps >= self._weights.knot:
            self._weights.follow_schedules()

    def act(self, observation: Any, mask: Any) -> int:
        self._keep_to_schedule()
        self._deliver(0, observation, mask)
        action = self._choose(True)
        if action < 0:
            raise self.learner.error(action)
        return action + self._first_action

    def update(
        self,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: Any,
        truncated: Any,
        mask: Any,
        next_mask: Any,
    ) -> None:
        try:
            index = operator.index(action) - self._first_action
        except TypeError:
            index = -1
        if not 0 <= index < self._n_actions:
            raise ValueError(f"The action {checks.brief(action)} is not in {self._space}")
        if not (isinstance(reward, _REALS) or (type(reward) is int and abs(reward) < 2**63)):
            reward = float(checks.finite_array("reward", reward, ()))
        if not (_is_flag(terminated) and _is_flag(truncated)):
            raise TypeError(
                f"terminated and truncated must be True or False, not {checks.brief((terminated, truncated))}"
            )
        self._keep_to_schedule()
        self._deliver(0, observation, mask)
        self._deliver(1, next_observation, next_mask, bool(terminated))
        if self.learner.spec.masked and mask is not None and not self._inbox[0][self.learner.spec.mask_start + index]:
            raise ValueError(f"The action {action} is masked")
        if fault := self._learn(index, reward, terminated, truncated):
            raise self.learner.error(fault)
