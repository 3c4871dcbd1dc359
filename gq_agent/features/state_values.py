"""Features of the state alone, for rules that learn V(s)."""

from dataclasses import dataclass, replace

import numpy as np

from gq_agent.compiler.jit import Record, inline
from gq_agent.features.encoder import Encoder, EncoderCode, Layout, Tables, feature_code


@dataclass(frozen=True)
class AroundLayout(Layout):
    """A layout that reads its visits by another."""

    inner: Layout

    @property
    def room(self) -> tuple[int, int]:
        return self.inner.room

    @property
    def norm_known(self) -> bool:
        return self.inner.norm_known


class AroundEncoder(Encoder):
    """An encoder that is made from another, whose arguments, bounds and kind it is saved by."""

    def __init__(self, inner: Encoder, layout: Layout) -> None:
        super().__init__(layout, inner.n_weights, inner.tables, **inner.arguments)
        self.inner = inner
        self.largest_norm = inner.largest_norm
        self.reach = inner.reach
        self.wide = inner.wide
        self.finds_objects = inner.finds_objects

    def suited_to(self, rows: np.ndarray, movable: np.ndarray) -> dict[str, np.ndarray]:
        return self.inner.suited_to(rows, movable)

    def add_to_values(self, weights: np.ndarray, amount: float) -> bool:
        return self.inner.add_to_values(weights, amount)

    def by_feature(self, weights: np.ndarray) -> np.ndarray | None:
        return None

    @property
    def fingerprint(self) -> str:
        return self.inner.fingerprint


@dataclass(frozen=True)
class _StateLayout(AroundLayout):
    @property
    def n_weights_if_few(self) -> int:
        return self.inner.n_weights_if_few

    def for_vector_lanes(self) -> Layout | None:
        inner = self.inner.for_vector_lanes()
        return inner and replace(self, inner=inner)

    def compile(self) -> EncoderCode:
        code = feature_code(self.inner)
        inner_entry, inner_dot = code.entry, code.dot

        @inline
        def entry(tables: Tables, visit: Record, action: int, k: int) -> tuple[int, float]:
            return inner_entry(tables, visit, 0, k)

        @inline
        def dot(tables: Tables, visit: Record, action: int, weights: np.ndarray) -> float:
            return inner_dot(tables, visit, 0, weights)

        return EncoderCode(code.encode, entry, code.n_active, dot)


class StateEncoder(AroundEncoder):
    """φ(s,a) = x(s) for every action, where x is `inner`, an encoder for one action."""

    def __init__(self, inner: Encoder, n_actions: int) -> None:
        layout = inner.layout
        super().__init__(inner, _StateLayout(n_actions, layout.width, layout.n_active, layout.scale, layout))
        self.aggregating = inner.aggregating

    def with_arguments(self, n_actions: int, **changes: np.ndarray) -> StateEncoder:
        return StateEncoder(self.inner.with_arguments(1, **changes), n_actions)

    def describe(self) -> str:
        return self.inner.describe()
