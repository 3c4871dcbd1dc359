"""Learning again from transitions in the buffer: a rule's own batches, and replay."""

import math

import numpy as np

from gq_agent.compiler.intrinsics import scratch
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.compiler.random import uniform_at
from gq_agent.engine.question import Transition
from gq_agent.engine.update import learning_code
from gq_agent.engine.vectors import value_code
from gq_agent.loops.explorer import explorer_teacher
from gq_agent.loops.seeing import seeing_code
from gq_agent.loops.workspace import DIVERGED, Spec, Workspace

STRETCH = 32  # the steps of each actor that one backward pass covers
_RECENCY = 3  # a stretch's age is a uniform draw to this power: coarse features fit old behaviour at the new one's cost
_BUFFER_STREAM = 2**60  # how far these random numbers lie from those for acting


@once
def ring_writer(row_width: int, n_heads: int) -> Compiled:
    @inline
    def remember(work: Workspace, kept: Record, transition: Transition, newness: float) -> None:
        before, after = work.context.visits[transition.before], work.context.visits[transition.after]
        for column in range(row_width):
            kept.row[column] = before.row[column]
            kept.next_row[column] = after.row[column]
        for head in range(n_heads):
            kept.action[head] = before.action[head]
        kept.reward = transition.reward
        kept.terminated = transition.terminated
        kept.actor = transition.actor
        kept.first = transition.episode_step == 0
        kept.on_policy = work.task.memories[transition.actor].on_policy
        kept.newness = newness
        kept.earlier = work.actors[transition.actor].buffered

    return remember


@inline
def _draw(status: Record, which: int, size: int) -> int:
    """The `which`-th of this step's random whole numbers below `size`."""
    return int(uniform_at(status.clock.draws + _BUFFER_STREAM + (status.task.updates << 20) + which) * size)


def _relearning_code(spec: Spec) -> Compiled:
    n_actions, n_heads = spec.context.layout.n_actions, len(spec.context.heads)
    row_width, may_explore = spec.context.row.width, spec.may_explore
    see = seeing_code(spec.context.layout, spec.masks_supplied, spec.masks_by_state)
    write_values = value_code(spec.context).write_values
    update_question = learning_code(spec.task, not spec.task.replayed)
    teach_explorer = explorer_teacher(spec.context)
    passes_back_errors = spec.task.passes_back_errors

    @inline
    def relearn(work: Workspace, kept: Record, side: int, next_is_seen: bool, later: float, share: float) -> float:
        """Returns what the step before learns from, or NaN on overflow. s takes the spare visit on `side`."""
        context, q = work.context, scratch(n_actions)
        spare = len(context.visits) - 2
        before, after = np.uint32(spare + side), np.uint32(spare + (side ^ 1))
        for is_next in range(1 if next_is_seen else 2):
            number = after if is_next else before
            for column in range(row_width):
                context.visits[number].row[column] = kept.next_row[column] if is_next else kept.row[column]
            if see(work, number, is_next == 1 and kept.terminated):
                return 0.0  # only a damaged model's buffer holds such a row
        visit, value = context.visits[before], 0.0
        write_values(context, work.task, visit, q)
        for head in range(n_heads):
            visit.action[head] = min(kept.action[head], n_actions - 1)
            value += q[visit.action[head]] / n_heads
        transition = Transition(
            0,
            before,
            after,
            kept.reward,
            kept.terminated,
            ended=True,
            episode_step=0,
            fresh=False,
            later_return=later,
            later_share=share,
        )
        delta = update_question(context, work.task, transition, q)
        if may_explore and work.status.settings.explores:
            teach_explorer(work, transition, kept.newness)
        return delta if passes_back_errors else value + delta

    return relearn


def _batch_code(spec: Spec) -> Compiled:
    relearn = _relearning_code(spec)

    @inline
    def revisit_batch(work: Workspace) -> int:
        size = len(work.buffer)
        if work.status.task.updates % size == 0:
            for which in range(size):
                if math.isnan(relearn(work, work.buffer[_draw(work.status, which, size)], 0, False, math.nan, 0.0)):
                    return DIVERGED
        return 0

    return revisit_batch


def _replay_code(spec: Spec) -> Compiled:
    relearn = _relearning_code(spec)

    @inline
    def go_backwards(work: Workspace, newest: int, oldest: int) -> int:
        """Each transition learns from the λ-return of the one after it, so credit travels the whole stretch."""
        n_actors, side, next_is_seen = len(work.actors), 0, False
        for number in range(n_actors):
            work.actors[number].later_return = math.nan
        for count in range(newest, oldest - 1, -1):
            kept = work.buffer[count % len(work.buffer)]
            actor = work.actors[kept.actor % n_actors]
            target = relearn(work, kept, side, next_is_seen, actor.later_return, actor.later_share)
            if math.isnan(target):
                return DIVERGED
            actor.later_return = math.nan if kept.first else target
            actor.later_share = 1.0 if work.status.settings.uses_whole_returns else kept.on_policy
            side ^= 1  # this s is the s′ of the transition before it
            next_is_seen = n_actors == 1 and not kept.first
        return 0

    @inline
    def replay(work: Workspace) -> int:
        """After each stretch: that stretch again, and then stretches drawn from the buffer."""
        rings, length = work.status.rings, STRETCH * len(work.actors)
        if rings.buffered % length:
            return 0
        rings.replay_owed += work.status.settings.replay
        oldest, passes = max(rings.buffered - len(work.buffer), 0), int(rings.replay_owed)
        rings.replay_owed -= passes
        for which in range(passes):
            # A stretch may hang over either end of the buffer, so that the transitions there get their turn too.
            span = rings.buffered - oldest + length - 1
            age = int((_draw(work.status, which, span) / span) ** _RECENCY * span)
            newest = oldest + span - 1 - age if which else rings.buffered - 1
            if go_backwards(work, min(newest, rings.buffered - 1), max(newest - length + 1, oldest)):
                return DIVERGED
        return 0

    return replay


def revisiting_code(spec: Spec) -> Compiled:
    """(work): called after each step. Returns a fault, or 0."""
    return _replay_code(spec) if spec.task.replayed else _batch_code(spec)
