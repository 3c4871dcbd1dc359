"""Handing one transition to the rule: what a rule's `Step` and `Backup` are in compiled code."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from gq_agent.compiler.intrinsics import Scratch, after_first, numbered, scratch
from gq_agent.compiler.jit import Compiled, Native, Record, inline, once, with_methods, with_room
from gq_agent.compiler.random import uniform_at
from gq_agent.engine.choosing import choosing_code, scheduled
from gq_agent.engine.detours import detour_code
from gq_agent.engine.guard import alarm_code
from gq_agent.engine.traces import ShortTrace, long_trace_type
from gq_agent.engine.vectors import VectorTypes, vector_types
from gq_agent.engine.workspace import OVERFLOW, Spec, Workspace

_RULES_STREAM = 2**61  # how far a rule's random numbers lie from those for acting


def _vector_types(spec: Spec) -> VectorTypes:
    return vector_types(spec.layout, len(spec.heads), spec.lazy, spec.in_lanes)


@once
def value_writer(spec: Spec) -> Compiled:
    """(weights, visit, q): writes the action values, with −∞ for a masked action."""
    n_actions = spec.layout.n_actions
    masked = spec.masked
    mask_start = spec.row.n_values

    @inline
    def write_values(weights: Native, visit: Record, q: Scratch) -> None:
        weights.write_values(visit, q)
        if masked:
            for action in range(n_actions):
                q[action] = q[action] if visit.row[mask_start + action] else -math.inf

    return write_values


@once
def theta_of(spec: Spec) -> Compiled:
    """(work, unused scratch space): θ, to read."""
    vector = _vector_types(spec).vector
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
    mixture, code = _vector_types(spec).mixture, choosing_code(spec)
    behavior, target = code.behavior, code.target

    @with_methods
    class Backup(NamedTuple):
        value: float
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
    replayed = spec.replayed
    uncut = spec.uncut
    values_given = spec.traced
    behavior, target, backup, _ = choosing_code(spec)
    mixture, backup_type = _vector_types(spec).mixture, _backup_type(spec)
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
    def blend(step: Native, next_q: Scratch, slopes: Scratch, value: float) -> float:
        """V̄(s′) as a λ-return has it, with the return that followed in place of part of it."""
        work, number = step.next_phi
        visit, share = work.visits[number], work.status[0].knobs.trace_decay
        if uncut:  # Peng and Williams (1996)
            for action in range(n_actions):
                slopes[action] *= 1.0 - share
            return value + share * (step.later_return - value)
        policy = scratch(n_actions)
        target(work, visit, next_q, policy)
        share *= chance_of_action(visit, policy)
        for head in range(n_heads):
            slopes[visit.action[head]] -= share / n_heads
            value -= share * next_q[visit.action[head]] / n_heads
        return value + share * step.later_return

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
        values: Scratch  # of all actions at s, if `values_given`
        ended: bool
        later_return: float  # NaN, except while replaying

        @with_room(4 * n_actions)
        def backup(self, weights: Native, room: Scratch) -> Native:
            work, number = self.next_phi
            visit = work.visits[number]
            next_q = room
            slopes = after_first(room, n_actions)
            write_values(weights, visit, next_q)
            value = backup(work, visit, next_q, slopes)
            if replayed and not math.isnan(self.later_return):
                value = blend(self, next_q, slopes, value)
            continuing = 0.0 if self.ended else self.trace_decay
            return backup_type(value, mixture(work, number, slopes), next_q, continuing, after_first(slopes, n_actions))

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
            self.phi.work.actors[self.trace.actor].carried = value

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


@once
def update_code(spec: Spec, revisiting: bool) -> Compiled:
    """(work, actor, before, q, reward, after, terminated, ended, later return): δ, or NaN if the weights overflowed.

    `before` and `after` are the numbers of visits. `q` holds the current value of the action that the first
    holds; with a trace, those of all its actions.
    """
    rule = spec.rule
    n_heads = len(spec.heads)
    traced = spec.traced
    guarded = spec.guarded
    projected = spec.projected
    n_vectors = len(rule.vectors)
    n_rates = len(rule.rates)
    n_numbers = len(rule.rates) + len(rule.constants)
    centered, detour = spec.centered, detour_code(spec.in_lanes)
    is_zero = (False,) * n_rates + spec.zero_constants
    features, _, vector = _vector_types(spec)
    step_type = _step_type(spec)
    trace_type = long_trace_type(spec.layout, n_heads) if traced else ShortTrace
    function: Callable[..., float] = rule.revisit if revisiting and rule.revisit else rule.update
    apply_rule = inline(function)
    project = _projection(spec)
    alarm = alarm_code(spec.guarded, spec.adapts_alpha)

    @inline
    def make_vector(shared: tuple[Workspace, Scratch], number: int) -> Native:
        return vector(shared[0], number, shared[1])

    @inline
    def read_number(status: Record, which: int) -> float:
        """The rule's rates, then its constants."""
        if which < n_rates:
            return scheduled(status, which) * status.knobs.factors[which]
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
    ) -> float:
        status, overflowed, value = work.status[0], scratch(1), -0.0
        overflowed[0] = 0.0
        for head in range(n_heads):
            value += q[work.visits[before].action[head]] / n_heads
        gamma, phi = status.knobs.gamma, features(work, before)
        step = step_type(
            reward - status.centering.subtracted if centered else reward,
            0.0 if terminated else gamma,
            gamma,
            status.knobs.trace_decay if traced else 0.0,
            value,
            phi,
            features(work, after),
            trace_type(phi, actor, scratch(1)),
            status.clock.updates,
            work.actors[actor].carried,
            not guarded or status.guard.stage > 0,
            q,
            ended,
            later_return,
        )
        vectors = numbered(make_vector, (work, overflowed), n_vectors)
        delta = apply_rule(*((step,) + vectors + numbered(read_number, status, n_numbers)))  # noqa: RUF005
        if projected:
            project(work, vectors)
        low, high = status.guard.low, status.guard.high
        if detour(status, not ((low <= value) & (value <= high) & (low <= value + delta) & (value + delta <= high))):
            if not abs(delta) < OVERFLOW:
                return math.nan
            alarm(work, value, value + delta)
        return math.nan if overflowed[0] else delta

    return update
