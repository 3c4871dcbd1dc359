"""Weights that all actions share, beside each one's own.

With them, what is learnt about a state by one action raises or lowers the others too. Without, the many actions
that were not tried keep stale values, and the greedy policy follows those.

Where an action is one of many combinations, it also shares weights with each other action that has the same level
in one of its `dimensions`. And the levels of a quantity may share weights with their neighbours.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from gq_agent.compiler.intrinsics import Scratch, scratch
from gq_agent.compiler.jit import Record, inline
from gq_agent.features.basis import Basis
from gq_agent.features.encoder import Encoder, EncoderCode, Layout, Tables, feature_code
from gq_agent.features.state_values import AroundEncoder, AroundLayout
from gq_agent.spaces.actions import Actions

_SHARED = math.sqrt(0.5)  # so that half of each update goes to the shared weights


def _level_shares(n_levels: int, n_bumps: int) -> tuple[np.ndarray, np.ndarray]:
    """The blocks that each level uses, and its share of each. Bumps are the pieces of a quadratic spline."""
    if not n_bumps:
        return np.arange(n_levels)[:, None], np.ones((n_levels, 1))
    if n_levels <= n_bumps:
        return np.arange(n_levels)[:, None].repeat(3, axis=1), np.tile([1.0, 0.0, 0.0], (n_levels, 1))
    places = np.linspace(0, n_bumps - 2, n_levels)
    firsts = np.minimum(places.astype(int), n_bumps - 3)
    past = places - firsts
    falling, rising = (1 - past) ** 2 / 2, past**2 / 2
    return firsts[:, None] + np.arange(3), np.column_stack([falling, 1 - falling - rising, rising])


@dataclass(frozen=True)
class Sharing:
    """Which blocks of weights each choice uses. The blocks are: the choices' own, the shared one, each dimension's."""

    heads: tuple[int, ...]
    dimensions: tuple[int, ...] = ()  # the numbers of levels that one head combines, if they have blocks too
    n_bumps: int = 0  # if levels are ordered: the blocks that span a dimension's range
    may_jump: bool = False  # whether each level has a block beside those, so that values need not be smooth

    @classmethod
    def of(cls, actions: Actions, n_bumps: int = 0) -> Sharing:
        """Whole numbers often have a limit beside the best one. A combination has a block of its own already."""
        may_jump = n_bumps > 0 and not (actions.continuous or actions.dimensions)
        return cls(actions.heads, actions.dimensions, n_bumps, may_jump)

    @functools.cached_property
    def table(self) -> tuple[np.ndarray, np.ndarray]:
        """A row for each choice: its blocks, and what multiplies the features of each."""
        own_size = math.sqrt(len(self.heads) * (1 - _SHARED**2))  # φ is the mean of the heads' features
        level_size = own_size * _SHARED / math.sqrt(len(self.dimensions) or 1)  # they take half of the own share
        own_blocks, own_shares, n_blocks = [], [], 0
        for n_choices in self.heads:
            blocks, shares = _level_shares(n_choices, 0 if self.dimensions else self.n_bumps)
            if self.may_jump:
                blocks = np.column_stack([blocks, blocks.max() + 1 + np.arange(n_choices)])
                shares = _SHARED * np.column_stack([shares, np.ones(n_choices)])
            own_blocks.append(n_blocks + blocks)
            own_shares.append(shares * (own_size * _SHARED if self.dimensions else own_size))
            n_blocks += blocks.max() + 1
        count = sum(self.heads)
        all_blocks = [np.vstack(own_blocks), np.full((count, 1), n_blocks)]
        all_shares = [np.vstack(own_shares), np.full((count, 1), _SHARED)]
        for number, n_levels in enumerate(self.dimensions):
            levels = np.unravel_index(np.arange(count), self.dimensions)[number]
            blocks, shares = _level_shares(n_levels, self.n_bumps)
            all_blocks.append(all_blocks[-1].max() + 1 + blocks[levels])
            all_shares.append(level_size * shares[levels])
        return np.hstack(all_blocks), np.hstack(all_shares)

    @property
    def n_blocks(self) -> int:
        return int(self.table[0].max()) + 1

    def around(self, inner: Layout) -> Layout:
        """`inner` has an action for each block."""
        n_active = self.table[0].shape[1] * inner.n_active
        return _SharingLayout(sum(self.heads), inner.width, n_active, inner.scale, inner, self)


@dataclass(frozen=True)
class _SharingLayout(AroundLayout):
    sharing: Sharing

    def compile(self) -> EncoderCode:
        code = feature_code(self.inner)
        n_actions = self.n_actions
        n_blocks = self.inner.n_actions
        blocks, shares = self.sharing.table
        blocks, n_used = blocks.astype(np.uint32), blocks.shape[1]
        shares_differ = self.sharing.n_bumps > 0  # else the first row serves all, and the compiler folds it in
        inner_entry = code.entry
        inner_count = code.n_active
        inner_values = code.action_values

        @inline
        def entry(tables: Tables, visit: Record, action: int, k: int) -> tuple[int, float]:
            feature, part = divmod(np.uint32(k), np.uint32(n_used))
            index, value = inner_entry(tables, visit, blocks[np.uint32(action), part], np.int64(feature))
            return index, value * shares[np.uint32(action if shares_differ else 0), part]

        @inline
        def action_values(tables: Tables, visit: Record, weights: np.ndarray, q: Scratch) -> None:
            by_block = scratch(n_blocks)
            inner_values(tables, visit, weights, by_block)
            for action in range(n_actions):
                value = 0.0
                for part in range(n_used):
                    value += shares[action if shares_differ else 0, part] * by_block[blocks[action, part]]
                q[action] = value

        return EncoderCode(code.encode, entry, inline(lambda visit: n_used * inner_count(visit)), None, action_values)


class SharingEncoder(AroundEncoder):
    """`inner` has an action for each of the blocks. The norm of φ stays within `inner`'s."""

    def __init__(self, inner: Encoder, sharing: Sharing) -> None:
        self.sharing = sharing
        super().__init__(inner, sharing.around(inner.layout))

    def with_arguments(self, n_actions: int, **changes: np.ndarray) -> SharingEncoder:
        sharing = self.sharing if n_actions == self.layout.n_actions else Sharing((n_actions,))
        return SharingEncoder(self.inner.with_arguments(sharing.n_blocks, **changes), sharing)

    def folded(self, weights: np.ndarray) -> tuple[Encoder, np.ndarray]:
        """An encoder that shares nothing, and the weights with which it gives the same values."""
        by_block, (blocks, shares) = weights.reshape(-1, self.sharing.n_blocks), self.sharing.table
        summed = sum(shares[:, part] * by_block[:, blocks[:, part]] for part in range(blocks.shape[1]))
        return self.inner.with_arguments(self.layout.n_actions), np.ravel(summed)

    def add_to_values(self, weights: np.ndarray, amount: float) -> bool:
        return self.inner.add_to_values(weights, amount / sum(self.sharing.table[1][0]))

    def describe(self) -> str:
        return f"{self.inner.describe()}, some shared by all actions"


def unshared(basis: Basis) -> Basis:
    """The same features, with no weights that the actions share."""
    if not isinstance(basis.encoder, SharingEncoder):
        return basis
    return Basis(basis.reader, basis.encoder.inner.with_arguments(basis.layout.n_actions), basis.heads)
