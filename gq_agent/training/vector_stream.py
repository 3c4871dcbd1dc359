"""A vector environment and an agent, moving forward together."""

import numpy as np

from gq_agent.environments.kinds import AnyEnv
from gq_agent.environments.vector import Outcome, as_vector
from gq_agent.loops import kernels
from gq_agent.spaces.batches import members_of
from gq_agent.support.aliases import Observation
from gq_agent.training.actors import Actors
from gq_agent.training.driver import OnStep
from gq_agent.training.state import AgentState


class VectorStream:
    """A vector environment: one compiled call for each vector step, and an actor for each member."""

    def __init__(self, env: AnyEnv, state: AgentState) -> None:
        self._vector = as_vector(env)
        self._size: int = self._vector.env.num_envs
        self.actors = Actors(state, self._size, state.settings.action_masks)
        self._signals = np.zeros((4, self._size))
        self._choices = np.tile(state.actions.head_starts, (self._size, 1))
        shape = self.actors.plain_shape
        self._batch_shape = None if shape is None else (self._size, *shape)
        self._newest = self.actors.inbox[: self._size].reshape(self._batch_shape or (self._size, -1))
        self._resetting: list[int] = []  # members whose next step only resets them
        self.started = False

    def start(self, seed: int | None) -> None:
        self.started = False
        self.actors.begin_episodes()
        self._deliver(self._vector.reset(seed), None)
        self.actors.check_first_observation()
        self._resetting, self.started = [], True

    def _deliver(self, observations: Observation, outcome: Outcome | None) -> None:
        actors, form, size = self.actors, self.actors.row, self._size
        masks, final_masks = self._vector.masks(outcome) if actors.spec.masks_supplied else (None, [])
        if type(observations) is np.ndarray and observations.shape == self._batch_shape:
            self._newest[...] = observations
        elif form.supplies_behavior or form.supplies_target:
            for member, observation in enumerate(members_of(actors.basis.reader.space, observations, size)):
                actors.deliver(member, observation, None if masks is None else masks[member])
        else:
            actors.inbox[:size, : form.n_values] = actors.basis.reader.batch(observations, size)
            if masks is not None:
                actors.inbox[:size, form.n_values :] = actors.state.actions.masks(masks, size)
        if outcome and outcome.ended and outcome.finals is None:
            actors.inbox[size:] = actors.inbox[:size]
        elif outcome and outcome.finals:
            for order, member in enumerate(outcome.ended):
                mask = final_masks[order] if final_masks else None
                actors.deliver(size + member, outcome.finals[order], mask, outcome.terminated[member])

    def advance(self, n_steps: int, on_step: OnStep | None) -> bool:
        actors, vector, choices = self.actors, self._vector, self._choices
        actors.claim_buffer()
        step = actors.bind(kernels.vector_step, (), self._signals, False, choices)
        rewards, terminated, truncated, idle = self._signals
        to_env = actors.state.actions.to_env
        self.started, going = False, True
        # Choose again under the current rates: actors are idle, except those that wait for a reset.
        idle[...] = 1
        idle[self._resetting] = kernels.WAITING
        fault = step(self._signals, vector.delayed_reset, choices)
        while going and n_steps > 0 and not fault:
            taken = to_env(choices)
            outcome = vector.step(taken)
            rewards[...] = outcome.rewards
            terminated[...] = outcome.terminated
            truncated[...] = outcome.truncated
            idle.fill(0)
            if self._resetting:
                idle[self._resetting] = 1
            n_steps -= self._size - len(self._resetting)
            self._deliver(outcome.observations, outcome)
            fault = step(self._signals, vector.delayed_reset, choices)
            if fault:
                break
            if vector.delayed_reset:
                self._resetting = outcome.ended
            if outcome.infos:
                for back, member in enumerate(reversed(outcome.ended)):
                    actors.learning.episodes.amend(back, vector.episode_record(outcome, member))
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
            raise actors.error(fault)
        self.started = True
        return going
