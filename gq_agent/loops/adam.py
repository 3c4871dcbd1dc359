"""Adam (Kingma and Ba 2015), with its usual constants."""

import math

import numpy as np

from gq_agent.compiler.jit import inline

_MEAN_KEPT, _SQUARE_KEPT, _EPSILON = 0.9, 0.999, 1e-8
_TINY = np.float32(1e-30)  # keeps unused weights' moments out of the subnormal range, where arithmetic is slow


@inline
def adam_step(weights: np.ndarray, gradient: np.ndarray, moments: np.ndarray, count: int, size: float) -> None:
    """`moments` has a row of means and a row of mean squares, in float32. `count` is 1 at the first step."""
    means, squares = moments[0], moments[1]
    size /= 1.0 - math.pow(_MEAN_KEPT, count)
    unbiased = np.float32(1.0 / (1.0 - math.pow(_SQUARE_KEPT, count)))
    for index in range(len(weights)):
        slope = gradient[index]
        mean = means[index] + np.float32(1 - _MEAN_KEPT) * (slope + _TINY - means[index])
        square = squares[index] + np.float32(1 - _SQUARE_KEPT) * (slope * slope + _TINY - squares[index])
        means[index], squares[index] = mean, square
        weights[index] -= size * (mean / (np.sqrt(square * unbiased) + np.float32(_EPSILON)))
