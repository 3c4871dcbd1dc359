"""Cutting each value of an observation into bins, so that units, skew, stray values and gaps no longer matter."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from gq_agent.compiler.jit import Compiled, inline, kernel
from gq_agent.support import checks

_CUTS = 128  # by rank, and as many again by distance
_SAMPLE_ROWS = 50_000
INVALID = -1


@inline
def bin_of(levels: np.ndarray, starts: np.ndarray, edges: np.ndarray, gaps: bool, column: int, value: float) -> int:
    """A missing value has the column's last bin, if there may be `gaps`."""
    first, count = starts[column], starts[column + 1] - starts[column]
    if math.isnan(value):
        return (levels[column] or count + 1) if gaps else INVALID
    if levels[column]:
        return int(value) if 0 <= value < levels[column] and int(value) == value else INVALID
    below = first
    while count > 0:
        half = count - count // 2
        below += half * (edges[below + half - 1] < value)
        count //= 2
    return below - first if math.isfinite(value) else INVALID


@kernel
def _binning(row_type: str) -> Compiled:
    def run(
        levels: np.ndarray, starts: np.ndarray, edges: np.ndarray, gaps: bool, rows: np.ndarray, out: np.ndarray
    ) -> None:
        for block in range(0, len(rows), 256):
            for column in range(len(levels)):
                for number in range(block, min(block + 256, len(rows))):
                    out[column, number] = bin_of(levels, starts, edges, gaps, column, rows[number, column])

    return run


def _edges(values: np.ndarray) -> np.ndarray:
    """Cuts by rank suit skew and sentinels. Cuts by distance keep the detail where observations are rare."""
    values = np.sort(values[np.isfinite(values)])
    distinct = np.unique(values)
    after = np.arange(1, len(distinct))
    if len(distinct) > _CUTS:
        by_rank = values[np.linspace(0, len(values), _CUTS, endpoint=False).astype(int)]
        by_distance = np.linspace(values[0], values[-1], _CUTS, endpoint=False)
        after = np.unique(np.searchsorted(distinct, np.append(by_rank, by_distance)))[1:]
    return distinct[after - 1] / 2 + distinct[after] / 2


@dataclass(frozen=True, eq=False)
class Bins:
    """A column either has `levels`, each of which is a bin, or is cut at its stretch of `edges`."""

    levels: np.ndarray  # 0 for a column that is cut
    starts: np.ndarray  # of each column's edges, and then their end
    edges: np.ndarray
    gaps: bool  # whether NaN stands for a missing value, as it does in a table

    @classmethod
    def of(cls, rows: np.ndarray, levels: np.ndarray, gaps: bool) -> Bins:
        if len(rows) > _SAMPLE_ROWS:
            rows = rows[np.random.default_rng(0).integers(len(rows), size=_SAMPLE_ROWS)]
        edges = [np.zeros(0) if n else _edges(column.astype(float)) for column, n in zip(rows.T, levels, strict=True)]
        return cls(levels.astype(np.int64), np.cumsum([0, *map(len, edges)]), np.concatenate(edges), gaps)

    @classmethod
    def checked(cls, levels: np.ndarray, starts: np.ndarray, edges: np.ndarray, gaps: np.ndarray) -> Bins:
        """From a file."""
        levels, starts = levels.astype(np.int64).ravel(), starts.astype(np.int64).reshape(levels.size + 1)
        if starts[0] or np.any(np.diff(starts) < 0) or np.any(levels < 0):
            raise ValueError("its bins are out of order")
        return cls(levels, starts, checks.finite_array("edges", edges, (starts[-1],), np.finfo(float).max), bool(gaps))

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """How many bins each column has, with the last one for missing values."""
        return np.where(self.levels > 0, self.levels, np.diff(self.starts) + 1) + 1

    def bounds(self) -> np.ndarray:
        """The least and the largest row that they tell apart."""
        by_column = zip(np.split(self.edges, self.starts[1:-1]), self.levels, strict=True)
        return np.transpose([edges[[0, -1]] if len(edges) else (0, max(n - 1, 1)) for edges, n in by_column])

    def apply(self, rows: np.ndarray) -> np.ndarray:
        """Of shape (columns, rows). A value that the column cannot have is INVALID."""
        out = np.empty((len(self.levels), len(rows)), np.int32)
        _binning(rows.dtype.str)(self.levels, self.starts, self.edges, self.gaps, np.ascontiguousarray(rows), out)
        return out
