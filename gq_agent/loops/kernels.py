"""The kernels that learn. They differ only in where transitions come from.

Each returns a fault, below 0, or else its result.
"""

from typing import NamedTuple

import numpy as np

from gq_agent.compiler.intrinsics import scratch
from gq_agent.compiler.jit import Compiled, inline, kernel, once
from gq_agent.compiler.references import by_reference
from gq_agent.environments.compiled import Simulation, Simulator
from gq_agent.loops.moves import moves
from gq_agent.loops.workspace import Spec, Workspace

type Index = np.uint32  # unsigned, so that compiled code need not look for negative indices
REWARD, TERMINATED, TRUNCATED, IDLE = range(4)  # the rows of `vector_step`'s signals
WAITING = 2  # a value of IDLE: the actor has no observation to act on either


@once
def fused_steps(spec: Spec, simulator: Simulator) -> Compiled:
    """Environment, policy and update together, for a number of steps."""
    n_actions, width = spec.context.layout.n_actions, spec.context.layout.width
    see, _, act, _, choose_next, learn = moves(spec)
    reset, step, observe = simulator.code()
    commits = spec.task.rule.needs_next_action

    @inline
    def look(work: Workspace, simulation: Simulation, number: Index, terminal: bool) -> int:
        observe(simulation.state, simulation.parameters, simulation.observation)
        values = scratch(width)  # reading all before writing any lets them stay in registers
        for column in range(width):
            values[column] = simulation.observation[column]
        for column in range(width):
            work.context.visits[number].row[column] = values[column]
        return see(work, number, terminal)

    @inline
    def advance(work: Workspace, simulation: Simulation, time_limit: int, n_steps: int) -> int:
        clock, actor, q = work.context.clock, work.actors[0], scratch(n_actions)
        state, parameters, rng = simulation.state, simulation.parameters, simulation.rng
        unseen = True
        for _step in range(n_steps):
            fault = look(work, simulation, actor.visit, False) if unseen else 0
            if fault:
                return fault
            action = act(work, 0, q)
            if action < 0:
                return action
            reward, outcome = step(state, np.int64(action), parameters, rng)
            terminated, truncated = bool(outcome), actor.episode_length + 1 >= time_limit
            fault = look(work, simulation, np.uint32(actor.visit ^ 1), terminated)
            if commits:
                fault = fault or choose_next(work, 0, scratch(n_actions), terminated)
            fault = fault or learn(work, 0, q, np.float64(reward), terminated, truncated)
            if fault:
                return fault
            clock.draws += 1
            unseen = terminated or truncated
            if unseen:
                reset(state, parameters, rng)
        return 0

    return advance


@kernel
def fused(spec: Spec, simulator: Simulator) -> Compiled:
    advance = fused_steps(spec, simulator)

    def run(workspace: Workspace, simulation: Simulation, time_limit: int, n_steps: int) -> int:
        return advance(by_reference(workspace), by_reference(simulation), time_limit, n_steps)

    return run


@kernel
def first_action(spec: Spec) -> Compiled:
    """The action for the observation in the inbox."""
    n_actions = spec.context.layout.n_actions
    receive, act = moves(spec).receive, moves(spec).act

    def run(workspace: Workspace, use_up_draw: bool) -> int:
        work = by_reference(workspace)
        fault = receive(work, work.actors[0].visit, 0, False)
        action = fault if fault else act(work, 0, scratch(n_actions))
        work.context.clock.draws += use_up_draw
        return action

    return run


def _learn_from_inbox(spec: Spec) -> Compiled:
    n_actions = spec.context.layout.n_actions
    commits = spec.task.rule.needs_next_action
    _, receive, _, prepare, choose_next, learn = moves(spec)

    @inline
    def learn_from_inbox(
        work: Workspace, actor: int, source: int, reward: float, terminated: bool, truncated: bool
    ) -> int:
        """Learn from the outcome of the actor's last action, whose observation is in the inbox's row `source`."""
        q, visit = scratch(n_actions), work.actors[actor].visit
        fault = receive(work, np.uint32(visit ^ 1), source, terminated)
        if commits:
            fault = fault or choose_next(work, actor, q, terminated)
        prepare(work.context, work.task, work.context.visits[visit], q)
        fault = fault or learn(work, actor, q, reward, terminated, truncated)
        work.context.clock.draws += not fault
        return fault

    return learn_from_inbox


@kernel
def single_step(spec: Spec) -> Compiled:
    """Learn from the last action's outcome, which is in the inbox, and return the next action."""
    n_actions = spec.context.layout.n_actions
    act = moves(spec).act
    learn = _learn_from_inbox(spec)

    def run(workspace: Workspace, reward: float, terminated: bool, truncated: bool) -> int:
        work = by_reference(workspace)
        fault = learn(work, 0, 0, reward, terminated, truncated)
        return fault if fault or terminated or truncated else act(work, 0, scratch(n_actions))

    return run


@kernel
def given_transition(spec: Spec) -> Compiled:
    """Learn from a transition whose two observations are in the inbox, and whose actions are in `actions`."""
    n_actions, n_heads = spec.context.layout.n_actions, len(spec.context.heads)
    _, receive, _, prepare, _, learn = moves(spec)

    def run(workspace: Workspace, actions: np.ndarray, reward: float, terminated: bool, truncated: bool) -> int:
        work, q = by_reference(workspace), scratch(n_actions)
        visit = work.actors[0].visit
        for side in range(2):
            fault = receive(work, np.uint32(visit ^ side), side, terminated and side == 1)
            if fault:
                return fault
            for head in range(n_heads):
                work.context.visits[visit ^ side].action[head] = actions[side * n_heads + head]
        prepare(work.context, work.task, work.context.visits[visit], q)
        return learn(work, 0, q, reward, terminated, truncated)

    return run


@kernel
def vector_step(spec: Spec) -> Compiled:
    """`single_step` for every actor: all learn, in order, and then all act.

    An idle actor made no transition; it only has a new observation. With `delayed_reset`, an actor whose
    episode ended has none yet, and will be idle at the next call.
    """
    n_actions, n_heads = spec.context.layout.n_actions, len(spec.context.heads)
    receive, act = moves(spec).receive, moves(spec).act
    learn = _learn_from_inbox(spec)

    def run(workspace: Workspace, signals: np.ndarray, delayed_reset: bool, actions: np.ndarray) -> int:
        work, q = by_reference(workspace), scratch(n_actions)
        n_actors = len(work.actors)
        for actor in range(n_actors):
            if signals[IDLE, actor]:
                continue
            terminated, truncated = signals[TERMINATED, actor] != 0, signals[TRUNCATED, actor] != 0
            source = n_actors + actor if terminated or truncated else actor
            fault = learn(work, actor, source, signals[REWARD, actor], terminated, truncated)
            if fault:
                return fault
        for actor in range(n_actors):
            idle, visit = signals[IDLE, actor] != 0, work.actors[actor].visit
            ended = not idle and signals[TERMINATED, actor] + signals[TRUNCATED, actor] != 0
            if signals[IDLE, actor] == WAITING or (ended and delayed_reset):
                continue
            fault = receive(work, visit, actor, False) if idle or ended else 0
            fault = fault or min(act(work, actor, q), 0)
            if fault:
                return fault
            for head in range(n_heads):
                actions[actor, head] = work.context.visits[visit].action[head]
        return 0

    return run


class LoggedRows(NamedTuple):
    """Logged transitions, as `logged` reads them."""

    rows: np.ndarray
    next_rows: np.ndarray
    masks: np.ndarray
    next_masks: np.ndarray
    actions: np.ndarray  # (transitions, heads)
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray  # true of the last transition, and wherever the next does not follow on
    order: np.ndarray  # in which to learn from them; empty for the logged order


@kernel
def logged(spec: Spec, row_types: str) -> Compiled:
    """Learn from logged transitions `start` to `stop`. The logged next action stands in for b(·|s′)."""
    n_actions = spec.context.layout.n_actions
    n_heads = len(spec.context.heads)
    width = spec.context.layout.width
    masked = spec.masks_supplied
    behavior_start = spec.context.row.behavior_start
    needs_next_action = spec.task.rule.needs_next_action
    traced = spec.task.traced
    see, _, _, prepare, _, learn = moves(spec)

    @inline
    def look(work: Workspace, number: Index, rows: np.ndarray, masks: np.ndarray, at: Index, terminal: bool) -> int:
        row = work.context.visits[number].row
        for column in range(width):
            row[column] = rows[at, column]
        if masked:
            for action in range(n_actions):
                row[width + action] = masks[at, action]
        return see(work, number, terminal)

    def run(workspace: Workspace, log: LoggedRows, start: int, stop: int) -> int:
        work, q = by_reference(workspace), scratch(n_actions)
        actor, shuffled, unseen = work.actors[0], len(log.order) > 0, True
        for position in range(start, stop):
            at = np.uint32(log.order[position] if shuffled else position)
            fault = look(work, actor.visit, log.rows, log.masks, at, False) if unseen else 0
            terminated = log.terminated[at]
            truncated = log.truncated[at]
            next_visit = np.uint32(actor.visit ^ 1)
            fault = fault or look(work, next_visit, log.next_rows, log.next_masks, at, terminated)
            if fault:
                return fault
            before = work.context.visits[actor.visit]
            after = work.context.visits[next_visit]
            ended = terminated or truncated
            unseen = ended or shuffled
            for head in range(n_heads):
                before.action[head] = log.actions[at, head]
                if needs_next_action or traced:  # where the log stops, the last action is taken to be repeated
                    after.action[head] = log.actions[at if ended else at + 1, head]
            if traced:
                for action in range(n_actions):
                    after.row[behavior_start + action] = 0.0
                for head in range(n_heads):
                    after.row[behavior_start + after.action[head]] = 1.0
            prepare(work.context, work.task, before, q)
            fault = learn(work, 0, q, log.rewards[at], terminated, truncated)
            if fault:
                return fault
        return 0

    return run
