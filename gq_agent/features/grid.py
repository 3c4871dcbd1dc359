"""Tile coding. One-hot features are its simplest case: a single tiling of discrete values."""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gq_agent.compiler.jit import Record, inline
from gq_agent.compiler.simd import at_most, load, plus, store, times
from gq_agent.features.encoder import EncoderCode, Layout, PartitionsEncoder, Tables
from gq_agent.support import checks, limits


@dataclass(frozen=True)
class _GridLayout(Layout):
    discrete: tuple[bool, ...]
    given: bool  # the row already holds each tiling's active tile

    @property
    def room(self) -> tuple[int, int]:
        return self.n_active, 1

    @property
    def adjacent_actions(self) -> bool:
        return True

    def compile(self) -> EncoderCode:
        width, n_tilings = self.width, self.n_active
        any_discrete, any_continuous = any(self.discrete), not all(self.discrete)
        mixed, divisor = any_discrete and any_continuous, np.uint32(n_tilings)

        @inline
        def encode(tables: Tables, visit: Record) -> bool:
            grid, valid = tables[0][0], True
            tiles = load(grid.first, 0, n_tilings)
            for column in range(width):
                value, top = visit.row[column], grid.top[column]
                if grid.discrete[column] if mixed else any_discrete:
                    cell, within = np.uint32(value if 0.0 <= value <= top else 0.0), np.uint32(0)
                    valid &= cell == value
                else:
                    # The position in units of one tiling's shift, so that the rest is integer arithmetic.
                    valid &= math.isfinite(value)
                    scaled = (value - grid.low[column]) * grid.gain[column]
                    position = np.uint32(min(scaled if scaled > 0.0 else 0.0, top))
                    cell, within = np.uint32(position // divisor), np.uint32(position % divisor)
                crossed = at_most(load(grid.edge, column * n_tilings, n_tilings), within)
                tiles = plus(tiles, times(plus(crossed, cell), load(grid.stride, column * n_tilings, n_tilings)))
            store(visit.index, 0, tiles)
            return valid

        @inline
        def accept(tables: Tables, visit: Record) -> bool:
            grid, valid = tables[0][0], True
            for tiling in range(n_tilings):
                value = visit.row[tiling]
                tile = np.uint32(value if 0.0 <= value < grid.size[tiling] else 0.0)
                valid &= tile == value
                visit.index[tiling] = grid.first[tiling] + tile * grid.n_actions
            return valid

        @inline
        def entry(tables: Tables, visit: Record, action: int, k: int) -> tuple[int, float]:
            return np.int64(visit.index[k]) + np.int64(np.uint32(action)), 1.0  # type: ignore[return-value]

        return EncoderCode(accept if self.given else encode, entry)


@functools.cache
def _table_type(n_columns: int, n_tilings: int) -> np.dtype:
    by_column, by_tiling, by_both = (n_columns,), (n_tilings,), (n_columns, n_tilings)
    return np.dtype(
        [
            *[(name, "f8", by_column) for name in ("low", "gain", "top")],
            *[(name, "u4", by_tiling) for name in ("first", "size")],
            *[(name, "u4", by_both) for name in ("edge", "stride")],
            ("n_actions", "u4"),
            ("discrete", "u1", by_column),
        ],
        align=True,
    )


def shifts_for(n_columns: int, n_tilings: int) -> np.ndarray:
    """Shifts of 1, 3, 5, ... by dimension, which avoid the diagonal artefacts of equal ones."""
    odd = (step for step in itertools.count(1, 2) if math.gcd(step, n_tilings) == 1)
    return np.outer(list(itertools.islice(odd, n_columns)), np.arange(n_tilings))


class GridEncoder(PartitionsEncoder):
    """Tilings of the box from `low` to `high`. A tile's weights for all actions lie side by side.

    Column d is cut into `cells[d]` tiles; a discrete column has one for each of its values.
    Tiling t covers column d if `uses[d, t]`, and is shifted there by `shifts[d, t]` / tilings of a tile.
    """

    kind = "grid"

    def __init__(
        self,
        n_actions: int,
        low: ArrayLike,
        high: ArrayLike,
        cells: ArrayLike,
        discrete: ArrayLike,
        uses: ArrayLike,
        shifts: ArrayLike,
        given: bool = False,
    ) -> None:
        uses = np.asarray(uses, bool)
        n_columns, n_tilings = uses.shape
        checks.count("The number of observation values", n_columns, high=limits.TILED_VALUES)
        checks.count("n_tilings", n_tilings, high=limits.TILINGS)
        low, high, cells = (checks.finite_array("A tile bound", a, (n_columns,)) for a in (low, high, cells))
        discrete = np.asarray(discrete, bool).reshape(n_columns)
        shifts = np.asarray(shifts, np.int64).reshape(uses.shape) % n_tilings
        if np.any(cells < 1) or np.any(cells % 1) or np.any(~discrete & (cells > limits.TILES)):
            raise ValueError(f"n_tiles must be whole numbers from 1 to {limits.TILES:,}, not {cells.tolist()}")

        # A shifted tiling needs one more tile to cover the range. A lone tiling is never shifted.
        sides = np.where(uses, (cells + (~discrete & (n_tilings > 1)))[:, None], 1.0)
        n_weights = sum(math.prod(map(int, tiling)) for tiling in sides.T) * n_actions
        checks.within_limit("weights", n_weights, limits.WEIGHTS, "Use fewer tiles or tilings.")
        checks.within_limit("values of one observation", int(cells.max()), limits.WEIGHTS)
        self.sizes = sides.prod(axis=0).astype(np.int64)
        table = np.zeros(1, _table_type(n_columns, n_tilings))
        table["low"], table["discrete"], table["n_actions"] = low, discrete, n_actions
        table["gain"] = np.divide(cells * n_tilings, high - low, out=np.zeros(n_columns), where=high - low > 1e-300)
        table["top"] = np.where(discrete, cells, cells * n_tilings) - 1
        table["size"], table["first"] = self.sizes, (np.cumsum(self.sizes) - self.sizes) * n_actions
        table["edge"] = n_tilings - shifts
        table["stride"] = uses * self.sizes / np.cumprod(sides, axis=0) * n_actions  # the last column runs fastest
        given, self.aggregating = bool(given), n_tilings == 1
        layout = _GridLayout(
            n_actions, n_tilings if given else n_columns, n_tilings, n_tilings**-0.5, tuple(discrete.tolist()), given
        )
        super().__init__(
            layout,
            n_weights,
            (table,),
            low=low,
            high=high,
            cells=cells,
            discrete=discrete,
            uses=uses,
            shifts=shifts,
            given=np.asarray(given),
        )

    def describe(self) -> str:
        uses, discrete, cells = (self.arguments[name] for name in ("uses", "discrete", "cells"))
        if discrete.all() and uses.shape[1] == 1:
            return f"one-hot, {self.n_weights:,} weights"
        text = f"{uses.shape[1]} tilings"
        if not uses.all():
            text += f", each over up to {uses.sum(axis=0).max()} of {len(uses)} dimensions"
        if not discrete.all():
            text += f", {'/'.join(f'{side:g}' for side in np.unique(cells[~discrete]))} tiles a side"
        return f"{text}, {self.n_weights:,} weights"
