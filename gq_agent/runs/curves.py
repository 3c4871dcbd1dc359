"""Curves that are worked out from others. Points run along the last axis."""

import numpy as np


def mean_since_last(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """From running totals, each stretch's mean. A stretch with nothing in it takes the next one's, or the last."""
    n_points = sums.shape[-1]
    with np.errstate(invalid="ignore", divide="ignore"):
        means = np.diff(sums, prepend=sums[..., :1]) / np.diff(counts, prepend=counts[..., :1])
    full, places = np.diff(counts, prepend=counts[..., :1]) > 0, np.arange(n_points)
    following = np.minimum.accumulate(np.where(full, places, n_points)[..., ::-1], axis=-1)[..., ::-1]
    last = np.where(full, places, 0).max(axis=-1, keepdims=True)
    return np.take_along_axis(means, np.minimum(following, last), axis=-1)


def with_running_minimum(curves: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Adds the smallest ‖∇J‖² so far, by which papers on these algorithms measure progress."""
    if "grad_J_norm_sq" not in curves:
        return curves
    return curves | {"min_grad_J_norm_sq": np.minimum.accumulate(curves["grad_J_norm_sq"], axis=-1)}
