"""A vector environment and a learner, moving forward together."""

from __future__ import annotations

from typing import Any

import numpy as np

from gq_agent.core import loops
from gq_agent.core.learner import Learner, as_masks
from gq_agent.core.readout import Readout
from gq_agent.core.weights import Weights
from gq_agent.environments.vector import Outcome, as_vector, spaces_of
from gq_agent.features.observations import split_batch
from gq_agent.settings import Settings
from gq_agent.training.run import OnStep


class VectorStream:
    """A vector environment: one compiled call for each vector step, and a trace for each member."""

    def __init__(self, env: Any, weights: Weights, settings: Settings, readout: Readout) -> None:
        self.env, self._vector, self._size = env, as_vector(env), env.num_envs
        self.learner = Learner(weights, settings, readout, self._size, settings.action_masks)
        self._first_action = int(spaces_of(env)[1].start)  # type: ignore[attr-defined]
        self._signals, self._actions = np.zeros((4, self._size)), np.zeros(self._size, np.int64)
        shape = self.learner.plain_shape
        self._batch_shape = None if shape is None else (self._size, *shape)
        self._newest = self.learner.memory.inbox[: self._size].reshape(self._batch_shape or (self._size, -1))
        self._resetting: list[int] = []  # members whose next step only resets them
        self.started = False

    def start(self, seed: int | None) -> None:
        self.started = False
        self.learner.begin_episodes()
        self._deliver(self._vector.reset(seed), None)
        self._resetting, self.started = [], True

    def _deliver(self, observations: Any, outcome: Outcome | None) -> None:
        learner, spec, size = self.learner, self.learner.spec, self._size
        masks, final_masks = self._vector.masks(outcome) if spec.masked else (None, [])
        if type(observations) is np.ndarray and observations.shape == self._batch_shape:
            self._newest[...] = observations
        elif callable(learner.settings.behavior_policy):
            for member, observation in enumerate(split_batch(learner.reader.space, observations) or []):
                learner.deliver(member, observation, masks and masks[member])
        else:
            learner.memory.inbox[:size, : spec.mask_start] = learner.reader.batch(observations, size)
            if masks is not None:
                learner.memory.inbox[:size, spec.mask_start :] = as_masks(masks, (size, spec.layout.n_actions))
        if outcome and outcome.ended and outcome.finals is None:
            learner.memory.inbox[size:] = learner.memory.inbox[:size]
        elif outcome and outcome.finals:
            for order, member in enumerate(outcome.ended):
                mask = final_masks[order] if final_masks else None
                learner.deliver(size + member, outcome.finals[order], mask, outcome.terminated[member])

    def advance(self, n_steps: int, on_step: OnStep | None) -> bool:
        learner, vector, actions = self.learner, self._vector, self._actions
        step = learner.bind(loops.vector_step(learner.spec), self._signals, False, actions)
        rewards, terminated, truncated, idle = self._signals
        self.started, going = False, True
        # Choose again under the current rates: lanes are idle, except those that wait for a reset.
        idle[...] = 1
        idle[self._resetting] = loops.WAITING
        fault = step(self._signals, vector.delayed_reset, actions)
        while going and n_steps > 0 and not fault:
            taken = actions + self._first_action
            outcome = vector.step(taken)
            rewards[...], terminated[...], truncated[...] = outcome.rewards, outcome.terminated, outcome.truncated
            idle.fill(0)
            if self._resetting:
                idle[self._resetting] = 1
            n_steps -= self._size - len(self._resetting)
            self._deliver(outcome.observations, outcome)
            fault = step(self._signals, vector.delayed_reset, actions)
            if fault:
                break
            if vector.delayed_reset:
                self._resetting = outcome.ended
            for back, member in enumerate(reversed(outcome.ended if outcome.infos else ())):
                learner.weights.amend_episode(back, vector.episode_record(outcome, member))
            if on_step:
                going = on_step(
                    {
                        "actions": taken,
                        "new_obs": outcome.observations,
                        "rewards": outcome.rewards,
                        "dones": outcome.terminated | outcome.truncated,
                        "infos": vector.member_infos(outcome),
                    }
                )
        if fault:
            raise learner.error(fault)
        self.started = True
        return going
