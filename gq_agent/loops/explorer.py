"""The explorer: a second question, whose values, *novelty*, are highest on the way to what is little tried.

It is learnt by Q-learning from the agent's own steps and features, with a reward between −1 and 0 that is highest for
weights that have been used little in all, and not lately. So weights of 0 are optimistic, and no scale of the task's
rewards is needed. Q gets no bonus.
"""

import dataclasses
import math

import numpy as np

from gq_agent.compiler.intrinsics import Scratch, scratch
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.compiler.random import uniform_at
from gq_agent.engine.policies import scheduled
from gq_agent.engine.question import ContextSpec, QuestionSpec, Transition
from gq_agent.engine.update import learning_code
from gq_agent.engine.vectors import direction_types, value_code
from gq_agent.loops.workspace import Workspace
from gq_agent.policies import EpsilonGreedy, Greedy
from gq_agent.policies.heads import head_policy_code
from gq_agent.rules.q_learning import QLearning
from gq_agent.schedules import Normalized
from gq_agent.settings import Settings

_DISCOUNT = 0.98  # whatever the task's γ. With less it gives up on long rivers; with more, mazes drown in noise.
_STEP_SIZE = 0.5  # in all, over a step and its replays. It is constant, because novelty keeps changing.
_LATELY = 64.0  # steps. Where every episode is new, as in a random maze, only this tells progress from pacing about.
_LONGEST_STRETCH = 8  # as a power of two: 256 steps cover an episode of most tasks
_HEAD_NOISE = 0.5  # several heads are each this random while any explores, or their effects could not be told apart
# The share of the stretches that follow Q in which its ties are broken at random, and not by novelty. Shared weights
# can rate the novelty of an untried place below that of a worn one, and only a visit mends that.
_WANDERING = 0.25
_NETWORKS_SHARE = 0.25  # of ε, in which a network follows novelty. With more, it learns dense tasks worse.
_STREAM, _APART = 2**58, 2**36  # how far these random numbers lie from those for acting, and from each other
LEAST_REWARD = -1.0


def explorer_settings(task: Settings) -> Settings:
    step_size = _STEP_SIZE / (1.0 + task.replay)
    return dataclasses.replace(
        task,
        rule=QLearning,
        target_policy=Greedy(),
        behavior_policy=Greedy(),  # which does not matter to it
        gamma=_DISCOUNT,
        rates={"alpha": Normalized(step_size, step_size)},
        constants={},
        trace_decay=task.trace_decay if task.network else 0.0,
        radius=None,
        centering=False,
        textbook=False,
        guarded=False,
    )


@inline
def _stretch_draw(clock: Record, n_actors: int, chooser: int) -> float:
    """One uniform number for each stretch. Time is cut into blocks, and each block into stretches of 1, 2, 4, … steps.

    Every length gets as much of the time, so both single deviations and long journeys are tried (after Dabney,
    Ostrovski and Barreto 2021). Each head of each actor is a `chooser` with stretches of its own.
    """
    time = clock.draws // n_actors if n_actors > 1 else clock.draws
    stream = _STREAM + 2 * _APART * chooser
    power = int(uniform_at(stream + (time >> _LONGEST_STRETCH)) * (_LONGEST_STRETCH + 1))
    return uniform_at(stream + _APART + (time >> power << power))


@once
def explorer_policy(spec: ContextSpec) -> Compiled:
    """(work, actor, visit, q, out): writes the chance of each action. Novelty also breaks the ties of Q."""
    n_actions, n_heads, ends = spec.layout.n_actions, len(spec.heads), np.cumsum((0, *spec.heads))
    greedy = head_policy_code(Greedy, spec.heads, spec.row.masked).probabilities
    near_greedy = head_policy_code(EpsilonGreedy, spec.heads, spec.row.masked).probabilities if n_heads > 1 else greedy
    write_values = value_code(spec).write_values

    @inline
    def steer(work: Workspace, actor: int, visit: Record, q: Scratch, chances: Scratch) -> None:
        greedy(q, 0.0, chances)
        clock, exploring, wandering = work.context.clock, scratch(n_heads), scratch(n_heads)
        epsilon, needs_novelty = scheduled(clock.exploration, clock.steps), False
        for head in range(n_heads):
            draw = _stretch_draw(clock, len(work.actors), actor * n_heads + head)
            exploring[head] = draw < epsilon
            wandering[head] = draw > 1.0 - _WANDERING * (1.0 - epsilon)
            needs_novelty |= exploring[head] != 0
        for action in range(n_actions):
            needs_novelty |= 0.0 < chances[action] < 1.0
        if needs_novelty:
            scores = scratch(n_actions)
            write_values(work.context, work.explorer, visit, scores)
            for head in range(n_heads):
                for action in range(ends[head], ends[head + 1]):
                    score = 0.0 if wandering[head] else scores[action]
                    scores[action] = score if exploring[head] or chances[action] > 0.0 else -math.inf
            near_greedy(scores, _HEAD_NOISE, chances)

    return steer


@once
def networks_explorer_policy(spec: ContextSpec) -> Compiled:
    """As `explorer_policy`. A network's novelty knows rare states but not untried actions, so ε-greedy tries those."""
    n_actions, write_values = spec.layout.n_actions, value_code(spec).write_values
    greedy = head_policy_code(Greedy, spec.heads, spec.row.masked).probabilities
    near_greedy = head_policy_code(EpsilonGreedy, spec.heads, spec.row.masked).probabilities

    @inline
    def steer(work: Workspace, actor: int, visit: Record, q: Scratch, chances: Scratch) -> None:
        clock, novelty = work.context.clock, scratch(n_actions)
        epsilon = scheduled(clock.exploration, clock.steps)
        follows_novelty = _stretch_draw(clock, len(work.actors), actor) < _NETWORKS_SHARE * epsilon
        greedy(q, 0.0, chances)
        for action in range(n_actions):
            follows_novelty |= 0.0 < chances[action] < 1.0  # Q ties only until it has met a reward
        if follows_novelty:
            write_values(work.context, work.explorer, visit, novelty)
        near_greedy(novelty if follows_novelty else q, epsilon, chances)

    return steer


@once
def newness_code(spec: ContextSpec) -> Compiled:
    """(work, the visit that the task has just learnt from): how new that was, from 0 to 1. Notes that it is used."""
    features = direction_types(spec).features

    @inline
    def newness(work: Workspace, number: int) -> float:
        phi, usage, now = features(work.context, number), work.task.usage, work.status.task.updates
        rested, total = 0.0, 1e-300
        for k in range(phi.size()):
            index, value = phi.unchecked_entry(k)
            rest = min((now + _LATELY - usage[index].used_at) * (1.0 / _LATELY), 1.0)
            if value:
                usage[index].used_at = now + _LATELY  # so that 0 is long ago
            rested += value * value * rest * rest
            total += value * value
        return math.sqrt(work.status.task.youth * rested / total)

    return newness


@once
def explorer_teacher(spec: ContextSpec) -> Compiled:
    """(work, one of the task's transitions, its newness)."""
    n_actions, n_heads = spec.layout.n_actions, len(spec.heads)
    update_question = learning_code(QuestionSpec(spec, QLearning, Greedy, may_aid=False, may_project=False), False)
    write_taken = value_code(spec).write_taken

    @inline
    def teach_explorer(work: Workspace, transition: Transition, newness: float) -> None:
        actor, before, after, _, terminated, ended, episode_step, fresh, _, _ = transition
        visit, q = work.context.visits[before], scratch(n_actions)
        write_taken(work.context, work.explorer, visit, q)
        if fresh and episode_step == 0:
            work.status.novelty_at_start = 0.0
            for head in range(n_heads):
                work.status.novelty_at_start += q[visit.action[head]] / n_heads
        reward = newness + LEAST_REWARD
        if terminated:
            # After an end comes a start. Were an end worth nothing, the last steps to a goal would never be retried.
            reward += _DISCOUNT * min(max(work.status.novelty_at_start, LEAST_REWARD / (1.0 - _DISCOUNT)), 0.0)
        own = Transition(actor, before, after, reward, terminated, ended, episode_step, fresh, math.nan, 0.0)
        update_question(work.context, work.explorer, own, q)

    return teach_explorer
