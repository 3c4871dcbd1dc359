"""Features that a user's Python function computes: dense or sparse, one observation at a time or a batch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from gq_agent.compiler.jit import Record, inline
from gq_agent.features.arrays import VectorEncoder
from gq_agent.features.encoder import Encoder, EncoderCode, Layout, Tables
from gq_agent.spaces.batches import map_leaves, members_of, split_batch
from gq_agent.spaces.observations import Reader
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Matrix, Observation

type FeatureFunction = Callable[[Observation], ArrayLike | Matrix]
_NAME = "features(observation)"
_BATCH = 1_024
_FEWEST_ENTRIES, _GROWTH = 256, 8  # a sparse vector has room for this many, or this many times the first one's
_LARGEST = limits.MAGNITUDE


@dataclass(frozen=True)
class Batched:
    """Marks a feature function that takes a batch of observations and returns a row for each, as a network does."""

    function: FeatureFunction

    def __call__(self, observations: Observation) -> ArrayLike | Matrix:
        return self.function(observations)


def _is_sparse(features: object) -> bool:
    return hasattr(features, "tocsr")


def _stack(observations: list[Observation]) -> Observation:
    return map_leaves(lambda *parts: np.array(parts), *observations)


@dataclass(frozen=True)
class _SparseLayout(Layout):
    """A row holds the number of entries, their indices, and then their values."""

    size: int

    @property
    def room(self) -> tuple[int, int]:
        return self.n_active + 1, 1

    @property
    def adjacent_actions(self) -> bool:
        return True

    @property
    def norm_known(self) -> bool:
        return False

    def compile(self) -> EncoderCode:
        n_actions, most, size = self.n_actions, self.n_active, self.size

        @inline
        def encode(tables: Tables, visit: Record) -> bool:
            valid, visit.index[most] = True, np.uint32(visit.row[0] if 1.0 <= visit.row[0] <= most else 1.0)
            for k in range(visit.index[most]):
                index = visit.row[1 + k]
                visit.index[k] = np.uint32(index if 0.0 <= index < size else 0.0) * n_actions
                valid &= abs(visit.row[1 + most + k]) <= _LARGEST
            return valid

        @inline
        def entry(tables: Tables, visit: Record, action: int, k: int) -> tuple[int, float]:
            return np.int64(visit.index[k]) + np.int64(np.uint32(action)), visit.row[1 + most + k]  # type: ignore[return-value]

        return EncoderCode(encode, entry, inline(lambda visit: np.int64(visit.index[most])))


class SparseEncoder(Encoder):
    """A vector of `size` for each action, of which at most `most` entries are not 0."""

    kind = "sparse"

    def __init__(self, n_actions: int, size: int, most: int) -> None:
        self.size = checks.count("The number of features", int(size))
        most = checks.count("The number of active features", int(most), high=limits.DENSE_FEATURES)
        layout = _SparseLayout(n_actions, 1 + 2 * most, most, 1.0, self.size)
        super().__init__(layout, self.size * n_actions, (), size=np.asarray(size), most=np.asarray(most))

    def by_feature(self, weights: np.ndarray) -> np.ndarray:
        return weights.reshape(-1, self.layout.n_actions)

    def describe(self) -> str:
        return f"a sparse vector of {self.size:,} for each action, {self.n_weights:,} weights"


def encoder_for(function: FeatureFunction, observation: Observation, n_actions: int) -> Encoder:
    """The function is called once, for the vector's length. Its norm is watched while learning."""
    batched = isinstance(function, Batched)
    first: Matrix = function(_stack([observation]) if batched else observation)
    first = first if _is_sparse(first) else checks.floats(_NAME, first)
    if first.shape[:-1] not in ([(1,)] if batched else [(), (1,)] if _is_sparse(first) else [()]) or not first.shape:
        wanted = "a row for each observation" if batched else "a vector (for a function of a batch, use Batched)"
        raise ValueError(f"{_NAME} must return {wanted}, not an array of shape {first.shape}")
    size = first.shape[-1]
    if _is_sparse(first):
        return SparseEncoder(
            n_actions, size, min(size, max(_FEWEST_ENTRIES, _GROWTH * first.nnz), limits.DENSE_FEATURES)
        )
    checks.within_limit("features", size, limits.DENSE_FEATURES, "Return a SciPy sparse vector.")
    return VectorEncoder(n_actions, size, 1.0, 0.0)


class FunctionReader(Reader):
    """A user's function makes the row, in the form that `encoder` takes."""

    n_states = None
    is_own_row = fits_bytes = False

    def __init__(self, space: spaces.Space, function: FeatureFunction, encoder: Encoder) -> None:
        self.space = space
        self.function = function
        self.width = encoder.layout.width
        self.plain_shape = None
        self.origin = np.zeros(self.width)
        self._sparse = isinstance(encoder, SparseEncoder)
        self._size = encoder.size if isinstance(encoder, SparseEncoder) else self.width

    def rows(self, observation: Observation) -> tuple[np.ndarray, bool]:
        batch = split_batch(self.space, observation)
        return self._rows([observation] if batch is None else batch), batch is not None

    def batch(self, observations: Observation, size: int) -> np.ndarray:
        if isinstance(observations, tuple | dict):
            return self._rows(members_of(self.space, observations, size))
        return super().batch(observations, size)

    def _rows(self, observations: list[Observation]) -> np.ndarray:
        rows = np.zeros((len(observations), self.width))
        if isinstance(self.function, Batched):
            for start in range(0, len(rows), _BATCH):
                out = rows[start : start + _BATCH]
                self._write(self.function(_stack(observations[start : start + _BATCH])), (len(out), self._size), out)
        else:
            for number, one in enumerate(observations):
                self._write(self.function(one), (self._size,), rows[number : number + 1])
        return rows

    def _write(self, features: Matrix, shape: tuple[int, ...], out: np.ndarray) -> None:
        if self._sparse and not _is_sparse(features):
            raise ValueError(f"{_NAME} returned a sparse vector at first, so it must always do so")
        features = features if self._sparse else checks.floats(_NAME, features)
        if features.shape != shape and not (self._sparse and features.shape == (1, *shape)):
            raise ValueError(f"{_NAME} must have shape {shape}, not {features.shape}")
        if not self._sparse:
            out[:] = features
            return
        table = (features if features.ndim == 2 else features.reshape((1, -1))).tocsr()
        most = self.width // 2
        table.sum_duplicates()
        counts = np.diff(table.indptr)
        checks.within_limit(f"entries in {_NAME}", int(counts.max()), most, "The first vector set that limit.")
        numbers = np.repeat(np.arange(len(out)), counts)
        places = 1 + np.arange(len(numbers)) - table.indptr[numbers]
        out[:, 0] = counts
        out[numbers, places] = table.indices
        out[numbers, most + places] = table.data

    def invalid(self, row: np.ndarray) -> ValueError:
        value = row[np.argmax(~(np.abs(row) <= limits.MAGNITUDE))]
        return ValueError(f"{_NAME} returned {value}; is the observation itself finite?")

    def state_rows(self, n_states: int) -> np.ndarray:
        return self.rows(np.arange(n_states) + getattr(self.space, "start", 0))[0]
