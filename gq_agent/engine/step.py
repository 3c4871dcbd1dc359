"""What a rule's `Step` and `Backup` are in compiled code. See `rules/rule.py` for what each member means."""

import math
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.intrinsics import Scratch, after_first, scratch
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.compiler.methods import with_methods, with_room
from gq_agent.compiler.random import uniform_at
from gq_agent.engine.guard import bounded
from gq_agent.engine.policies import behavior_code, policy_at_visit
from gq_agent.engine.question import TARGET, Question, QuestionSpec
from gq_agent.engine.vectors import direction_types, value_code
from gq_agent.support.aliases import Native

_RULES_STREAM = 2**61  # how far a rule's random numbers lie from those for acting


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


def _backup_type(spec: QuestionSpec) -> type:
    n_actions = spec.context.layout.n_actions
    head_share = 1 / len(spec.context.heads)
    traced = spec.traced
    mixture = direction_types(spec.context).mixture
    behavior = behavior_code(spec.context)
    target = policy_at_visit(spec.context, spec.target, TARGET).probabilities

    @with_methods
    class Backup(NamedTuple):
        value: float
        excess: float
        gradient: Native
        next_q: Scratch
        target_parameter: float
        continuing: float  # λ if the episode goes on, else 0
        spare: Scratch  # room for the shares of two more mixtures

        def gradient_beyond_trace(self) -> Native:
            if not traced:
                return self.gradient
            context, number, slopes = self.gradient
            visit = context.visits[number]
            chances, policy = scratch(n_actions), scratch(n_actions)
            behavior(context, visit, self.next_q, chances)
            target(context, visit, self.next_q, self.target_parameter, policy)
            for action in range(n_actions):
                self.spare[action] = slopes[action] - self.continuing * chances[action] * policy[action] * head_share
            return mixture(context, number, self.spare)

        def expected_phi(self) -> Native:
            context, number, _ = self.gradient
            shares = after_first(self.spare, n_actions)
            target(context, context.visits[number], self.next_q, self.target_parameter, shares)
            for action in range(n_actions):
                shares[action] *= head_share
            return mixture(context, number, shares)

    return Backup


def step_type(spec: QuestionSpec) -> type:
    n_actions = spec.context.layout.n_actions
    n_heads = len(spec.context.heads)
    replayed, passes_back_errors = spec.replayed, spec.passes_back_errors
    may_bound = not spec.context.unaided
    fixed_policies = isinstance(spec.target, str) and isinstance(spec.context.behavior, str)
    lacks_values = not (spec.takes_all_values or fixed_policies)
    behavior = behavior_code(spec.context)
    target, target_backup = policy_at_visit(spec.context, spec.target, TARGET)
    mixture, backup_type = direction_types(spec.context).mixture, _backup_type(spec)
    write_values, apply_mask, _ = value_code(spec.context)
    pick = _picker(n_actions, spec.context.in_lanes)

    @inline
    def chance_of_action(visit: Record, probabilities: Scratch) -> float:
        chance = 1.0
        for head in range(n_heads):
            chance *= pick(probabilities, visit.action[head])
        return chance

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
        # Rules use none of the rest.
        question: Question
        actor: int
        after: np.uint32
        ended: bool
        later_return: float
        later_share: float
        values: Scratch  # of the actions at s
        excess: Scratch  # of V̄(s′) over the bound

        def bounded(self, value: float) -> float:
            if may_bound and self.question.status.settings.bounded:
                within = bounded(self.question.status, value)
                self.excess[0] = value - within
                return within
            return value

        @with_room(4 * n_actions)
        def backup(self, weights: Native, room: Scratch) -> Native:
            context, settings = self.phi.context, self.question.status.settings
            visit = context.visits[self.after]
            next_q, slopes = room, after_first(room, n_actions)
            weights.write_values(context, visit, next_q)
            apply_mask(visit, next_q)
            value = target_backup(context, visit, next_q, settings.target_parameter, slopes)
            if replayed and not math.isnan(self.later_return):
                # Peng and Williams's (1996) λ-return has the return that followed in place of part of V̄(s′).
                share = settings.trace_decay * self.later_share
                value += share * (self.later_return if passes_back_errors else self.later_return - value)
                for action in range(n_actions):
                    slopes[action] *= 1.0 - share
            within = self.bounded(value)
            return backup_type(
                within,
                self.excess[0],
                mixture(context, self.after, slopes),
                next_q,
                settings.target_parameter,
                0.0 if self.ended else self.trace_decay,
                after_first(slopes, n_actions),
            )

        def target_probability(self) -> float:
            context, policy = self.phi.context, scratch(n_actions)
            visit = context.visits[self.phi.visit]
            if lacks_values:
                write_values(context, self.question, visit, self.values)
            target(context, visit, self.values, self.question.status.settings.target_parameter, policy)
            return chance_of_action(visit, policy)

        def importance_ratio(self) -> float:
            on_policy = self.target_probability()
            visit, chances = self.phi.context.visits[self.phi.visit], scratch(n_actions)
            behavior(self.phi.context, visit, self.values, chances)
            return on_policy / chance_of_action(visit, chances)

        def carry(self, value: float) -> None:
            self.question.memories[self.actor].carried = value

        def uniform(self) -> float:
            return uniform_at(self.phi.context.clock.draws + _RULES_STREAM + self.count)

    return Step
