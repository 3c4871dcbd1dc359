"""Typical observations, for bounds that a space does not declare."""

from __future__ import annotations

import contextlib
import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from gq_agent.environments.vector import (
    as_vector,
    is_vector,
    local_members,
    normalizes,
    only_watches,
    spaces_of,
    unwatched,
    vec_normalize,
)
from gq_agent.features.observations import split_batch

SAMPLE_STEPS = 3_000
_SEED = 0  # fixed, so that features depend on the environment alone and not on the agent's seed


def _spare(env: Any) -> Any:
    """A copy where one can be made, so that wrappers that count or record do not see the sample."""
    layers = [env]
    while isinstance(layers[-1], gym.Wrapper):
        layers.append(layers[-1].env)
    copies: dict[int, Any] = {}
    try:
        for layer in filter(only_watches, reversed(layers)):  # left out: they may hold open files
            copies[id(layer)] = copy.deepcopy(layer.env, copies)
        spare = copy.deepcopy(env, copies)
    except Exception:  # copying is the environment's code, and may fail in any way
        return unwatched(env)
    with contextlib.suppress(AttributeError):
        spare.unwrapped.render_mode = None
    return spare


def sample_observations(env: Any, n_steps: int = SAMPLE_STEPS) -> list[Any]:
    """The observations met under uniformly random actions."""
    observation_space, action_space = spaces_of(env)
    assert isinstance(action_space, spaces.Discrete)
    rng = np.random.default_rng(_SEED + 1)
    env = unwatched(env)
    if vec_normalize(env) is env and not normalizes(env):
        env = unwatched(env.venv)
    members = local_members(env)
    seen: list[Any] = []
    if is_vector(env) and not members:
        vector = as_vector(env)
        batch = vector.reset(_SEED)
        while len(seen) < n_steps:
            seen += copy.deepcopy(split_batch(observation_space, batch) or [])
            batch = vector.step(action_space.start + rng.integers(action_space.n, size=env.num_envs)).observations
        return seen
    single = _spare(members[0] if members else env)
    observation, _ = single.reset(seed=_SEED)
    for action in (action_space.start + rng.integers(action_space.n, size=n_steps)).tolist():
        seen.append(copy.deepcopy(observation))
        observation, _, terminated, truncated, _ = single.step(action)
        if terminated or truncated:
            seen.append(copy.deepcopy(observation))
            observation, _ = single.reset()
    return seen
