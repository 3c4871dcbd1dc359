"""The box that tiles and Fourier features cover: choosing it, and moving it to where the agent really goes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gq_agent.spaces.observations import Columns
from gq_agent.support import checks

# Rows of typical observations, collected only if asked for. None where none can be had without harm.
Sample: TypeAlias = Callable[[], np.ndarray | None]

GIVEN, DECLARED, SAMPLED, GUESSED = range(4)  # where a bound came from. Only a given one never moves.
FULL_GRID_COLUMNS = 6  # past this there are few tiles a side, so a loose bound would put everything in one

_MARGIN = np.array([[-1.0], [1.0]])  # outwards, for the low and the high side
_OUTSIDE_SHARE = 0.05  # a bound moves out when this share of the observations is beyond it
_LOOSE, _LOOSE_WHEN_WIDE = 20, 6  # declared bounds this many times wider than the observations move in


class Bounds(NamedTuple):
    """Each array has a row for the low sides, and one for the high."""

    values: np.ndarray
    sources: np.ndarray


def per_column(name: str, value: ArrayLike, n_columns: int) -> np.ndarray:
    array = checks.floats(name, value).ravel()
    if array.size not in (1, n_columns) or np.isnan(array).any():
        raise ValueError(
            f"{name} must be one number, or one for each of {n_columns} dimensions, not {checks.brief(value)}"
        )
    return np.broadcast_to(array, n_columns).copy()


def _reach(rows: np.ndarray) -> np.ndarray:
    return np.quantile(rows, [0.001, 0.999], axis=0)


def choose_bounds(columns: Columns, low: ArrayLike | None, high: ArrayLike | None, sample: Sample) -> Bounds:
    """The user's bounds, else the space's, else a little beyond what a sample shows, else a guess."""
    n_columns, continuous = len(columns.low), ~columns.discrete
    values = np.array([columns.low, columns.high])
    sources = np.where(continuous, np.where(np.isinf(values), GUESSED, DECLARED), GIVEN)
    for side, (name, given) in enumerate((("low", low), ("high", high))):
        if given is not None:
            chosen = per_column(name, given, n_columns)
            where = continuous & np.isfinite(chosen)
            values[side, where], sources[side, where] = chosen[where], GIVEN

    doubted = sources != GIVEN if continuous.sum() > FULL_GRID_COLUMNS else sources == GUESSED
    if doubted.any() and (rows := sample()) is not None:
        seen = _reach(rows)
        spread = np.where(seen[1] > seen[0], seen[1] - seen[0], 10.0)
        values = np.where(doubted, np.clip(seen + 0.1 * _MARGIN * spread, columns.low, columns.high), values)
        borne_out = 2 * _LOOSE * np.ptp(rows, axis=0) >= values[1] - values[0]  # declared, and not far too loose
        sources[doubted | ((sources == DECLARED) & borne_out)] = SAMPLED
    other_side = np.where(np.isinf(values[::-1]), 0.0, values[::-1])
    values = np.where(np.isinf(values), other_side + _MARGIN, values)
    if np.any(wrong := values[0] > values[1]):
        column = int(np.argmax(wrong))
        raise ValueError(f"low is above high in dimension {column}: {values[0, column]:g} > {values[1, column]:g}")
    return Bounds(values, sources)


def better_bounds(bounds: Bounds, columns: Columns, rows: np.ndarray, settling: bool) -> Bounds:
    """The bounds that suit the observations in `rows`. With `settling`, guessed and loose ones become final."""
    values, sources = bounds.values.copy(), bounds.sources.copy()
    seen, width = _reach(rows), values[1] - values[0]
    spread = seen[1] - seen[0]

    fitted = seen + 0.1 * _MARGIN * spread
    refit = (sources == GUESSED) & (spread > 0) & (np.abs(fitted - values) > 0.1 * spread)
    values[refit] = fitted[refit]

    beyond = (_MARGIN[:, None] * (rows - bounds.values[:, None]) > 0.01 * width).mean(axis=1)
    widen = (sources != GIVEN) & ~refit & (beyond > _OUTSIDE_SHARE)
    values[widen] = (seen + 0.2 * _MARGIN * np.maximum(spread, width / 4))[widen]

    if settling:
        looseness = _LOOSE_WHEN_WIDE if (~columns.discrete).sum() > FULL_GRID_COLUMNS else _LOOSE
        narrow = (sources == DECLARED) & (spread > 0) & (looseness * np.ptp(rows, axis=0) < values[1] - values[0])
        values[narrow] = fitted[narrow]
        sources[sources != GIVEN] = SAMPLED

    declared = np.array([columns.low, columns.high])
    needless = (values != bounds.values) & (_MARGIN * (seen - declared) <= 0) & (_MARGIN * (values - declared) > 0)
    values = np.where(needless, declared, values)  # no further out than a declared bound that holds
    return Bounds(np.where(values[0] < values[1], values, bounds.values), sources)
