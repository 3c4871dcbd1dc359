"""Handing one transition to the rule: what a rule's `Step` and `Backup` are in compiled code."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from gq_agent.compiler.intrinsics import Scratch, after_first, numbered, scratch
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.compiler.methods import with_methods, with_room
from gq_agent.compiler.random import uniform_at
from gq_agent.engine.centering import note_error
from gq_agent.engine.choosing import choosing_code, scheduled
from gq_agent.engine.detours import detour_code
from gq_agent.engine.explorer import newness, novelty_learner
from gq_agent.engine.guard import (
    bounded,
    discount_of,
    far_out,
    guarded_regularization,
    note_divergence,
    overshoot_counter,
)
from gq_agent.engine.step_sizes import note_use
from gq_agent.engine.traces import CUTOFF, ROUGH_CUTOFF, ShortTrace, long_trace_type
from gq_agent.engine.vectors import value_writer, vector_types
from gq_agent.engine.workspace import OVERFLOW, Spec, Workspace
from gq_agent.support.aliases import Native

_RULES_STREAM = 2**61  # how far a rule's random numbers lie from those for acting


@once
def theta_of(spec: Spec) -> Compiled:
    """(work, unused scratch space): θ, to read."""
    vector = vector_types(spec).vector
    return inline(lambda work, unused: vector(work, 0, unused))


@once
def _picker(n_actions: int, in_lanes: bool) -> Compiled:
    """(values, action): values[action]. Lanes cannot each index a register, so there they look at every action."""

    @inline
    def pick(values: Scratch, action: int) -> float:
        if not in_lanes:
            return values[action]
        value = values[0]
        for other in range(1, n_actions):
            candidate = values[other]
            value = candidate if action == other else value
        return value

    return pick


def _backup_type(spec: Spec) -> type:
    n_actions = spec.layout.n_actions
    traced = spec.traced
    head_share = 1 / len(spec.heads)
    mixture, code = vector_types(spec).mixture, choosing_code(spec)
    behavior, target = code.behavior, code.target

    @with_methods
    class Backup(NamedTuple):
        value: float
        excess: float
        gradient: Native
        next_q: Scratch
        continuing: float  # λ if the episode goes on, else 0
        spare: Scratch  # room for the shares of two more mixtures

        def gradient_beyond_trace(self) -> Native:
            if not traced:
                return self.gradient
            work, number, slopes = self.gradient
            visit = work.visits[number]
            chances, policy = scratch(n_actions), scratch(n_actions)
            behavior(work, visit, self.next_q, chances)
            target(work, visit, self.next_q, policy)
            for action in range(n_actions):
                self.spare[action] = slopes[action] - self.continuing * chances[action] * policy[action] * head_share
            return mixture(work, number, self.spare)

        def expected_phi(self) -> Native:
            work, number, _ = self.gradient
            shares = after_first(self.spare, n_actions)
            target(work, work.visits[number], self.next_q, shares)
            for action in range(n_actions):
                shares[action] *= head_share
            return mixture(work, number, shares)

    return Backup


def _step_type(spec: Spec) -> type:
    n_actions = spec.layout.n_actions
    n_heads = len(spec.heads)
    replayed, uncut = spec.replayed, spec.uncut
    values_given, is_bounded = spec.needs_all_values, spec.bounded
    behavior, target, backup, _ = choosing_code(spec)
    mixture, backup_type = vector_types(spec).mixture, _backup_type(spec)
    write_values, theta = value_writer(spec), theta_of(spec)
    pick = _picker(n_actions, spec.in_lanes)
    fixed_policies = isinstance(spec.target, str) and isinstance(spec.behavior, str)

    @inline
    def chance_of_action(visit: Record, probabilities: Scratch) -> float:
        chance = 1.0
        for head in range(n_heads):
            chance *= pick(probabilities, visit.action[head])
        return chance

    @inline
    def blend(step: Native, slopes: Scratch, value: float) -> float:
        """V̄(s′) as a λ-return has it, with the return that followed in place of part of it.

        That is Peng and Williams's (1996) return. Unless `uncut`, it stops at an action that was exploring then.
        """
        work = step.after.work
        share = work.status[0].knobs.trace_decay
        if not uncut:
            share *= work.actors[step.actor].on_policy
        for action in range(n_actions):
            slopes[action] *= 1.0 - share
        return value + share * (step.later_return - value)

    @with_methods
    class Step(NamedTuple):
        reward: float
        discount: float
        gamma: float
        trace_decay: float
        q: float
        phi: Native
        next_phi: Native
        trace: Native
        count: int  # type: ignore[assignment]
        carried: float
        correcting: bool
        actor: int
        after: Native  # the features of s′, whose action may not have been chosen
        excess: Scratch  # of V̄(s′) over the bound
        values: Scratch  # of all actions at s, if `values_given`
        ended: bool
        later_return: float  # NaN, except while replaying

        def bounded(self, value: float) -> float:
            if not is_bounded:
                return value
            within = bounded(self.phi.work.status[0], value)
            self.excess[0] = value - within
            return within

        @with_room(4 * n_actions)
        def backup(self, weights: Native, room: Scratch) -> Native:
            work, number = self.after
            visit = work.visits[number]
            next_q = room
            slopes = after_first(room, n_actions)
            write_values(weights, visit, next_q)
            value = backup(work, visit, next_q, slopes)
            if replayed and not math.isnan(self.later_return):
                value = blend(self, slopes, value)
            continuing = 0.0 if self.ended else self.trace_decay
            within, gradient = self.bounded(value), mixture(work, number, slopes)
            excess = value - within if is_bounded else 0.0
            return backup_type(within, excess, gradient, next_q, continuing, after_first(slopes, n_actions))

        def all_values(self) -> Scratch:
            if not values_given and not fixed_policies:
                write_values(theta(self.phi.work, self.values), self.phi.work.visits[self.phi.visit], self.values)
            return self.values

        def target_probability(self) -> float:
            visit, policy = self.phi.work.visits[self.phi.visit], scratch(n_actions)
            target(self.phi.work, visit, self.all_values(), policy)
            return chance_of_action(visit, policy)

        def importance_ratio(self) -> float:
            visit, chances = self.phi.work.visits[self.phi.visit], scratch(n_actions)
            behavior(self.phi.work, visit, self.all_values(), chances)
            return self.target_probability() / chance_of_action(visit, chances)

        def carry(self, value: float) -> None:
            self.phi.work.actors[self.actor].carried = value

        def uniform(self) -> float:
            clock = self.phi.work.status[0].clock
            return uniform_at(clock.draws + _RULES_STREAM + clock.updates)

    return Step


def _projection(spec: Spec) -> Compiled:
    numbers = tuple(number for number, name in enumerate(spec.rule.vectors) if name in ("theta", "omega"))

    @inline
    def project(work: Workspace, vectors: Native) -> None:
        for number in numbers:
            excess = math.sqrt(vectors[number].dot(vectors[number])) / work.status[0].knobs.radius
            if excess > 1.0:
                vectors[number].scale(1.0 / excess)

    return project


def _aids_code(spec: Spec) -> Compiled:
    """(work, step, δ, terminated, fresh): what the step sizes, centring and the explorer learn from an update."""
    centered, explores, state_values = spec.centered, spec.explores, spec.rule.state_values
    learn_novelty: Native = novelty_learner(spec) if explores else None

    @inline
    def learn_aids(work: Workspace, step: Native, delta: float, terminated: bool, fresh: bool) -> None:
        status, actor = work.status[0], work.actors[step.actor]
        error = actor.on_policy * delta if state_values else delta  # an action's own weights need no ratio
        restraint, youth = note_use(work.usage, step.phi, status.knobs.norm_squared or 1.0, error)
        if centered and fresh:
            note_error(status, step, delta + step.discount * step.excess[0], actor.on_policy, restraint)
        if explores:
            if fresh:
                actor.newness = newness(work.usage, step.phi, youth, status.clock.updates)
            first = fresh and actor.episode_length == 0
            learn_novelty(work, step.phi, work.visits[step.after.visit], actor.newness, first, terminated)

    return learn_aids


@once
def update_code(spec: Spec, revisiting: bool) -> Compiled:
    """(work, actor, before, q, reward, after, terminated, ended, later return, fresh): δ, or NaN on overflow.

    A transition is `fresh` unless it is being learnt from again. `before` and `after` are the numbers of visits.
    `q` holds the current value of the action that the first holds; if the spec `needs_all_values`, those of all.
    """
    rule = spec.rule
    n_heads = len(spec.heads)
    traced = spec.traced
    guarded, tracks_usage, state_values = spec.guarded, spec.tracks_usage, rule.state_values
    weighs_steps = spec.centered or spec.replayed or (tracks_usage and state_values)
    minds_idling = spec.bounded and isinstance(spec.target, type)
    knows_next_phi = rule.needs_next_action or state_values
    projected = spec.projected
    n_vectors = len(rule.vectors)
    n_rates = len(rule.rates)
    n_numbers = len(rule.rates) + len(rule.constants)
    centered, detour = spec.centered, detour_code(spec.in_lanes)
    guarded_number = [*rule.rates, *rule.constants].index("regularization") if guarded else -1
    is_zero = (False,) * n_rates + spec.zero_constants
    features, vector = vector_types(spec).features, vector_types(spec).vector
    cutoff = ROUGH_CUTOFF if spec.bounded else CUTOFF
    step_type = _step_type(spec)
    trace_type = long_trace_type(spec.layout, n_heads, spec.own_steps, cutoff) if spec.keeps_trace else ShortTrace
    function: Callable[..., float] = rule.revisit if revisiting and rule.revisit else rule.update
    apply_rule = inline(function)
    project = _projection(spec)
    count_overshoot: Native = overshoot_counter(rule) if guarded else None
    learn_aids: Native = _aids_code(spec) if tracks_usage else None
    next_features = features if knows_next_phi else inline(lambda work, after: None)

    @inline
    def make_vector(shared: tuple[Workspace, Scratch], number: int) -> Native:
        return vector(shared[0], number, shared[1])

    @inline
    def read_number(status: Record, which: int) -> float:
        """The rule's rates, then its constants."""
        if which < n_rates:
            return scheduled(status, which) * status.knobs.factors[which]
        if which == guarded_number:
            return guarded_regularization(status)
        return 0.0 if is_zero[which] else status.knobs.constants[which - n_rates]

    @inline
    def update(
        work: Workspace,
        actor: int,
        before: int,
        q: Scratch,
        reward: float,
        after: int,
        terminated: bool,
        ended: bool,
        later_return: float,
        fresh: bool,
    ) -> float:
        status, overflowed, excess, value = work.status[0], scratch(1), scratch(1), -0.0
        overflowed[0] = excess[0] = 0.0
        for head in range(n_heads):
            value += q[work.visits[before].action[head]] / n_heads
        gamma, phi = status.knobs.gamma, features(work, before)
        step = step_type(
            reward - status.centering.average_reward if centered else reward,
            0.0 if terminated else (discount_of(status, reward) if minds_idling else gamma),
            gamma,
            status.knobs.trace_decay if traced else 0.0,
            value,
            phi,
            next_features(work, after),
            trace_type(phi, actor, scratch(1)),
            status.clock.updates,
            work.actors[actor].carried,
            True,
            actor,
            features(work, after),
            excess,
            q,
            ended,
            later_return,
        )
        if weighs_steps and fresh:
            work.actors[actor].on_policy = step.importance_ratio() if state_values else step.target_probability()
        vectors = numbered(make_vector, (work, overflowed), n_vectors)
        delta = apply_rule(*((step,) + vectors + numbered(read_number, status, n_numbers)))  # noqa: RUF005
        if projected:
            project(work, vectors)
        guard = status.guard
        if detour(status, far_out(guard, value) | far_out(guard, value + delta)):
            if not abs(delta) < OVERFLOW:
                return math.nan
            note_divergence(status, value if abs(value) > abs(value + delta) else value + delta)
        if guarded and fresh:
            count_overshoot(status, step.discount * excess[0])
        if tracks_usage:
            learn_aids(work, step, delta, terminated, fresh)
        return math.nan if overflowed[0] else delta

    return update
