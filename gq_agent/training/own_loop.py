"""`act` and `update`, for a loop that the user writes."""

import functools
from collections.abc import Callable

import numpy as np

from gq_agent.data.transitions import SHARED_ARRAY
from gq_agent.loops import kernels
from gq_agent.spaces.cells import Cells
from gq_agent.spaces.observations import quick_writer
from gq_agent.support import checks
from gq_agent.support.aliases import Action, Native, Observation
from gq_agent.training.actors import Actors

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
        self._learning = actors.learning
        self._actions = actors.state.actions
        self._needs_next_action = actors.spec.task.rule.needs_next_action
        self._deliver_first, self._deliver_next = (
            quick_writer(actors.inbox[slot], actors.plain_shape, functools.partial(actors.deliver, slot))
            for slot in (0, 1)
        )
        self._choices = np.tile(self._actions.head_starts, 2)  # a's, then a′'s
        # Python reads and writes one number far sooner through a memoryview than through NumPy.
        self._steps = actors.learning.status_array["clock"]["steps"].data
        self._sides: Native = self._choices.data if len(self._actions.heads) == 1 else self._choices.reshape(2, -1)
        self._acted_on: Observation = None  # the observation whose row `act` left in the inbox
        self._shared: Observation = None  # the last that came as both s and s′
        self._bind()

    def _bind(self) -> None:
        self._choose = self.actors.bind(kernels.first_action, (), True)
        self._learn: Callable[..., int] | None = None  # a loop that only acts never compiles it
        self._basis = self._learning.basis

    def _keep_to_schedule(self) -> None:
        learning = self._learning
        if self._steps[0] >= learning.next_review:
            learning.review()
        if learning.values.basis is not self._basis:
            self._bind()

    def act(self, observation: Observation, mask: object) -> Action:
        self._keep_to_schedule()
        self._acted_on = None
        self._deliver_first(observation, mask, False)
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
        self._deliver_first(observation, mask, False)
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
                raise ValueError(
                    f"{self.actors.spec.task.rule.title} needs next_action: choose it with act(next_obs) first"
                )
            self._sides[1] = self._actions.choice(next_action)
        self._keep_to_schedule()
        if isinstance(observation, _MUTABLE) and _share_memory(observation, next_observation):
            self._deliver_changed_in_place(observation, mask)
        else:
            self._deliver_first(observation, mask, False)
        self._acted_on = None
        self._deliver_next(next_observation, next_mask, bool(terminated))
        if mask is not None and not self.actors.inbox[0, self.actors.row.n_values + choice]:
            raise ValueError(f"The action {action} is masked")
        if self.actors.claim_buffer() or self._learn is None:
            self._learn = self.actors.bind(kernels.given_transition, (), self._choices, 0.0, False, False)
        if fault := self._learn(self._choices, reward, terminated, truncated):
            raise self.actors.error(fault)


class TableLoop(OwnLoop):
    """For an agent that was fitted to a table, which takes its rows and its labels."""

    def _read(self, row: Observation, mask: object) -> tuple[Observation, object]:
        state = self.actors.state
        assert state.schema
        codes = state.encoded(row)
        permitted = state.permitted(state.values.reader.row(codes)[None], mask)
        observation = codes if state.values.takes_gaps else state.schema.filled_codes(codes)
        return observation, None if permitted is None else permitted[0]

    def _code(self, label: Action) -> Action:
        schema = self.actors.state.schema
        assert schema
        return schema.encode_actions(Cells(schema.action.name, np.array([label], object), np.ones(1, int)))[0]

    def act(self, observation: Observation, mask: object) -> Action:
        schema = self.actors.state.schema
        assert schema
        return schema.action.decode(super().act(*self._read(observation, mask)))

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
        before, mask = self._read(observation, mask)
        after, next_mask = (before, mask) if terminated else self._read(next_observation, next_mask)
        next_action = None if next_action is None else self._code(next_action)
        super().update(before, self._code(action), reward, after, terminated, truncated, mask, next_mask, next_action)
