"""The three moves that every loop is made of: see an observation, act on it, learn from what follows."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gq_agent.core.behavior import behavior_code
from gq_agent.core.jit import Compiled, Record, Scratch, inline, once
from gq_agent.core.memory import BAD_OBSERVATION, BAD_REWARD, EPISODE_WINDOW, NO_ACTION, Memory, Spec
from gq_agent.core.update import OVERFLOW, update_code
from gq_agent.features.encoder import feature_code


class StepCode(NamedTuple):
    """Each move returns a fault, below 0, if it cannot be made."""

    see: Compiled  # (memory, visit number, terminal): encodes the row that the visit holds
    receive: Compiled  # (memory, visit number, inbox row number, terminal): copies a row in, and sees it
    act: Compiled  # (memory, lane, q): picks and returns the lane's action
    prepare: Compiled  # (memory, lane, q): the action values that `learn` needs, unless `act` just left them
    learn: Compiled  # (memory, lane, q, reward, terminated, truncated): s′ is the lane's other visit


@inline
def _count_step(status: Record, lane: Record, reward: float, ended: bool) -> None:
    status.steps += 1
    status.largest_reward = max(status.largest_reward, abs(reward))
    lane.visit = lane.visit_sum - lane.visit  # not `^= 1`: a one-byte store would stall the next load
    lane.episode_return += reward
    lane.episode_length += 1
    if ended:
        slot = status.episodes % EPISODE_WINDOW
        status.returns[slot], status.lengths[slot] = lane.episode_return, lane.episode_length
        status.episodes += 1
        status.return_sum += lane.episode_return
        lane.episode_return, lane.episode_length, lane.trace_scale = 0.0, 0, 0.0


@once
def step_code(spec: Spec) -> StepCode:
    n_actions, row_width, mask_start = spec.layout.n_actions, spec.row_width, spec.mask_start
    masked, traced, adaptive = spec.masked, spec.traced, isinstance(spec.behavior, type)
    encode, _, dot, _, action_values = feature_code(spec.layout, masked)
    choose, update = behavior_code(spec).choose, update_code(spec)

    @inline
    def see(memory: Memory, number: int, terminal: bool) -> int:
        visit = memory.visits[number]
        fault = 0 if encode(memory.tables, visit) else BAD_OBSERVATION
        if masked and not (terminal or fault):
            fault = NO_ACTION
            for action in range(n_actions):
                fault = 0 if visit.row[mask_start + action] != 0 else fault
        if fault:
            memory.status[0].fault_visit = number
        return fault

    @inline
    def receive(memory: Memory, number: int, source: int, terminal: bool) -> int:
        for column in range(row_width):
            memory.visits[number].row[column] = memory.inbox[source, column]
        return see(memory, number, terminal)

    @inline
    def prepare(memory: Memory, lane: int, q: Scratch) -> None:
        state = memory.lanes[lane]
        if traced:
            action_values(memory.tables, memory.visits[state.visit], memory.theta, q)
        else:
            q[state.action] = dot(memory.tables, memory.visits[state.visit], state.action, memory.theta)

    @inline
    def act(memory: Memory, lane: int, q: Scratch) -> int:
        state = memory.lanes[lane]
        if adaptive:
            action_values(memory.tables, memory.visits[state.visit], memory.theta, q)
        action = choose(memory, memory.visits[state.visit], q, lane)
        if action >= 0:
            state.action = action
            if not adaptive:
                prepare(memory, lane, q)
        return action

    @inline
    def remember(memory: Memory, state: Record, reward: float, terminated: bool) -> None:
        status, recent = memory.status[0], memory.recent
        slot = status.recorded % len(recent)
        status.recorded += 1
        for column in range(row_width):
            recent[slot, column] = memory.visits[state.visit].row[column]
            recent[slot, row_width + column] = memory.visits[state.visit ^ 1].row[column]
        recent[slot, 2 * row_width] = state.action
        recent[slot, 2 * row_width + 1] = reward
        recent[slot, 2 * row_width + 2] = terminated

    @inline
    def learn(memory: Memory, lane: int, q: Scratch, reward: float, terminated: bool, truncated: bool) -> int:
        status, state = memory.status[0], memory.lanes[lane]
        if not abs(reward) < OVERFLOW:
            status.fault_reward = reward
            return BAD_REWARD
        before, after = memory.visits[state.visit], memory.visits[np.uint32(state.visit ^ 1)]
        fault = update(memory, lane, before, q, state.action, reward, after, terminated, truncated)
        if fault:
            return fault
        if status.steps >= status.record_from:
            remember(memory, state, reward, terminated)
        _count_step(status, state, reward, terminated or truncated)
        return 0

    return StepCode(see, receive, act, prepare, learn)
