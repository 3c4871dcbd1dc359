"""Features that the user computes: a vector for each observation, or an (S, A, N) array."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gq_agent.compiler.intrinsics import scratch
from gq_agent.compiler.jit import Compiled, Record, inline
from gq_agent.compiler.simd import load, plus, store, times
from gq_agent.features.encoder import Encoder, EncoderCode, Layout, Tables
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Matrix

_LARGEST = limits.MAGNITUDE
_LANES = 8
_MOST_HELD, _MOST_HELD_FEATURES = 32, 8  # for vector lanes; with 15 features they were slower than runs in turn


def picks_one_weight(features: np.ndarray) -> bool:
    """Whether each vector along the last axis has at most one entry, and all entries are one positive number."""
    entries = np.unique(features[features != 0])
    return bool(np.count_nonzero(features, axis=-1).max() <= 1 and len(entries) == 1 and entries[0] > 0)


@dataclass(frozen=True)
class DenseLayout(Layout):
    """A vector of state features, with one block of weights for each action."""

    @property
    def room(self) -> tuple[int, int]:
        return 1, self.n_active

    def code(self, encode: Compiled) -> EncoderCode:
        n_active, scale = self.n_active, self.scale

        @inline
        def entry(tables: Tables, visit: Record, action: int, k: int) -> tuple[int, float]:
            return np.int64(np.uint32(action)) * n_active + k, visit.value[k]  # type: ignore[return-value]

        @inline
        def dot(tables: Tables, visit: Record, action: int, weights: np.ndarray) -> float:
            block = np.int64(np.uint32(action)) * n_active
            lanes = scratch(_LANES)
            total = 0.0
            sums = times(load(weights, block, _LANES), load(visit.value, 0, _LANES))
            for start in range(_LANES, n_active - _LANES + 1, _LANES):
                sums = plus(sums, times(load(weights, block + start, _LANES), load(visit.value, start, _LANES)))
            store(lanes, 0, sums)
            for lane in range(_LANES):
                total += lanes[lane]
            for k in range(n_active - n_active % _LANES, n_active):
                total += weights[block + k] * visit.value[k]
            return total * scale

        return EncoderCode(encode, entry, dot=dot if n_active >= 2 * _LANES else None)


@dataclass(frozen=True)
class _VectorLayout(DenseLayout):
    sure_of_norm: bool

    @property
    def norm_known(self) -> bool:
        return self.sure_of_norm

    def compile(self) -> EncoderCode:
        n_active = self.n_active

        @inline
        def encode(tables: Tables, visit: Record) -> bool:
            valid = True
            for k in range(n_active):
                visit.value[k] = visit.row[k]
                valid &= abs(visit.row[k]) <= _LARGEST
            return valid

        return self.code(encode)


class VectorEncoder(Encoder):
    """The row is the feature vector. A `largest_norm` of 0 stands for one that is not known."""

    kind = "vector"

    def __init__(self, n_actions: int, size: int, scale: float, largest_norm: float) -> None:
        size = checks.count("The number of features", int(size), high=limits.DENSE_FEATURES)
        scale = checks.number("scale", float(scale))
        self.largest_norm = checks.number("The norm of the features", float(largest_norm))
        super().__init__(
            _VectorLayout(n_actions, size, size, scale, self.largest_norm > 0),
            size * n_actions,
            (),
            size=np.asarray(size),
            scale=np.asarray(scale),
            largest_norm=np.asarray(self.largest_norm),
        )

    def describe(self) -> str:
        return f"a vector of {self.layout.n_active:,} for each action, {self.n_weights:,} weights"


@dataclass(frozen=True)
class _TableLayout(Layout):
    dense: bool  # entry k is weight k, which lets the compiler keep a few weights in registers

    @property
    def n_weights_if_few(self) -> int:
        return self.n_active if self.dense else 0

    def for_vector_lanes(self) -> Layout | None:
        few = self.n_active <= _MOST_HELD_FEATURES and self.n_actions * self.n_active <= _MOST_HELD
        return _HeldTableLayout(self.n_actions, 1, self.n_active, 1.0) if self.dense and few else None

    def compile(self) -> EncoderCode:
        n_actions, n_active, dense = self.n_actions, self.n_active, self.dense
        per_state = n_actions * n_active

        @inline
        def encode(tables: Tables, visit: Record) -> bool:
            value = visit.row[0]
            state = np.uint32(value if 0.0 <= value * per_state < len(tables[0]) else 0.0)
            visit.index[0] = state * per_state
            return state == value

        @inline
        def entry(tables: Tables, visit: Record, action: int, k: int) -> tuple[int, float]:
            position = np.int64(visit.index[0]) + np.int64(np.uint32(action)) * n_active + k
            return k if dense else np.int64(tables[1][position]), tables[0][position]  # type: ignore[return-value]

        return EncoderCode(encode, entry)


@dataclass(frozen=True)
class _HeldTableLayout(Layout):
    """A dense table whose visits hold φ(s,a) for every action. In vector lanes, choosing is cheaper than looking up."""

    @property
    def room(self) -> tuple[int, int]:
        return 1, self.n_actions * self.n_active

    @property
    def n_weights_if_few(self) -> int:
        return self.n_active

    def compile(self) -> EncoderCode:
        n_actions, n_active, per_state = self.n_actions, self.n_active, self.room[1]
        find_state = _TableLayout(n_actions, 1, n_active, 1.0, True).compile().encode

        @inline
        def encode(tables: Tables, visit: Record) -> bool:
            valid = find_state(tables, visit)
            for place in range(per_state):
                visit.value[place] = tables[0][np.int64(visit.index[0]) + place]
            return valid

        @inline
        def entry(tables: Tables, visit: Record, action: int, k: int) -> tuple[int, float]:
            value = visit.value[k]
            for other in range(1, n_actions):
                candidate = visit.value[other * n_active + k]
                value = candidate if action == other else value
            return k, value

        return EncoderCode(encode, entry)


class TableEncoder(Encoder):
    """φ(s,a) has `values[s, a]` at `indices[s, a]`. Empty `indices` mean every weight, in order."""

    kind = "table"

    def __init__(self, n_actions: int, values: ArrayLike, indices: ArrayLike, size: int) -> None:
        values, size = checks.finite_array("features", values), int(size)
        indices = np.asarray(indices, np.int64)
        dense = not indices.size
        if values.ndim != 3 or values.shape[1] != n_actions or not values.size:
            raise ValueError(f"features must have shape (states, {n_actions}, N), not {values.shape}")
        fits = (
            values.shape[2] == size
            if dense
            else indices.shape == values.shape and 0 <= indices.min() <= indices.max() < size
        )
        if not fits:
            raise ValueError("The features' indices do not fit their values")
        checks.within_limit("active features", values.shape[2], limits.DENSE_FEATURES)
        self.aggregating = picks_one_weight(values)
        self.largest_norm = float(np.sqrt(np.einsum("sak,sak->sa", values, values).max()))
        super().__init__(
            _TableLayout(n_actions, 1, values.shape[2], 1.0, dense),
            size,
            (values.ravel(), indices.astype(np.uint32).ravel()),
            values=values,
            indices=indices,
            size=np.asarray(size),
        )

    @classmethod
    def from_array(cls, features: Matrix, n_states: int, n_actions: int) -> Self:
        """From an (S, A, N) array, or a SciPy sparse matrix with row s·A + a. Zeros cost no time."""
        if hasattr(features, "tocsr"):
            if features.shape[0] != n_states * n_actions:
                raise ValueError(f"Sparse features must have {n_states * n_actions} rows, not {features.shape[0]}")
            matrix = features.tocsr().tocoo()
            pairs = matrix.row
            columns = matrix.col
            entries = matrix.data
            size = matrix.shape[1]
        else:
            array = checks.finite_array("features", features)
            if array.ndim != 3 or array.shape[:2] != (n_states, n_actions) or not array.size:
                raise ValueError(f"features must have shape ({n_states}, {n_actions}, N), not {array.shape}")
            size = array.shape[2]
            if 2 * np.count_nonzero(array, axis=2).max() > size:
                return cls(n_actions, array.copy(), (), size)
            pairs, columns = np.nonzero(array.reshape(-1, size))
            entries = array.reshape(-1, size)[pairs, columns]
        places = np.arange(len(pairs)) - np.searchsorted(pairs, pairs)
        shape = n_states, n_actions, int(places.max(initial=0)) + 1
        checks.within_limit("entries in features", n_states * n_actions * shape[2], limits.ARRAY_ENTRIES)
        values, indices = np.zeros(shape), np.zeros(shape, np.int64)
        values.reshape(-1, shape[2])[pairs, places] = entries
        indices.reshape(-1, shape[2])[pairs, places] = columns
        return cls(n_actions, values, indices, size)

    def by_feature(self, weights: np.ndarray) -> None:
        return None

    def describe(self) -> str:
        return f"an array ({self.fingerprint[:8]}), {self.n_weights:,} weights"
