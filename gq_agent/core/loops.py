"""The kernels that learn. They differ only in where transitions come from."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gq_agent.core.jit import inline, kernel, scratch
from gq_agent.core.memory import Memory, Spec
from gq_agent.core.step import step_code

if TYPE_CHECKING:
    from gq_agent.environments.compiled import Simulation, Simulator

Loop = Callable[..., int]  # returns a fault, below 0, or else its result
REWARD, TERMINATED, TRUNCATED, IDLE = range(4)  # the rows of `vector_step`'s signals
WAITING = 2  # a value of IDLE: the lane has no observation to act on either


@kernel
def fused(spec: Spec, simulator: Simulator) -> Loop:
    """Environment, policy and update together, for a number of steps."""
    n_actions, width = spec.layout.n_actions, spec.layout.width
    see, _, act, _, learn = step_code(spec)
    reset, step, observe = simulator.code()

    @inline
    def look(memory: Memory, simulation: Simulation, number: int) -> int:
        observe(simulation.state, simulation.parameters, simulation.observation)
        values = scratch(width)  # reading all before writing any lets them stay in registers
        for column in range(width):
            values[column] = simulation.observation[column]
        for column in range(width):
            memory.visits[number].row[column] = values[column]
        return see(memory, number, False)

    def run(memory: Memory, simulation: Simulation, time_limit: int, n_steps: int) -> int:
        status, lane, q = memory.status[0], memory.lanes[0], scratch(n_actions)
        state, parameters, rng, _ = simulation
        unseen = True
        for _step in range(n_steps):
            fault = look(memory, simulation, lane.visit) if unseen else 0
            if fault:
                return fault
            action = act(memory, 0, q)
            if action < 0:
                return action
            reward, terminated = step(state, np.int64(lane.action), parameters, rng)
            truncated = lane.episode_length + 1 >= time_limit
            fault = look(memory, simulation, np.uint32(lane.visit ^ 1))
            fault = fault or learn(memory, 0, q, np.float64(reward), bool(terminated), truncated)
            if fault:
                return fault
            status.draws += 1
            unseen = bool(terminated) or truncated
            if unseen:
                reset(state, parameters, rng)
        return 0

    return run


@kernel
def first_action(spec: Spec) -> Loop:
    """The action for the observation in the inbox."""
    n_actions = spec.layout.n_actions
    _, receive, act, _, _ = step_code(spec)

    def run(memory: Memory, use_up_draw: bool) -> int:
        fault = receive(memory, memory.lanes[0].visit, 0, False)
        action = fault if fault else act(memory, 0, scratch(n_actions))
        memory.status[0].draws += use_up_draw
        return action

    return run


@kernel
def single_step(spec: Spec) -> Loop:
    """Learn from the last action's outcome, which is in the inbox, and return the next action."""
    n_actions = spec.layout.n_actions
    _, receive, act, prepare, learn = step_code(spec)

    def run(memory: Memory, reward: float, terminated: bool, truncated: bool) -> int:
        q = scratch(n_actions)
        prepare(memory, 0, q)
        fault = receive(memory, memory.lanes[0].visit ^ 1, 0, terminated)
        fault = fault or learn(memory, 0, q, reward, terminated, truncated)
        if fault:
            return fault
        memory.status[0].draws += 1
        return 0 if terminated or truncated else act(memory, 0, q)

    return run


@kernel
def given_transition(spec: Spec) -> Loop:
    """Learn from a transition whose two observations are in the inbox."""
    n_actions = spec.layout.n_actions
    _, receive, _, prepare, learn = step_code(spec)

    def run(memory: Memory, action: int, reward: float, terminated: bool, truncated: bool) -> int:
        lane, q = memory.lanes[0], scratch(n_actions)
        for side in range(2):
            fault = receive(memory, lane.visit ^ side, side, terminated and side == 1)
            if fault:
                return fault
        lane.action = action
        prepare(memory, 0, q)
        return learn(memory, 0, q, reward, terminated, truncated)

    return run


@kernel
def vector_step(spec: Spec) -> Loop:
    """`single_step` for every lane: all learn, in order, and then all act.

    An idle lane made no transition; it only has a new observation. With `delayed_reset`, a lane whose
    episode ended has none yet, and will be idle at the next call.
    """
    n_actions = spec.layout.n_actions
    _, receive, act, prepare, learn = step_code(spec)

    def run(memory: Memory, signals: np.ndarray, delayed_reset: bool, actions: np.ndarray) -> int:
        q, n_lanes = scratch(n_actions), len(memory.lanes)
        for lane in range(n_lanes):
            if signals[IDLE, lane]:
                continue
            terminated, truncated = signals[TERMINATED, lane] != 0, signals[TRUNCATED, lane] != 0
            source = n_lanes + lane if terminated or truncated else lane
            prepare(memory, lane, q)
            fault = receive(memory, memory.lanes[lane].visit ^ 1, source, terminated)
            fault = fault or learn(memory, lane, q, signals[REWARD, lane], terminated, truncated)
            if fault:
                return fault
            memory.status[0].draws += 1
        for lane in range(n_lanes):
            idle = signals[IDLE, lane] != 0
            ended = not idle and signals[TERMINATED, lane] + signals[TRUNCATED, lane] != 0
            if signals[IDLE, lane] == WAITING or (ended and delayed_reset):
                continue
            fault = receive(memory, memory.lanes[lane].visit, lane, False) if idle or ended else 0
            if fault:
                return fault
            actions[lane] = act(memory, lane, q)
            if actions[lane] < 0:
                return actions[lane]
        return 0

    return run


@kernel
def replay(spec: Spec, row_types: str) -> Loop:
    """Learn from logged transitions `start` to `stop`. The logged next action stands in for b(·|s′)."""
    n_actions, width, masked, traced = spec.layout.n_actions, spec.layout.width, spec.masked, spec.traced
    mask_start, behavior_start = spec.mask_start, spec.behavior_start
    see, _, _, prepare, learn = step_code(spec)

    @inline
    def look(memory: Memory, number: int, rows: np.ndarray, masks: np.ndarray, at: int, terminal: bool) -> int:
        row = memory.visits[number].row
        for column in range(width):
            row[column] = rows[at, column]
        if masked:
            for action in range(n_actions):
                row[mask_start + action] = masks[at, action]
        return see(memory, number, terminal)

    def run(memory: Memory, log: Any, start: int, stop: int) -> int:
        lane, q = memory.lanes[0], scratch(n_actions)
        unseen = True
        for position in range(start, stop):
            at = np.uint32(position)
            fault = look(memory, lane.visit, log.rows, log.masks, at, False) if unseen else 0
            if fault:
                return fault
            terminated, truncated, after = log.terminated[at], log.truncated[at], np.uint32(lane.visit ^ 1)
            fault = look(memory, after, log.next_rows, log.next_masks, at, terminated)
            if fault:
                return fault
            unseen = terminated or truncated  # true of the last transition, so `at + 1` exists
            if traced and not unseen:
                for action in range(n_actions):
                    memory.visits[after].row[behavior_start + action] = action == log.actions[at + 1]
            lane.action = log.actions[at]
            prepare(memory, 0, q)
            fault = learn(memory, 0, q, log.rewards[at], terminated, truncated)
            if fault:
                return fault
        return 0

    return run
