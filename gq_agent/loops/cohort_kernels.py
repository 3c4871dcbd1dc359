"""The kernels that advance a cohort: independent runs of one kind, each with weights and an environment of its own.

Both are made of the moves in `moves.py`, so a run gets the numbers that it would get alone. A run that meets a
fault keeps it in its `fault` and stands still, while the others go on.
"""

from typing import NamedTuple

import numpy as np

from gq_agent.compiler.abreast import ABREAST, LANES, collect, each_lane, one_lane, room_for, spread
from gq_agent.compiler.intrinsics import Scratch, scratch
from gq_agent.compiler.jit import Compiled, Record, inline, kernel
from gq_agent.compiler.references import by_reference
from gq_agent.engine.question import Context, Question
from gq_agent.engine.status import MEMORY
from gq_agent.environments.compiled import Simulation, Simulator
from gq_agent.features.encoder import Tables
from gq_agent.loops.kernels import fused_steps
from gq_agent.loops.moves import moves
from gq_agent.loops.workspace import ACTOR, Spec, Workspace, status_type
from gq_agent.support.aliases import Native

_UNUSED: Native = None  # a member has no inbox and no rings; in vector lanes, no explorer, usage or trace either


def member_type(spec: Spec) -> np.dtype:
    """The small parts of a run's `Workspace`. In vector lanes its weights are among them."""
    parts: list = [
        ("fault", "i8"),
        ("status", status_type(1, not spec.context.in_lanes)),
        ("actors", ACTOR, (1,)),
        ("memories", MEMORY, (1,)),
        ("visits", spec.visit_type, (2,)),
    ]
    if spec.context.in_lanes:
        parts.append(("vectors", "f8", (len(spec.task.rule.vectors), spec.context.layout.n_weights_if_few)))
    else:
        parts.append(("explorer_memories", MEMORY, (1,)))
    return np.dtype(parts, align=True)


def world_type(simulation: Simulation) -> np.dtype:
    """The parts of a `Simulation` that each run has to itself."""
    parts = {"rng": simulation.rng, "state": simulation.state, "observation": simulation.observation}
    return np.dtype([(name, part.dtype, part.shape) for name, part in parts.items()], align=True)


class Shared(NamedTuple):
    tables: Tables
    fixed: np.ndarray
    parameters: Native  # the environment's
    time_limit: int


class Arrays(NamedTuple):
    """The large parts of the runs' questions, with a row for each run."""

    vectors: np.ndarray
    usage: np.ndarray
    traces: np.ndarray
    trace_places: np.ndarray
    novelty: np.ndarray


@inline
def _simulation(world: Record, shared: Shared) -> Simulation:
    """Slicing a record's fields gives plain arrays, which dynamics with declared types insist on."""
    return Simulation(world.state[:], shared.parameters, world.rng[:], world.observation[:])


@kernel
def in_turn(spec: Spec, simulator: Simulator, world_parts: np.dtype) -> Compiled:
    """One run after another."""
    advance = fused_steps(spec, simulator)

    def run(members: np.ndarray, worlds: np.ndarray, shared: Shared, arrays: Arrays, n_steps: int) -> None:
        for number in range(len(members)):
            member, status = members[number], members[number].status
            if member.fault:
                continue
            usage, traces, places = arrays.usage[number], arrays.traces[number], arrays.trace_places[number]
            task = Question(status.task, arrays.vectors[number], usage, member.memories[:], traces, places)
            explorer = Question(
                status.explorer, arrays.novelty[number], usage, member.explorer_memories[:], traces, places
            )
            context = Context(status.clock, shared.tables, member.visits[:], shared.fixed)
            work = Workspace(status, context, task, explorer, member.actors, _UNUSED, _UNUSED, _UNUSED, _UNUSED)
            simulation = _simulation(worlds[number], shared)
            member.fault = advance(by_reference(work), by_reference(simulation), shared.time_limit, n_steps)

    return run


# What the agents and the environments of `in_lanes` tell each other: a row of `ABREAST` floats for each.
_ACTION, _REWARD, _TERMINATED, _MET_RARE_PATH, _ENDED, _SIGNALS = (row * ABREAST for row in range(6))


@inline
def _any_met_rare_path(signals: Scratch, n_vectors: int) -> bool:
    found = False
    for lane in range(n_vectors * LANES):
        found |= signals[_MET_RARE_PATH + lane] != 0
    return found


def _in_workspace(move: Compiled) -> Compiled:
    """`move(work, member, lane, shared, signals, option)`, as `one_lane` and `each_lane` call it."""

    @inline
    def call(member: Record, lane: int, shared: Shared, signals: Native, option: int) -> bool:
        status = member.status
        context = Context(status.clock, shared.tables, member.visits, shared.fixed)
        task = Question(status.task, member.vectors, _UNUSED, member.memories, _UNUSED, _UNUSED)
        work = Workspace(status, context, task, _UNUSED, member.actors, _UNUSED, _UNUSED, _UNUSED, _UNUSED)
        member.actors[0].visit = 0  # s is the first visit and s′ the second, so every lane finds them in one place
        return move(by_reference(work), member, lane, shared, signals, option)

    return call


def _lane_moves(spec: Spec, observe: Compiled) -> tuple[Compiled, ...]:
    """See, act and learn. Each returns whether to keep what it has changed."""
    n_actions = spec.context.layout.n_actions
    commits = spec.task.rule.needs_next_action
    see, _, act, prepare, choose_next, learn = moves(spec)

    @inline
    def look(work: Workspace, member: Record, lane: int, shared: Shared, world: Record, side: int) -> bool:
        state, parameters, _, observation = _simulation(world, shared)
        observe(state, parameters, observation)
        member.visits[side].row[0] = observation[0]
        fault = see(work, side, False)
        if fault:
            member.fault = fault
        return True

    @inline
    def choose(work: Workspace, member: Record, lane: int, shared: Shared, signals: Scratch, _: int) -> bool:
        action = act(work, 0, scratch(n_actions))
        member.fault = member.fault or min(action, 0)
        signals[_ACTION + lane] = np.int32(member.fault or action)  # AVX2 cannot turn 64-bit ones into floats
        return True

    @inline
    def improve(work: Workspace, member: Record, lane: int, shared: Shared, signals: Scratch, together: int) -> bool:
        status, q = work.task.status, scratch(n_actions)
        status.skips_rare_paths, status.met_rare_path = together, False
        stopped = member.fault != 0
        terminated = signals[_TERMINATED + lane] != 0
        truncated = work.actors[0].episode_length + 1 >= shared.time_limit
        fault = choose_next(work, 0, q, terminated) if commits else 0
        prepare(work.context, work.task, member.visits[0], q)
        fault = fault or learn(work, 0, q, signals[_REWARD + lane], terminated, truncated)
        work.context.clock.draws += 1
        member.visits[0] = member.visits[1]
        if together:
            met_rare_path = (status.met_rare_path != 0) | (fault != 0)
            signals[_MET_RARE_PATH + lane] = met_rare_path & (not stopped)
            return not (met_rare_path | stopped)
        member.fault = fault
        signals[_ENDED + lane] = (terminated or truncated) and not fault
        return True

    return tuple(map(_in_workspace, (look, choose, improve)))


@kernel
def in_lanes(spec: Spec, simulator: Simulator, world_parts: np.dtype) -> Compiled:
    """Each run in a vector lane of its own. An observation is a state's number, and an action has one head.

    Choosing and learning are arithmetic, which the lanes do together. The environments and the features look things
    up in tables, which is quicker one run at a time.
    """
    reset, step, observe = simulator.code()
    look, choose, improve = _lane_moves(spec, observe)
    room_size = room_for(member_type(spec))

    def run(members: np.ndarray, all_worlds: np.ndarray, whole_shared: Shared, n_steps: int) -> None:
        shared = by_reference(whole_shared)
        room = scratch(room_size)
        signals = scratch(_SIGNALS)
        for first in range(0, len(members), ABREAST):
            n_members, worlds = min(len(members) - first, ABREAST), all_worlds[first:]
            n_vectors = (n_members + LANES - 1) // LANES
            for lane in range(n_vectors * LANES):  # spare lanes hold copies of the last run, which nobody reads
                number = min(lane, n_members - 1)
                spread(room, lane, members[first + number])
                one_lane(look, members, room, lane, (shared, worlds[number], 0))
            for _step in range(n_steps):
                each_lane(choose, members, room, n_vectors, (shared, signals, 0))
                for lane in range(n_members):
                    state, parameters, rng, _ = _simulation(worlds[np.uint64(lane)], shared)
                    action = np.int64(signals[_ACTION + lane])
                    if action >= 0:
                        reward, terminated = step(state, action, parameters, rng)
                        signals[_REWARD + lane], signals[_TERMINATED + lane] = reward, bool(terminated)
                for lane in range(n_members):
                    one_lane(look, members, room, lane, (shared, worlds[np.uint64(lane)], 1))
                each_lane(improve, members, room, n_vectors, (shared, signals, 1))
                for lane in range(n_members if _any_met_rare_path(signals, n_vectors) else 0):
                    if signals[_MET_RARE_PATH + lane]:
                        one_lane(improve, members, room, lane, (shared, signals, 0))
                        if signals[_ENDED + lane]:
                            state, parameters, rng, _ = _simulation(worlds[lane], shared)
                            reset(state, parameters, rng)
                            one_lane(look, members, room, lane, (shared, worlds[lane], 0))
            for lane in range(n_members):
                collect(room, lane, members[first + lane])

    return run
