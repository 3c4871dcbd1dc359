"""Means with 95% bootstrap intervals."""

from typing import Any, NamedTuple

import numpy as np

type Values = Any  # one number, or an array with one for each point of a curve


class Interval(NamedTuple):
    mean: Values
    low: Values  # NaN with fewer than two samples
    high: Values

    def __str__(self) -> str:
        return f"{self.mean:.4g}" if np.isnan(self.low) else f"{self.mean:.4g} [{self.low:.4g}, {self.high:.4g}]"


def interval(samples: np.ndarray) -> Interval:
    """Over the first axis. Plain percentiles are too narrow for few samples, so they are widened to Student's t."""
    from scipy import stats

    mean = samples.mean(axis=0)
    n = len(samples)
    if n < 2 or not np.isfinite(samples).all():
        return Interval(mean, mean * np.nan, mean * np.nan)
    level = min(1 - 2 * stats.norm.sf(stats.t.isf(0.025, n - 1) * np.sqrt(n / (n - 1))), 0.999)
    batch = max(200_000 // samples.size, 1)
    with np.errstate(over="ignore"):  # the unused standard error of diverged runs
        result = stats.bootstrap(
            (samples,),
            np.mean,
            n_resamples=2_000,
            batch=batch,
            confidence_level=level,
            method="percentile",
            random_state=0,
        )
    return Interval(mean, *result.confidence_interval)


def caveats(n_seeds: int) -> list[str]:
    return [f"With only {n_seeds} seeds, the intervals are too narrow."] if 1 < n_seeds < 5 else []
