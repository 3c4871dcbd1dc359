"""An estimate from logged episodes, with all that makes it uncertain."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

_SIDES = np.array([-1.0, 1.0])


def effective_size(weights: np.ndarray) -> float:
    """Kish's: how many equal weights would be as good."""
    scaled = weights / (weights.max() or 1.0)
    return float(scaled.sum() ** 2 / (np.square(scaled).sum() or 1.0))


def reach(values: np.ndarray, centre: float) -> np.ndarray:
    """How far they go below `centre`, and above it."""
    return np.maximum(_SIDES * (np.array([values.min(), values.max()]) - centre), 0.0)


@dataclass(frozen=True)
class Estimate:
    """`stray` and `unknown` each hold a distance downwards, and one upwards."""

    value: float
    errors: np.ndarray  # what each episode adds to its error, to first order
    effective_episodes: float  # NaN if too little is known to give an interval
    stray: np.ndarray  # what one more outcome would add, were it as extreme as any in the log. Rare rewards need this.
    unknown: np.ndarray  # what else could be wrong, such as the decisions that the log never shows

    @classmethod
    def mean(cls, totals: np.ndarray) -> Self:
        """Of one number for each episode."""
        mean, count = float(totals.mean()), len(totals)
        return cls(mean, (totals - mean) / count, count, reach(totals, mean) / count, np.zeros(2))

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(
            self.value - other.value,
            self.errors - other.errors,
            float(np.minimum(self.effective_episodes, other.effective_episodes)),
            np.maximum(self.stray, other.stray[::-1]),
            self.unknown + other.unknown[::-1],
        )

    def interval(self, widening: float = 1.0) -> np.ndarray:
        """The ends of a 95% one, by Student's t. Each end counts the stray outcome on its side."""
        count = len(self.errors)
        if count < 2 or not self.effective_episodes > 1:
            return np.full(2, math.nan)
        variance = widening**2 * (self.errors @ self.errors) * count / (count - 1)
        quantile = special.stdtrit(max(self.effective_episodes - 1, 1), 0.975)
        return self.value + _SIDES * (self.unknown + self.stray + quantile * np.sqrt(variance + self.stray**2))
