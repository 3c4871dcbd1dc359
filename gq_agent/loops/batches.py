"""A network's update: draw a batch from the buffer, run the rule on the outputs, backpropagate, and step by Adam."""

import math
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.blas import multiply
from gq_agent.compiler.jit import Compiled, Record, inline, kernel
from gq_agent.compiler.random import uniform_at
from gq_agent.compiler.references import by_reference
from gq_agent.engine.outputs import changing_code
from gq_agent.engine.question import OVERFLOW, Context, Question, QuestionSpec, Transition
from gq_agent.features.layers import Activations, Matrices, backward_code, forward_code
from gq_agent.features.scaling import write_inputs
from gq_agent.loops.adam import adam_step
from gq_agent.loops.workspace import DIVERGED

BATCH = 128  # states
_STRETCH = 8  # states in a row, along which a λ-return is passed back
_RECENCY = 2  # a stretch's age is a uniform draw to this power
_SPREAD_MEMORY = 100  # batches
_STREAM = 2**60  # how far these random numbers lie from those for acting
_NONE = -1

PROGRESS = np.dtype(
    [
        ("drawn", "i8"),  # batches
        ("batches", "i8"),  # of those, the ones that were learnt from
        ("spread", "f8"),  # of the targets: the unit in which θ and ω take their steps
    ]
)


class Trunk(NamedTuple):
    """The hidden layers."""

    scaling: np.ndarray
    flags: np.ndarray
    weights: np.ndarray
    matrices: Matrices  # views of the weights
    gradient: np.ndarray
    gradients: Matrices  # likewise, of the gradient
    moments: np.ndarray  # Adam's


class Head(NamedTuple):
    """The last layer. Each array has an entry for θ, and one for ω if the rule has it."""

    weights: np.ndarray  # (vectors, features × blocks): the task's own
    rounded: np.ndarray  # (vectors, features, blocks) of float32, in a unit that keeps them within its range
    outputs: np.ndarray  # (vectors, batch, blocks) of float32; later, the gradient there
    gradient: np.ndarray  # (vectors, features, blocks)
    moments: np.ndarray  # Adam's


class BatchWork(NamedTuple):
    progress: Record  # a PROGRESS
    buffer: np.ndarray  # the ring of transitions
    slots: np.ndarray  # for each state of the batch, the transition that leads from it to the state above; or none
    context: Context  # with a visit for each state of the batch
    question: Question  # the task's status, with the tables that `engine/outputs.py` describes
    trunk: Trunk
    head: Head
    activations: Activations
    slopes: Matrices


def _drawing_code(spec: QuestionSpec) -> Compiled:
    """(work, buffered): fills the batch with stretches of states, each going back in time.

    A stretch over transitions 8, 7 and 6, where 7 began an episode, has the states s′₈ s₈ s₇ s′₆ s₆. Their `slots`
    are none, 8, 7, none and 6: a next state takes a place of its own only where no later transition starts from it.
    """
    n_compared, row_width, n_heads = spec.context.row.behavior_start, spec.context.row.width, len(spec.context.heads)

    @inline
    def leads_to(kept: Record, visit: Record) -> bool:
        """A user's own loop may hand over transitions in any order, and give a mask for s′ alone."""
        same = not kept.terminated
        for column in range(n_compared):
            same &= kept.next_row[column] == visit.row[column]
        return same

    @inline
    def draw(work: BatchWork, buffered: int) -> None:
        work.progress.drawn += 1
        visits, oldest = work.context.visits, max(buffered - len(work.buffer), 0)
        count, episode_goes_on = _NONE, False
        for place in range(BATCH):
            if place % _STRETCH == 0 or count < oldest:
                chance = uniform_at(work.context.clock.draws + _STREAM + (work.progress.drawn << 32) + place)
                count, episode_goes_on = buffered - 1 - int(chance**_RECENCY * (buffered - oldest)), False
            slot, visit = count % len(work.buffer), visits[place]
            kept = work.buffer[slot]
            is_next_state = not episode_goes_on or (
                work.slots[place - 1] != _NONE and not leads_to(kept, visits[place - 1])
            )
            row = kept.next_row if is_next_state else kept.row
            for column in range(row_width):
                visit.row[column] = row[column]
            write_inputs(work.trunk.scaling, work.trunk.flags, visit.row, work.activations.values[0][place])
            work.slots[place] = _NONE if is_next_state else slot
            episode_goes_on = is_next_state or not kept.first
            if not is_next_state:
                count = kept.earlier - 1
                for head in range(n_heads):
                    visit.action[head] = kept.action[head]

    return draw


def _head_code(n_vectors: int, n_units: int, n_blocks: int) -> tuple[Compiled, Compiled]:
    scale, n_outputs = (n_units + 1) ** -0.5, BATCH * n_blocks

    @inline
    def fill_tables(work: BatchWork, unit: float) -> None:
        """`unit` is about θ's largest value. A bias may be so large that float32 would lose the rest, so it waits."""
        head, tables, rounding = work.head, work.question.vectors, scale / unit
        for vector in range(n_vectors):
            weights, rounded, table = head.weights[vector], head.rounded[vector].reshape(-1), tables[vector]
            for index in range(n_units * n_blocks):
                rounded[index] = weights[index] * rounding
            multiply(work.activations.values[-1], False, head.rounded[vector], False, head.outputs[vector])
            outputs, biases = head.outputs[vector].reshape(-1), weights[n_units * n_blocks :]
            for start in range(0, n_outputs, n_blocks):
                for block in range(len(biases)):
                    place = np.uint32(start + block)
                    table[place] = outputs[place] * unit + biases[block] * scale

    @inline
    def pass_back(work: BatchWork) -> None:
        """ω only reads the features, so the hidden layers learn from θ's changes alone."""
        head, per_change = work.head, -1.0 / (work.progress.spread * BATCH)
        for vector in range(n_vectors):
            changes, slopes = work.question.vectors[n_vectors + vector], head.outputs[vector].reshape(-1)
            for index in range(n_outputs):
                slopes[index] = changes[index] * per_change
                changes[index] = 0.0
            multiply(work.activations.values[-1], True, head.outputs[vector], False, head.gradient[vector])
        multiply(head.outputs[0], False, head.rounded[0], True, work.slopes[-1])

    return fill_tables, pass_back


def _judging_code(spec: QuestionSpec) -> Compiled:
    """(work): runs the rule on each transition of the batch. False if the values have overflowed."""
    find_changes, passes_back_errors = changing_code(spec), spec.passes_back_errors

    @inline
    def judge(work: BatchWork) -> bool:
        status, later, share = work.question.status, math.nan, 1.0
        origin = count = errors = squares = targets = 0.0
        for place in range(BATCH):
            if work.slots[place] == _NONE:
                later = math.nan
                continue
            kept, before, after = work.buffer[work.slots[place]], np.uint32(place), np.uint32(place - 1)
            transition = Transition(0, before, after, kept.reward, kept.terminated, True, 0, False, later, share)
            value, delta = find_changes(work.context, work.question, transition)
            target = value + delta
            later, share = (delta, kept.on_policy) if passes_back_errors else (target, 1.0)
            origin = origin if count else target  # so that the sums keep their digits
            count += 1.0
            errors += delta
            targets += target - origin
            squares += (target - origin) ** 2 + delta**2
        if not squares < OVERFLOW**3:
            work.question.vectors[:] = 0.0
            return False
        progress, variance = work.progress, max(squares / count - (targets / count) ** 2, 0.0)
        if not (variance or progress.spread):
            return True
        progress.batches += 1
        pace = 1.0 / min(progress.batches, _SPREAD_MEMORY)
        progress.spread = math.sqrt((1.0 - pace) * progress.spread**2 + pace * variance)
        if status.settings.centered and status.settings.gamma == 1.0 and not status.guard.terminations:
            status.centering.average_reward += errors / count / _SPREAD_MEMORY
        return True

    return judge


@kernel
def batch_updates(spec: QuestionSpec, hidden: tuple[int, ...], kept_type: np.dtype) -> Compiled:
    """Make `n_batches` updates, with the rule's first step sizes in `rates`. Returns a fault, or 0."""
    n_vectors, n_units, n_blocks = len(spec.rule.vectors), hidden[-1], spec.context.layout.inner.n_actions  # type: ignore[attr-defined]
    draw, judge = _drawing_code(spec), _judging_code(spec)
    forward, backward = forward_code(hidden, True), backward_code(hidden)
    fill_tables, pass_back = _head_code(n_vectors, n_units, n_blocks)
    per_feature = (n_units + 1) ** 0.5

    def run(batch_work: BatchWork, buffered: int, n_batches: int, rates: np.ndarray, largest: float) -> int:
        work = by_reference(batch_work)
        trunk, head, progress = work.trunk, work.head, work.progress
        for _ in range(n_batches):
            draw(work, buffered)
            forward(trunk.matrices, work.activations)
            fill_tables(work, (largest + progress.spread) or 1.0)
            if not judge(work):
                return DIVERGED
            if not progress.spread:  # nothing has told one outcome from another yet
                continue
            pass_back(work)
            backward(trunk.matrices, work.activations, work.slopes, trunk.gradients)
            adam_step(trunk.weights, trunk.gradient, trunk.moments, progress.batches, rates[0] / n_units)
            for vector in range(n_vectors):
                size = rates[vector] / n_units * progress.spread * per_feature
                adam_step(
                    head.weights[vector],
                    head.gradient[vector].reshape(-1),
                    head.moments[vector],
                    progress.batches,
                    size,
                )
        return 0

    return run
