"""Weights that all actions share, beside each one's own.

With them, what is learnt about a state by one action raises or lowers the others too. Without, the many actions
that were not tried keep stale values, and the greedy policy follows those.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gq_agent.compiler.intrinsics import Scratch, scratch
from gq_agent.compiler.jit import Record, inline
from gq_agent.features.encoder import Encoder, EncoderCode, Tables, feature_code
from gq_agent.features.linear import LinearQ
from gq_agent.features.state_values import AroundEncoder, AroundLayout

_SHARED = math.sqrt(0.5)  # so that half of each update goes to the shared weights


@dataclass(frozen=True)
class _SharingLayout(AroundLayout):
    own: float  # multiplies an action's own features

    def compile(self) -> EncoderCode:
        code = feature_code(self.inner)
        n_actions = self.n_actions
        n_parts = self.inner.n_actions
        own = self.own
        inner_entry = code.entry
        inner_count = code.n_active
        inner_values = code.action_values

        @inline
        def entry(tables: Tables, visit: Record, action: int, k: int) -> tuple[int, float]:
            index, value = inner_entry(tables, visit, n_actions if k & 1 else np.int64(action), k >> 1)
            return index, value * (_SHARED if k & 1 else own)

        @inline
        def action_values(tables: Tables, visit: Record, weights: np.ndarray, q: Scratch) -> None:
            parts = scratch(n_parts)
            inner_values(tables, visit, weights, parts)
            for action in range(n_actions):
                q[action] = own * parts[action] + _SHARED * parts[n_actions]

        return EncoderCode(code.encode, entry, inline(lambda visit: 2 * inner_count(visit)), None, action_values)


class SharingEncoder(AroundEncoder):
    """`inner` has one action too many, whose weights are the shared ones. The norm of φ stays `inner`'s."""

    def __init__(self, inner: Encoder, n_heads: int) -> None:
        layout, self._n_heads = inner.layout, n_heads
        self._own = math.sqrt(n_heads * (1 - _SHARED**2))  # φ is the mean of the heads' features
        super().__init__(
            inner,
            _SharingLayout(layout.n_actions - 1, layout.width, 2 * layout.n_active, layout.scale, layout, self._own),
        )

    def with_arguments(self, n_actions: int, **changes: np.ndarray) -> SharingEncoder:
        return SharingEncoder(self.inner.with_arguments(n_actions + 1, **changes), self._n_heads)

    def folded(self, weights: np.ndarray) -> tuple[Encoder, np.ndarray]:
        """An encoder that shares nothing, and the weights with which it gives the same values."""
        parts = weights.reshape(-1, self.inner.layout.n_actions)
        return self.inner.with_arguments(self.layout.n_actions), (
            self._own * parts[:, :-1] + _SHARED * parts[:, -1:]
        ).ravel()

    def flat(self, value: float) -> np.ndarray | None:
        return self.inner.flat(value / (self._own + _SHARED))

    def describe(self) -> str:
        return f"{self.inner.describe()}, some shared by all actions"


def unshared(linear: LinearQ) -> LinearQ:
    """The same features, with no weights that the actions share."""
    if not isinstance(linear.encoder, SharingEncoder):
        return linear
    return LinearQ(linear.reader, linear.encoder.inner.with_arguments(linear.layout.n_actions), linear.heads)
