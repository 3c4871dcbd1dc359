"""Telling single environments from vector ones, and wrappers that only watch from those that may change things."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from gq_agent.support.aliases import SB3

type AnyEnv = Any  # a Gymnasium Env or VectorEnv, or a Stable-Baselines3 VecEnv: they share no base class

_WATCHERS = {  # they change nothing, but must see every step
    ("gymnasium", "RecordEpisodeStatistics"),
    ("gymnasium", "RecordVideo"),
    ("gymnasium", "RenderCollection"),
    ("gymnasium", "HumanRendering"),
    ("stable_baselines3", "Monitor"),
    ("stable_baselines3", "VecMonitor"),
}


def only_watches(wrapper: AnyEnv) -> bool:
    return (type(wrapper).__module__.partition(".")[0], type(wrapper).__name__) in _WATCHERS


def layers(env: AnyEnv) -> Iterator[AnyEnv]:
    """`env`, and what lies under each of its wrappers in turn."""
    yield env
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper):
        yield from layers(env.env)
    elif "venv" in vars(env):
        yield from layers(vars(env)["venv"])


def unwatched(env: AnyEnv) -> AnyEnv:
    """`env` without the outer wrappers that only watch it."""
    return next(layer for layer in layers(env) if not only_watches(layer))


def is_vector(env: AnyEnv) -> bool:
    return isinstance(env, gym.vector.VectorEnv) or hasattr(env, "step_async")


def spaces_of(env: AnyEnv) -> tuple[spaces.Space, spaces.Space]:
    """The observation and action spaces of one member."""
    if isinstance(env, gym.vector.VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def local_members(env: AnyEnv) -> list[gym.Env]:
    """The single environments in this process that `env` runs with nothing in between."""
    if isinstance(env, gym.Env):
        return [env]
    plain = type(env) is gym.vector.SyncVectorEnv or type(env).__name__ == "DummyVecEnv"
    return list(env.envs) if plain else []


def member_attribute(env: AnyEnv, name: str) -> SB3:
    """An attribute of the environment, or of its first member, wherever that runs. None if it has none."""
    *_, base = layers(env)
    if members := local_members(env if isinstance(env, gym.Env) else base):
        return members[0].get_wrapper_attr(name) if members[0].has_wrapper_attr(name) else None
    if isinstance(base, gym.vector.AsyncVectorEnv):
        return base.get_attr(name)[0] if base.call("has_wrapper_attr", name)[0] else None
    if hasattr(base, "has_attr"):
        return base.get_attr(name, 0)[0] if base.has_attr(name) else None
    return getattr(base, name, None)


def vec_normalize(env: AnyEnv) -> SB3:
    """The `VecNormalize` among `env`'s wrappers, or None."""
    found = (layer for layer in layers(env) if any(kind.__name__ == "VecNormalize" for kind in type(layer).__mro__))
    return next(found, None)
