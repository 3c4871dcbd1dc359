"""One question's part of a network's update: its outputs for a batch, the rule's changes to them, and its step."""

import math
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.blas import add_product, multiply
from gq_agent.compiler.jit import Compiled, Record, inline
from gq_agent.engine.outputs import changing_code
from gq_agent.engine.question import OVERFLOW, Question, QuestionSpec, Transition
from gq_agent.engine.weights import Weights
from gq_agent.loops.adam import adam_step
from gq_agent.loops.drawing import BATCH, NONE, Batch

_SPREAD_MEMORY = 100  # batches
_PAST_EXPLORING = 0.7  # the share of a return that is passed back over an action that was not greedy when taken

_PROGRESS = np.dtype(
    [
        ("batches", "i8"),  # that it has learnt from
        ("spread", "f8"),  # of the targets: the unit in which its weights take their steps
        ("largest", "f8"),  # about the most that one of θ's weights adds to a value
    ]
)


class LastLayer(NamedTuple):
    """Each array from `weights` on has an entry for θ, and one for ω if the rule has it."""

    progress: Record
    question: Question  # with the tables that `engine/outputs.py` describes
    rewards: np.ndarray  # at each place of the batch
    rates: np.ndarray  # the rule's step sizes
    weights: np.ndarray  # (vectors, features × blocks): the question's own
    rounded: np.ndarray  # (vectors, features, blocks) of float32, in a unit that keeps them within its range
    outputs: np.ndarray  # (vectors, batch, blocks) of float32; later, the gradient there
    gradient: np.ndarray  # (vectors, features, blocks)
    moments: np.ndarray  # Adam's

    @classmethod
    def of(cls, weights: Weights, n_features: int, n_blocks: int) -> LastLayer:
        n_vectors = len(weights.names)
        return cls(
            progress=np.zeros(1, _PROGRESS)[0],
            question=weights.question(1)._replace(vectors=np.zeros((2 * n_vectors, BATCH * n_blocks))),
            rewards=np.zeros(BATCH),
            rates=np.zeros(n_vectors),
            weights=weights.stored,
            rounded=np.zeros((n_vectors, n_features, n_blocks), np.float32),
            outputs=np.zeros((n_vectors, BATCH, n_blocks), np.float32),
            gradient=np.zeros((n_vectors, n_features, n_blocks), np.float32),
            moments=np.zeros((n_vectors, 2, n_features * n_blocks), np.float32),
        )


def _filling_code(n_vectors: int, n_units: int, n_blocks: int, influence: float) -> Compiled:
    scale = (n_units + 1) ** -0.5

    @inline
    def fill_tables(layer: LastLayer, features: np.ndarray) -> None:
        """A bias may be so large that float32 would lose the rest, so the biases are added last."""
        unit = (layer.progress.largest + layer.progress.spread) / influence or 1.0
        rounding = scale / unit
        for vector in range(n_vectors):
            weights, rounded = layer.weights[vector], layer.rounded[vector].reshape(-1)
            for index in range(n_units * n_blocks):
                rounded[index] = weights[index] * rounding
            multiply(features, False, layer.rounded[vector], False, layer.outputs[vector])
            table, outputs = layer.question.vectors[vector], layer.outputs[vector].reshape(-1)
            biases = weights[n_units * n_blocks :]
            for start in range(0, BATCH * n_blocks, n_blocks):
                for block in range(n_blocks):
                    table[start + block] = outputs[start + block] * unit + biases[block] * scale

    return fill_tables


def _judging_code(spec: QuestionSpec) -> Compiled:
    find_changes, passes_back_errors = changing_code(spec), spec.passes_back_errors

    @inline
    def judge(layer: LastLayer, batch: Batch) -> float:
        """Runs the rule on each transition. Returns the targets' variance, with the mean of δ² added."""
        status, later, share = layer.question.status, math.nan, 1.0
        origin = count = errors = squares = targets = 0.0
        for place in range(BATCH):
            if batch.slots[place] == NONE:
                later = math.nan
                continue
            kept, before, after = batch.buffer[batch.slots[place]], np.uint32(place), np.uint32(place - 1)
            transition = Transition(
                0, before, after, layer.rewards[place], kept.terminated, True, 0, False, later, share
            )
            value, delta = find_changes(batch.context, layer.question, transition)
            target = value + delta
            later, share = delta, kept.on_policy
            if not passes_back_errors:
                later, share = target, _PAST_EXPLORING + (1 - _PAST_EXPLORING) * kept.on_policy
            origin = origin if count else target  # so that the sums keep their digits
            count += 1.0
            errors += delta
            targets += target - origin
            squares += (target - origin) ** 2 + delta**2
        if status.settings.centered and status.settings.gamma == 1.0 and not status.guard.terminations:
            status.centering.average_reward += errors / count / _SPREAD_MEMORY
        return squares / count - (targets / count) ** 2

    return judge


def teaching_code(spec: QuestionSpec, n_units: int, n_blocks: int, influence: float = 1.0) -> Compiled:
    """(layer, batch, the last hidden layer's outputs, the gradient there): updates the layer, and adds to the gradient.

    `influence` scales what it adds. Returns False, with nothing changed, if the values have overflowed.
    """
    n_vectors, per_feature = len(spec.rule.vectors), (n_units + 1) ** 0.5
    fill_tables, judge = _filling_code(n_vectors, n_units, n_blocks, influence), _judging_code(spec)

    @inline
    def teach(layer: LastLayer, batch: Batch, features: np.ndarray, slopes: np.ndarray) -> bool:
        progress = layer.progress
        fill_tables(layer, features)
        variance = judge(layer, batch)
        if not variance < OVERFLOW**3:
            layer.question.vectors[:] = 0.0
            return False
        if not (variance > 0.0 or progress.spread):  # nothing has told one outcome from another yet
            return True
        progress.batches += 1
        pace = 1.0 / min(progress.batches, _SPREAD_MEMORY)
        progress.spread = math.sqrt((1.0 - pace) * progress.spread**2 + pace * max(variance, 0.0))
        per_change = -1.0 / (progress.spread * BATCH)
        for vector in range(n_vectors):
            changes, at_outputs = layer.question.vectors[n_vectors + vector], layer.outputs[vector].reshape(-1)
            for index in range(BATCH * n_blocks):
                at_outputs[index] = changes[index] * per_change
                changes[index] = 0.0
            multiply(features, True, layer.outputs[vector], False, layer.gradient[vector])
            gradient, size = layer.gradient[vector].reshape(-1), layer.rates[vector] / n_units * progress.spread
            adam_step(layer.weights[vector], gradient, layer.moments[vector], progress.batches, size * per_feature)
        add_product(layer.outputs[0], False, layer.rounded[0], True, slopes)  # ω only reads the features
        return True

    return teach
