"""A step size for each weight, as a share of α. It falls with use, and stays up only while errors keep one sign.

    share = min(1, N / (N + uses) + K · (recent mean of δ)² / (longer mean of δ²))

The first term alone would make a weight the average of its targets. The second is near 0 where δ is mostly noise, and
large where the weight lags behind its target (after George and Powell 2006; Schaul, Zhang and LeCun 2013).
"""

import math

import numpy as np

from gq_agent.compiler.intrinsics import prefetch
from gq_agent.compiler.jit import inline
from gq_agent.engine.question import Question
from gq_agent.support.aliases import Native

_FULL_STEPS = 30.0  # N: about this many uses carry a value across a task, before averaging starts
_DRIFT_GAIN = 2.0  # K. With more, a run of lucky rewards passes for a lag.
_WINDOWS = 10.0  # the recent mean covers about the last one of this many parts of a weight's uses
_SQUARE_WINDOWS = 3.0  # likewise for the mean of δ², which must look further back to hold rare large errors
_LONGEST_MEMORY = 3_000.0  # uses. No more than these are divided into windows, so that an old weight can follow change.
_TINY = 1e-300
_CACHED_WEIGHTS = 2**17  # with more, a step waits for memory

# All zeros is a weight that has never been used, and takes full steps. Its share is 1 − `restraint`.
USAGE = np.dtype([(name, "f8") for name in ("uses", "mean_error", "mean_square", "restraint", "used_at")])


@inline
def own_share(usage: np.ndarray, index: int) -> float:
    return 1.0 - usage[index].restraint


@inline
def fetch_ahead(question: Question, phi: Native) -> None:
    """Ask for the usage and the other vectors of φ's weights all at once, where each would be waited for in turn."""
    if len(question.usage) > _CACHED_WEIGHTS:
        for k in range(phi.size()):
            index, _ = phi.unchecked_entry(k)
            prefetch(question.usage, index)
            prefetch(question.vectors[-1], index)


@inline
def note_use(usage: np.ndarray, phi: Native, error: float) -> tuple[float, float]:
    """Count one use of φ, which its weights share by φᵢ². Returns their mean restraint until now, and their mean youth.

    A weight's youth is N / (N + uses).
    """
    restraint = youth = 0.0
    total, per_norm = _TINY, phi.context.clock.per_norm
    for k in range(phi.size()):
        index, value = phi.unchecked_entry(k)
        weight, use = usage[index], value * value * per_norm
        weight.uses += use
        per_count = 1.0 / (_FULL_STEPS + weight.uses)
        pace = use * max(per_count, 1.0 / _LONGEST_MEMORY)
        weight.mean_error += pace * _WINDOWS * (error * math.copysign(1.0, value) - weight.mean_error)
        weight.mean_square += pace * _SQUARE_WINDOWS * (error * error - weight.mean_square)
        drift = weight.mean_error * weight.mean_error / (weight.mean_square + _TINY)
        total += use
        restraint += use * weight.restraint
        youth += use * _FULL_STEPS * per_count
        weight.restraint = max(1.0 - _FULL_STEPS * per_count - _DRIFT_GAIN * drift, 0.0)
    return restraint / total, youth / total
