"""What every feature map becomes once it has met an environment's spaces."""

import functools
import hashlib
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from gq_agent.compiler.intrinsics import Scratch
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.compiler.simd import load, plus, store, times
from gq_agent.features.bounds import Reach
from gq_agent.support import checks, limits
from gq_agent.support.aliases import Native
from gq_agent.support.fingerprint import is_ours

type Tables = tuple[np.ndarray, ...]  # what an encoder's compiled code looks things up in


class EncoderCode(NamedTuple):
    """A *visit* is a record that holds one observation's row, with room for its features."""

    encode: Compiled  # (tables, visit): fills the visit from its row; False if the row is no valid observation
    entry: Compiled  # (tables, visit, action, k): the weight index and value of φ(s,a)'s k-th active feature
    n_active: Compiled | None = None  # (visit): how many features are active, where that varies
    dot: Compiled | None = None  # as in `FeatureCode`, where the encoder knows a faster way than by entries
    action_values: Compiled | None = None  # likewise


@dataclass(frozen=True)
class Layout:
    """The compile-time constants of an encoder."""

    n_actions: int
    width: int  # values in an observation's row
    n_active: int  # the most features that are active at once
    scale: float  # multiplies every entry of φ

    @property
    def room(self) -> tuple[int, int]:
        """How many indices and values a visit must hold."""
        return 1, 1

    @property
    def adjacent_actions(self) -> bool:
        """Whether action a's k-th feature is always action 0's, with a added to its index."""
        return False

    @property
    def n_weights_if_few(self) -> int:
        """The number of weights, where the compiler gains by knowing it; else 0."""
        return 0

    @property
    def norm_known(self) -> bool:
        """Whether the encoder's `largest_norm` is sure. If not, learning watches ‖φ‖."""
        return True

    def for_vector_lanes(self) -> Layout | None:
        """A layout that reads the same tables and gives the same φ, for runs in vector lanes; if there is one."""
        return None

    def compile(self) -> EncoderCode:
        raise NotImplementedError


@functools.cache
def visit_type(layout: Layout, row_width: int, n_heads: int = 1) -> np.dtype:
    indices, values = layout.room
    fields = [("row", "f8", row_width), ("value", "f8", values), ("index", "u4", indices), ("action", "u4", n_heads)]
    return np.dtype([(name, kind, (size,)) for name, kind, size in fields], align=True)


class Encoder:
    """A layout, and the tables that its compiled code reads. A subclass with a `kind` of its own can be saved."""

    kinds: ClassVar[dict[str, type[Encoder]]] = {}
    kind: ClassVar[str]
    largest_norm = 1.0  # of φ
    aggregating = False  # each φ picks one weight, as in a table
    wide = False  # whether it has so many features that each is seen rarely
    finds_objects = False  # in a grid
    reach: Reach | None = None  # what was known of the observations at first, if the features may follow them

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            taken = cls.kinds.get(cls.kind)
            if taken and is_ours(taken):
                raise ValueError(f"The kind {cls.kind!r} is a built-in encoder's. Choose another.")
            cls.kinds[cls.kind] = cls

    def __init__(self, layout: Layout, n_weights: int, tables: Tables, **arguments: np.ndarray) -> None:
        checks.within_limit("weights", n_weights, limits.WEIGHTS, "Use coarser features.")
        self.layout, self.n_weights, self.tables = layout, n_weights, tables
        self.arguments = arguments  # what the subclass's constructor needs, besides n_actions

    def with_arguments(self, n_actions: int, **changes: np.ndarray) -> Self:
        """An encoder like this one, for a number of actions."""
        return type(self)(n_actions=n_actions, **self.arguments | changes)  # type: ignore[arg-type]

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.kind.encode())
        for name in sorted(self.arguments):
            digest.update(np.ascontiguousarray(self.arguments[name], np.float64).data)
        return digest.hexdigest()[:16]

    def add_to_values(self, weights: np.ndarray, amount: float) -> bool:
        """Add the same to every Q, in place. False, with nothing done, if the features are not known to be able to."""
        if self.aggregating:
            weights += amount / self.largest_norm
        return self.aggregating

    @property
    def can_shift(self) -> bool:
        return self.add_to_values(np.zeros(0), 0.0)

    def flat(self, value: float) -> np.ndarray | None:
        """Weights for which Q is `value` everywhere, if the features are known to have any."""
        weights = np.zeros(self.n_weights)
        return weights if self.add_to_values(weights, value) else None

    def suited_to(self, rows: np.ndarray, movable: np.ndarray) -> dict[str, np.ndarray]:
        """Arguments, other than bounds, that suit these observations and leave the layout and the size as they are.

        Only the `movable` columns are open to review.
        """
        return {}

    def by_feature(self, weights: np.ndarray) -> np.ndarray | None:
        """A (features, actions) view of the weights, if each action has its own for the same features of the state."""
        return weights.reshape(self.layout.n_actions, -1).T

    def describe(self) -> str:
        raise NotImplementedError


class PartitionsEncoder(Encoder):
    """Each of its tilings or trees has one active cell, whose weights for all actions lie side by side."""

    def add_to_values(self, weights: np.ndarray, amount: float) -> bool:
        weights += amount * self.layout.scale
        return True

    def by_feature(self, weights: np.ndarray) -> np.ndarray:
        return weights.reshape(-1, self.layout.n_actions)


class FeatureCode(NamedTuple):
    encode: Compiled
    entry: Compiled
    n_active: Compiled
    dot: Compiled  # (tables, visit, action, weights): weights · φ(s,a)
    add: Compiled  # (tables, visit, action, weights, amount): weights += amount · φ(s,a)
    action_values: Compiled  # (tables, visit, weights, q)


@once
def feature_code(layout: Layout) -> FeatureCode:
    """Linear algebra on φ, in time proportional to its active features."""
    own = layout.compile()
    n_actions = layout.n_actions
    n_active = layout.n_active
    scale = layout.scale
    entry, count = own.entry, own.n_active or inline(lambda visit: n_active)
    all_at_once = layout.adjacent_actions and (4 if own.n_active is None else 2) <= n_actions <= 64

    @inline
    def dot_by_entries(tables: Tables, visit: Record, action: int, weights: np.ndarray) -> float:
        even = odd = -0.0  # two sums halve the chain of dependent additions
        size = count(visit)
        for k in range(size // 2):
            index, value = entry(tables, visit, action, 2 * k)
            even += weights[index] * value
            index, value = entry(tables, visit, action, 2 * k + 1)
            odd += weights[index] * value
        if size % 2:
            index, value = entry(tables, visit, action, size - 1)
            even += weights[index] * value
        return (even + odd) * scale

    dot = own.dot or dot_by_entries

    @inline
    def add(tables: Tables, visit: Record, action: int, weights: np.ndarray, amount: float) -> None:
        amount *= scale
        for k in range(count(visit)):
            index, value = entry(tables, visit, action, k)
            weights[index] += amount * value

    @inline
    def values_one_by_one(tables: Tables, visit: Record, weights: np.ndarray, q: Scratch) -> None:
        for action in range(n_actions):
            q[action] = dot(tables, visit, action, weights)

    @inline
    def terms(tables: Tables, visit: Record, k: int, weights: np.ndarray) -> Native:
        index, value = entry(tables, visit, 0, k)
        return times(load(weights, index, n_actions), value)

    @inline
    def values_at_once(tables: Tables, visit: Record, weights: np.ndarray, q: Scratch) -> None:
        """The sums of `dot`, in the same order, with a lane for each action. At least one feature is active."""
        size, even = count(visit), terms(tables, visit, 0, weights)
        if size > 1:
            odd = terms(tables, visit, 1, weights)
            for k in range(1, size // 2):
                even = plus(even, terms(tables, visit, 2 * k, weights))
                odd = plus(odd, terms(tables, visit, 2 * k + 1, weights))
            if size % 2:
                even = plus(even, terms(tables, visit, size - 1, weights))
            even = plus(even, odd)
        store(q, 0, times(even, scale))

    action_values = own.action_values or (values_at_once if all_at_once and n_active > 1 else values_one_by_one)
    return FeatureCode(own.encode, entry, count, dot, add, action_values)
