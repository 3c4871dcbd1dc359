"""Means with 95% bootstrap intervals."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np


class Interval(NamedTuple):
    mean: Any
    low: Any  # NaN with fewer than two samples
    high: Any

    def __str__(self) -> str:
        return f"{self.mean:.4g}" if np.isnan(self.low) else f"{self.mean:.4g} [{self.low:.4g}, {self.high:.4g}]"


def interval(samples: np.ndarray) -> Interval:
    """Over the first axis."""
    from scipy import stats

    mean = samples.mean(axis=0)
    if len(samples) < 2:
        return Interval(mean, mean * np.nan, mean * np.nan)
    batch = max(2_000_000 // samples.size, 1)
    with np.errstate(over="ignore"):  # the unused standard error of diverged runs
        bounds = stats.bootstrap(
            (samples,), np.mean, n_resamples=2_000, batch=batch, method="percentile", rng=0
        ).confidence_interval
    return Interval(mean, bounds.low, bounds.high)
