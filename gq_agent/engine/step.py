"""The three moves that every loop is made of: see an observation, act on it, learn from what follows."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.intrinsics import Scratch, rarely
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.engine.choosing import choosing_code, holding_code
from gq_agent.engine.detours import detour_code
from gq_agent.engine.explorer import exploring_code
from gq_agent.engine.guard import note_reward
from gq_agent.engine.revisiting import revisiting_code, ring_writer
from gq_agent.engine.seeing import seeing_code
from gq_agent.engine.update import theta_of, update_code
from gq_agent.engine.vectors import value_writer
from gq_agent.engine.workspace import BAD_REWARD, DIVERGED, NO_ACTION, OVERFLOW, Spec, Workspace


class StepCode(NamedTuple):
    """Each move returns a fault, below 0, if it cannot be made."""

    see: Compiled  # (work, visit number, terminal): encodes the row that the visit holds
    receive: Compiled  # (work, visit number, inbox row number, terminal): copies a row in, and sees it
    act: Compiled  # (work, actor, q): picks the actor's action, and returns that of its first head
    prepare: Compiled  # (work, visit, q): the action values that `learn` needs, unless `act` just left them
    learn: Compiled  # (work, actor, q, reward, terminated, truncated): s′ is the actor's other visit
    choose_next: Compiled  # (work, actor, q, terminated): picks a′ before the update, if the rule needs it


@inline
def _end_episode(status: Record, actor: Record, terminated: bool) -> None:
    episodes = status.episodes
    slot = episodes.count % len(episodes.returns)
    episodes.returns[slot], episodes.lengths[slot] = actor.episode_return, actor.episode_length
    episodes.count += 1
    episodes.return_sum += actor.episode_return
    status.guard.longest_episode = max(status.guard.longest_episode, actor.episode_length)
    if terminated:
        status.guard.terminations += 1
        status.centering.average_reward = 0.0  # a task that ends has a total reward
    actor.held_until = 0
    actor.episode_return, actor.episode_length, actor.trace_scale, actor.carried, actor.committed = 0.0, 0, 0.0, 0.0, 0


def _acting_code(spec: Spec, prepare: Compiled) -> tuple[Compiled, Compiled]:
    adaptive, commits = isinstance(spec.behavior, type), spec.rule.needs_next_action
    holds = isinstance(spec.behavior, type) and spec.behavior.holds and not spec.masked
    hold = holding_code(spec.heads)
    choose = exploring_code(spec) if spec.explores else choosing_code(spec).choose
    write_values = value_writer(spec)
    theta = theta_of(spec)

    @inline
    def act(work: Workspace, actor: int, q: Scratch) -> int:
        visit = work.visits[work.actors[actor].visit]
        if commits and work.actors[actor].committed:
            prepare(work, visit, q)
            return visit.action[0]
        if adaptive:
            write_values(theta(work, q), visit, q)
        if not choose(work, actor, visit, q, work.status[0].clock.draws + actor):
            return NO_ACTION
        if holds:
            hold(work, actor)
        if not adaptive:
            prepare(work, visit, q)
        return visit.action[0]

    @inline
    def choose_next(work: Workspace, actor: int, q: Scratch, terminated: bool) -> int:
        """`q` is only room to work in."""
        if not commits or terminated:
            return 0
        visit = work.visits[work.actors[actor].visit ^ 1]
        if adaptive:
            write_values(theta(work, q), visit, q)
        work.actors[actor].committed = 1
        # The random number that `act` would take, once every actor has moved.
        return 0 if choose(work, actor, visit, q, work.status[0].clock.draws + len(work.actors)) else NO_ACTION

    return act, choose_next


@once
def step_code(spec: Spec) -> StepCode:
    n_values = spec.row.n_values
    sampled = spec.sampled
    surveyed = spec.surveyed
    centered = spec.centered
    revisits = spec.replayed or spec.rule.revisit is not None
    see, receive, prepare = seeing_code(spec)
    act, choose_next = _acting_code(spec, prepare)
    update, remember = update_code(spec, False), ring_writer(spec.row.width, len(spec.heads))
    revisit, detour = revisiting_code(spec) if revisits else None, detour_code(spec.in_lanes)

    @inline
    def survey(work: Workspace, visit: Record) -> None:
        rings = work.status[0].rings
        if rarely(work.status[0].clock.updates >= rings.survey_at):
            for column in range(n_values):
                work.survey[rings.surveyed % len(work.survey), column] = visit.row[column]
            rings.surveyed += 1
            rings.survey_at += rings.survey_stride

    @inline
    def sample(work: Workspace, actor: int, reward: float, terminated: bool) -> None:
        rings = work.status[0].rings
        if rarely(work.status[0].clock.steps >= rings.sample_from):
            remember(work, work.sample, rings.sampled, actor, reward, terminated)
            rings.sampled += 1

    @inline
    def learn(work: Workspace, number: int, q: Scratch, reward: float, terminated: bool, truncated: bool) -> int:
        status = work.status[0]
        actor = work.actors[number]
        ended = terminated or truncated
        guard, rings = status.guard, status.rings
        centered_reward = reward - status.centering.average_reward if centered else reward
        if detour(status, terminated or not guard.least_reward <= centered_reward <= guard.largest_reward):
            if not abs(reward) < OVERFLOW:
                status.fault_reward = reward
                return BAD_REWARD
            note_reward(status, centered_reward, terminated)
        after = np.uint32(actor.visit ^ 1)
        delta = update(work, number, actor.visit, q, reward, after, terminated, ended, math.nan, True)
        if detour(status, math.isnan(delta)):
            return DIVERGED
        status.clock.td_error_sum += abs(delta)
        if sampled:
            sample(work, number, reward, terminated)
        if surveyed:
            survey(work, work.visits[actor.visit])
        if revisits:
            remember(work, work.buffer, rings.buffered, number, reward, terminated)
            rings.buffered += 1
        status.clock.steps += 1
        status.clock.updates += 1
        actor.visit = actor.visit_sum - actor.visit  # not `^= 1`: a one-byte store would stall the next load
        actor.episode_return += reward
        actor.episode_length += 1
        if detour(status, ended):
            _end_episode(status, actor, terminated)
        return revisit(work) if revisits else 0  # type: ignore[misc]

    return StepCode(see, receive, act, prepare, learn, choose_next)
