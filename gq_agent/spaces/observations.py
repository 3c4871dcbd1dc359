"""Observations of any ordinary space, as rows of numbers."""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from gq_agent.spaces.batches import RESET_PAIR, is_reset_pair
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Observation

_WIDEST_RANGE = 1e6  # beyond this a bound stands for "unbounded", as ±3.4e38 does
_FEW_VALUES = 64  # an integer Box with no more values than this a dimension is discrete
INTEGERS = frozenset({int, bool, np.int64, np.int32})

type Writer = Callable[[Observation, Any, bool], None]  # with what came beside it, and whether it is terminal

_SMALLEST_GRID = 25  # values
PHOTOGRAPH = (
    "Linear features do not suit photographs. Pass features=Batched(network), where a frozen network turns a batch of "
    "observations into a batch of vectors."
)


class Grid(NamedTuple):
    """Where in a row a grid's values are."""

    start: int
    height: int
    width: int
    channels: int
    channels_first: int  # 1 or 0

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels


class Columns(NamedTuple):
    """What each value of a row can be. A discrete one counts from 0 to `high`."""

    low: np.ndarray
    high: np.ndarray
    discrete: np.ndarray
    whole: np.ndarray  # whether it is a whole number, as every discrete one is
    grid: Grid | None  # the largest part that is laid out as one


class _Part(NamedTuple):
    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray
    discrete: bool
    whole: bool

    def grid(self, start: int) -> Grid | None:
        """A table of fractions, such as a stack of frames, is no grid. The channels are the odd axis out."""
        if len(self.low) < _SMALLEST_GRID or len(self.shape) not in ((2, 3) if self.whole else (3,)):
            return None
        first, middle, last = (*self.shape, 1)[:3]
        channels_first = first != middle and (middle == last or first < last)
        grid = Grid(start, middle, last, first, 1) if channels_first else Grid(start, first, middle, last, 0)
        return grid if min(grid.height, grid.width) >= 3 and np.all(self.high - self.low < _WIDEST_RANGE) else None


def is_text(space: spaces.Space) -> bool:
    """Built-in features leave out the parts of an observation that are text."""
    return space.dtype is not None and space.dtype.kind == "U"


def _parts(space: spaces.Space, path: tuple[str | int, ...] = ()) -> Iterator[_Part]:
    low: ArrayLike
    high: ArrayLike
    if isinstance(space, spaces.Tuple | spaces.Dict):
        for key, part in enumerate(space.spaces) if isinstance(space, spaces.Tuple) else space.items():
            if not is_text(part):
                yield from _parts(part, (*path, key))
        return
    if isinstance(space, spaces.Discrete):
        low = int(space.start)
        high = int(space.start) + int(space.n) - 1
        discrete = True
    elif isinstance(space, spaces.MultiDiscrete):
        low = space.start
        high = space.start.astype(np.int64) + space.nvec - 1
        discrete = True
    elif isinstance(space, spaces.MultiBinary):
        low, high, discrete = 0, 1, True
    elif isinstance(space, spaces.Box):
        low, high = space.low.astype(float), space.high.astype(float)
        discrete = space.dtype.kind in "biu" and bool(np.all(high - low < _FEW_VALUES))
    else:
        raise ValueError(
            f"Built-in features cannot read {checks.brief(space)}. "
            "Pass features=, a function from observation to vector."
        )
    shape = tuple(space.shape or ())
    low, high = (np.broadcast_to(np.asarray(bound, float), shape).ravel() for bound in (low, high))
    yield _Part(path, shape, low, high, discrete, np.dtype(space.dtype).kind in "biu")


def is_discrete(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Tuple | spaces.Dict):
        return all(map(is_discrete, space.values() if isinstance(space, spaces.Dict) else space))
    return space.dtype is not None and space.dtype.kind in "biuU"


def quick_writer(row: np.ndarray, shape: tuple[int, ...] | None, otherwise: Writer) -> Writer:
    """Copies an observation of this plain `shape` straight into `row`, and hands any other to `otherwise`."""
    shaped = row.reshape(shape) if shape else row

    def write(observation: Observation, extra: object, terminal: bool) -> None:
        if type(observation) is np.ndarray and observation.shape == shape and observation.dtype.kind in "fiu":
            shaped[...] = observation
        elif shape == () and type(observation) in INTEGERS and abs(observation) < 2**31:
            row[0] = observation
        else:
            otherwise(observation, extra, terminal)

    return write


class Reader:
    """Turns observations into rows. This base class reads a space's own values."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self._parts = list(_parts(space))
        if not self._parts or not all(len(part.low) for part in self._parts):
            raise ValueError(f"The observation space {space} is empty")
        self.origin = np.concatenate([part.low if part.discrete else np.zeros_like(part.low) for part in self._parts])
        self.width = len(self.origin)
        self._shifted = bool(self.origin.any())
        # An observation of this shape is its own row, so a loop can copy it straight into an inbox.
        first = self._parts[0]
        self.is_own_row = not (first.path or self._shifted)
        self.plain_shape = first.shape if self.is_own_row else None
        flat = (
            isinstance(space, spaces.Tuple)
            and len(space) == self.width
            and all(len(part.path) == 1 and not part.shape for part in self._parts)
        )
        self._tuple_length = self.width if flat and not self._shifted else -1

    @functools.cached_property
    def columns(self) -> Columns:
        checks.within_limit("values in an observation", self.width, limits.OBSERVATION_VALUES, PHOTOGRAPH)
        low = np.concatenate([part.low for part in self._parts]) - self.origin
        high = np.concatenate([part.high for part in self._parts]) - self.origin
        discrete = np.concatenate([np.full(len(part.low), part.discrete) for part in self._parts])
        low[~discrete & (low < -_WIDEST_RANGE)] = -np.inf
        high[~discrete & (high > _WIDEST_RANGE)] = np.inf
        whole = np.concatenate([np.full(len(part.low), part.whole) for part in self._parts])
        starts = np.cumsum([0, *(len(part.low) for part in self._parts)]).tolist()
        grids = [grid for part, start in zip(self._parts, starts, strict=False) if (grid := part.grid(start))]
        return Columns(low, high, discrete, whole, max(grids, key=lambda grid: grid.size, default=None))

    def refuse_photograph(self, row: np.ndarray) -> None:
        if grid := self.columns.grid:
            values = len(np.unique(row[grid.start : grid.start + grid.size]))
            checks.within_limit("different values in one grid", values, limits.CATEGORIES, PHOTOGRAPH)

    def columns_under(self, keys: Collection[str] | None) -> np.ndarray:
        """Which values of a row come from these keys of a Dict. None stands for all."""
        return np.concatenate([np.full(len(part.low), keys is None or part.path[0] in keys) for part in self._parts])

    @property
    def fits_bytes(self) -> bool:
        """Whether every value of a row is a whole number from 0 to 255."""
        return all(
            part.whole and (part.discrete or part.low.min() >= 0) and np.all(part.high - part.discrete * part.low < 256)
            for part in self._parts
        )

    @property
    def n_states(self) -> int | None:
        """How many there are, if a row is simply a state's number."""
        return int(self.columns.high[0]) + 1 if self.width == 1 and self._parts[0].discrete else None

    def rows(self, observation: Observation) -> tuple[np.ndarray, bool]:
        """One row for each observation given, and whether they came as a batch."""
        if (
            type(observation) is np.ndarray
            and observation.shape == self.plain_shape
            and observation.dtype.kind in "fiu"
        ):
            return observation.astype(np.float64).reshape(1, -1), False
        if self._fits_quickly(observation):
            try:
                return np.array(observation, np.float64, ndmin=2), False
            except OverflowError:
                raise self.mismatch(observation) from None
        first = self._parts[0]
        if first.path and isinstance(observation, list | np.ndarray) and self._lists_observations(observation):
            if all(type(one) is tuple and len(one) == self._tuple_length for one in observation):
                return checks.floats("observation", observation).reshape(len(observation), self.width), True
            return np.concatenate([self.row(one)[None] for one in observation]), True
        blocks = [self._block(observation, part) for part in self._parts]
        batches = {block.shape[: block.ndim - len(part.shape)] for block, part in zip(blocks, self._parts, strict=True)}
        if len(batches) > 1:
            raise self.mismatch(observation)
        flat = [block.reshape(-1, len(part.low)) for block, part in zip(blocks, self._parts, strict=True)]
        rows = flat[0] if len(flat) == 1 else np.concatenate(flat, axis=1)
        return np.ascontiguousarray(rows - self.origin if self._shifted else rows), batches != {()}

    def _fits_quickly(self, observation: Observation) -> bool:
        """Whether this is a state's number, or a tuple of such numbers, that needs no shifting."""
        if type(observation) is tuple:
            return len(observation) == self._tuple_length and INTEGERS.issuperset(map(type, observation))
        return self.plain_shape == () and type(observation) in INTEGERS

    def row(self, observation: Observation) -> np.ndarray:
        rows, batched = self.rows(observation)
        if batched:
            raise self.mismatch(observation, batch=False)
        return rows[0]

    def batch(self, observations: Observation, size: int) -> np.ndarray:
        """Rows for exactly `size` observations. A plain float32 array is used as it is: it may be huge."""
        plain = self.plain_shape is not None and type(observations) is np.ndarray and observations.dtype == np.float32
        if plain and observations.shape == (size, *(self.plain_shape or ())):
            return np.ascontiguousarray(observations).reshape(size, self.width)
        rows, batched = self.rows(observations)
        if not batched or len(rows) != size:
            raise self.mismatch(observations)
        return rows

    def _lists_observations(self, values: Observation) -> bool:
        """Whether a list is [observation, ...], and not a Tuple's parts."""
        if not getattr(values, "ndim", 1) or not len(values):
            return False
        if isinstance(self.space, spaces.Dict):
            return isinstance(values[0], Mapping)
        if isinstance(values, list) and isinstance(values[0], list):
            return not self._parts[0].shape or np.ndim(values[0][0]) == len(self._parts[0].shape)
        return isinstance(values[0], tuple) or (isinstance(values, np.ndarray) and values.ndim == 2)

    def _block(self, observation: Observation, part: _Part) -> np.ndarray:
        value, space = observation, self.space
        try:
            for key in part.path:
                if isinstance(space, spaces.Tuple) and len(value) != len(space):
                    raise ValueError
                value, space = value[key], space[key]  # type: ignore[index]
            block = checks.floats("observation", value)
        except TypeError, ValueError, LookupError:
            raise self.mismatch(observation) from None
        if part.shape == (1,) and not block.ndim:
            return block[None]
        if part.shape not in (block.shape, block.shape[1:]):
            raise self.mismatch(observation)
        return block

    def mismatch(self, observation: Observation, batch: bool = True) -> ValueError:
        if is_reset_pair(observation):
            return ValueError(RESET_PAIR)
        got = f"shape {observation.shape}" if isinstance(observation, np.ndarray) else checks.brief(observation)
        return ValueError(
            f"Expected an observation of {checks.brief(self.space)}{', or a batch of them' if batch else ''}; got {got}"
        )

    def invalid(self, row: np.ndarray) -> ValueError:
        """The error for a row that compiled code refused."""
        values = (row[: self.width] + self.origin).tolist()
        shown = checks.brief(values[0] if self.width == 1 else values)
        bad = [value for value in values if not math.isfinite(value)]
        problem = f"holds {bad[0]}, which is not a finite number" if bad else f"is outside {checks.brief(self.space)}"
        return ValueError(f"The observation {shown} {problem}")

    def state_numbers(self, rows: np.ndarray) -> np.ndarray:
        """Each row's state, for a table with a row for each."""
        if self.n_states is None:
            raise ValueError("A table with a row for each state needs observations that are those states")
        if np.any(wrong := ~((rows[:, 0] >= 0) & (rows[:, 0] < self.n_states))):
            raise self.invalid(rows[np.argmax(wrong)])
        return rows[:, 0].astype(np.int64)

    def state_rows(self, n_states: int) -> np.ndarray:
        """The row of each state of a finite MDP."""
        return np.arange(n_states, dtype=float)[:, None]
