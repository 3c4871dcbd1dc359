"""The explorer: a second action-value function, *novelty*, which is highest on the way to what is little tried.

It is learnt by Q-learning from the agent's own steps and features, with a reward between −1 and 0 that is highest for
weights that have been used little in all, and not lately. So weights of 0 are optimistic, and no scale of the task's
rewards is needed. Q gets no bonus.
"""

from __future__ import annotations

import math

import numpy as np

from gq_agent.compiler.intrinsics import Scratch, scratch
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.compiler.random import uniform_at
from gq_agent.engine.choosing import scheduled
from gq_agent.engine.status import EXPLORATION
from gq_agent.engine.vectors import value_writer, vector_types
from gq_agent.engine.workspace import Spec, Workspace
from gq_agent.policies import EpsilonGreedy, Greedy
from gq_agent.policies.heads import head_policy_code, head_sampler
from gq_agent.support.aliases import Native

_DISCOUNT = 0.98  # whatever the task's γ. With less it gives up on long rivers; with more, mazes drown in noise.
_STEP_SIZE = 0.5  # in all, over a step and its replays. It is constant, because novelty keeps changing.
_LATELY = 64.0  # steps. Where every episode is new, as in a random maze, only this tells progress from pacing about.
_LONGEST_STRETCH = 8  # as a power of two: 256 steps cover an episode of most tasks
_HEAD_NOISE = 0.5  # with several heads, one that explores is this random, or their effects could not be told apart
_STREAM, _APART = 2**58, 2**36  # how far these random numbers lie from those for acting, and from each other


@inline
def _is_exploring(status: Record, n_actors: int, chooser: int) -> bool:
    """Time is cut into blocks, and each block into stretches of 1, 2, 4, … steps. A stretch explores with chance ε.

    Every length gets as much of the time, so both single deviations and long journeys are tried (after Dabney,
    Ostrovski and Barreto 2021). Each head of each actor is a `chooser` with stretches of its own.
    """
    time = status.clock.draws // n_actors if n_actors > 1 else status.clock.draws
    stream = _STREAM + 2 * _APART * chooser
    power = int(uniform_at(stream + (time >> _LONGEST_STRETCH)) * (_LONGEST_STRETCH + 1))
    return uniform_at(stream + _APART + (time >> power << power)) < scheduled(status, EXPLORATION)


@once
def exploring_code(spec: Spec) -> Compiled:
    """(work, actor, visit, q, draw position): sets the visit's action. Novelty also breaks the ties of Q."""
    n_actions, n_heads, ends = spec.layout.n_actions, len(spec.heads), np.cumsum((0, *spec.heads))
    greedy = head_policy_code(Greedy, spec.heads, spec.masked).probabilities
    near_greedy = head_policy_code(EpsilonGreedy, spec.heads, spec.masked).probabilities if n_heads > 1 else greedy
    sample = head_sampler(spec.heads, True)
    write_values, novelty = value_writer(spec), vector_types(spec).novelty

    @inline
    def choose(work: Workspace, actor: int, visit: Record, q: Scratch, position: int) -> bool:
        chances, scores = scratch(n_actions), scratch(n_actions)
        greedy(q, 0.0, chances)
        exploring, needs_novelty = scratch(n_heads), False
        for head in range(n_heads):
            exploring[head] = _is_exploring(work.status[0], len(work.actors), actor * n_heads + head)
            needs_novelty |= exploring[head] != 0
        for action in range(n_actions):
            needs_novelty |= 0.0 < chances[action] < 1.0
        if needs_novelty:
            write_values(novelty(work), visit, scores)
            for head in range(n_heads):
                for action in range(ends[head], ends[head + 1]):
                    scores[action] = scores[action] if exploring[head] or chances[action] > 0.0 else -math.inf
            near_greedy(scores, _HEAD_NOISE, chances)
        return sample(chances, position, visit.action)

    return choose


@inline
def newness(usage: np.ndarray, phi: Native, youth: float, now: int) -> float:
    """From 0 to 1: how little φ's weights have been used, and how long ago. Notes that they are used `now`."""
    rested, total = 0.0, 1e-300
    for k in range(phi.size()):
        index, value = phi.unchecked_entry(k)
        rest = min((now + _LATELY - usage[index].used_at) * (1.0 / _LATELY), 1.0)
        if value:
            usage[index].used_at = now + _LATELY  # so that 0 is long ago
        rested += value * value * rest * rest
        total += value * value
    return math.sqrt(youth * rested / total)


@once
def novelty_learner(spec: Spec) -> Compiled:
    """(work, φ, the visit of s′, φ's newness, whether s is a start, terminated)."""
    n_actions, replayed = spec.layout.n_actions, spec.replayed
    best = head_policy_code(Greedy, spec.heads, spec.masked).backup
    write_values, novelty = value_writer(spec), vector_types(spec).novelty

    @inline
    def learn_novelty(work: Workspace, phi: Native, after: Record, new: float, first: bool, terminated: bool) -> None:
        status, value = work.status[0], phi.dot_array(work.novelty)
        if first:
            status.novelty_at_start = value
        # After an end comes a start. Were an end worth nothing, the last steps to a goal would never be tried again.
        next_value = status.novelty_at_start
        if not terminated:
            values = scratch(n_actions)
            write_values(novelty(work), after, values)
            next_value = best(values, 0.0, scratch(n_actions))
        next_value = min(max(next_value, -1.0 / (1.0 - _DISCOUNT)), 0.0)
        step_size = _STEP_SIZE / (status.knobs.norm_squared or 1.0)
        if replayed:
            step_size /= 1.0 + status.knobs.replay
        phi.add_to_array(work.novelty, step_size * (new - 1.0 + _DISCOUNT * next_value - value), False)

    return learn_novelty
