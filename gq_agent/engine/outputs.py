"""Running a rule on a network's outputs, to learn which way it would move them.

The outputs for a batch of states make a small table, with a row for each state. The rule reads θ's and ω's values from
that table, and what it adds to them is collected beside it. Backpropagation carries those changes to the weights.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.intrinsics import Scratch, numbered, scratch
from gq_agent.compiler.jit import Compiled, Record, inline, once
from gq_agent.compiler.methods import with_methods
from gq_agent.engine import guard
from gq_agent.engine.question import Context, Question, QuestionSpec, Transition
from gq_agent.engine.step import step_type
from gq_agent.engine.traces import ShortTrace
from gq_agent.engine.vectors import direction_types
from gq_agent.features.encoder import EncoderCode, Layout, Tables, feature_code
from gq_agent.rules.rule import Rule, Step, Vector
from gq_agent.support.aliases import Native


class Measuring(Rule):
    """What a step of the environment runs in place of a network's rule: it finds δ, and changes nothing."""

    name = ""  # users cannot choose it

    @staticmethod
    def update(step: Step, theta: Vector, alpha: float) -> float:
        return step.reward - step.q + step.discount * step.backup(theta).value


@dataclass(frozen=True)
class OutputsLayout(Layout):
    """A visit's first index says where its row of the table starts."""

    def compile(self) -> EncoderCode:
        @inline
        def entry(tables: Tables, visit: Record, action: int, k: int) -> tuple[int, float]:
            return np.int64(visit.index[0]) + np.int64(np.uint32(action)), 1.0  # type: ignore[return-value]

        return EncoderCode(inline(lambda tables, visit: True), entry)


def _outputs_type(layout: Layout, n_vectors: int) -> type:
    action_values = feature_code(layout).action_values

    @with_methods
    class Outputs(NamedTuple):
        """In place of a `Vector`."""

        question: Question
        number: int
        phi: Native

        def dot(self, direction: Native) -> float:
            return direction.dot_array(self.question.vectors[self.number])

        def add(self, amount: float, direction: Native) -> None:
            direction.add_to_vector(self.question, n_vectors + self.number, amount)

        def scale(self, factor: float) -> None:
            """Shrinks the value of the action that was taken, and leaves the others."""
            self.add((factor - 1.0) * self.dot(self.phi), self.phi)

        def write_values(self, context: Context, visit: Record, q: Scratch) -> None:
            action_values(context.tables, visit, self.question.vectors[self.number], q)

    return Outputs


@once
def changing_code(spec: QuestionSpec) -> Compiled:
    """(context, question, transition): runs the rule with step sizes of 1, and returns Q(s,a) and δ.

    The question's `vectors` are a table for each of the rule's vectors, and then one of changes for each.
    """
    rule, n_actions = spec.rule, spec.context.layout.n_actions
    n_vectors, n_rates, n_numbers = len(rule.vectors), len(rule.rates), len(rule.rates) + len(rule.constants)
    minds_idling = isinstance(spec.target, type)
    features, make_step = direction_types(spec.context).features, step_type(spec)
    outputs, update = _outputs_type(spec.context.layout, n_vectors), inline(rule.update)

    @inline
    def make_vector(step: Native, number: int) -> Native:
        return outputs(step.question, number, step.phi)

    @inline
    def read_number(status: Record, which: int) -> float:
        return 1.0 if which < n_rates else status.settings.constants[which - n_rates]

    @inline
    def find_changes(context: Context, question: Question, transition: Transition) -> tuple[float, float]:
        status, phi, excess = question.status, features(context, transition.before), scratch(1)
        excess[0] = 0.0
        discount = guard.discount_of(status, transition.reward) if minds_idling else status.settings.gamma
        discount = 0.0 if transition.terminated else discount
        average_reward = status.centering.average_reward if status.settings.centered else 0.0
        step = make_step(
            reward=transition.reward - average_reward,
            discount=discount,
            gamma=status.settings.gamma,
            trace_decay=0.0,
            q=phi.dot_array(question.vectors[0]),
            phi=phi,
            next_phi=None,
            trace=ShortTrace(phi, question, 0, scratch(1)),
            count=status.updates,
            carried=0.0,
            correcting=True,
            question=question,
            actor=0,
            after=transition.after,
            ended=True,
            later_return=transition.later_return,
            later_share=transition.later_share,
            values=scratch(n_actions),  # only a trace would read them
            excess=excess,
        )
        vectors, numbers = numbered(make_vector, step, n_vectors), numbered(read_number, status, n_numbers)
        return step.q, update(*((step,) + vectors + numbers))  # noqa: RUF005  (numba unpacks only one tuple)

    return find_changes
