"""`act` and `update`, for a loop that the user writes."""

from __future__ import annotations

import numpy as np

from gq_agent.data.transitions import SHARED_ARRAY
from gq_agent.engine import loops
from gq_agent.engine.actors import Actors
from gq_agent.spaces.observations import INTEGERS
from gq_agent.support import checks
from gq_agent.support.aliases import Action, Native, Observation

_REALS = (float, np.floating, np.integer)
_FLAGS = (bool, np.bool_, int, np.integer, float, np.floating)
_MUTABLE = (np.ndarray, dict, list)


def _is_flag(value: object) -> bool:
    return isinstance(value, _FLAGS) or (type(value) is np.ndarray and isinstance(value[()], _FLAGS))


def _share_memory(first: Observation, second: Observation) -> bool:
    if type(first) is np.ndarray and type(second) is np.ndarray:
        return first is second or (
            (first.base is not None or second.base is not None) and np.shares_memory(first, second)
        )
    if type(first) is dict and type(second) is dict:
        return first is second or any(_share_memory(part, second.get(key)) for key, part in first.items())
    return first is second and type(first) is list


class OwnLoop:
    def __init__(self, actors: Actors) -> None:
        self.actors = actors
        self._state = actors.state
        self._actions = actors.state.actions
        self._shape, self._needs_next_action = actors.plain_shape, actors.spec.rule.needs_next_action
        self._inbox = [row.reshape(self._shape) if self._shape else row for row in actors.inbox]
        self._choices = np.tile(self._actions.head_starts, 2)  # a's, then a′'s
        # Python reads and writes one number far sooner through a memoryview than through NumPy.
        self._steps, one_head = (actors.weights.status_array["clock"]["steps"].data, len(self._choices) == 2)
        self._sides: Native = self._choices.data if one_head else self._choices.reshape(2, -1)
        self._acted_on: Observation = None  # the observation whose row `act` left in the inbox
        self._shared: Observation = None  # the last that came as both s and s′
        self._bind()

    def _bind(self) -> None:
        self._choose = self.actors.bind(loops.first_action, (), True)
        self._learn = self.actors.bind(loops.given_transition, (), self._choices, 0.0, False, False)
        self._linear = self._state.linear

    def _keep_to_schedule(self) -> None:
        state = self._state
        if self._steps[0] >= state.knot:
            state.pass_knot()
        if state.linear is not self._linear:
            self._bind()

    def _deliver(self, slot: int, observation: Observation, mask: object, terminal: bool = False) -> None:
        if type(observation) is np.ndarray and observation.shape == self._shape and observation.dtype.kind == "f":
            self._inbox[slot][...] = observation
        elif self._shape == () and type(observation) in INTEGERS and abs(observation) < 2**31:
            self._inbox[slot][0] = observation
        else:
            self.actors.deliver(slot, observation, mask, terminal)

    def act(self, observation: Observation, mask: object) -> Action:
        self._keep_to_schedule()
        self._acted_on = None
        self._deliver(0, observation, mask)
        choice = self._choose(True)
        if choice < 0:
            raise self.actors.error(choice)
        self._acted_on, first = observation, self._actions.first
        return choice + first if first is not None else self._actions.one_to_env(choice, self.actors.choices)

    def _deliver_changed_in_place(self, observation: Observation, mask: object) -> None:
        """s has been overwritten by s′. If `act` has just read it, its row is still in the inbox."""
        if observation is self._acted_on and not self._needs_next_action:
            return
        last_row = self.actors.inbox[1].copy()
        self._deliver(0, observation, mask)
        if _share_memory(observation, self._shared) and not np.array_equal(last_row, self.actors.inbox[0]):
            raise ValueError(f"In this transition, {SHARED_ARRAY}")
        self._shared = observation

    def update(
        self,
        observation: Observation,
        action: Action,
        reward: float,
        next_observation: Observation,
        terminated: bool,
        truncated: bool,
        mask: object,
        next_mask: object,
        next_action: Action,
    ) -> None:
        choice = self._actions.choice(action)
        self._sides[0] = choice
        if not (isinstance(reward, _REALS) or (type(reward) is int and abs(reward) < 2**63)):
            reward = float(checks.finite_array("reward", reward, ()))
        if not (type(terminated) is type(truncated) is bool or (_is_flag(terminated) and _is_flag(truncated))):
            raise TypeError(
                f"terminated and truncated must be True or False, not {checks.brief((terminated, truncated))}"
            )
        if self._needs_next_action and not terminated:
            if next_action is None:
                raise ValueError(f"{self.actors.spec.rule.title} needs next_action: choose it with act(next_obs) first")
            self._sides[1] = self._actions.choice(next_action)
        self._keep_to_schedule()
        if isinstance(observation, _MUTABLE) and _share_memory(observation, next_observation):
            self._deliver_changed_in_place(observation, mask)
        else:
            self._deliver(0, observation, mask)
        self._acted_on = None
        self._deliver(1, next_observation, next_mask, bool(terminated))
        if mask is not None and not self.actors.inbox[0, self.actors.row.n_values + choice]:
            raise ValueError(f"The action {action} is masked")
        if fault := self._learn(self._choices, reward, terminated, truncated):
            raise self.actors.error(fault)
