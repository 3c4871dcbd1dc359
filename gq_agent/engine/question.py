"""What the engine is given: a question, a transition, and the context that both stand in.

A *spec* holds the constants that code is compiled for. All else is read at run time.
"""

from typing import NamedTuple

import numpy as np

from gq_agent.compiler.jit import Record
from gq_agent.features.encoder import Layout, Tables
from gq_agent.policies import Greedy, Policy
from gq_agent.rules import Rule

# A policy that is no function of q: a table's row, or probabilities that arrive with each observation.
TABLE, SUPPLIED = "table", "supplied"
type PolicyKind = type[Policy] | str

BEHAVIOR, TARGET, ALLOWED = range(3)  # the rows of `Context.fixed`
OVERFLOW = 1e60  # leaves room to square the weights, and to divide them by a lazy vector's smallest scale


class RowFormat(NamedTuple):
    """A row holds an observation's values; then, where they are in use, its mask, b(·|s) and π(·|s)."""

    n_values: int
    n_actions: int
    masked: bool
    supplies_behavior: bool
    supplies_target: bool

    @property
    def behavior_start(self) -> int:
        return self.n_values + (self.n_actions if self.masked else 0)

    @property
    def target_start(self) -> int:
        return self.behavior_start + (self.n_actions if self.supplies_behavior else 0)

    @property
    def width(self) -> int:
        return self.target_start + (self.n_actions if self.supplies_target else 0)


class ContextSpec(NamedTuple):
    layout: Layout
    heads: tuple[int, ...]  # the number of choices in each part of an action
    row: RowFormat
    behavior: PolicyKind
    unaided: bool = False  # whether the code of all aids is left out; see `training/lean.py`
    in_lanes: bool = False  # whether it runs in one of the processor's vector lanes, which needs that


class QuestionSpec(NamedTuple):
    """The last three fields leave out code that is known not to be needed."""

    context: ContextSpec
    rule: type[Rule]
    target: PolicyKind
    traced: bool = False
    replayed: bool = False
    may_aid: bool = True  # with the guard's correction, own step sizes, centring or replay. The bound is apart.
    may_project: bool = True
    zero_constants: tuple[int, ...] = ()  # the numbers of the rule's constants that are 0

    @property
    def keeps_trace(self) -> bool:
        return self.traced or self.rule.has_own_trace()

    @property
    def passes_back_errors(self) -> bool:
        """Whether replay hands the step before its δ, in place of its λ-return.

        A return can stand in for V̄(s′) only under a greedy target. Under another, it is that of one action among many.
        """
        return self.target is not Greedy

    @property
    def takes_all_values(self) -> bool:
        """Whether an update is handed the values of all actions at s, and not only of the one that was taken."""
        aids_may_need_them = isinstance(self.context.behavior, type) and not self.context.unaided
        return self.traced or self.replayed or aids_may_need_them


class Context(NamedTuple):
    """What all questions share."""

    clock: Record  # a CLOCK
    tables: Tables  # the encoder's
    visits: np.ndarray  # each holds an observation's row, its features and an action
    fixed: np.ndarray  # (1 or S, 3, A): the fixed behaviour policy, the fixed target policy, the allowed actions


class Question(NamedTuple):
    status: Record  # a QUESTION, which has γ and the step sizes
    vectors: np.ndarray  # (the rule's vectors, weights)
    usage: np.ndarray  # a USAGE for each weight, or none
    memories: np.ndarray  # a MEMORY for each actor
    traces: np.ndarray  # (actors, capacity) of TRACE: the first `trace_size` of a row are live
    trace_places: np.ndarray  # (actors, capacity): where in its row of `traces` each weight was last put


class Transition(NamedTuple):
    actor: int
    before: np.uint32  # the number of the visit that holds s and a
    after: np.uint32  # likewise s′
    reward: float
    terminated: bool
    ended: bool  # by termination or otherwise
    episode_step: int  # how many came before it in its episode
    fresh: bool  # false where it is being learnt from again
    later_return: float  # while replaying backwards: the λ-return from s′ on, or its δ (see `QuestionSpec`); else NaN
    later_share: float  # how far that return counts, from 0 to 1
