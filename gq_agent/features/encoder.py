"""What every feature map becomes once it has met an environment's spaces."""

from __future__ import annotations

import functools
import hashlib
import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gq_agent import checks, limits
from gq_agent.core.jit import Compiled, Record, Scratch, inline, once
from gq_agent.core.simd import load, plus, store, times


class EncoderCode(NamedTuple):
    encode: Compiled  # (tables, visit): fills the visit from its row; False if the row is no valid observation
    entry: Compiled  # (tables, visit, action, k): the weight index and value of φ(s,a)'s k-th active feature
    dot: Compiled = None  # (tables, visit, action, weights), where the encoder knows a faster way than by entries


@dataclass(frozen=True)
class Layout:
    """The compile-time constants of an encoder."""

    n_actions: int
    width: int  # values in an observation's row
    n_active: int
    scale: float  # multiplies every entry of φ

    @property
    def room(self) -> tuple[int, int]:
        """How many indices and values a visit must hold."""
        return 1, 1

    @property
    def adjacent_actions(self) -> bool:
        """Whether action a's k-th feature is always action 0's, with a added to its index."""
        return False

    def compile(self) -> EncoderCode:
        raise NotImplementedError


class Encoder:
    """A layout, and the tables that its compiled code reads."""

    kinds: ClassVar[dict[str, type[Encoder]]] = {}
    kind: ClassVar[str]
    largest_norm = 1.0  # of φ
    aggregating = False  # each φ picks one weight, as in a table, so that Q-learning cannot diverge

    def __init_subclass__(cls) -> None:
        cls.kinds[cls.kind] = cls

    def __init__(self, layout: Layout, n_weights: int, tables: tuple[np.ndarray, ...], **arguments: Any) -> None:
        checks.within_limit("weights", n_weights, limits.WEIGHTS, "Use coarser features.")
        self.layout, self.n_weights, self.tables = layout, n_weights, tables
        self.arguments = arguments  # what the subclass's constructor needs, besides n_actions

    @classmethod
    def rebuild(cls, n_actions: int, arguments: dict[str, Any]) -> Self:
        return cls(n_actions=n_actions, **arguments)

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.kind.encode())
        for name in sorted(self.arguments):
            digest.update(np.ascontiguousarray(self.arguments[name], np.float64).data)
        return digest.hexdigest()[:16]

    def flat(self, value: float) -> np.ndarray | None:
        """Weights for which Q is `value` everywhere, if the features are known to have any."""
        return np.full(self.n_weights, value / self.largest_norm) if self.aggregating else None

    def describe(self) -> str:
        raise NotImplementedError


class FeatureCode(NamedTuple):
    encode: Compiled
    entry: Compiled
    dot: Compiled  # (tables, visit, action, weights): weights · φ(s,a)
    add: Compiled  # (tables, visit, action, weights, amount): weights += amount · φ(s,a)
    action_values: Compiled  # (tables, visit, weights, q)


@once
def feature_code(layout: Layout, masked: bool = False) -> FeatureCode:
    """Linear algebra on φ, in time proportional to its active features."""
    encode, entry, own_dot = layout.compile()
    n_actions, n_active, scale, mask_start = layout.n_actions, layout.n_active, layout.scale, layout.width
    all_at_once = layout.adjacent_actions and n_active % 2 == 0 and 4 <= n_actions <= 64

    @inline
    def dot_by_entries(tables: Any, visit: Record, action: int, weights: np.ndarray) -> float:
        even = odd = -0.0  # two sums halve the chain of dependent additions
        for k in range(n_active // 2):
            index, value = entry(tables, visit, action, 2 * k)
            even += weights[index] * value
            index, value = entry(tables, visit, action, 2 * k + 1)
            odd += weights[index] * value
        if n_active % 2:
            index, value = entry(tables, visit, action, n_active - 1)
            even += weights[index] * value
        return (even + odd) * scale

    dot = own_dot or dot_by_entries

    @inline
    def add(tables: Any, visit: Record, action: int, weights: np.ndarray, amount: float) -> None:
        amount *= scale
        for k in range(n_active):
            index, value = entry(tables, visit, action, k)
            weights[index] += amount * value

    @inline
    def terms(tables: Any, visit: Record, k: int, weights: np.ndarray) -> Any:
        index, value = entry(tables, visit, 0, k)
        return times(load(weights, index, n_actions), value)

    @inline
    def action_values(tables: Any, visit: Record, weights: np.ndarray, q: Scratch) -> None:
        if all_at_once:  # the sums of `dot`, in the same order, with a lane for each action
            even, odd = terms(tables, visit, 0, weights), terms(tables, visit, 1, weights)
            for k in range(1, n_active // 2):
                even = plus(even, terms(tables, visit, 2 * k, weights))
                odd = plus(odd, terms(tables, visit, 2 * k + 1, weights))
            store(q, 0, times(plus(even, odd), scale))
        else:
            for action in range(n_actions):
                q[action] = dot(tables, visit, action, weights)
        if masked:
            for action in range(n_actions):
                q[action] = q[action] if visit.row[mask_start + action] else -math.inf

    return FeatureCode(encode, entry, dot, add, action_values)
