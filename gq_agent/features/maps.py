"""The feature maps that users name, and the choice of one where they name none.

To add one, subclass `FeatureMap` and give it a `name`. `encoder` returns an `Encoder`, old or new.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gq_agent import checks, limits
from gq_agent.features.encoder import Encoder
from gq_agent.features.fourier import FourierEncoder, count_terms
from gq_agent.features.grid import GridEncoder
from gq_agent.features.observations import Columns
from gq_agent.notation import Named

Sample = Callable[[], np.ndarray]  # rows of typical observations, collected only if asked for

ONE_HOT_STATES = 1_000_000  # beyond this, a product of discrete values gets tilings over subsets of them
_SUITED = {1: (16, 16), 2: (16, 10), 3: (16, 8), 4: (16, 6), 5: (32, 4), 6: (32, 4)}  # dimensions: tilings, tiles
_FULL_GRID_COLUMNS = 6
_FULL_GRID_TILES = 4_000_000
_PAIR_TILES = 65_536  # two dimensions may share a tiling of up to this size
_FOURIER_TERMS = 4_096


@dataclass(frozen=True)
class FeatureMap(Named):
    family = "feature map"
    kinds: ClassVar[dict[str, Any]] = {}

    def encoder(self, columns: Columns, n_actions: int, sample: Sample) -> Encoder:
        raise NotImplementedError


def _per_column(name: str, value: Any, n_columns: int) -> np.ndarray:
    array = checks.floats(name, value).ravel()
    if array.size not in (1, n_columns) or np.isnan(array).any():
        raise ValueError(
            f"{name} must be one number, or one for each of {n_columns} dimensions, not {checks.brief(value)}"
        )
    return np.broadcast_to(array, n_columns).copy()


def _bounds(columns: Columns, low: Any, high: Any, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The user's bounds, else the space's, else a little beyond what a sample shows."""
    n_columns, continuous = len(columns.low), ~columns.discrete
    bounds = np.array([columns.low, columns.high])
    unknown = np.isinf(bounds)
    if continuous.sum() > _FULL_GRID_COLUMNS:
        unknown[:] = continuous  # few tiles a side, so loose declared bounds would put everything in one
    for side, (name, given) in enumerate((("low", low), ("high", high))):
        if given is not None:
            values = _per_column(name, given, n_columns)
            chosen = continuous & np.isfinite(values)
            bounds[side, chosen], unknown[side, chosen] = values[chosen], False
    if unknown.any():
        rows = sample()
        seen = np.quantile(rows, [0.001, 0.999], axis=0)
        spread = np.where(seen[1] > seen[0], seen[1] - seen[0], 10.0)
        guess = np.clip(seen + [[-0.1], [0.1]] * spread, columns.low, columns.high)
        bounds = np.where(unknown, guess, bounds)
    if np.any(wrong := bounds[0] > bounds[1]):
        column = int(np.argmax(wrong))
        raise ValueError(f"low is above high in dimension {column}: {bounds[0, column]:g} > {bounds[1, column]:g}")
    return bounds[0], bounds[1]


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
    """`n_tilings` shifted grids of `n_tiles` a side, from `low` to `high`. None suits the space."""

    name = "tiles"
    n_tilings: Any = None
    n_tiles: Any = None
    low: Any = None
    high: Any = None

    def encoder(self, columns: Columns, n_actions: int, sample: Sample) -> Encoder:
        n_columns, n_continuous = len(columns.low), int((~columns.discrete).sum())
        small = n_continuous <= _FULL_GRID_COLUMNS
        default_tilings, default_tiles = _SUITED.get(n_continuous, (64 if n_columns <= 8 else 128, 6))
        n_tilings = default_tilings if self.n_tilings is None else self.n_tilings
        n_tilings = checks.count("n_tilings", n_tilings, high=limits.TILINGS)
        n_tiles = _per_column("n_tiles", default_tiles if self.n_tiles is None else self.n_tiles, n_columns)
        for side in n_tiles:
            checks.count("n_tiles", side, high=limits.TILES)

        cells = np.where(columns.discrete, columns.high + 1, n_tiles)
        sides = cells + ~columns.discrete
        whole = math.prod(map(int, sides)) * n_tilings <= _FULL_GRID_TILES
        asked = n_continuous == n_columns <= 4  # few enough that a large grid is what the user means
        uses = np.ones((n_columns, n_tilings), bool) if (small and whole) or asked else _subsets(sides, n_tilings)
        # Shifts of 1, 3, 5, ... by dimension avoid the diagonal artefacts of equal ones.
        odd = [
            step for step in itertools.islice(itertools.count(1, 2), 8 * n_columns) if math.gcd(step, n_tilings) == 1
        ]
        shifts = np.outer(odd[:n_columns], np.arange(n_tilings))
        low, high = _bounds(columns, self.low, self.high, sample)
        return GridEncoder(n_actions, low, high, cells, columns.discrete, uses, shifts)


@dataclass(frozen=True)
class Fourier(FeatureMap):
    """Cosines of up to `order` half-waves in each dimension, from `low` to `high`."""

    name = "fourier"
    order: Any = None
    low: Any = None
    high: Any = None

    def encoder(self, columns: Columns, n_actions: int, sample: Sample) -> Encoder:
        n_columns = len(columns.low)
        order = (7 if n_columns <= 2 else 3) if self.order is None else checks.count("order", self.order)
        coupling = n_columns
        while coupling > 2 and count_terms(n_columns, order, coupling) > _FOURIER_TERMS:
            coupling -= 1
        return FourierEncoder(n_actions, *_bounds(columns, self.low, self.high, sample), order, coupling)


def automatic(columns: Columns) -> FeatureMap:
    if columns.discrete.all() and (len(columns.low) == 1 or _n_joint_states(columns) <= ONE_HOT_STATES):
        return OneHot()
    return Tiles()
