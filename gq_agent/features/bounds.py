"""The box that tiles and Fourier features cover. It holds the observations' *reach*, with a margin."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gq_agent.spaces.observations import Columns
from gq_agent.support import checks

# Rows of typical observations, collected only if asked for. None where none can be had without harm.
type Sample = Callable[[], np.ndarray | None]

FULL_GRID_COLUMNS = 6  # past this there are few tiles a side, so a loose bound would put everything in one

_OUTWARDS = np.array([[-1.0], [1.0]])
_OUTLIERS = 0.005  # the share of observations on each side that the reach leaves out, so that a stray one moves nothing
_MARGIN = 0.2  # of the reach, on each side. With less, bounds would move at every review while the agent spreads out.
_LOOSE = 1.1  # bounds move in where they are this many times wider than they need to be, ...
STEPS_TO_TRUST = 4_096  # ... times 1 + (this / the steps so far)²: early on, the agent has not been everywhere yet


class Reach(NamedTuple):
    """Each array has a row for the low sides, and one for the high."""

    seen: np.ndarray  # the furthest quantiles of any batch of observations so far; ±1e300 inwards before the first
    movable: np.ndarray  # false for a bound that was given

    @classmethod
    def unknown(cls, movable: np.ndarray) -> Reach:
        return cls(np.broadcast_to(-1e300 * _OUTWARDS, movable.shape).copy(), movable)

    def including(self, rows: np.ndarray) -> Reach:
        low, high = np.quantile(rows, [_OUTLIERS, 1 - _OUTLIERS], axis=0)
        return self._replace(seen=np.array([np.minimum(self.seen[0], low), np.maximum(self.seen[1], high)]))


def per_column(name: str, value: ArrayLike, n_columns: int) -> np.ndarray:
    array = checks.floats(name, value).ravel()
    if array.size not in (1, n_columns) or np.isnan(array).any():
        raise ValueError(
            f"{name} must be one number, or one for each of {n_columns} dimensions, not {checks.brief(value)}"
        )
    return np.broadcast_to(array, n_columns).copy()


def choose_bounds(
    columns: Columns, low: ArrayLike | None, high: ArrayLike | None, sample: Sample
) -> tuple[np.ndarray, Reach]:
    """The user's bounds, else the space's, else a guess. Where those are in doubt, a sample moves them at once."""
    n_columns, continuous = len(columns.low), ~columns.discrete
    bounds, movable = np.array([columns.low, columns.high]), np.array([continuous, continuous])
    for side, (name, given) in enumerate((("low", low), ("high", high))):
        if given is not None:
            chosen = per_column(name, given, n_columns)
            where = continuous & np.isfinite(chosen)
            bounds[side, where], movable[side, where] = chosen[where], False

    in_doubt = movable if continuous.sum() > FULL_GRID_COLUMNS else np.isinf(bounds)
    other_side = np.where(np.isinf(bounds[::-1]), 0.0, bounds[::-1])
    bounds = np.where(np.isinf(bounds), other_side + _OUTWARDS, bounds)
    if np.any(wrong := bounds[0] > bounds[1]):
        column = int(np.argmax(wrong))
        raise ValueError(f"low is above high in dimension {column}: {bounds[0, column]:g} > {bounds[1, column]:g}")
    reach = Reach.unknown(movable)
    if in_doubt.any() and (rows := sample()) is not None:
        reach = reach.including(rows)
        bounds = better_bounds(bounds, reach._replace(movable=in_doubt), columns, np.inf)
    return bounds, reach


def better_bounds(bounds: np.ndarray, reach: Reach, columns: Columns, n_steps: float, wary: bool = False) -> np.ndarray:
    """`bounds`, fitted anew to the reach in each dimension where they leave some of it out, or are too wide.

    A learner that may be slow to spread out must be `wary`: its steps say little against declared bounds.
    """
    seen, declared = reach.seen, np.array([columns.low, columns.high])
    fitted = seen + _MARGIN * _OUTWARDS * (seen[1] - seen[0])
    declared_holds = _OUTWARDS * (seen - declared) <= 0
    fitted = np.where(declared_holds & (_OUTWARDS * (fitted - declared) > 0), declared, fitted)
    fitted = np.where(reach.movable, fitted, bounds)
    leaves_out = (reach.movable & (_OUTWARDS * (seen - bounds) > 0)).any(axis=0)
    evidence = np.where(wary & (bounds == declared).all(axis=0), min(n_steps, STEPS_TO_TRUST / 4), n_steps)
    too_wide = bounds[1] - bounds[0] > _LOOSE * (1 + (STEPS_TO_TRUST / evidence) ** 2) * (fitted[1] - fitted[0])
    return np.where((leaves_out | too_wide) & (fitted[0] < fitted[1]), fitted, bounds)
