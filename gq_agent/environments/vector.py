"""Gymnasium's vector environments and Stable-Baselines3's, behind one way of stepping."""

import copy
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from numpy.typing import ArrayLike

from gq_agent.environments.kinds import AnyEnv, layers
from gq_agent.environments.masks import MASK, METHOD, all_of
from gq_agent.support.aliases import SB3, Info, Observation


def ending_info(final_observation: Observation, terminated: bool) -> Info:
    """What Stable-Baselines3's callbacks expect in the info of an episode's last step."""
    return {"terminal_observation": final_observation, "TimeLimit.truncated": not terminated}


class Outcome(NamedTuple):
    observations: Observation  # to act on next
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    ended: list[int]  # the members whose episode ended
    finals: list[Observation] | None  # their last observations; None if those are still in `observations`
    infos: SB3  # a dict of arrays from Gymnasium, a list of dicts from Stable-Baselines3


def _own_mask_methods(env: AnyEnv) -> list[Callable[[], ArrayLike]]:
    """Those of the vector environment and its wrappers, each of which gives the masks of all members."""
    return [getattr(layer, METHOD) for layer in layers(env) if hasattr(type(layer), METHOD) or METHOD in vars(layer)]


class _ResetMask(dict):
    """The options of a partial reset. Each layer pops the mask, so it stays; in another process, they are None."""

    def pop(self, key: str) -> np.ndarray:  # type: ignore[override]
        return self[key]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(None), ()


def _member_info(infos: Info, member: int) -> Iterator[tuple[str, object]]:
    for key, values in infos.items():
        if not key.startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][member]):
            yield key, dict(_member_info(values, member)) if isinstance(values, dict) else values[member]


class GymnasiumVector:
    def __init__(self, env: gym.vector.VectorEnv) -> None:
        self.env = env = env.env if isinstance(env, gym.wrappers.vector.DictInfoToList) else env
        self._base: AnyEnv = env.unwrapped
        # The attribute comes first: vector environments of one class can share one metadata dict.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(self._base, "autoreset_mode", declared))
        # Resetting at once keeps members in step, which gives every mode the same weights. Wrappers
        # and natively vectorised environments may not support it.
        early = self._mode is AutoresetMode.NEXT_STEP and type(env) in (
            gym.vector.SyncVectorEnv,
            gym.vector.AsyncVectorEnv,
        )
        # Without shared memory, a worker resets at its next step even if it has been reset meanwhile.
        self._by_stepping = early and not getattr(env, "shared_memory", True)
        self._mode = AutoresetMode.DISABLED if early else self._mode
        self.delayed_reset = self._mode is AutoresetMode.NEXT_STEP
        self._fresh_masks: dict[int, ArrayLike | None] = {}  # from the infos of members that have just been reset
        self._infos: Info = {}
        self._mask_methods: list[Callable[[], ArrayLike]] | None = None

    def reset(self, seed: int | None) -> Observation:
        observations, infos = self.env.reset(seed=seed)
        self._infos = self._by_key(infos)
        self._fresh_masks = {}
        return observations

    def step(self, actions: np.ndarray) -> Outcome:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        done, infos = terminated | truncated, self._by_key(infos)
        ended, finals = done.nonzero()[0].tolist(), None
        self._infos, self._fresh_masks = infos, {}
        if ended and self._mode is AutoresetMode.SAME_STEP:
            finals = [infos["final_obs"][member] for member in ended]
        elif ended and self._mode is AutoresetMode.DISABLED:
            finals = self._members(observations, ended)
            observations = (
                self._step_alone(observations, ended, actions) if self._by_stepping else self._reset_some(done)
            )
        return Outcome(observations, rewards, terminated, truncated, ended, finals, infos)

    def _by_key(self, infos: Info | list[Info]) -> Info:
        """Undoes a `DictInfoToList` that lies under another wrapper."""
        if not isinstance(infos, list):
            return infos
        merged: Info = {}
        for member, info in enumerate(infos):
            merged = self._base._add_info(merged, info, member)
        return merged

    def _members(self, observations: Observation, chosen: list[int]) -> list[Observation]:
        if isinstance(observations, np.ndarray):
            return list(observations[chosen])
        each = list(iterate(self.env.observation_space, observations))
        return [copy.deepcopy(each[member]) for member in chosen]

    def _reset_some(self, done: np.ndarray) -> Observation:
        members = getattr(self._base, "envs", None)
        if members:  # they would be passed the options
            self._base.envs = [SimpleNamespace(reset=lambda env=env, **_: env.reset()) for env in members]
        try:
            observations, infos = self.env.reset(options=_ResetMask(reset_mask=done))
        finally:
            if members:
                self._base.envs = members
        if MASK in (infos := self._by_key(infos)):
            self._fresh_masks = {member: infos[MASK][member] for member in done.nonzero()[0].tolist()}
        return observations

    def _step_alone(self, observations: Observation, ended: list[int], actions: np.ndarray) -> Observation:
        each = list(iterate(self.env.observation_space, observations))
        space = self.env.single_observation_space
        for member in ended:
            pipe = self._base.parent_pipes[member]
            pipe.send(("step", actions[member]))
            result, succeeded = pipe.recv()
            if not succeeded:
                raise self._base.error_queue.get()[2]
            each[member], self._fresh_masks[member] = result[0], result[-1].get(MASK)
        room: Observation = create_empty_array(space, len(each))
        return concatenate(space, each, room)

    def masks(self, outcome: Outcome | None) -> tuple[np.ndarray, list[ArrayLike | None]]:
        """The masks to act under, and those of the final states of the members that ended."""
        if self._mask_methods is None:
            self._mask_methods = _own_mask_methods(self.env)
            if hasattr(self._base, "call") and all(self._base.call("has_wrapper_attr", METHOD)):
                self._mask_methods.append(lambda: self._base.call(METHOD))
        infos, ended = self._infos, outcome.ended if outcome else []
        told: SB3 = (
            [self._fresh_masks.get(member, mask) for member, mask in enumerate(infos[MASK])] if MASK in infos else None
        )
        last = infos.get("final_info", infos)
        finals = [last[MASK][member] if MASK in last else None for member in ended]
        return all_of([told, *(method() for method in self._mask_methods)]), finals

    def member_infos(self, outcome: Outcome) -> list[Info]:
        """The infos as Stable-Baselines3's callbacks expect them."""
        infos: list[Info] = [dict(_member_info(outcome.infos, member)) for member in range(self.env.num_envs)]
        finals = outcome.finals or self._members(outcome.observations, outcome.ended)
        for member, final in zip(outcome.ended, finals, strict=True):
            infos[member] |= infos[member].pop("final_info", {})
            infos[member] |= ending_info(final, outcome.terminated[member])
        return infos

    def episode_record(self, outcome: Outcome, member: int) -> Info | None:
        for infos in (outcome.infos, outcome.infos.get("final_info", {})):
            if "episode" in infos and infos["_episode"][member]:
                return {key: infos["episode"][key][member] for key in "rl"}
        return None


class Sb3Vector:
    delayed_reset = False

    def __init__(self, env: SB3) -> None:
        self.env = env
        self._mask_methods: list[Callable[[], ArrayLike]] | None = None

    def reset(self, seed: int | None) -> Observation:
        if seed is not None:
            self.env.seed(seed)
        return self.env.reset()

    def step(self, actions: np.ndarray) -> Outcome:
        observations, rewards, dones, infos = self.env.step(actions)
        ended = dones.nonzero()[0].tolist()
        truncated = np.zeros(len(dones), bool)
        for member in ended:
            truncated[member] = infos[member].get("TimeLimit.truncated", False)
        finals = [infos[member]["terminal_observation"] for member in ended]
        return Outcome(observations, rewards, dones > truncated, truncated, ended, finals, infos)

    def masks(self, outcome: Outcome | None) -> tuple[np.ndarray, list[ArrayLike | None]]:
        if self._mask_methods is None:
            self._mask_methods = _own_mask_methods(self.env)
            if self.env.unwrapped.has_attr(METHOD):
                self._mask_methods.append(lambda: self.env.unwrapped.env_method(METHOD))
        infos, ended = list(self.env.unwrapped.reset_infos), outcome.ended if outcome else []
        if outcome:
            infos = [infos[member] if member in ended else info for member, info in enumerate(outcome.infos)]
        told = [info[MASK] for info in infos] if all(MASK in info for info in infos) else None
        finals = [outcome.infos[member].get(MASK) for member in ended] if outcome else []
        return all_of([told, *(method() for method in self._mask_methods)]), finals

    def member_infos(self, outcome: Outcome) -> list[Info]:
        return outcome.infos

    def episode_record(self, outcome: Outcome, member: int) -> Info | None:
        return outcome.infos[member].get("episode")


def as_vector(env: AnyEnv) -> GymnasiumVector | Sb3Vector:
    return GymnasiumVector(env) if isinstance(env, gym.vector.VectorEnv) else Sb3Vector(env)
