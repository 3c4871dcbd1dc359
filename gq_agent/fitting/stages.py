"""Regression by boosting: each *stage* moves every leaf of one tree towards the mean of what is still unexplained.

Once the stages have been chosen, the fit is linear in the targets, and takes one pass over the data for each.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.jit import Compiled, kernel
from gq_agent.features.basis import Basis
from gq_agent.features.forest import ForestEncoder, Tree
from gq_agent.fitting.tally import Tally
from gq_agent.values import LinearValues


class Stage(NamedTuple):
    tree: Tree
    rate: float  # the share of the way that a leaf with much data moves
    ridge: float  # one with this many rows moves half as far

    def gains(self, counts: np.ndarray) -> np.ndarray:
        """What multiplies the sum of each leaf's errors."""
        return np.divide(self.rate, counts + self.ridge, out=np.zeros(len(counts)), where=counts > 0)


type Layer = list[Stage]
type Steps = list[np.ndarray]  # what each stage of a layer adds to each of its leaves


@functools.cache
@kernel
def _stepping(leaf_type: str) -> Compiled:
    def run(
        leaves: np.ndarray,
        states: np.ndarray,
        sums: np.ndarray,
        counts: np.ndarray,
        gains: np.ndarray,
        values: np.ndarray,
        steps: np.ndarray,
    ) -> None:
        for number in range(len(states)):
            state = np.uint32(states[number])
            steps[leaves[state]] += sums[number] - counts[number] * values[state]
        for leaf in range(len(steps)):
            steps[leaf] *= gains[leaf]
        for each in range(len(values)):
            values[each] += steps[leaves[each]]

    return run


@functools.cache
@kernel
def _counting(leaf_type: str) -> Compiled:
    def run(leaves: np.ndarray, states: np.ndarray, counts: np.ndarray, out: np.ndarray) -> None:
        for number in range(len(states)):
            out[leaves[np.uint32(states[number])]] += counts[number]

    return run


class Leaves:
    """The leaf of each state of a tally, for the trees that have been asked about."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._found: dict[int, tuple[Tree, np.ndarray]] = {}

    def of(self, tree: Tree) -> np.ndarray:
        if id(tree) not in self._found:
            self._found[id(tree)] = tree, tree.leaves(self._tally.seen.bins, self._tally.binned)
        return self._found[id(tree)][1]


class LayerFit:
    """A layer, for data that holds `counts` rows in each of `states`."""

    def __init__(self, layer: Layer, leaves: Leaves, states: np.ndarray, counts: np.ndarray) -> None:
        self._states, self._counts = states, counts
        self._leaves = [leaves.of(stage.tree) for stage in layer]
        self._gains = []
        for stage, found in zip(layer, self._leaves, strict=True):
            in_leaves = np.zeros(stage.tree.n_leaves)
            _counting(found.dtype.str)(found, states, counts, in_leaves)
            self._gains.append(stage.gains(in_leaves))

    def fit(self, sums: np.ndarray, values: np.ndarray) -> Steps:
        """Move `values`, which has a number for every state, towards targets with these sums."""
        all_steps = [np.zeros(len(gains)) for gains in self._gains]
        for leaves, gains, steps in zip(self._leaves, self._gains, all_steps, strict=True):
            _stepping(leaves.dtype.str)(leaves, self._states, sums, self._counts, gains, values, steps)
        return all_steps


def forest_values(tally: Tally, parts: Sequence[tuple[Layer, Steps, int | slice]]) -> LinearValues:
    """The sum of some layers, each with its steps and the actions that it is for."""
    trees: dict[int, tuple[Tree, np.ndarray]] = {}
    for layer, all_steps, actions in parts:
        for (tree, _, _), steps in zip(layer, all_steps, strict=True):
            _, values = trees.setdefault(id(tree), (tree, np.zeros((tree.n_leaves, tally.n_actions))))
            values.T[actions] += steps
    encoder, theta = ForestEncoder.with_weights(tally.seen.bins, *zip(*trees.values(), strict=True))
    return LinearValues(Basis(tally.seen.reader, encoder, tally.heads), theta)


def added(first: LinearValues, second: LinearValues) -> LinearValues:
    """Two forests with the same bins, as one."""
    one, other = first.basis.encoder, second.basis.encoder
    assert isinstance(one, ForestEncoder)
    assert isinstance(other, ForestEncoder)
    values = [*one.values_by_tree(first.theta), *other.values_by_tree(second.theta)]
    encoder, theta = ForestEncoder.with_weights(one.bins, [*one.trees, *other.trees], values)
    return LinearValues(Basis(first.basis.reader, encoder, first.basis.heads), theta)
