"""The three moves that every loop is made of: see an observation, act on it, learn from what follows."""

import math
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.intrinsics import Scratch, rarely
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.engine.question import OVERFLOW, Transition
from gq_agent.engine.rare_paths import rare_path_code
from gq_agent.engine.update import learning_code
from gq_agent.engine.vectors import value_code
from gq_agent.loops.acting import choosing_code, holding_code
from gq_agent.loops.explorer import explorer_teacher, newness_code
from gq_agent.loops.replay import revisiting_code, ring_writer
from gq_agent.loops.seeing import seeing_code
from gq_agent.loops.workspace import BAD_REWARD, DIVERGED, NO_ACTION, Spec, Workspace


class Moves(NamedTuple):
    """Each returns a fault, below 0, if it cannot be made."""

    see: Compiled  # (work, visit number, terminal): encodes the row that the visit holds
    receive: Compiled  # (work, visit number, inbox row number, terminal): copies a row in, and sees it
    act: Compiled  # (work, actor, q): picks the actor's action, and returns that of its first head
    prepare: Compiled  # (context, task, visit, q): the action values that `learn` needs, unless `act` just left them
    choose_next: Compiled  # (work, actor, q, terminated): picks a′ before the update, if the rule needs it
    learn: Compiled  # (work, actor, q, reward, terminated, truncated): s′ is the actor's other visit


def _acting_code(spec: Spec, prepare: Compiled) -> tuple[Compiled, Compiled]:
    follows_values = isinstance(spec.context.behavior, type)
    commits = spec.task.rule.needs_next_action
    may_hold = spec.may_explore and not spec.context.row.masked
    choose, hold = choosing_code(spec.context, spec.may_explore, spec.feeds_network), holding_code(spec.context.heads)
    write_values = value_code(spec.context).write_values

    @inline
    def act(work: Workspace, actor: int, q: Scratch) -> int:
        context = work.context
        visit = context.visits[work.actors[actor].visit]
        if commits and work.actors[actor].committed:
            prepare(context, work.task, visit, q)
            return visit.action[0]
        if follows_values:
            write_values(context, work.task, visit, q)
        if not choose(work, actor, visit, q, context.clock.draws + actor):
            return NO_ACTION
        if may_hold and rarely(work.status.settings.holds_actions):
            hold(work, actor)
        if not follows_values:
            prepare(context, work.task, visit, q)
        return visit.action[0]

    @inline
    def choose_next(work: Workspace, actor: int, q: Scratch, terminated: bool) -> int:
        """`q` is only room to work in."""
        if terminated:
            return 0
        visit = work.context.visits[work.actors[actor].visit ^ 1]
        if follows_values:
            write_values(work.context, work.task, visit, q)
        work.actors[actor].committed = 1
        # The random number that `act` would take, once every actor has moved.
        return 0 if choose(work, actor, visit, q, work.context.clock.draws + len(work.actors)) else NO_ACTION

    return act, choose_next


def _ring_keeper(spec: Spec) -> Compiled:
    """(work, transition, newness): copies it to each ring that is due one."""
    n_values = spec.context.row.n_values
    buffers = spec.revisits or spec.feeds_network
    remember = ring_writer(spec.context.row.width, len(spec.context.heads))

    @inline
    def keep(work: Workspace, transition: Transition, newness: float) -> None:
        status, rings = work.status, work.status.rings
        if rarely(status.clock.steps >= rings.sample_from):
            remember(work, work.sample[rings.sampled % len(work.sample)], transition, newness)
            rings.sampled += 1
        if status.settings.records_observations and rarely(status.task.updates > rings.record_at):
            slot = rings.recorded % len(work.observations)
            for column in range(n_values):
                work.observations[slot, column] = work.context.visits[transition.before].row[column]
            rings.recorded += 1
            rings.record_at += rings.record_stride
        if buffers:
            remember(work, work.buffer[rings.buffered % len(work.buffer)], transition, newness)
            rings.buffered += 1
            work.actors[transition.actor].buffered = rings.buffered

    return keep


@inline
def _end_episode(episodes: Record, actor: Record) -> None:
    slot = episodes.count % len(episodes.returns)
    episodes.returns[slot] = actor.episode_return
    episodes.lengths[slot] = actor.episode_length
    episodes.count += 1
    episodes.return_sum += actor.episode_return
    actor.episode_return = 0.0
    actor.episode_length = actor.committed = actor.held_until = 0


def _learning_move(spec: Spec) -> Compiled:
    teaches_explorer, has_rings = spec.may_explore and not spec.feeds_network, spec.has_rings
    revisits = spec.revisits
    update_question = learning_code(spec.task, False)
    measure_newness, teach_explorer = newness_code(spec.context), explorer_teacher(spec.context)
    keep, revisit = _ring_keeper(spec), revisiting_code(spec)
    takes_rare_path = rare_path_code(spec.context.in_lanes)

    @inline
    def learn(work: Workspace, number: int, q: Scratch, reward: float, terminated: bool, truncated: bool) -> int:
        status, actor, ended = work.status, work.actors[number], terminated or truncated
        before, after = actor.visit, np.uint32(actor.visit ^ 1)
        transition = Transition(
            number,
            before,
            after,
            reward,
            terminated,
            ended,
            actor.episode_length,
            fresh=True,
            later_return=math.nan,
            later_share=0.0,
        )
        if takes_rare_path(status.task, math.isnan(update_question(work.context, work.task, transition, q))):
            status.fault.reward = reward
            return DIVERGED if abs(reward) < OVERFLOW else BAD_REWARD
        newness = 0.0
        if teaches_explorer and status.settings.explores:
            newness = measure_newness(work, before)
            teach_explorer(work, transition, newness)
        if has_rings:
            keep(work, transition, newness)
        status.clock.steps += 1
        actor.visit = actor.visit_sum - before  # not `^= 1`: a one-byte store would stall the next load
        actor.episode_return += reward
        actor.episode_length += 1
        if takes_rare_path(status.task, ended):
            _end_episode(status.episodes, actor)
        return revisit(work) if revisits else 0

    return learn


@once
def moves(spec: Spec) -> Moves:
    row_width = spec.context.row.width
    see = seeing_code(spec.context.layout, spec.masks_supplied, spec.masks_by_state)
    values = value_code(spec.context)
    prepare = values.write_values if spec.task.takes_all_values else values.write_taken
    act, choose_next = _acting_code(spec, prepare)

    @inline
    def receive(work: Workspace, number: int, source: int, terminal: bool) -> int:
        for column in range(row_width):
            work.context.visits[number].row[column] = work.inbox[source, column]
        return see(work, number, terminal)

    return Moves(see, receive, act, prepare, choose_next, _learning_move(spec))
