"""Trees as features. Each tree parts the observations into leaves, and each leaf has a weight for every action.

A node looks at one column, and has a child for each of its bins. So a tiling is a tree too.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.jit import Compiled, Record, inline, kernel
from gq_agent.features.bins import INVALID, Bins, bin_of
from gq_agent.features.encoder import EncoderCode, Layout, PartitionsEncoder, Tables
from gq_agent.spaces.observations import Reader
from gq_agent.support import checks, limits

_TREES_AT_A_TIME = 32  # a forest is filled up to a multiple of this, so that few sizes are ever compiled


class Tree(NamedTuple):
    """A child is a later node's number, or ~k for leaf k. Node 0 is the root; with no nodes there is one leaf."""

    columns: np.ndarray  # that each node looks at
    children: np.ndarray  # of each node in turn
    n_leaves: int

    def leaves(self, bins: Bins, binned: np.ndarray) -> np.ndarray:
        """The leaf of each observation that `bins` has read."""
        out = np.zeros(binned.shape[1], np.min_scalar_type(self.n_leaves))
        if len(self.columns):
            _walking(out.dtype.str)(self.columns, _starts(bins.sizes[self.columns]), self.children, binned, out)
        return out

    def depth(self, bins: Bins) -> int:
        """The most nodes on the way to a leaf."""
        parents, depth = np.repeat(np.arange(len(self.columns)), bins.sizes[self.columns]), 0
        nodes = np.arange(min(len(self.columns), 1))
        while len(nodes):
            nodes, depth = self.children[np.isin(parents, nodes) & (self.children >= 0)], depth + 1
        return depth


ONE_LEAF = Tree(np.zeros(0, np.int64), np.zeros(0, np.int32), 1)


def _starts(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.cumsum(sizes, dtype=np.int64) - sizes


@inline
def _leaf(columns: np.ndarray, offsets: np.ndarray, children: np.ndarray, node: int, binned: np.ndarray) -> int:
    while node >= 0:
        at = np.uint32(node)
        node = children[np.uint64(offsets[at] + binned[np.uint32(columns[at])])]
    return ~node


@functools.cache
@kernel
def _walking(leaf_type: str) -> Compiled:
    def run(
        columns: np.ndarray, offsets: np.ndarray, children: np.ndarray, binned: np.ndarray, out: np.ndarray
    ) -> None:
        for number in range(len(out)):
            out[number] = _leaf(columns, offsets, children, 0, binned[:, number])

    return run


@kernel
def _summing() -> Compiled:
    """Tree by tree, so that each stays in the processor's cache."""

    def run(tables: Tables, binned: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
        roots, columns, offsets, children = tables[4:]
        for block in range(0, len(out), 2_048):
            for root in roots:
                for number in range(block, min(block + 2_048, len(out))):
                    leaf = np.uint32(_leaf(columns, offsets, children, root, binned[:, number]))
                    for action in range(out.shape[1]):
                        out[number, action] += weights[leaf, action]

    return run


@dataclass(frozen=True)
class _ForestLayout(Layout):
    @property
    def room(self) -> tuple[int, int]:
        return self.n_active + self.width, 1

    @property
    def adjacent_actions(self) -> bool:
        return True

    def compile(self) -> EncoderCode:
        n_actions, width, n_trees = self.n_actions, self.width, self.n_active

        @inline
        def encode(tables: Tables, visit: Record) -> bool:
            levels, starts, edges, gaps, roots, columns, offsets, children = tables
            binned, valid = visit.index[n_trees:], True
            for column in range(width):
                found = bin_of(levels, starts, edges, gaps[0], column, visit.row[column])
                binned[column] = max(found, 0)
                valid &= found != INVALID
            for tree in range(n_trees):
                visit.index[tree] = _leaf(columns, offsets, children, roots[tree], binned) * n_actions
            return valid

        @inline
        def entry(tables: Tables, visit: Record, action: int, k: int) -> tuple[int, float]:
            return np.int64(visit.index[k]) + np.int64(np.uint32(action)), 1.0  # type: ignore[return-value]

        return EncoderCode(encode, entry)


def read_bins(bins: Bins, reader: Reader, rows: np.ndarray) -> np.ndarray:
    binned = bins.apply(rows)
    if binned.min(initial=0) == INVALID:
        raise reader.invalid(rows[np.argmin(binned.min(axis=0))])
    return binned


class ForestEncoder(PartitionsEncoder):
    """Its arguments hold the `Bins`, and the fields of every `Tree` one after another."""

    kind = "forest"

    def __init__(
        self,
        n_actions: int,
        n_nodes: np.ndarray,
        n_leaves: np.ndarray,
        columns: np.ndarray,
        children: np.ndarray,
        **bins: np.ndarray,
    ) -> None:
        self.bins = Bins.checked(**bins)
        n_nodes, n_leaves, columns = (each.astype(np.int64).ravel() for each in (n_nodes, n_leaves, columns))
        checks.count("The number of trees", len(n_nodes), high=limits.DENSE_FEATURES)
        if columns.min(initial=0) < 0 or n_leaves.min() < 1 or n_nodes.min() < 0 or n_nodes.sum() != len(columns):
            raise ValueError("its trees do not fit together")
        sizes = self.bins.sizes[columns]
        children = children.astype(np.int32).reshape(sizes.sum())
        self.trees = [
            Tree(own_columns, own_children, int(count))
            for own_columns, own_children, count in zip(
                np.split(columns, np.cumsum(n_nodes)[:-1]),
                np.split(children, np.append(0, np.cumsum(sizes))[np.cumsum(n_nodes)[:-1]]),
                n_leaves,
                strict=True,
            )
        ]
        first_nodes, first_leaves = _starts(n_nodes), _starts(n_leaves)
        roots = np.where(n_nodes > 0, first_nodes, ~first_leaves)
        joined = np.concatenate(list(map(self._renumbered, self.trees, first_nodes, first_leaves, strict=True)))
        own = self.bins.levels, self.bins.starts, self.bins.edges, np.array([self.bins.gaps])
        super().__init__(
            _ForestLayout(n_actions, len(self.bins.levels), len(roots), len(roots) ** -0.5),
            int(n_leaves.sum(dtype=float)) * n_actions,
            (*own, roots, columns, _starts(sizes), joined),
            n_nodes=n_nodes,
            n_leaves=n_leaves,
            columns=columns,
            children=children,
            **bins,
        )

    def _renumbered(self, tree: Tree, first_node: int, first_leaf: int) -> np.ndarray:
        """Its children, as the whole forest numbers them. Every path must end in a leaf of its own."""
        children, parents = tree.children, np.repeat(np.arange(len(tree.columns)), self.bins.sizes[tree.columns])
        if not np.all(
            np.where(
                children < 0, ~children < tree.n_leaves, (parents < children) & (children <= len(tree.columns) - 1)
            )
        ):
            raise ValueError("its trees do not fit together")
        return np.where(children < 0, children - first_leaf, children + first_node).astype(np.int32)

    @classmethod
    def with_weights(
        cls, bins: Bins, trees: Sequence[Tree], values: Sequence[np.ndarray]
    ) -> tuple[ForestEncoder, np.ndarray]:
        """With the weights for which Q is the sum of the trees' `values`, each of shape (leaves, actions)."""
        n_actions, n_spare = values[0].shape[1], -len(trees) % _TREES_AT_A_TIME
        trees = [*trees, *[ONE_LEAF] * n_spare]
        encoder = cls(
            n_actions,
            np.array([len(tree.columns) for tree in trees]),
            np.array([tree.n_leaves for tree in trees]),
            np.concatenate([tree.columns for tree in trees]),
            np.concatenate([tree.children for tree in trees]),
            **{name: np.asarray(getattr(bins, name)) for name in ("levels", "starts", "edges", "gaps")},
        )
        return encoder, np.concatenate([*values, np.zeros((n_spare, n_actions))]).ravel() / encoder.layout.scale

    def values_by_tree(self, weights: np.ndarray) -> list[np.ndarray]:
        """Undoes `with_weights`."""
        return np.split(self.by_feature(weights) * self.layout.scale, np.cumsum(self.arguments["n_leaves"])[:-1])

    def action_values(self, binned: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """As a `Basis` gives them, but sooner for a batch, and with nothing to compile for this size of forest."""
        out = np.zeros((binned.shape[1], self.layout.n_actions))
        _summing()(self.tables, binned, self.by_feature(weights), out)
        return out * self.layout.scale

    def describe(self) -> str:
        return f"{np.count_nonzero(self.arguments['n_nodes'])} fitted trees and tilings, {self.n_weights:,} weights"
