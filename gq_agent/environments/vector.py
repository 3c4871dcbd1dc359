"""Gymnasium's vector environments and Stable-Baselines3's, behind one way of stepping."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

MASK = "action_mask"
NO_MASK = f"action_masks=True needs info[{MASK!r}], or an action_masks() method on the environment"
_WATCHERS = {  # they change nothing, but must see every step
    ("gymnasium", "RecordEpisodeStatistics"),
    ("gymnasium", "RecordVideo"),
    ("gymnasium", "RenderCollection"),
    ("gymnasium", "HumanRendering"),
    ("stable_baselines3", "Monitor"),
    ("stable_baselines3", "VecMonitor"),
}


def only_watches(wrapper: Any) -> bool:
    return (type(wrapper).__module__.partition(".")[0], type(wrapper).__name__) in _WATCHERS


def unwatched(env: Any) -> Any:
    """`env` without the outer wrappers that only watch it."""
    while only_watches(env):
        env = env.venv if hasattr(env, "step_async") and hasattr(env, "venv") else env.env
    return env


def mask_of(env: Any, info: dict[str, Any]) -> Any:
    if MASK in info:
        return info[MASK]
    if not env.has_wrapper_attr("action_masks"):
        raise ValueError(NO_MASK)
    return env.get_wrapper_attr("action_masks")()


def ending_info(final_observation: Any, terminated: bool) -> dict[str, Any]:
    """What Stable-Baselines3's callbacks expect in the info of an episode's last step."""
    return {"terminal_observation": final_observation, "TimeLimit.truncated": not terminated}


def is_vector(env: Any) -> bool:
    return isinstance(env, gym.vector.VectorEnv) or hasattr(env, "step_async")


def spaces_of(env: Any) -> tuple[spaces.Space, spaces.Space]:
    """The observation and action spaces of one member."""
    if isinstance(env, gym.vector.VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def local_members(env: Any) -> list[gym.Env]:
    """The single environments in this process that `env` runs with nothing in between."""
    if isinstance(env, gym.Env):
        return [env]
    plain = type(env) is gym.vector.SyncVectorEnv or type(env).__name__ == "DummyVecEnv"
    return list(env.envs) if plain else []


def vec_normalize(env: Any) -> Any:
    """The `VecNormalize` among `env`'s wrappers, or None."""
    while hasattr(env, "venv"):
        if any(kind.__name__ == "VecNormalize" for kind in type(env).__mro__):
            return env
        env = env.venv
    return None


def normalizes(env: Any) -> bool:
    """Whether observations have mean 0 and variance 1, whatever their space says."""
    return bool(getattr(vec_normalize(env), "norm_obs", False))


class Outcome(NamedTuple):
    observations: Any  # to act on next
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    ended: list[int]  # the members whose episode ended
    finals: list[Any] | None  # their last observations; None if those are still in `observations`
    infos: Any


class GymnasiumVector:
    def __init__(self, env: gym.vector.VectorEnv) -> None:
        self.env = env = env.env if isinstance(env, gym.wrappers.vector.DictInfoToList) else env
        # The attribute comes first: vector environments of one class can share one metadata dict.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        # Resetting at once keeps members in step, which gives every mode the same weights. Wrappers
        # and natively vectorised environments may not support it.
        if self._mode is AutoresetMode.NEXT_STEP and type(env) in (gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv):
            self._mode = AutoresetMode.DISABLED
        self.delayed_reset = self._mode is AutoresetMode.NEXT_STEP
        self._reset_infos: dict[str, Any] = {}

    def reset(self, seed: int | None) -> Any:
        observations, self._reset_infos = self.env.reset(seed=seed)
        return observations

    def step(self, actions: np.ndarray) -> Outcome:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        done = terminated | truncated
        ended, finals = done.nonzero()[0].tolist(), None
        self._reset_infos = infos
        if ended and self._mode is AutoresetMode.SAME_STEP:
            finals = [infos["final_obs"][member] for member in ended]
        elif ended and self._mode is AutoresetMode.DISABLED:
            finals = [_member(observations, member) for member in ended]
            observations, self._reset_infos = self.env.reset(options={"reset_mask": done})
        return Outcome(observations, rewards, terminated, truncated, ended, finals, infos)

    def masks(self, outcome: Outcome | None) -> tuple[Any, list[Any]]:
        """The masks to act under, and those of the final states of the members that ended."""
        if MASK not in self._reset_infos:
            if not all(self.env.unwrapped.call("has_wrapper_attr", "action_masks")):  # type: ignore[attr-defined]
                raise ValueError(NO_MASK)
            return self.env.unwrapped.call("action_masks"), []  # type: ignore[attr-defined]
        if outcome is None:
            return list(self._reset_infos[MASK]), []
        masks = list(outcome.infos[MASK])
        last = outcome.infos.get("final_info", outcome.infos)
        for member in outcome.ended:
            masks[member] = self._reset_infos[MASK][member]
        return masks, [last[MASK][member] for member in outcome.ended]

    def member_infos(self, outcome: Outcome) -> list[dict[str, Any]]:
        """The infos as Stable-Baselines3's callbacks expect them."""
        infos = [dict(_member_info(outcome.infos, member)) for member in range(self.env.num_envs)]
        finals = outcome.finals or [_member(outcome.observations, member) for member in outcome.ended]
        for member, final in zip(outcome.ended, finals, strict=True):
            infos[member] |= infos[member].pop("final_info", {})
            infos[member] |= ending_info(final, outcome.terminated[member])
        return infos

    def episode_record(self, outcome: Outcome, member: int) -> Any:
        for infos in (outcome.infos, outcome.infos.get("final_info", {})):
            if "episode" in infos and infos["_episode"][member]:
                return {key: infos["episode"][key][member] for key in "rl"}
        return None


def _member(batch: Any, member: int) -> Any:
    if isinstance(batch, dict):
        return {key: _member(part, member) for key, part in batch.items()}
    return tuple(_member(part, member) for part in batch) if isinstance(batch, tuple) else batch[member].copy()


def _member_info(infos: dict[str, Any], member: int) -> Iterator[tuple[str, Any]]:
    for key, values in infos.items():
        if not key.startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][member]):
            yield key, dict(_member_info(values, member)) if isinstance(values, dict) else values[member]


class Sb3Vector:
    delayed_reset = False

    def __init__(self, env: Any) -> None:
        self.env = env

    def reset(self, seed: int | None) -> Any:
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

    def masks(self, outcome: Outcome | None) -> tuple[Any, list[Any]]:
        fresh = self.env.unwrapped.reset_infos
        if MASK not in fresh[0]:
            if not self.env.has_attr("action_masks"):
                raise ValueError(NO_MASK)
            return self.env.env_method("action_masks"), []
        if outcome is None:
            return [info[MASK] for info in fresh], []
        masks = [
            (fresh[member] if member in outcome.ended else info)[MASK] for member, info in enumerate(outcome.infos)
        ]
        return masks, [outcome.infos[member][MASK] for member in outcome.ended]

    def member_infos(self, outcome: Outcome) -> list[dict[str, Any]]:
        return outcome.infos

    def episode_record(self, outcome: Outcome, member: int) -> Any:
        return outcome.infos[member].get("episode")


def as_vector(env: Any) -> GymnasiumVector | Sb3Vector:
    return GymnasiumVector(env) if isinstance(env, gym.vector.VectorEnv) else Sb3Vector(env)
