"""What compiled code reads and writes, and the constants that it is specialised to."""

from __future__ import annotations

import functools
from typing import NamedTuple, TypeAlias

import numpy as np

from gq_agent.features.encoder import Layout, Tables, visit_type
from gq_agent.policies import Explorer, Policy
from gq_agent.rules import Rule

# A policy that is no function of q: a table's row, or probabilities that arrive with each observation.
TABLE, SUPPLIED = "table", "supplied"
PolicyKind: TypeAlias = type[Policy] | str

# Faults. A kernel that meets one returns it in place of its result.
BAD_OBSERVATION, BAD_REWARD, NO_ACTION, DIVERGED = -1, -2, -3, -4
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


class Spec(NamedTuple):
    """The compile-time constants of a loop."""

    layout: Layout
    heads: tuple[int, ...]  # the number of choices in each part of an action
    rule: type[Rule]
    zero_constants: tuple[bool, ...]  # which of the rule's are 0, and stay so
    lazy: tuple[bool, ...]  # which of its vectors have a scale
    target: PolicyKind
    behavior: PolicyKind
    traced: bool
    masks_supplied: bool
    masks_by_state: bool
    bounded: bool
    guarded: bool
    own_steps: bool  # whether each weight has a step size of its own
    divides_by_norm: bool  # whether α is divided by the largest ‖φ‖²
    centered: bool
    projected: bool
    sampled: bool  # whether recent transitions may be kept, for the `estimate/` tags
    surveyed: bool
    replayed: bool
    uncut: bool  # whether a replayed return goes on past an exploratory action
    kept_type: str  # of the rows in the rings
    in_lanes: bool = False  # whether it runs in one of the processor's vector lanes

    @property
    def masked(self) -> bool:
        return self.masks_supplied or self.masks_by_state

    @property
    def explores(self) -> bool:
        return isinstance(self.behavior, type) and issubclass(self.behavior, Explorer)

    @property
    def tracks_usage(self) -> bool:
        return self.own_steps or self.explores or self.centered

    @property
    def needs_all_values(self) -> bool:
        """Whether an update is handed the values of all actions at s."""
        return self.traced or self.centered or self.replayed

    @property
    def keeps_trace(self) -> bool:
        return self.traced or self.rule.has_own_trace()

    @property
    def row(self) -> RowFormat:
        supplied = self.behavior == SUPPLIED, self.target == SUPPLIED
        return RowFormat(self.layout.width, self.layout.n_actions, self.masked, *supplied)

    @property
    def visit_type(self) -> np.dtype:
        return visit_type(self.layout, self.row.width, len(self.heads))

    @property
    def transition_type(self) -> np.dtype:
        return transition_type(self.kept_type, self.row.width, len(self.heads))


@functools.cache
def transition_type(row_type: str, row_width: int, n_heads: int) -> np.dtype:
    """One transition in a ring."""
    return np.dtype(
        [
            ("reward", "f8"),
            ("on_policy", "f8"),  # π(a|s) when the action was taken
            ("newness", "f8"),  # likewise; see `explorer.py`
            ("row", row_type, (row_width,)),
            ("next_row", row_type, (row_width,)),
            ("action", "u4", (n_heads,)),
            ("lane", "u4"),  # the actor's number, under the name that saved models have for it
            ("terminated", "?"),
            ("first", "?"),  # of its episode
        ],
        align=True,
    )


# An actor follows one environment. It owns two visits, which take turns as s and s′.
ACTOR = np.dtype(
    [
        ("visit", "u4"),
        ("visit_sum", "u4"),
        ("trace_size", "u4"),
        ("committed", "u4"),  # whether the action for s has been chosen already, as SARSA's a′
        ("trace_scale", "f8"),
        ("carried", "f8"),
        ("episode_return", "f8"),
        ("episode_length", "i8"),
        ("held_from", "i8"),  # the steps of the episode between which an exploratory action is repeated
        ("held_until", "i8"),
        ("on_policy", "f8"),  # π(a|s) of the step being learnt, or ρ for state values. While replaying, that of a′.
        ("newness", "f8"),  # of that step
        ("later_return", "f8"),  # while replaying backwards: the λ-return from the step after, or NaN
        ("later_slot", "i8"),  # and where that step is in the buffer
    ],
    align=True,
)

# One live entry of a trace. `share` is the weight's own share of α when it was last active.
TRACE = np.dtype([("index", "u4"), ("share", "f4"), ("value", "f8")], align=True)


class Workspace(NamedTuple):
    status: np.ndarray  # one STATUS
    vectors: np.ndarray  # (the rule's vectors, weights)
    usage: np.ndarray  # a USAGE for each weight, or none
    novelty: np.ndarray  # the explorer's weights, or none
    tables: Tables  # the encoder's
    fixed: np.ndarray  # (1 or S, 3, A): the fixed behaviour policy, the fixed target policy, the allowed actions
    actors: np.ndarray
    visits: np.ndarray  # two for each actor, then two for revisiting
    traces: np.ndarray  # (actors, capacity): the first `trace_size` of a row are live
    trace_places: np.ndarray  # (actors, capacity): where in its row of `traces` each weight was last put
    inbox: np.ndarray  # (2 · actors, row): each actor's newest row, then each actor's row that ended an episode
    sample: np.ndarray  # a ring of recent transitions, for the `estimate/` tags
    survey: np.ndarray  # a ring of observations over a longer time, for the tiles' bounds
    buffer: np.ndarray  # a ring of transitions to revisit


BEHAVIOR, TARGET, ALLOWED = range(3)  # the rows of `Workspace.fixed`
