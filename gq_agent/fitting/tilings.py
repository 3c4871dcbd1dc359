"""Tilings for a fit to try: over each column alone, over pairs of columns, or over all of them at once."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from gq_agent.features.forest import Tree
from gq_agent.fitting.tally import Tally

_SWEEPS, _FEWEST_SWEEPS, _MOST_TILINGS = 16, 4, 160
_COARSEST, _FINEST = 2.0, 20.0  # tiles a side
_MOST_NODES, _MOST_LEAVES = 400, 50_000  # of a tiling over several columns
_MOST_SINGLES, _MOST_PAIRED = 128, 8  # columns
_TABLE_LEAVES = 2_000_000

type Sweep = list[Tree]


def _tree(columns: Sequence[int], tiles: Sequence[np.ndarray]) -> Tree:
    """`tiles` gives the tile of each bin, for each of the columns."""
    node_columns, children, n_nodes, first = [], [], 1, 1
    for depth, (column, tile) in enumerate(zip(columns, tiles, strict=True)):
        side = int(tile.max()) + 1
        places = (np.arange(n_nodes, dtype=np.int32)[:, None] * side + tile.astype(np.int32)).ravel()
        node_columns.append(np.full(n_nodes, column))
        children.append(~places if depth == len(columns) - 1 else first + places)
        n_nodes *= side
        first += n_nodes
    return Tree(np.concatenate(node_columns), np.concatenate(children), n_nodes)


class Tilings:
    def __init__(self, tally: Tally) -> None:
        self._seen, sizes = tally.seen, tally.seen.bins.sizes
        self._counts = [np.bincount(row, minlength=size) for row, size in zip(tally.binned, sizes, strict=True)]
        self.varying = [column for column, counts in enumerate(self._counts) if np.count_nonzero(counts) > 1]

    def _tiles(self, column: int, side: float, shift: float, parts_gaps: bool) -> np.ndarray:
        """Each bin's tile. Unless it `parts_gaps`, a gap that the log never had goes to the fullest."""
        counts = self._counts[column]
        tiles = np.arange(len(counts) - 1)
        if side < len(tiles) and not self._seen.unordered[column]:
            tiles = (tiles * (side / len(tiles)) + shift).astype(int)
        return np.append(tiles, tiles[-1] + 1 if parts_gaps or counts[-1] else np.bincount(tiles, counts[:-1]).argmax())

    def _parts_gaps(self, columns: Sequence[int], side: float, column: int) -> bool:
        """An empty tile keeps a weight of 0. That suits a gap where other trees hold the other columns' effects."""
        return len(columns) == 1 or (side == math.inf and bool(self._seen.unordered[column]))

    def _sides(self, columns: Sequence[int], side: float) -> list[int]:
        return [
            int(self._tiles(column, side, 0.999, self._parts_gaps(columns, side, column)).max()) + 1
            for column in columns
        ]

    def _fits(self, columns: Sequence[int], side: float) -> bool:
        sides = sorted(self._sides(columns, side))
        return len(sides) == 1 or (math.prod(sides[:-1]) <= _MOST_NODES and math.prod(sides) <= _MOST_LEAVES)

    def _tiling(self, columns: Sequence[int], side: float, shifts: np.ndarray) -> Tree:
        tiles = {
            column: self._tiles(column, side, shifts[column], self._parts_gaps(columns, side, column))
            for column in columns
        }
        order = sorted(columns, key=lambda column: tiles[column].max())  # leaves take less room than nodes
        return _tree(order, [tiles[column] for column in order])

    def sweeps(self, groups: Sequence[Sequence[int]]) -> Iterator[Sweep]:
        """A tiling of each group of columns, again and again, ever finer and always shifted."""
        n_sweeps = min(max(_MOST_TILINGS // len(groups), _FEWEST_SWEEPS), _SWEEPS)
        strides = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19])  # so that the shifts cover every combination evenly
        sides = [_COARSEST] * len(groups)
        growing = np.geomspace(_COARSEST, _FINEST, n_sweeps)
        for number, side in enumerate([*growing, *[_FINEST] * 2 * n_sweeps]):  # a log with little noise needs many
            shifts = np.resize(strides, len(self._counts)) * (number + 1) % 1
            sides = [side if self._fits(group, side) else last for group, last in zip(groups, sides, strict=True)]
            yield [self._tiling(group, each, shifts) for group, each in zip(groups, sides, strict=True)]

    def families(self) -> dict[str, list[list[int]]]:
        """The groups of columns that are worth trying together, simplest first."""
        columns = self.varying
        singles = [[column] for column in columns]
        pairs = itertools.combinations(columns if len(columns) <= _MOST_PAIRED else (), 2)
        small_pairs = [list(pair) for pair in pairs if self._fits(pair, _COARSEST)]
        families = {
            "tilings of each column": singles if len(columns) <= _MOST_SINGLES else [],
            "tilings of pairs": singles + small_pairs if small_pairs and len(columns) > 2 else [],
            "tilings of all columns": [columns] if len(columns) > 1 and self._fits(columns, _COARSEST) else [],
        }
        return {name: groups for name, groups in families.items() if groups}

    def table(self) -> Sweep:
        """The last tree has a leaf for each state; those before it, for each column's levels. Empty if too many."""
        columns = self.varying or [0]
        if not self._seen.bins.levels[columns].all():
            return []
        if len(columns) > 1 and math.prod(self._sides(columns, math.inf)) > _TABLE_LEAVES:
            return []
        groups = [*([column] for column in columns if len(columns) > 1), columns]
        return [self._tiling(group, math.inf, np.zeros(len(self._counts))) for group in groups]
