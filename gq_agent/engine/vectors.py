"""What a rule's `Vector` and `Direction` are in compiled code. See `rules/rule.py` for what each method means.

They are named tuples of a few pointers, which the compiler dissolves. Each direction knows how to take a dot
product with an array, and how to add itself to one of a question's vectors.
"""

import math
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.intrinsics import Scratch, scratch
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.compiler.methods import with_methods
from gq_agent.compiler.simd import load, plus, store, times
from gq_agent.engine.question import OVERFLOW, Context, ContextSpec, Question
from gq_agent.engine.rare_paths import rare_path_code
from gq_agent.engine.step_sizes import own_share
from gq_agent.features.encoder import Layout, feature_code
from gq_agent.support.aliases import Native

_SMALLEST_SCALE = 1e-150
_SUMS = 32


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


class ValueCode(NamedTuple):
    write_values: Compiled  # (context, question, visit, q): θ's action values, with −∞ for a masked action
    apply_mask: Compiled  # (visit, q): writes that −∞
    write_taken: Compiled  # as `write_values`, but only for the action that the visit holds


@once
def _value_code(layout: Layout, n_heads: int, masked: bool) -> ValueCode:
    n_actions, mask_start = layout.n_actions, layout.width
    action_values, dot = feature_code(layout).action_values, feature_code(layout).dot

    @inline
    def apply_mask(visit: Record, q: Scratch) -> None:
        if masked:
            for action in range(n_actions):
                q[action] = q[action] if visit.row[mask_start + action] else -math.inf

    @inline
    def write_values(context: Context, question: Question, visit: Record, q: Scratch) -> None:
        action_values(context.tables, visit, question.vectors[0], q)
        apply_mask(visit, q)

    @inline
    def write_taken(context: Context, question: Question, visit: Record, q: Scratch) -> None:
        for head in range(n_heads):
            q[visit.action[head]] = dot(context.tables, visit, visit.action[head], question.vectors[0])

    return ValueCode(write_values, apply_mask, write_taken)


def value_code(spec: ContextSpec) -> ValueCode:
    return _value_code(spec.layout, len(spec.heads), spec.row.masked)


class DirectionTypes(NamedTuple):
    features: type
    mixture: type


def direction_types(spec: ContextSpec) -> DirectionTypes:
    return _direction_types(spec.layout, len(spec.heads), not spec.unaided)


@once
def _direction_types(layout: Layout, n_heads: int, may_step: bool) -> DirectionTypes:
    n_actions, scale = layout.n_actions, layout.scale
    head_share, unit = 1 / n_heads, layout.scale / n_heads
    _, entry_of, count, dot, plain_add, _ = feature_code(layout)

    @inline
    def add(context: Context, visit: Record, action: int, question: Question, number: int, amount: float) -> None:
        weights = question.vectors[number]
        if may_step and question.status.settings.stepped[number]:
            for k in range(count(visit)):
                index, value = entry_of(context.tables, visit, action, k)
                weights[index] += amount * scale * value * own_share(question.usage, index)
        else:
            plain_add(context.tables, visit, action, weights, amount)

    @with_methods
    class Features(NamedTuple):
        """φ(s,a), for a visit and the action that it holds."""

        context: Context
        visit: int  # its number

        def dot_array(self, weights: np.ndarray) -> float:
            visit, total = self.context.visits[self.visit], -0.0
            for head in range(n_heads):
                total += dot(self.context.tables, visit, visit.action[head], weights)
            return total * head_share

        def add_to_vector(self, question: Question, number: int, amount: float) -> None:
            visit = self.context.visits[self.visit]
            for head in range(n_heads):
                action: Native = np.int64(visit.action[head])  # as a mixture's is, so that `add` is compiled once
                add(self.context, visit, action, question, number, amount * head_share)

        def size(self) -> int:
            return n_heads * count(self.context.visits[self.visit])

        def entry(self, k: int) -> tuple[int, float]:
            return self.unchecked_entry(_checked(k, self.size()))

        def unchecked_entry(self, k: int) -> tuple[int, float]:
            visit = self.context.visits[self.visit]
            index, value = entry_of(self.context.tables, visit, visit.action[k % n_heads], k // n_heads)
            return index, value * unit

    @with_methods
    class Mixture(NamedTuple):
        """Σₐ sharesₐ φ(s,a)."""

        context: Context
        visit: int  # its number
        shares: Scratch

        def dot_array(self, weights: np.ndarray) -> float:
            visit, total = self.context.visits[self.visit], 0.0
            for action in range(n_actions):
                if self.shares[action] != 0.0:
                    total += self.shares[action] * dot(self.context.tables, visit, action, weights)
            return total

        def add_to_vector(self, question: Question, number: int, amount: float) -> None:
            visit = self.context.visits[self.visit]
            for action in range(n_actions):
                if self.shares[action] != 0.0:
                    add(self.context, visit, action, question, number, amount * self.shares[action])

    return DirectionTypes(Features, Mixture)


def vector_type(spec: ContextSpec, may_be_scaled: bool) -> type:
    return _vector_type(spec.layout, spec.in_lanes, not spec.unaided, may_be_scaled)


@once
def _vector_type(layout: Layout, in_lanes: bool, may_step: bool, may_be_scaled: bool) -> type:
    n_actions, known_size = layout.n_actions, layout.n_weights_if_few
    action_values = feature_code(layout).action_values
    dot_all = _short_dot(known_size) if known_size else _long_dot
    takes_rare_path = rare_path_code(in_lanes)

    @with_methods
    class Sum(NamedTuple):
        first: Native
        amount: float
        second: Native

        def dot(self, direction: Native) -> float:
            return self.first.dot(direction) + self.amount * self.second.dot(direction)

        def write_values(self, context: Context, visit: Record, q: Scratch) -> None:
            other = scratch(n_actions)
            self.first.write_values(context, visit, q)
            self.second.write_values(context, visit, other)
            for action in range(n_actions):
                q[action] += self.amount * other[action]

    @with_methods
    class Vector(NamedTuple):
        question: Question
        number: int
        overflowed: Scratch  # becomes 1 where a change was refused, so that the weights stay finite

        def factor(self) -> float:
            """The vector is this times its stored array. θ is never lazy."""
            return self.question.status.scales[self.number] if may_be_scaled and self.number else 1.0

        def dot(self, direction: Native) -> float:
            return direction.dot_array(self.question.vectors[self.number]) * self.factor()

        def add(self, amount: float, direction: Native) -> None:
            if takes_rare_path(self.question.status, not abs(amount) < OVERFLOW):
                self.overflowed[0] = 1.0
            else:
                direction.add_to_vector(self.question, self.number, amount / self.factor())

        def get(self, index: int) -> float:
            stored = self.question.vectors[self.number]
            return stored[_checked(index, len(stored))] * self.factor()

        def set(self, index: int, value: float) -> None:
            stored = self.question.vectors[self.number]
            if not abs(value) < OVERFLOW:
                self.overflowed[0] = 1.0
            else:
                stored[_checked(index, len(stored))] = value / self.factor()

        def scale(self, factor: float) -> None:
            status = self.question.status
            factor *= self.factor()
            if not abs(factor) < OVERFLOW:
                self.overflowed[0] = 1.0
                return
            if may_be_scaled and status.settings.lazy[self.number]:
                keeps = abs(factor) >= _SMALLEST_SCALE
                status.scales[self.number] = factor if keeps else 1.0
                if keeps:
                    return
            stored = self.question.vectors[self.number]
            for index in range(known_size or len(stored)):
                stored[index] *= factor

        def project(self, radius: float) -> None:
            stored, factor = self.question.vectors[self.number], self.factor()
            excess = math.sqrt(dot_all(stored, stored) * factor * factor) / radius
            if excess > 1.0:
                self.scale(1.0 / excess)

        def plus(self, amount: float, other: Native) -> Native:
            return Sum(self, amount, other)

        def write_values(self, context: Context, visit: Record, q: Scratch) -> None:
            action_values(context.tables, visit, self.question.vectors[self.number], q)
            for action in range(n_actions):
                q[action] *= self.factor()

        def dot_array(self, weights: np.ndarray) -> float:
            return dot_all(self.question.vectors[self.number], weights) * self.factor()

        def add_to_vector(self, question: Question, number: int, amount: float) -> None:
            weights, stored = question.vectors[number], self.question.vectors[self.number]
            amount *= self.factor()
            for index in range(known_size or len(stored)):
                share = 1.0
                if may_step and question.status.settings.stepped[number]:
                    share = own_share(question.usage, index)
                weights[index] += amount * stored[index] * share

    return Vector
