"""Action masks, as users give them."""

from __future__ import annotations

import numpy as np

from gq_agent.support import checks


def as_masks(masks: object, shape: tuple[int, ...]) -> np.ndarray:
    array = checks.floats("action_masks", masks)
    if array.shape not in (shape, shape[-1:], (1, *shape)):
        raise ValueError(f"action_masks must have shape {shape}, not {array.shape}")
    return np.broadcast_to(array.reshape(array.shape[-len(shape) :]) != 0, shape).copy()
