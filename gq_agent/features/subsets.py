"""Tile coding for wide observations: many small tilings, each over one, two or three of the values."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gq_agent.compiler.jit import Record, inline
from gq_agent.features.encoder import EncoderCode, Layout, PartitionsEncoder, Tables
from gq_agent.support import checks, limits

GROUP = 3  # the most columns that one tiling covers
_SHIFT_BITS = 4
SHIFTS = 2**_SHIFT_BITS  # a tiling is shifted by a whole number of these parts of a tile
_FEWEST_SINGLES, _MOST_PAIRS, _MOST_TRIPLES = 16, 256, 170
_NEIGHBOURS_ONLY = 256  # columns, past which there are no triples
_LARGEST_TILING = 65_536

_COLUMN = np.dtype([("low", "f8"), ("gain", "f8"), ("top", "f8"), ("discrete", "u1")], align=True)
_TILING = np.dtype(
    [("first", "u4"), ("stride", "u4", GROUP), ("column", "u2", GROUP), ("shift", "u1", GROUP)], align=True
)


def _pairs(n_columns: int) -> Iterator[tuple[int, ...]]:
    """All of them, those of near neighbours first. The last column counts as next to the first."""
    for distance in range(1, n_columns // 2 + 1):
        for first in range(n_columns if 2 * distance < n_columns else distance):
            yield first, (first + distance) % n_columns


def groups_for(sides: np.ndarray) -> np.ndarray:
    """The columns of each tiling, padded with −1: all pairs and triples if there are few, else those of neighbours."""
    columns = range(len(sides))
    groups: list[tuple[int, ...]] = [(column,) for column in columns]
    groups *= math.ceil(_FEWEST_SINGLES / len(sides))
    groups += itertools.islice(_pairs(len(sides)), max(_MOST_PAIRS, len(sides)))
    if math.comb(len(sides), GROUP) <= _MOST_TRIPLES:
        groups += itertools.combinations(columns, GROUP)
    elif len(sides) <= _NEIGHBOURS_ONLY:
        groups += [tuple(columns[start : start + GROUP]) for start in range(len(sides) - GROUP + 1)]
    small = [group for group in groups if len(group) == 1 or sides[list(group)].prod() <= _LARGEST_TILING]
    return np.array([group + (-1,) * (GROUP - len(group)) for group in small])


@dataclass(frozen=True)
class _SubsetLayout(Layout):
    @property
    def room(self) -> tuple[int, int]:
        return self.n_active + self.width, 1  # each tiling's tile, then each column's position

    @property
    def adjacent_actions(self) -> bool:
        return True

    def compile(self) -> EncoderCode:
        width, n_tilings = self.width, self.n_active

        @inline
        def encode(tables: Tables, visit: Record) -> bool:
            valid = True
            for number in range(width):
                column, value = tables[0][number], visit.row[number]
                scaled = (value - column.low) * column.gain
                position = np.uint32(min(scaled if scaled > 0.0 else 0.0, column.top))
                valid &= position >> _SHIFT_BITS == value if column.discrete else math.isfinite(value)
                visit.index[n_tilings + number] = position
            for number in range(n_tilings):
                tiling = tables[1][number]
                tile = np.int64(tiling.first)
                for part in range(GROUP):
                    position = visit.index[np.uint32(n_tilings + tiling.column[part])] + tiling.shift[part]
                    tile += np.int64(position >> _SHIFT_BITS) * np.int64(tiling.stride[part])
                visit.index[number] = tile
            return valid

        @inline
        def entry(tables: Tables, visit: Record, action: int, k: int) -> tuple[int, float]:
            return np.int64(visit.index[k]) + np.int64(np.uint32(action)), 1.0  # type: ignore[return-value]

        return EncoderCode(encode, entry)


class SubsetEncoder(PartitionsEncoder):
    """Tiling t covers the columns `groups[t]`. Unlike `GridEncoder`'s, its cost does not grow with the others."""

    kind = "subsets"
    wide = True

    def __init__(
        self, n_actions: int, low: ArrayLike, high: ArrayLike, cells: ArrayLike, discrete: ArrayLike, groups: ArrayLike
    ) -> None:
        discrete = np.asarray(discrete, bool).ravel()
        groups = np.asarray(groups, np.int64).reshape(-1, GROUP)
        width = checks.count("The number of observation values", len(discrete), high=limits.OBSERVATION_VALUES)
        checks.count("The number of tilings", len(groups), high=limits.DENSE_FEATURES)
        low, high, cells = (checks.finite_array("A tile bound", each, (width,)) for each in (low, high, cells))
        if np.any(cells < 1) or np.any(cells % 1) or not -1 <= groups.min() <= groups.max() < width:
            raise ValueError("The tilings do not fit the observations")
        sides = np.where(groups < 0, 1.0, (cells + ~discrete)[groups])  # a shifted tiling needs one more tile
        sizes = sides.prod(axis=1)
        checks.within_limit("weights", int(sizes.sum()) * n_actions, limits.WEIGHTS, "Use fewer tiles.")

        columns = np.zeros(width, _COLUMN)
        spans = np.where(discrete, cells, high - low)
        columns["low"] = np.where(discrete, 0, low)
        columns["top"] = cells * SHIFTS - 1
        columns["discrete"] = discrete
        columns["gain"] = np.divide(cells * SHIFTS, spans, out=np.zeros(width), where=spans > 1e-300)
        tilings = np.zeros(len(groups), _TILING)
        tilings["first"], tilings["column"] = (np.cumsum(sizes) - sizes) * n_actions, np.maximum(groups, 0)
        tilings["stride"] = (groups >= 0) * sizes[:, None] / np.cumprod(sides, axis=1) * n_actions
        # A column's tilings take their shifts in turn, 7 apart, which goes through all 16.
        turns = np.zeros(width + 1, np.int64)
        for tiling, group in zip(tilings, groups, strict=True):
            tiling["shift"] = (7 * turns[group] + group) % SHIFTS
            turns[group] += 1
        super().__init__(
            _SubsetLayout(n_actions, width, len(groups), len(groups) ** -0.5),
            int(sizes.sum()) * n_actions,
            (columns, tilings),
            low=low,
            high=high,
            cells=cells,
            discrete=discrete,
            groups=groups,
        )

    def describe(self) -> str:
        layout = self.layout
        return f"{layout.n_active} tilings, each over up to 3 of {layout.width} dimensions, {self.n_weights:,} weights"
