"""Reading an environment's action masks. Where it offers several, all of them hold."""

import functools
from collections.abc import Iterable

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from gq_agent.support.aliases import Info

MASK, METHOD = "action_mask", "action_masks"


def all_of(masks: Iterable[ArrayLike | None]) -> np.ndarray:
    found = [np.asarray(mask) != 0 for mask in masks if mask is not None]
    if not found:
        raise ValueError(f"action_masks=True needs info[{MASK!r}], or an {METHOD}() method on the environment")
    return functools.reduce(np.logical_and, found)


def mask_of(env: gym.Env, info: Info) -> np.ndarray:
    return all_of([info.get(MASK), env.get_wrapper_attr(METHOD)() if env.has_wrapper_attr(METHOD) else None])
