"""Learning again from transitions in the buffer: a rule's own batches, and replay."""

from __future__ import annotations

import math

import numpy as np

from gq_agent.compiler.intrinsics import scratch
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.compiler.random import uniform_at
from gq_agent.engine.seeing import seeing_code
from gq_agent.engine.update import update_code
from gq_agent.engine.workspace import DIVERGED, Spec, Workspace

STRETCH = 32  # the steps of each actor that one backward pass covers
_RECENCY = 3  # a stretch's age is a uniform draw to this power: coarse features fit old behaviour at the new one's cost
_BUFFER_STREAM = 2**60  # how far these random numbers lie from those for acting


@once
def ring_writer(row_width: int, n_heads: int) -> Compiled:
    @inline
    def remember(work: Workspace, ring: np.ndarray, count: int, actor: int, reward: float, terminated: bool) -> None:
        """Write the actor's transition as the ring's `count`-th."""
        kept, visit = ring[count % len(ring)], work.actors[actor].visit
        before, after = work.visits[visit], work.visits[visit ^ 1]
        for column in range(row_width):
            kept.row[column], kept.next_row[column] = before.row[column], after.row[column]
        for head in range(n_heads):
            kept.action[head] = before.action[head]
        kept.reward, kept.terminated, kept.lane = reward, terminated, actor
        kept.on_policy, kept.newness = work.actors[actor].on_policy, work.actors[actor].newness
        kept.first = work.actors[actor].episode_length == 0

    return remember


@inline
def _draw(status: Record, which: int, size: int) -> int:
    """The `which`-th of this step's random whole numbers below `size`."""
    return int(uniform_at(status.clock.draws + _BUFFER_STREAM + (status.clock.updates << 20) + which) * size)


def _relearning_code(spec: Spec) -> Compiled:
    n_actions = spec.layout.n_actions
    n_heads = len(spec.heads)
    row_width = spec.row.width
    see, _, prepare = seeing_code(spec)
    update = update_code(spec, not spec.replayed)

    @inline
    def relearn(work: Workspace, kept: Record, side: int, next_is_seen: bool, later_return: float) -> float:
        """Returns the target that Q(s,a) moved towards, or NaN on overflow. s takes the spare visit on `side`."""
        first, q = len(work.visits) - 2, scratch(n_actions)
        for order in range(1 if next_is_seen else 2):
            number = first + (side ^ order)
            for column in range(row_width):
                work.visits[number].row[column] = kept.next_row[column] if order else kept.row[column]
            if see(work, number, order == 1 and kept.terminated):
                return 0.0  # only a damaged model's buffer holds such a row
        before, value = work.visits[first + side], 0.0
        for head in range(n_heads):
            before.action[head] = min(kept.action[head], n_actions - 1)
        prepare(work, before, q)
        work.actors[0].newness = kept.newness
        for head in range(n_heads):
            value += q[before.action[head]] / n_heads
        here, there = np.uint32(first + side), np.uint32(first + (side ^ 1))
        return value + update(work, 0, here, q, kept.reward, there, kept.terminated, True, later_return, False)

    return relearn


def _batch_code(spec: Spec) -> Compiled:
    relearn = _relearning_code(spec)

    @inline
    def revisit_batch(work: Workspace) -> int:
        status, size = work.status[0], len(work.buffer)
        if status.clock.updates % size == 0:
            for which in range(size):
                if math.isnan(relearn(work, work.buffer[_draw(status, which, size)], 0, False, math.nan)):
                    return DIVERGED
        return 0

    return revisit_batch


def _replay_code(spec: Spec) -> Compiled:
    relearn = _relearning_code(spec)

    @inline
    def go_backwards(work: Workspace, newest: int, oldest: int) -> int:
        """Each transition learns from the λ-return of the one after it, so credit travels the whole stretch."""
        n_actors, side, next_is_seen = len(work.actors), 0, False
        for actor in range(n_actors):
            work.actors[actor].later_return = math.nan
        for count in range(newest, oldest - 1, -1):
            kept = work.buffer[count % len(work.buffer)]
            actor = work.actors[kept.lane % n_actors]
            work.actors[0].on_policy = work.buffer[actor.later_slot].on_policy
            target = relearn(work, kept, side, next_is_seen, actor.later_return)
            if math.isnan(target):
                return DIVERGED
            actor.later_return = math.nan if kept.first else target
            actor.later_slot = count % len(work.buffer)
            side, next_is_seen = side ^ 1, n_actors == 1 and not kept.first
        return 0

    @inline
    def replay(work: Workspace) -> int:
        """After each stretch: that stretch again, and then stretches drawn from the buffer."""
        status, length = work.status[0], STRETCH * len(work.actors)
        rings = status.rings
        if rings.buffered % length:
            return 0
        rings.replay_owed += status.knobs.replay
        oldest, passes = max(rings.buffered - len(work.buffer), 0), int(rings.replay_owed)
        rings.replay_owed -= passes
        for which in range(passes):
            # A stretch may hang over either end of the buffer, so that the transitions there get their turn too.
            span = rings.buffered - oldest + length - 1
            age = int((_draw(status, which, span) / span) ** _RECENCY * span)
            newest = oldest + span - 1 - age if which else rings.buffered - 1
            if go_backwards(work, min(newest, rings.buffered - 1), max(newest - length + 1, oldest)):
                return DIVERGED
        return 0

    return replay


def revisiting_code(spec: Spec) -> Compiled:
    """(work): called after each step. Returns a fault, or 0."""
    return _replay_code(spec) if spec.replayed else _batch_code(spec)
