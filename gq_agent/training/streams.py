"""Streams move an environment and a learner forward together."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from gq_agent import checks
from gq_agent.core import loops
from gq_agent.core.learner import Learner, as_masks
from gq_agent.core.readout import Readout
from gq_agent.core.weights import NEVER, Weights
from gq_agent.environments.anatomy import Anatomy
from gq_agent.environments.vector import MASK, NO_MASK, Outcome, as_vector, is_vector, spaces_of
from gq_agent.features.observations import INTEGERS, split_batch
from gq_agent.features.wrappers import FeatureSpace
from gq_agent.settings import Settings

OnStep = Callable[[dict[str, Any]], bool]  # takes Stable-Baselines3's locals; False stops the run


class Stream(Protocol):
    learner: Learner

    def advance(self, n_steps: int, on_step: OnStep | None) -> bool:
        """Make at least `n_steps` transitions. False if `on_step` stopped it."""


def unwrapped_readout(anatomy: Anatomy, readout: Readout) -> Readout | None:
    """What gives `readout`'s features from the observations under a feature wrapper, if any does."""
    if anatomy.features is None:
        return readout
    space, n_actions = anatomy.features.observation_space, readout.encoder.layout.n_actions
    assert isinstance(space, FeatureSpace)
    if space.reading(n_actions)[1].fingerprint != readout.encoder.fingerprint or hasattr(readout.reader, "function"):
        return None
    return Readout(anatomy.features.reader, space.source.rebuild(n_actions, space.source.arguments))


def mask_of(env: Any, info: dict[str, Any]) -> Any:
    if MASK in info:
        return info[MASK]
    if not env.has_wrapper_attr("action_masks"):
        raise ValueError(NO_MASK)
    return env.get_wrapper_attr("action_masks")()


def _bad_reward(reward: Any) -> ValueError:
    return ValueError(f"A step must return a number as its reward and two flags; the reward was {checks.brief(reward)}")


class SingleStream:
    """One environment: in the fused loop where that is faithful, else one compiled call a step."""

    def __init__(self, env: gym.Env, weights: Weights, settings: Settings, readout: Readout) -> None:
        self.env, self.anatomy = env, Anatomy.of(env)
        self._first_action = int(env.action_space.start)  # type: ignore[attr-defined]
        # Learning from the observations under a feature wrapper lets the fused loop stand in for it.
        direct = self.anatomy.compiled and not callable(settings.behavior_policy)
        inner = unwrapped_readout(self.anatomy, readout) if direct else None
        self._wrapper = self.anatomy.features if inner else None
        self.learner = Learner(weights, settings, inner or readout, 1, settings.action_masks)
        self.fused = bool(inner and self.anatomy.fusable and self.learner.reader.is_own_row and not settings.action_masks)
        self.started = False

    def start(self, seed: int | None) -> None:
        self.started = False
        self.learner.begin_episodes()
        self._deliver(*self.env.reset(seed=seed))
        self.started = True

    def _deliver(self, observation: Any, info: dict[str, Any], terminal: bool = False) -> None:
        mask = mask_of(self.env, info) if self.learner.spec.masked and not terminal else None
        self.learner.deliver(0, self._wrapper.raw_observation if self._wrapper else observation, mask, terminal)

    def advance(self, n_steps: int, on_step: OnStep | None) -> bool:
        self.started = False  # after an exception, the environment and the lane may disagree
        going = self._fuse(n_steps) if self.fused and on_step is None else self._step(n_steps, on_step)
        self.started = True
        return going

    def _fuse(self, n_steps: int) -> bool:
        base, learner = self.anatomy.base, self.learner
        arguments = base.simulation, self.anatomy.time_limit or NEVER, n_steps
        fault = learner.bind(loops.fused(learner.spec, base.simulator), *arguments)(*arguments)
        if fault:
            raise learner.error(fault)
        self._catch_up()
        return True

    def unfinished(self) -> dict[str, np.ndarray]:
        """What `resume` needs. Only a compiled environment's episode can be saved."""
        if not (self.started and self.anatomy.compiled):
            return {}
        simulation = self.anatomy.base.simulation
        return {"state": simulation.state, "rng": simulation.rng, "env": self._identity(), **self.learner.episode()}

    def resume(self, saved: dict[str, np.ndarray]) -> None:
        """Go on from a saved episode, if it is one of this environment's."""
        if self.fused and np.array_equal(saved.get("env", ()), self._identity()):
            self.anatomy.base.state, self.anatomy.base.simulation.rng[:] = saved["state"], saved["rng"]
            self.learner.resume_episode(saved)
            self._catch_up()

    def _identity(self) -> np.ndarray:
        base = self.anatomy.base
        return np.frombuffer(f"{type(base).__name__}{base.simulation.state.shape}".encode(), np.uint8)

    def _catch_up(self) -> None:
        """Tell Python's side where the compiled environment has got to."""
        for limit in self.anatomy.limits:
            limit._elapsed_steps = self.learner.memory.lanes["episode_length"].item()

    def _step(self, n_steps: int, on_step: OnStep | None) -> bool:
        learner, env, first_action = self.learner, self.env, self._first_action
        choose = learner.bind(loops.first_action(learner.spec), False)
        learn = learner.bind(loops.single_step(learner.spec), 0.0, False, False)
        step, inbox = env.step, learner.memory.inbox[0]
        shape = None if self._wrapper else learner.plain_shape
        if self.fused:
            learner.deliver(0, self.anatomy.base.observe())
        going, action = True, choose(False)
        for _ in range(n_steps):
            if action < 0:
                break
            taken = action + first_action
            observation, reward, terminated, truncated, info = step(taken)
            if shape and type(observation) is np.ndarray and observation.shape == shape:
                inbox[...] = observation
            elif shape == () and type(observation) in INTEGERS:
                inbox[0] = observation
            else:
                self._deliver(observation, info, terminated)
            try:
                action = learn(reward, terminated, truncated)
            except (TypeError, ValueError):
                raise _bad_reward(reward) from None
            if (terminated or truncated) and action >= 0:
                if "episode" in info:
                    _amend(learner.weights, 0, info["episode"])
                if on_step:
                    info = info | {"terminal_observation": observation, "TimeLimit.truncated": not terminated}
                observation, reset_info = env.reset()
                self._deliver(observation, reset_info)
                action = choose(False)
            if on_step and action >= 0:
                going = on_step({
                    "actions": np.array([taken]), "new_obs": _as_batch(observation), "rewards": np.array([reward], float),
                    "dones": np.array([terminated or truncated]), "infos": [info],
                })  # fmt: skip
                if not going:
                    break
        if action < 0:
            raise learner.error(action)
        return going


def _as_batch(observation: Any) -> Any:
    if isinstance(observation, dict):
        return {key: _as_batch(part) for key, part in observation.items()}
    return tuple(map(_as_batch, observation)) if isinstance(observation, tuple) else np.array([observation])


def _amend(weights: Weights, back: int, record: Any) -> None:
    if isinstance(record, dict) and "r" in record and "l" in record:
        weights.amend_episode(back, float(record["r"]), int(record["l"]))


class VectorStream:
    """A vector environment: one compiled call for each vector step, and a trace for each member."""

    fused = False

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
                _amend(learner.weights, back, vector.episode_record(outcome, member))
            if on_step:
                going = on_step({
                    "actions": taken, "new_obs": outcome.observations, "rewards": outcome.rewards,
                    "dones": outcome.terminated | outcome.truncated, "infos": vector.member_infos(outcome),
                })  # fmt: skip
        if fault:
            raise learner.error(fault)
        self.started = True
        return going


def open_stream(env: Any, weights: Weights, settings: Settings, readout: Readout) -> SingleStream | VectorStream:
    return (VectorStream if is_vector(env) else SingleStream)(env, weights, settings, readout)
