"""What an episode's step explains, such as a time limit that no column shows."""

import numpy as np

_RIDGES = (0.01, 0.1, 1.0, 10.0, 100.0, 1_000.0)
_LEAST_SHARE = 0.01  # of the squared error
_LEAST_ROWS = 30  # whose errors' worth it must explain, which chance seldom does


def explained_by_step(errors: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """For each transition, the shrunk mean error at its step; or 0, unless other episodes' errors foretell its own."""
    counts, sums = np.bincount(steps)[steps], np.bincount(steps, errors - errors.mean())[steps]
    errors = errors - errors.mean()
    left = [np.sum((errors - (sums - errors) / (counts - 1 + ridge)) ** 2) for ridge in _RIDGES]
    if not min(left) < errors @ errors * (1 - max(_LEAST_SHARE, _LEAST_ROWS / len(errors))):
        return np.zeros(len(errors))
    return sums / (counts + _RIDGES[np.argmin(left)])
