"""What a rule's `Vector` and `Direction` are in compiled code. See `rules/rule.py` for what each method means.

They are named tuples of a few pointers, which the compiler dissolves. Each direction knows how to take a dot
product with an array, and how to add itself to one: `stepped`, with each weight's own step size.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.intrinsics import Scratch, scratch
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.compiler.methods import with_methods
from gq_agent.compiler.simd import load, plus, store, times
from gq_agent.engine.detours import detour_code
from gq_agent.engine.step_sizes import own_share
from gq_agent.engine.workspace import OVERFLOW, Spec, Workspace
from gq_agent.features.encoder import Layout, feature_code
from gq_agent.support.aliases import Native

_SMALLEST_SCALE = 1e-150
_SUMS = 32


class VectorTypes(NamedTuple):
    features: type
    mixture: type
    vector: type
    novelty: type


@inline
def _long_dot(first: np.ndarray, second: np.ndarray) -> float:
    """Many running sums, so that no addition waits for the last."""
    sums, whole, total = scratch(_SUMS), len(first) - len(first) % _SUMS, 0.0
    for lane in range(_SUMS):
        sums[lane] = 0.0
    for start in range(0, whole, _SUMS):
        store(sums, 0, plus(load(sums, 0, _SUMS), times(load(first, start, _SUMS), load(second, start, _SUMS))))
    for lane in range(_SUMS):
        total += sums[lane]
    for index in range(whole, len(first)):
        total += first[index] * second[index]
    return total


@inline
def _checked(index: int, size: int) -> int:
    if not 0 <= index < size:
        raise IndexError("A rule asked for a weight or a feature that its vectors do not have")
    return index


@once
def _short_dot(size: int) -> Compiled:
    @inline
    def dot(first: np.ndarray, second: np.ndarray) -> float:
        total = 0.0
        for index in range(size):
            total += first[index] * second[index]
        return total

    return dot


@once
def value_writer(spec: Spec) -> Compiled:
    """(weights, visit, q): writes the action values, with −∞ for a masked action."""
    n_actions = spec.layout.n_actions
    masked = spec.masked
    mask_start = spec.row.n_values

    @inline
    def write_values(weights: Native, visit: Record, q: Scratch) -> None:
        weights.write_values(visit, q)
        if masked:
            for action in range(n_actions):
                q[action] = q[action] if visit.row[mask_start + action] else -math.inf

    return write_values


@once
def _feature_adder(layout: Layout, own_steps: bool) -> Compiled:
    code, scale = feature_code(layout), layout.scale
    plain_add, entry, count = code.add, code.entry, code.n_active

    @inline
    def add(work: Workspace, visit: Record, action: int, weights: np.ndarray, amount: float, stepped: bool) -> None:
        if own_steps and stepped:
            for k in range(count(visit)):
                index, value = entry(work.tables, visit, action, k)
                weights[index] += amount * scale * value * own_share(work.usage, index)
        else:
            plain_add(work.tables, visit, action, weights, amount)

    return add


def vector_types(spec: Spec) -> VectorTypes:
    stepped = tuple(spec.own_steps and name in spec.rule.stepped for name in spec.rule.vectors)
    return _vector_types(spec.layout, len(spec.heads), spec.lazy, stepped, spec.in_lanes)


@once
def _vector_types(
    layout: Layout, n_heads: int, lazy: tuple[bool, ...], is_stepped: tuple[bool, ...], in_lanes: bool
) -> VectorTypes:
    code, n_actions, head_share = feature_code(layout), layout.n_actions, 1 / n_heads
    own_steps, unit = any(is_stepped), layout.scale / n_heads
    dot = code.dot
    add = _feature_adder(layout, own_steps)
    entry_of, count = code.entry, code.n_active
    action_values = code.action_values
    any_lazy = any(lazy)
    known_size, detour = layout.n_weights_if_few, detour_code(in_lanes)
    dot_all = _short_dot(known_size) if known_size else _long_dot

    @with_methods
    class Features(NamedTuple):
        """φ(s,a), for a visit and the action that it holds."""

        work: Workspace
        visit: int  # its number

        def dot_array(self, weights: np.ndarray) -> float:
            visit, total = self.work.visits[self.visit], -0.0
            for head in range(n_heads):
                total += dot(self.work.tables, visit, visit.action[head], weights)
            return total * head_share

        def add_to_array(self, weights: np.ndarray, amount: float, stepped: bool) -> None:
            visit = self.work.visits[self.visit]
            for head in range(n_heads):
                add(self.work, visit, visit.action[head], weights, amount * head_share, stepped)

        def size(self) -> int:
            return n_heads * count(self.work.visits[self.visit])

        def entry(self, k: int) -> tuple[int, float]:
            return self.unchecked_entry(_checked(k, self.size()))

        def unchecked_entry(self, k: int) -> tuple[int, float]:
            visit = self.work.visits[self.visit]
            index, value = entry_of(self.work.tables, visit, visit.action[k % n_heads], k // n_heads)
            return index, value * unit

    @with_methods
    class Mixture(NamedTuple):
        """Σₐ sharesₐ φ(s,a)."""

        work: Workspace
        visit: int  # its number
        shares: Scratch

        def dot_array(self, weights: np.ndarray) -> float:
            total = 0.0
            for action in range(n_actions):
                if self.shares[action] != 0.0:
                    total += self.shares[action] * dot(self.work.tables, self.work.visits[self.visit], action, weights)
            return total

        def add_to_array(self, weights: np.ndarray, amount: float, stepped: bool) -> None:
            for action in range(n_actions):
                if self.shares[action] != 0.0:
                    add(self.work, self.work.visits[self.visit], action, weights, amount * self.shares[action], stepped)

    @with_methods
    class Sum(NamedTuple):
        first: Native
        amount: float
        second: Native

        def dot(self, direction: Native) -> float:
            return self.first.dot(direction) + self.amount * self.second.dot(direction)

        def write_values(self, visit: Record, q: Scratch) -> None:
            other = scratch(n_actions)
            self.first.write_values(visit, q)
            self.second.write_values(visit, other)
            for action in range(n_actions):
                q[action] += self.amount * other[action]

    @with_methods
    class Vector(NamedTuple):
        work: Workspace
        number: int
        overflowed: Scratch  # becomes 1 where a change was refused, so that the weights stay finite

        def factor(self) -> float:
            """The vector is this times its stored array."""
            return self.work.status[0].scales[self.number] if any_lazy and lazy[self.number] else 1.0

        def dot(self, direction: Native) -> float:
            return direction.dot_array(self.work.vectors[self.number]) * self.factor()

        def add(self, amount: float, direction: Native) -> None:
            if detour(self.work.status[0], not abs(amount) < OVERFLOW):
                self.overflowed[0] = 1.0
            else:
                stepped = own_steps and is_stepped[self.number]
                direction.add_to_array(self.work.vectors[self.number], amount / self.factor(), stepped)

        def get(self, index: int) -> float:
            return self.work.vectors[self.number, _checked(index, self.work.vectors.shape[1])] * self.factor()

        def set(self, index: int, value: float) -> None:
            if not abs(value) < OVERFLOW:
                self.overflowed[0] = 1.0
            else:
                self.work.vectors[self.number, _checked(index, self.work.vectors.shape[1])] = value / self.factor()

        def scale(self, factor: float) -> None:
            factor *= self.factor()
            if not abs(factor) < OVERFLOW:
                self.overflowed[0] = 1.0
                return
            if any_lazy and lazy[self.number]:
                keeps = abs(factor) >= _SMALLEST_SCALE
                self.work.status[0].scales[self.number] = factor if keeps else 1.0
                if keeps:
                    return
            stored = self.work.vectors[self.number]
            for index in range(known_size or len(stored)):
                stored[index] *= factor

        def plus(self, amount: float, other: Native) -> Native:
            return Sum(self, amount, other)

        def write_values(self, visit: Record, q: Scratch) -> None:
            action_values(self.work.tables, visit, self.work.vectors[self.number], q)
            for action in range(n_actions):
                q[action] *= self.factor()

        def dot_array(self, weights: np.ndarray) -> float:
            return dot_all(self.work.vectors[self.number], weights) * self.factor()

        def add_to_array(self, weights: np.ndarray, amount: float, stepped: bool) -> None:
            stored, amount = self.work.vectors[self.number], amount * self.factor()
            for index in range(known_size or len(stored)):
                share = own_share(self.work.usage, index) if own_steps and stepped else 1.0
                weights[index] += amount * stored[index] * share

    @with_methods
    class Novelty(NamedTuple):
        work: Workspace

        def write_values(self, visit: Record, q: Scratch) -> None:
            action_values(self.work.tables, visit, self.work.novelty, q)

    return VectorTypes(Features, Mixture, Vector, Novelty)
