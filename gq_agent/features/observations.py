"""Observations of any ordinary space, as rows of numbers."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from gq_agent import checks, limits

_WIDEST_RANGE = 1e6  # beyond this a bound stands for "unbounded", as ±3.4e38 does
_FEW_VALUES = 64  # an integer Box with no more values than this a dimension is discrete
_RESET_PAIR = "This is env.reset()'s (observation, info) pair. Write: obs, info = env.reset()"
INTEGERS = frozenset({int, bool, np.int64, np.int32})


class Columns(NamedTuple):
    """What each value of a row can be. A discrete one counts from 0 to `high`."""

    low: np.ndarray
    high: np.ndarray
    discrete: np.ndarray


class _Part(NamedTuple):
    path: tuple[Any, ...]
    shape: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray
    discrete: bool


def _parts(space: spaces.Space, path: tuple[Any, ...] = ()) -> Iterator[_Part]:
    low: Any
    high: Any
    if isinstance(space, spaces.Tuple | spaces.Dict):
        for key, part in enumerate(space.spaces) if isinstance(space, spaces.Tuple) else space.items():
            yield from _parts(part, (*path, key))
        return
    if isinstance(space, spaces.Discrete):
        low, high, discrete = int(space.start), int(space.start) + int(space.n) - 1, True
    elif isinstance(space, spaces.MultiDiscrete):
        low, high, discrete = space.start, space.start.astype(np.int64) + space.nvec - 1, True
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
    yield _Part(path, shape, low, high, discrete)


def _is_reset_pair(observation: Any) -> bool:
    return isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict)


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
        self.plain_shape = first.shape if self.is_own_row and len(first.shape) < 2 else None
        flat = isinstance(space, spaces.Tuple) and all(len(part.path) == 1 and not part.shape for part in self._parts)
        self._tuple_length = self.width if flat and not self._shifted else -1

    @functools.cached_property
    def columns(self) -> Columns:
        checks.within_limit(
            "values in an observation",
            self.width,
            limits.OBSERVATION_VALUES,
            "Linear features do not suit images: pass features=, a function from observation to vector.",
        )
        low = np.concatenate([part.low for part in self._parts]) - self.origin
        high = np.concatenate([part.high for part in self._parts]) - self.origin
        discrete = np.concatenate([np.full(len(part.low), part.discrete) for part in self._parts])
        low[~discrete & (low < -_WIDEST_RANGE)] = -np.inf
        high[~discrete & (high > _WIDEST_RANGE)] = np.inf
        return Columns(low, high, discrete)

    @property
    def n_states(self) -> int | None:
        """How many there are, if a row is simply a state's number."""
        return int(self.columns.high[0]) + 1 if self.width == 1 and self._parts[0].discrete else None

    def rows(self, observation: Any) -> tuple[np.ndarray, bool]:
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
            return np.concatenate([self.row(one)[None] for one in observation]), True
        blocks = [self._block(observation, part) for part in self._parts]
        batches = {block.shape[: block.ndim - len(part.shape)] for block, part in zip(blocks, self._parts, strict=True)}
        if len(batches) > 1:
            raise self.mismatch(observation)
        flat = [block.reshape(-1, len(part.low)) for block, part in zip(blocks, self._parts, strict=True)]
        rows = flat[0] if len(flat) == 1 else np.concatenate(flat, axis=1)
        return np.ascontiguousarray(rows - self.origin if self._shifted else rows), batches != {()}

    def _fits_quickly(self, observation: Any) -> bool:
        """Whether this is a state's number, or a tuple of such numbers, that needs no shifting."""
        if type(observation) is tuple:
            return len(observation) == self._tuple_length and INTEGERS.issuperset(map(type, observation))
        return self.plain_shape == () and type(observation) in INTEGERS

    def row(self, observation: Any) -> np.ndarray:
        rows, batched = self.rows(observation)
        if batched:
            raise self.mismatch(observation, batch=False)
        return rows[0]

    def batch(self, observations: Any, size: int) -> np.ndarray:
        """Rows for exactly `size` observations. A plain float32 array is used as it is: it may be huge."""
        plain = self.plain_shape is not None and type(observations) is np.ndarray and observations.dtype == np.float32
        if plain and observations.shape == (size, *(self.plain_shape or ())):
            return np.ascontiguousarray(observations).reshape(size, self.width)
        rows, batched = self.rows(observations)
        if not batched or len(rows) != size:
            raise self.mismatch(observations)
        return rows

    def _lists_observations(self, values: Any) -> bool:
        """Whether a list is [observation, ...], and not a Tuple's parts."""
        if not getattr(values, "ndim", 1) or not len(values):
            return False
        if isinstance(self.space, spaces.Dict):
            return isinstance(values[0], Mapping)
        if isinstance(values, list) and isinstance(values[0], list):
            return not self._parts[0].shape or np.ndim(values[0][0]) == len(self._parts[0].shape)
        return isinstance(values[0], tuple) or (isinstance(values, np.ndarray) and values.ndim == 2)

    def _block(self, observation: Any, part: _Part) -> np.ndarray:
        value, space = observation, self.space
        try:
            for key in part.path:
                if isinstance(space, spaces.Tuple) and len(value) != len(space):
                    raise ValueError
                value, space = value[key], space[key]  # type: ignore[index]
            block = checks.floats("observation", value)
        except (TypeError, ValueError, LookupError):
            raise self.mismatch(observation) from None
        if part.shape not in (block.shape, block.shape[1:]):
            raise self.mismatch(observation)
        return block

    def mismatch(self, observation: Any, batch: bool = True) -> ValueError:
        if _is_reset_pair(observation):
            return ValueError(_RESET_PAIR)
        got = f"shape {observation.shape}" if isinstance(observation, np.ndarray) else checks.brief(observation)
        return ValueError(
            f"Expected an observation of {checks.brief(self.space)}{', or a batch of them' * batch}; got {got}"
        )

    def invalid(self, row: np.ndarray) -> ValueError:
        """The error for a row that compiled code refused."""
        values = (row[: self.width] + self.origin).tolist()
        shown = checks.brief(values[0] if self.width == 1 else values)
        bad = [value for value in values if not math.isfinite(value)]
        problem = f"holds {bad[0]}, which is not a finite number" if bad else f"is outside {checks.brief(self.space)}"
        return ValueError(f"The observation {shown} {problem}")

    def state_rows(self, n_states: int) -> np.ndarray:
        """The row of each state of a finite MDP."""
        return np.arange(n_states, dtype=float)[:, None]


class FunctionReader(Reader):
    """A user's function makes the row."""

    def __init__(self, space: spaces.Space, function: Any, width: int) -> None:
        self.space, self.function, self.width, self.plain_shape = space, function, width, None
        self.origin = np.zeros(width)

    n_states = None
    is_own_row = False

    def rows(self, observation: Any) -> tuple[np.ndarray, bool]:
        batch = split_batch(self.space, observation)
        rows = np.empty((1 if batch is None else len(batch), self.width))
        for number, one in enumerate([observation] if batch is None else batch):
            row = checks.floats("features(observation)", self.function(one))
            if row.shape != (self.width,):
                raise ValueError(f"features(observation) must have shape ({self.width},), not {row.shape}")
            rows[number] = row
        return rows, batch is not None

    def invalid(self, row: np.ndarray) -> ValueError:
        value = row[np.argmax(~(np.abs(row) <= limits.MAGNITUDE))]
        return ValueError(f"features(observation) returned {value}; is the observation itself finite?")

    def state_rows(self, n_states: int) -> np.ndarray:
        return self.rows(np.arange(n_states) + getattr(self.space, "start", 0))[0]


def split_batch(space: spaces.Space, observation: Any) -> list[Any] | None:
    """The observations in a batch, or None if this is a single observation."""
    if _is_reset_pair(observation) and not isinstance(space, spaces.Tuple):
        raise ValueError(_RESET_PAIR)
    if isinstance(space, spaces.Dict):
        if not isinstance(observation, Mapping):
            return list(observation)
        parts = {key: split_batch(part, observation[key]) for key, part in space.items()}
        if any(part is None for part in parts.values()):
            return None
        return [dict(zip(parts, values, strict=True)) for values in zip(*parts.values(), strict=True)]
    if isinstance(space, spaces.Tuple):
        if isinstance(observation, list) and isinstance(observation[0], tuple):
            return observation
        batches = [split_batch(part, value) for part, value in zip(space, observation, strict=True)]
        return None if any(batch is None for batch in batches) else list(zip(*batches, strict=True))
    if space.shape is None:  # text, graphs and sequences come in lists
        return observation if isinstance(observation, list) else None
    if np.shape(observation) == space.shape:
        return None
    if np.shape(observation)[1:] != space.shape:
        raise ValueError(f"Expected an observation of shape {space.shape}, not {np.shape(observation)}")
    return list(observation)
