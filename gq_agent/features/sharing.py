"""Weights that all actions share, beside each one's own.

With them, what is learnt about a state by one action raises or lowers the others too. Without, the many actions
that were not tried keep stale values, and the greedy policy follows those.

Where an action is one of many combinations, it also shares weights with each other action that has the same level
in one of its `dimensions`.
"""

import math
from dataclasses import dataclass

import numpy as np

from gq_agent.compiler.intrinsics import Scratch, scratch
from gq_agent.compiler.jit import Record, inline
from gq_agent.features.basis import Basis
from gq_agent.features.encoder import Encoder, EncoderCode, Tables, feature_code
from gq_agent.features.state_values import AroundEncoder, AroundLayout

_SHARED = math.sqrt(0.5)  # so that half of each update goes to the shared weights


def n_parts(heads: tuple[int, ...], dimensions: tuple[int, ...]) -> int:
    """The blocks of weights: one for each action, one that all share, and one for each level of each dimension."""
    return sum(heads) + 1 + sum(dimensions)


def _parts_of(n_actions: int, dimensions: tuple[int, ...]) -> np.ndarray:
    """A row for each action, with the blocks that it uses."""
    actions = np.arange(n_actions)
    levels = np.unravel_index(actions, dimensions) if dimensions else ()
    firsts = n_actions + 1 + np.cumsum((0, *dimensions))[:-1]
    return np.column_stack([actions, np.full(n_actions, n_actions), *map(np.add, levels, firsts, strict=True)])


@dataclass(frozen=True)
class _SharingLayout(AroundLayout):
    dimensions: tuple[int, ...]
    sizes: tuple[float, ...]  # multiply the features of each block that an action uses

    def compile(self) -> EncoderCode:
        code = feature_code(self.inner)
        n_actions = self.n_actions
        n_blocks = self.inner.n_actions
        parts, sizes, n_used = _parts_of(n_actions, self.dimensions), np.array(self.sizes), len(self.sizes)
        inner_entry = code.entry
        inner_count = code.n_active
        inner_values = code.action_values

        @inline
        def entry(tables: Tables, visit: Record, action: int, k: int) -> tuple[int, float]:
            feature, part = divmod(np.uint32(k), np.uint32(n_used))
            index, value = inner_entry(tables, visit, parts[np.uint32(action), part], np.int64(feature))
            return index, value * sizes[part]

        @inline
        def action_values(tables: Tables, visit: Record, weights: np.ndarray, q: Scratch) -> None:
            by_block = scratch(n_blocks)
            inner_values(tables, visit, weights, by_block)
            for action in range(n_actions):
                q[action] = 0.0
                for part in range(n_used):
                    q[action] += sizes[part] * by_block[parts[action, part]]

        return EncoderCode(code.encode, entry, inline(lambda visit: n_used * inner_count(visit)), None, action_values)


class SharingEncoder(AroundEncoder):
    """`inner` has an action for each of `n_parts`. The norm of φ stays `inner`'s."""

    def __init__(self, inner: Encoder, n_heads: int, dimensions: tuple[int, ...] = ()) -> None:
        layout, self._n_heads, self._dimensions = inner.layout, n_heads, dimensions
        own = math.sqrt(n_heads * (1 - _SHARED**2))  # φ is the mean of the heads' features
        self._sizes: tuple[float, ...] = (own, _SHARED)
        if dimensions:  # which take half of the action's own share between them
            self._sizes = (own * _SHARED, _SHARED, *[own * _SHARED / math.sqrt(len(dimensions))] * len(dimensions))
        n_actions, n_active = layout.n_actions - n_parts((), dimensions), len(self._sizes) * layout.n_active
        super().__init__(
            inner, _SharingLayout(n_actions, layout.width, n_active, layout.scale, layout, dimensions, self._sizes)
        )

    def with_arguments(self, n_actions: int, **changes: np.ndarray) -> SharingEncoder:
        dimensions = self._dimensions if n_actions == self.layout.n_actions else ()
        inner = self.inner.with_arguments(n_parts((n_actions,), dimensions), **changes)
        return SharingEncoder(inner, self._n_heads, dimensions)

    def folded(self, weights: np.ndarray) -> tuple[Encoder, np.ndarray]:
        """An encoder that shares nothing, and the weights with which it gives the same values."""
        by_block, parts = (
            weights.reshape(-1, self.inner.layout.n_actions),
            _parts_of(self.layout.n_actions, self._dimensions),
        )
        summed = sum(size * by_block[:, blocks] for size, blocks in zip(self._sizes, parts.T, strict=True))
        return self.inner.with_arguments(self.layout.n_actions), np.ravel(summed)

    def add_to_values(self, weights: np.ndarray, amount: float) -> bool:
        return self.inner.add_to_values(weights, amount / sum(self._sizes))

    def describe(self) -> str:
        return f"{self.inner.describe()}, some shared by all actions"


def unshared(basis: Basis) -> Basis:
    """The same features, with no weights that the actions share."""
    if not isinstance(basis.encoder, SharingEncoder):
        return basis
    return Basis(basis.reader, basis.encoder.inner.with_arguments(basis.layout.n_actions), basis.heads)
