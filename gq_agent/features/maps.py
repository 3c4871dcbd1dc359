"""The built-in feature maps, and the choice of one where they name none."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gq_agent.features.bounds import FULL_GRID_COLUMNS, Reach, Sample, choose_bounds, per_column
from gq_agent.features.encoder import Encoder
from gq_agent.features.feature_map import FeatureMap
from gq_agent.features.fourier import FourierEncoder, count_terms
from gq_agent.features.grid import GridEncoder, shifts_for
from gq_agent.features.objects import FRACTION_LEVELS, SLOTS, ObjectEncoder
from gq_agent.features.subsets import SubsetEncoder, groups_for
from gq_agent.spaces.observations import Columns
from gq_agent.support import checks, limits

ONE_HOT_STATES = 1_000_000  # beyond this, a product of discrete values gets tilings over subsets of them
_SUITED = {1: (16, 16), 2: (16, 10), 3: (16, 8), 4: (16, 6), 5: (32, 4), 6: (32, 4)}  # dimensions: tilings, tiles
_FULL_GRID_TILES = 4_000_000
_PAIR_TILES = 65_536  # two dimensions may share a tiling of up to this size
_FOURIER_TERMS = 4_096
_NARROW_COLUMNS = 16
_MOST_HASHED = 2**24  # weights


def _n_joint_states(columns: Columns) -> int:
    return math.prod(int(high) + 1 for high in columns.high[columns.discrete])


@dataclass(frozen=True)
class OneHot(FeatureMap):
    """One weight for each state and action: the tabular case."""

    name = "one-hot"

    def encoder(self, columns: Columns, n_actions: int, sample: Sample) -> Encoder:
        if not columns.discrete.all():
            raise ValueError("One-hot features need discrete observations. Use tiles or Fourier features.")
        checks.within_limit("states", _n_joint_states(columns), limits.STATES, "Use tiles.")
        uses = np.ones((len(columns.low), 1), bool)
        return GridEncoder(n_actions, columns.low, columns.high, columns.high + 1, columns.discrete, uses, 0 * uses)


def _subsets(sides: np.ndarray, n_tilings: int) -> np.ndarray:
    """Which columns each tiling covers: as many as fit, chosen so that every pair meets about as often."""
    n_columns = len(sides)
    uses = np.zeros((n_columns, n_tilings), bool)
    meetings = np.zeros((n_columns, n_columns))
    share = math.ceil(n_columns / n_tilings)  # so that no column is left out
    budget = 512 if n_columns <= 12 else 128  # small tilings generalise over the many dimensions that they omit
    for tiling, used in enumerate(uses.T):
        tiles = 1.0
        for _ in range(n_columns):
            cost = meetings[:, used].sum(axis=1) + n_columns * meetings.diagonal()
            full = tiles * sides > (np.inf if used.sum() < share else _PAIR_TILES if used.sum() == 1 else budget)
            cost[used | full] = np.inf
            column = (int(np.argmin(np.roll(cost, -tiling))) + tiling) % n_columns
            if np.isinf(cost[column]):
                break
            used[column], tiles = True, tiles * sides[column]
        meetings += np.outer(used, used)
    return uses


@dataclass(frozen=True)
class Tiles(FeatureMap):
    """Tile coding: several grids over the observations, each a little shifted. Each grid has one active tile.

    An argument that is left out is chosen to suit the space.

    Args:
        n_tilings: How many grids.
        n_tiles: Tiles along each side: one number, or one for each dimension.
        low: The grids' lower corner. Bounds that are given never move; others follow the observations.
        high: Their upper corner.
    """

    name = "tiles"
    n_tilings: int | None = None
    n_tiles: ArrayLike | None = None
    low: ArrayLike | None = None
    high: ArrayLike | None = None

    def encoder(self, columns: Columns, n_actions: int, sample: Sample) -> Encoder:
        n_columns, n_continuous = len(columns.low), int((~columns.discrete).sum())
        checks.within_limit("values in an observation", n_columns, limits.TILED_VALUES, "Use SubsetTiles.")
        small = n_continuous <= FULL_GRID_COLUMNS
        default_tilings, default_tiles = _SUITED.get(n_continuous, (64 if n_columns <= 8 else 128, 6))
        n_tilings = default_tilings if self.n_tilings is None else self.n_tilings
        n_tilings = checks.count("n_tilings", n_tilings, high=limits.TILINGS)
        n_tiles = per_column("n_tiles", default_tiles if self.n_tiles is None else self.n_tiles, n_columns)
        for side in n_tiles:
            checks.count("n_tiles", side, high=limits.TILES)

        cells = np.where(columns.discrete, columns.high + 1, n_tiles)
        sides = cells + ~columns.discrete
        whole = math.prod(map(int, sides)) * n_tilings <= _FULL_GRID_TILES
        asked = n_continuous == n_columns <= 4  # few enough that a large grid is what the user means
        uses = np.ones((n_columns, n_tilings), bool) if (small and whole) or asked else _subsets(sides, n_tilings)
        shifts = shifts_for(n_columns, n_tilings)
        (low, high), reach = choose_bounds(columns, self.low, self.high, sample)
        encoder = GridEncoder(n_actions, low, high, cells, columns.discrete, uses, shifts)
        encoder.reach = reach
        return encoder


@dataclass(frozen=True)
class Fourier(FeatureMap):
    """Cosines of up to `order` half-waves in each dimension, from `low` to `high`."""

    name = "fourier"
    order: int | None = None
    low: ArrayLike | None = None
    high: ArrayLike | None = None

    def encoder(self, columns: Columns, n_actions: int, sample: Sample) -> Encoder:
        n_columns = len(columns.low)
        order = (7 if n_columns <= 2 else 3) if self.order is None else checks.count("order", self.order)
        coupling = n_columns
        while coupling > 2 and count_terms(n_columns, order, coupling) > _FOURIER_TERMS:
            coupling -= 1
        (low, high), reach = choose_bounds(columns, self.low, self.high, sample)
        encoder = FourierEncoder(n_actions, low, high, order, coupling)
        encoder.reach = reach
        return encoder


@dataclass(frozen=True)
class SubsetTiles(FeatureMap):
    """For wide observations: tilings of `n_tiles` a side over each value, and over pairs and triples of them."""

    name = "subsets"
    shares = True
    n_tiles: int = 6
    low: ArrayLike | None = None
    high: ArrayLike | None = None

    def encoder(self, columns: Columns, n_actions: int, sample: Sample) -> Encoder:
        cells = np.where(columns.discrete, columns.high + 1, checks.count("n_tiles", self.n_tiles, high=limits.TILES))
        (low, high), reach = choose_bounds(columns, self.low, self.high, sample)
        encoder = SubsetEncoder(n_actions, low, high, cells, columns.discrete, groups_for(cells + ~columns.discrete))
        encoder.reach = reach
        return encoder


@dataclass(frozen=True)
class Objects(FeatureMap):
    """For grids: objects, their surroundings and their offsets from each other, hashed to `slots` for each action."""

    name = "objects"
    shares = True
    slots: int | None = None

    def encoder(self, columns: Columns, n_actions: int, sample: Sample) -> Encoder:
        if (grid := columns.grid) is None:
            raise ValueError("Object features need a grid: a bounded Box of shape (height, width[, channels])")
        spans = columns.high - columns.low
        gains = np.where(columns.whole | ~np.isfinite(spans), 1.0, FRACTION_LEVELS / np.maximum(spans, 1e-6))
        inside = slice(grid.start, grid.start + grid.size)
        flags = grid.channels > 1 and bool(np.all(columns.low[inside] == 0) and np.all(columns.high[inside] <= 1))
        slots = min(SLOTS, _MOST_HASHED // n_actions) if self.slots is None else self.slots
        encoder = ObjectEncoder(n_actions, grid, gains, flags, slots, graded=True)
        encoder.reach = Reach.unknown(np.array([~columns.whole] * 2))
        return encoder


def automatic(columns: Columns) -> FeatureMap:
    """The default."""
    n_columns = len(columns.low)
    if columns.discrete.all() and (n_columns == 1 or _n_joint_states(columns) <= ONE_HOT_STATES):
        return OneHot()
    if columns.grid:
        return Objects()
    narrow = (~columns.discrete).sum() <= FULL_GRID_COLUMNS and n_columns <= _NARROW_COLUMNS
    return Tiles() if narrow else SubsetTiles()
