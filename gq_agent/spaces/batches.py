"""Batches of observations, which for a Tuple or Dict space are tuples or dicts of arrays."""

from collections.abc import Callable, Mapping

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from gq_agent.support.aliases import Observation

RESET_PAIR = "This is env.reset()'s (observation, info) pair. Write: obs, info = env.reset()"


def is_reset_pair(observation: Observation) -> bool:
    return isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict)


def map_leaves(function: Callable[..., object], *batches: Observation) -> Observation:
    """Apply `function` to the arrays in alike batches. Unlike Gymnasium's helpers, this needs no space."""
    first = batches[0]
    if isinstance(first, Mapping):
        return {key: map_leaves(function, *(batch[key] for batch in batches)) for key in first}
    if isinstance(first, tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(*batches, strict=True))
    return function(*batches)


def _batch_size(space: spaces.Space, observation: Observation) -> int | None:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        key, part = next(iter(space.items())) if isinstance(space, spaces.Dict) else (0, space[0])
        return _batch_size(part, observation[key])
    if space.shape is None:  # text, graphs and sequences come in lists
        return len(observation) if isinstance(observation, list) else None
    if np.shape(observation) == space.shape or (space.shape == (1,) and np.ndim(observation) == 0):
        return None
    if np.shape(observation)[1:] != space.shape:
        raise ValueError(f"Expected an observation of shape {space.shape}, not {np.shape(observation)}")
    return len(observation)


def split_batch(space: spaces.Space, observation: Observation) -> list[Observation] | None:
    """The observations in a batch, or None if this is a single observation."""
    if is_reset_pair(observation) and not isinstance(space, spaces.Tuple):
        raise ValueError(RESET_PAIR)
    if isinstance(space, spaces.Dict) and not isinstance(observation, Mapping):
        return list(observation)
    if isinstance(space, spaces.Tuple) and isinstance(observation, list) and isinstance(observation[0], tuple):
        return observation
    size = _batch_size(space, observation)
    return None if size is None else members_of(space, observation, size)


def members_of(space: spaces.Space, batch: Observation, size: int) -> list[Observation]:
    """For what is known to be a batch. Vector environments batch text, graphs and sequences as tuples."""
    nested = isinstance(space, spaces.Dict | spaces.Tuple)
    return list(iterate(batch_space(space, size), batch) if nested else batch)
