"""Learning a question from one transition: the rule's update, and what the aids note of it."""

import math

from gq_agent.compiler.intrinsics import Scratch, numbered, rarely, scratch
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.engine import guard
from gq_agent.engine.centering import note_error
from gq_agent.engine.policies import scheduled
from gq_agent.engine.question import OVERFLOW, Context, Question, QuestionSpec, Transition
from gq_agent.engine.rare_paths import rare_path_code
from gq_agent.engine.step import step_type
from gq_agent.engine.step_sizes import fetch_ahead, note_use
from gq_agent.engine.traces import ShortTrace, long_trace_type
from gq_agent.engine.vectors import direction_types, vector_type
from gq_agent.support.aliases import Native


def _number_reader(spec: QuestionSpec) -> Compiled:
    """((context, question), which): the rule's rates, then its constants."""
    rule = spec.rule
    n_rates = len(rule.rates)
    may_guard = rule.guarded and spec.may_aid
    regularization = n_rates + list(rule.constants).index("regularization") if may_guard else -1
    is_zero = (False,) * n_rates + tuple(number in spec.zero_constants for number in range(len(rule.constants)))

    @inline
    def read_number(shared: tuple[Context, Question], which: int) -> float:
        clock, status = shared[0].clock, shared[1].status
        if which < n_rates:
            rate = status.settings.rates[which]
            return scheduled(rate.schedule, clock.steps) * (rate.share * (clock.per_norm if rate.normalized else 1.0))
        if may_guard and which == regularization and status.settings.guarded:
            return 0.0 if status.guard.stage else clock.norm_squared  # κ is in the features' own unit
        return 0.0 if is_zero[which] else status.settings.constants[which - n_rates]

    return read_number


def _rule_caller(spec: QuestionSpec, revisiting: bool) -> Compiled:
    """(step): runs the rule, and then the projection. Returns δ, or NaN if a vector would have overflowed."""
    rule = spec.rule
    n_vectors = len(rule.vectors)
    n_numbers = len(rule.rates) + len(rule.constants)
    may_project = spec.may_project
    projected = tuple(number for number, name in enumerate(rule.vectors) if name in ("theta", "omega"))
    never_shrinks = bool(rule.constants) and len(spec.zero_constants) == len(rule.constants)
    vector = vector_type(spec.context, not never_shrinks)
    read_number = _number_reader(spec)
    update = inline(rule.revisit if revisiting and rule.revisit else rule.update)

    @inline
    def make_vector(shared: tuple[Question, Scratch], number: int) -> Native:
        return vector(shared[0], number, shared[1])

    @inline
    def call_rule(step: Native) -> float:
        question, overflowed = step.question, scratch(1)
        overflowed[0] = 0.0
        vectors = numbered(make_vector, (question, overflowed), n_vectors)
        numbers = numbered(read_number, (step.phi.context, question), n_numbers)
        delta = float(update(*((step,) + vectors + numbers)))  # noqa: RUF005  (numba unpacks only one tuple)
        if may_project and rarely(question.status.settings.radius < math.inf):
            for number in projected:
                vectors[number].project(question.status.settings.radius)
        return math.nan if overflowed[0] else delta

    return call_rule


def _aids_code(spec: QuestionSpec) -> tuple[Compiled, Compiled]:
    """What the aids and replay note before the rule's update, and after it."""
    rule = spec.rule
    state_values = rule.state_values
    replayed = spec.replayed
    may_guard = rule.guarded
    beta = list(rule.rates).index("beta") if may_guard else 0

    @inline
    def before_update(step: Native, fresh: bool) -> None:
        question = step.question
        settings, memory = question.status.settings, question.memories[step.actor]
        if settings.tracks_usage:
            fetch_ahead(question, step.phi)
        if state_values and settings.tracks_usage and fresh:
            memory.on_policy = step.importance_ratio()
        if not state_values and (replayed or settings.centered) and fresh:
            memory.on_policy = step.target_probability()

    @inline
    def after_update(step: Native, delta: float, fresh: bool) -> None:
        question, hidden_error = step.question, step.discount * step.excess[0]
        status, on_policy = question.status, question.memories[step.actor].on_policy
        if may_guard and status.settings.guarded and fresh:
            guard.count_overshoot(status, hidden_error, beta)
        if status.settings.tracks_usage:
            error = on_policy * delta if state_values else delta  # an action's own weights need no ratio
            restraint, status.youth = note_use(question.usage, step.phi, error)
            if status.settings.centered and fresh:
                note_error(status, step.q, step.reward, step.discount, delta + hidden_error, on_policy, restraint)

    return before_update, after_update


@inline
def _note_end(status: Record, memory: Record, transition: Transition) -> None:
    memory.trace_scale = memory.carried = 0.0
    status.guard.longest_episode = max(status.guard.longest_episode, transition.episode_step + 1)
    if transition.terminated:
        status.guard.terminations += 1
        status.centering.average_reward = 0.0  # a task that ends has a total reward


@once
def learning_code(spec: QuestionSpec, revisiting: bool) -> Compiled:
    """(context, question, transition, q): the TD error; or NaN, if the reward or the weights are too large.

    `q` holds θ's value of the action taken; and those of the others, if the spec `takes_all_values`.
    If `revisiting`, the rule's `revisit` takes the place of its `update`.
    """
    n_heads = len(spec.context.heads)
    traced = spec.traced
    may_aid = spec.may_aid
    minds_idling = may_aid and isinstance(spec.target, type)
    knows_next_phi = spec.rule.needs_next_action or spec.rule.state_values
    features, make_step = direction_types(spec.context).features, step_type(spec)
    make_trace = long_trace_type(spec.context.layout, n_heads, may_aid) if spec.keeps_trace else ShortTrace
    call_rule = _rule_caller(spec, revisiting)
    before_update, after_update = _aids_code(spec)
    takes_rare_path = rare_path_code(spec.context.in_lanes)

    @inline
    def update_question(context: Context, question: Question, transition: Transition, q: Scratch) -> float:
        status, terminated, fresh = question.status, transition.terminated, transition.fresh
        settings, memory = status.settings, question.memories[transition.actor]
        reward = transition.reward
        if may_aid and settings.centered:
            reward -= status.centering.average_reward
        is_usual = status.guard.least_reward <= reward <= status.guard.largest_reward
        if takes_rare_path(status, fresh and (terminated or not is_usual)):
            if not abs(reward) < OVERFLOW:
                return math.nan
            guard.note_reward(status, reward, terminated)

        value, excess, phi = -0.0, scratch(1), features(context, transition.before)
        excess[0] = 0.0
        for head in range(n_heads):
            value += q[context.visits[transition.before].action[head]] / n_heads
        discount = guard.discount_of(status, transition.reward) if minds_idling else settings.gamma
        discount = 0.0 if terminated else discount
        trace_decay = settings.trace_decay if traced else 0.0
        next_phi = features(context, transition.after) if knows_next_phi else None
        step = make_step(
            reward=reward,
            discount=discount,
            gamma=settings.gamma,
            trace_decay=trace_decay,
            q=value,
            phi=phi,
            next_phi=next_phi,
            trace=make_trace(phi, question, transition.actor, scratch(1)),
            count=status.updates,
            carried=memory.carried,
            correcting=True,
            question=question,
            actor=transition.actor,
            after=transition.after,
            ended=transition.ended,
            later_return=transition.later_return,
            later_share=transition.later_share,
            values=q,
            excess=excess,
        )
        if may_aid:
            before_update(step, fresh)
        delta = call_rule(step)
        if takes_rare_path(status, guard.far_out(status.guard, value) | guard.far_out(status.guard, value + delta)):
            if not abs(delta) < OVERFLOW:
                return math.nan
            guard.note_divergence(status, value if abs(value) > abs(value + delta) else value + delta)
        if may_aid:
            after_update(step, delta, fresh)

        if fresh:
            status.updates += 1
            status.td_error_sum += abs(delta)
            if takes_rare_path(status, transition.ended):
                _note_end(status, memory, transition)
        return delta

    return update_question
