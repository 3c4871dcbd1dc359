"""Choosing an actor's action by the behaviour policy."""

import numpy as np

from gq_agent.compiler.intrinsics import Scratch, scratch
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.compiler.random import uniform_at
from gq_agent.engine.policies import behavior_code, scheduled
from gq_agent.engine.question import ContextSpec
from gq_agent.loops.explorer import explorer_policy, networks_explorer_policy
from gq_agent.loops.workspace import Workspace
from gq_agent.policies.heads import head_sampler

_HOLDING_STREAM, _APART = 2**59, 2**44  # how far these random numbers lie from those for acting, and from each other
_HOLDING, _LONGEST_HOLD = 2.0, 100


@once
def choosing_code(spec: ContextSpec, may_explore: bool, has_network: bool) -> Compiled:
    """(work, actor, visit, q, position among the random numbers): sets the visit's action; False if there is none."""
    n_actions = spec.layout.n_actions
    behavior = behavior_code(spec)
    steer = networks_explorer_policy(spec) if has_network else explorer_policy(spec)
    sample = head_sampler(spec.heads, isinstance(spec.behavior, type))

    @inline
    def choose(work: Workspace, actor: int, visit: Record, q: Scratch, position: int) -> bool:
        chances = scratch(n_actions)
        if may_explore and work.status.settings.explores:
            steer(work, actor, visit, q, chances)
        else:
            behavior(work.context, visit, q, chances)
        return sample(chances, position, visit.action)

    return choose


@once
def holding_code(heads: tuple[int, ...]) -> Compiled:
    """(work, actor): see `HeldEpsilonGreedy`. Asked twice at one step, it answers the same."""
    n_heads, ends = len(heads), np.cumsum((0, *heads))

    @inline
    def hold(work: Workspace, number: int) -> None:
        actor, clock = work.actors[number], work.context.clock
        now, before = work.context.visits[actor.visit], work.context.visits[actor.visit ^ 1]
        if actor.held_from < actor.episode_length < actor.held_until:
            for head in range(n_heads):
                now.action[head] = before.action[head]
            return
        actor.held_until = 0
        position = _HOLDING_STREAM + (clock.draws + number)
        epsilon = scheduled(clock.exploration, clock.steps)
        if uniform_at(position) < _HOLDING * epsilon * epsilon:
            length = 1.0 / max(uniform_at(position + _APART), 1.0 / _LONGEST_HOLD)
            actor.held_from = actor.episode_length
            actor.held_until = actor.episode_length + int(length)
            for head in range(n_heads):
                draw = uniform_at(position + (2 + head) * _APART)
                now.action[head] = ends[head] + int(draw * (ends[head + 1] - ends[head]))

    return hold
