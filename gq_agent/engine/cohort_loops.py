"""The kernels that advance a cohort: independent runs of one kind, each with weights and an environment of its own.

Both are made of the moves in `step.py`, so a run gets the numbers that it would get alone. A run that meets a
fault keeps it in its `fault` and stands still, while the others go on.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gq_agent.compiler.abreast import ABREAST, LANES, collect, each_lane, one_lane, room_for, spread
from gq_agent.compiler.intrinsics import Scratch, scratch
from gq_agent.compiler.jit import Compiled, Record, inline, kernel
from gq_agent.compiler.references import by_reference
from gq_agent.engine.loops import fused_steps
from gq_agent.engine.status import status_type
from gq_agent.engine.step import step_code
from gq_agent.engine.workspace import ACTOR, Spec, Workspace
from gq_agent.environments.compiled import Simulation, Simulator
from gq_agent.features.encoder import Tables
from gq_agent.support.aliases import Native


def member_type(spec: Spec) -> np.dtype:
    """The small parts of a run's `Workspace`. In vector lanes its weights are among them."""
    parts: list = [
        ("fault", "i8"),
        ("status", status_type(1), (1,)),
        ("actors", ACTOR, (1,)),
        ("visits", spec.visit_type, (2,)),
    ]
    if spec.in_lanes:
        parts.append(("vectors", "f8", (len(spec.rule.vectors), spec.layout.n_weights_if_few)))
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
    """The large parts of the runs' `Workspace`s, with a row for each run."""

    vectors: np.ndarray
    usage: np.ndarray
    novelty: np.ndarray
    traces: np.ndarray
    trace_places: np.ndarray


@inline
def _workspace(member: Record, shared: Shared, own: Arrays) -> Workspace:
    unused: Native = None  # a member has no inbox and no rings
    return Workspace(
        member.status,
        own.vectors,
        own.usage,
        own.novelty,
        shared.tables,
        shared.fixed,
        member.actors,
        member.visits,
        own.traces,
        own.trace_places,
        unused,
        unused,
        unused,
        unused,
    )


@inline
def _lane_workspace(member: Record, shared: Shared) -> Workspace:
    unused: Native = None
    return _workspace(member, shared, Arrays(member.vectors, unused, unused, unused, unused))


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
            member, world = members[number], worlds[number]
            if not member.fault:
                own = Arrays(
                    arrays.vectors[number],
                    arrays.usage[number],
                    arrays.novelty[number],
                    arrays.traces[number],
                    arrays.trace_places[number],
                )
                work = by_reference(_workspace(member, by_reference(shared), own))
                simulation = by_reference(_simulation(world, by_reference(shared)))
                member.fault = advance(work, simulation, shared.time_limit, n_steps)

    return run


# What the agents and the environments of `in_lanes` tell each other: a row of `ABREAST` floats for each.
_ACTION, _REWARD, _TERMINATED, _NEEDS_DETOUR, _ENDED, _MAIL = (row * ABREAST for row in range(6))


@inline
def _any_needs_detour(mail: Scratch, n_vectors: int) -> bool:
    found = False
    for lane in range(n_vectors * LANES):
        found |= mail[_NEEDS_DETOUR + lane] != 0
    return found


def _lane_moves(spec: Spec, observe: Compiled) -> tuple[Compiled, Compiled, Compiled]:
    """See, act and learn, each as `one_lane` and `each_lane` take it."""
    n_actions = spec.layout.n_actions
    commits = spec.rule.needs_next_action
    moves = step_code(spec)
    see = moves.see
    act = moves.act
    prepare = moves.prepare
    learn = moves.learn
    choose_next = moves.choose_next

    @inline
    def begin(member: Record, shared: Shared, in_haste: bool) -> Workspace:
        # s is always the first visit and s′ the second, so that every lane finds them in the same place.
        member.actors[0].visit = 0
        member.status[0].in_haste = in_haste
        member.status[0].needs_detour = False
        return _lane_workspace(member, shared)

    @inline
    def look(member: Record, lane: int, shared: Shared, world: Record, side: int) -> bool:
        state, parameters, _, observation = _simulation(world, shared)
        observe(state, parameters, observation)
        member.visits[side].row[0] = observation[0]
        fault = see(by_reference(_lane_workspace(member, shared)), side, False)
        if fault:
            member.fault = fault
        return True

    @inline
    def choose(member: Record, lane: int, shared: Shared, mail: Scratch) -> bool:
        action = act(by_reference(begin(member, shared, False)), 0, scratch(n_actions))
        member.fault = member.fault or min(action, 0)
        mail[_ACTION + lane] = np.int32(member.fault or action)  # AVX2 cannot turn 64-bit ones into floats
        return True

    @inline
    def improve(member: Record, lane: int, shared: Shared, mail: Scratch, in_haste: bool) -> bool:
        work = by_reference(begin(member, shared, in_haste))
        q = scratch(n_actions)
        stopped = member.fault != 0
        terminated = mail[_TERMINATED + lane] != 0
        truncated = work.actors[0].episode_length + 1 >= shared.time_limit
        fault = choose_next(work, 0, q, terminated) if commits else 0
        prepare(work, work.visits[0], q)
        fault = fault or learn(work, 0, q, mail[_REWARD + lane], terminated, truncated)
        work.status[0].clock.draws += 1
        last_action = member.visits[0].action[0]  # a policy that holds its action looks for it in the second visit
        member.visits[0] = member.visits[1]
        member.visits[1].action[0] = last_action
        if in_haste:
            needs_detour = (work.status[0].needs_detour != 0) | (fault != 0)
            mail[_NEEDS_DETOUR + lane] = needs_detour & (not stopped)
            return not (needs_detour | stopped)
        member.fault, mail[_ENDED + lane] = fault, (terminated or truncated) and not fault
        return True

    return look, choose, improve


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
        mail = scratch(_MAIL)
        for first in range(0, len(members), ABREAST):
            n_members, worlds = min(len(members) - first, ABREAST), all_worlds[first:]
            n_vectors = (n_members + LANES - 1) // LANES
            for lane in range(n_vectors * LANES):  # spare lanes hold copies of the last run, which nobody reads
                number = min(lane, n_members - 1)
                spread(room, lane, members[first + number])
                one_lane(look, members, room, lane, (shared, worlds[number], 0))
            for _step in range(n_steps):
                each_lane(choose, members, room, n_vectors, (shared, mail))
                for lane in range(n_members):
                    state, parameters, rng, _ = _simulation(worlds[np.uint64(lane)], shared)
                    action = np.int64(mail[_ACTION + lane])
                    if action >= 0:
                        reward, terminated = step(state, action, parameters, rng)
                        mail[_REWARD + lane], mail[_TERMINATED + lane] = reward, bool(terminated)
                for lane in range(n_members):
                    one_lane(look, members, room, lane, (shared, worlds[np.uint64(lane)], 1))
                each_lane(improve, members, room, n_vectors, (shared, mail, True))
                for lane in range(n_members if _any_needs_detour(mail, n_vectors) else 0):
                    if mail[_NEEDS_DETOUR + lane]:
                        one_lane(improve, members, room, lane, (shared, mail, False))
                        if mail[_ENDED + lane]:
                            state, parameters, rng, _ = _simulation(worlds[lane], shared)
                            reset(state, parameters, rng)
                            one_lane(look, members, room, lane, (shared, worlds[lane], 0))
            for lane in range(n_members):
                collect(room, lane, members[first + lane])

    return run
