"""The behaviour and target policies at one observation, and choosing an action."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gq_agent.compiler.intrinsics import Scratch, scratch
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.compiler.random import uniform_at
from gq_agent.engine.status import EXPLORATION
from gq_agent.engine.workspace import BEHAVIOR, SUPPLIED, TARGET, PolicyKind, RowFormat, Spec, Workspace
from gq_agent.policies.heads import head_policy_code, head_sampler

_HOLDING_STREAM, _APART = 2**59, 2**44  # how far these random numbers lie from those for acting, and from each other
_HOLDING, _LONGEST_HOLD = 2.0, 100


@inline
def scheduled(status: Record, which: int) -> float:
    """A schedule's value at the current step: `Segment.at`, in compiled code."""
    segments = status.knobs.segments
    elapsed = min(float(status.clock.steps), segments[which, 3]) - segments[which, 2]
    return segments[which, 0] + segments[which, 1] * elapsed


@inline
def state_of(work: Workspace, visit: Record) -> int:
    """The row of `work.fixed` for a visit."""
    if len(work.fixed) > 1 and 0 <= visit.row[0] < len(work.fixed):  # then the row is a state's number
        return np.uint32(visit.row[0])  # type: ignore[return-value]
    return np.uint32(0)  # type: ignore[return-value]


@once
def _fixed_policy(kind: PolicyKind, role: int, row: RowFormat) -> Compiled:
    n_actions = row.n_actions
    masked = row.masked
    mask_start = row.n_values
    supplied = kind == SUPPLIED
    start = row.behavior_start if role == BEHAVIOR else row.target_start

    @inline
    def probabilities(work: Workspace, visit: Record, q: Scratch, out: Scratch) -> None:
        state = state_of(work, visit)
        for action in range(n_actions):
            out[action] = visit.row[start + action] if supplied else work.fixed[state, role, action]
        if masked:
            total = 0.0
            for action in range(n_actions):
                out[action] *= visit.row[mask_start + action] != 0
                total += out[action]
            for action in range(n_actions):
                out[action] = out[action] / total if total > 0 else 0.0

    return probabilities


class ChoosingCode(NamedTuple):
    behavior: Compiled  # (work, visit, q, out): writes b(·|s)
    target: Compiled  # (work, visit, q, out): writes π(·|s)
    backup: Compiled  # (work, visit, q, out): writes ∂V̄/∂q and returns V̄
    choose: Compiled  # (work, actor, visit, q, draw position): sets the visit's action; False if none can be taken


def _target_code(spec: Spec) -> tuple[Compiled, Compiled]:
    n_actions = spec.layout.n_actions
    if isinstance(spec.target, str):
        fixed = _fixed_policy(spec.target, TARGET, spec.row)

        @inline
        def expectation(work: Workspace, visit: Record, q: Scratch, out: Scratch) -> float:
            fixed(work, visit, q, out)
            value = 0.0
            for action in range(n_actions):
                value += out[action] * q[action] if out[action] > 0.0 else 0.0
            return value

        return fixed, expectation

    policy_probabilities, policy_backup = head_policy_code(spec.target, spec.heads, spec.masked)

    @inline
    def target(work: Workspace, visit: Record, q: Scratch, out: Scratch) -> None:
        policy_probabilities(q, work.status[0].knobs.target_parameter, out)

    @inline
    def backup(work: Workspace, visit: Record, q: Scratch, out: Scratch) -> float:
        return policy_backup(q, work.status[0].knobs.target_parameter, out)

    return target, backup


def _behavior_code(spec: Spec) -> Compiled:
    if isinstance(spec.behavior, str):
        return _fixed_policy(spec.behavior, BEHAVIOR, spec.row)
    probabilities = head_policy_code(spec.behavior, spec.heads, spec.masked).probabilities

    @inline
    def behavior(work: Workspace, visit: Record, q: Scratch, out: Scratch) -> None:
        probabilities(q, scheduled(work.status[0], EXPLORATION), out)

    return behavior


@once
def choosing_code(spec: Spec) -> ChoosingCode:
    n_actions, behavior = spec.layout.n_actions, _behavior_code(spec)
    sample = head_sampler(spec.heads, isinstance(spec.behavior, type))

    @inline
    def choose(work: Workspace, actor: int, visit: Record, q: Scratch, position: int) -> bool:
        chances = scratch(n_actions)
        behavior(work, visit, q, chances)
        return sample(chances, position, visit.action)

    return ChoosingCode(behavior, *_target_code(spec), choose)


@once
def holding_code(heads: tuple[int, ...]) -> Compiled:
    """(work, actor): see `HeldEpsilonGreedy`. Asked twice at one step, it answers the same."""
    n_heads, ends = len(heads), np.cumsum((0, *heads))

    @inline
    def hold(work: Workspace, number: int) -> None:
        actor, status = work.actors[number], work.status[0]
        now, before = work.visits[actor.visit], work.visits[actor.visit ^ 1]
        if actor.held_from < actor.episode_length < actor.held_until:
            for head in range(n_heads):
                now.action[head] = before.action[head]
            return
        position, actor.held_until = _HOLDING_STREAM + (status.clock.draws + number), 0
        if uniform_at(position) < _HOLDING * scheduled(status, EXPLORATION) ** 2:
            length = 1.0 / max(uniform_at(position + _APART), 1.0 / _LONGEST_HOLD)
            actor.held_from, actor.held_until = actor.episode_length, actor.episode_length + int(length)
            for head in range(n_heads):
                now.action[head] = ends[head] + int(
                    uniform_at(position + (2 + head) * _APART) * (ends[head + 1] - ends[head])
                )

    return hold
