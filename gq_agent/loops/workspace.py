"""What the compiled loops read and write, and the constants that they are compiled for."""

import functools
from typing import NamedTuple

import numpy as np

from gq_agent.compiler.jit import Record
from gq_agent.engine.question import Context, ContextSpec, Question, QuestionSpec
from gq_agent.engine.status import CLOCK, QUESTION
from gq_agent.features.encoder import visit_type
from gq_agent.policies import EpsilonGreedy

# Faults. A kernel that meets one returns it in place of its result.
BAD_OBSERVATION, BAD_REWARD, NO_ACTION, DIVERGED = -1, -2, -3, -4
EPISODE_WINDOW = 100  # as in Stable-Baselines3


class Spec(NamedTuple):
    task: QuestionSpec
    masks_supplied: bool
    masks_by_state: bool
    kept_type: str  # of the rows in the rings
    has_rings: bool = True
    feeds_network: bool = False  # then steps only fill the buffer; see `batches.py`

    @property
    def context(self) -> ContextSpec:
        return self.task.context

    @property
    def may_explore(self) -> bool:
        """The explorer and held actions are both variations of ε-greedy, which a run switches on."""
        behavior = self.context.behavior
        return isinstance(behavior, type) and issubclass(behavior, EpsilonGreedy) and not self.context.unaided

    @property
    def revisits(self) -> bool:
        return (self.task.replayed and not self.feeds_network) or self.task.rule.revisit is not None

    @property
    def visit_type(self) -> np.dtype:
        return visit_type(self.context.layout, self.context.row.width, len(self.context.heads))

    @property
    def kept_transition_type(self) -> np.dtype:
        return kept_transition_type(self.kept_type, self.context.row.width, len(self.context.heads))


@functools.cache
def kept_transition_type(row_type: str, row_width: int, n_heads: int) -> np.dtype:
    """One transition in a ring."""
    return np.dtype(
        [
            ("reward", "f8"),
            ("on_policy", "f8"),  # π(a|s) when the action was taken
            ("newness", "f8"),  # likewise; see `explorer.py`
            ("earlier", "i8"),  # how many had been buffered with its actor's transition before it; 0 if there is none
            ("row", row_type, (row_width,)),
            ("next_row", row_type, (row_width,)),
            ("action", "u4", (n_heads,)),
            ("actor", "u4"),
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
        ("committed", "u4"),  # whether the action for s has been chosen already, as SARSA's a′
        ("episode_return", "f8"),
        ("episode_length", "i8"),
        ("held_from", "i8"),  # the steps of the episode between which an exploratory action is repeated
        ("held_until", "i8"),
        ("buffered", "i8"),  # the count in the rings, after its last transition
        ("later_return", "f8"),  # while replaying backwards: the λ-return from the step after, or NaN
        ("later_share", "f8"),  # and how far that counts
    ],
    align=True,
)

_SETTINGS = np.dtype(
    [
        ("replay", "f8"),
        ("uses_whole_returns", "?"),  # whether a replayed return goes on past an exploratory action
        ("explores", "?"),
        ("holds_actions", "?"),
        ("records_observations", "?"),
    ],
    align=True,
)

# When things are copied to the workspace's rings, and how many have been.
_RINGS = np.dtype(
    [
        ("sample_from", "i8"),  # in steps
        ("sampled", "i8"),
        ("record_at", "i8"),  # in updates
        ("record_stride", "i8"),
        ("recorded", "i8"),
        ("buffered", "i8"),
        ("replay_owed", "f8"),
    ]
)


@functools.cache
def status_type(window: int = EPISODE_WINDOW, with_explorer: bool = True) -> np.dtype:
    """All of a run's small numbers, with room for the returns and lengths of the last `window` episodes."""
    episodes = [("count", "i8"), ("return_sum", "f8"), ("returns", "f8", (window,)), ("lengths", "f8", (window,))]
    return np.dtype(
        [
            ("settings", _SETTINGS),
            ("clock", CLOCK),
            ("task", QUESTION),
            *([("explorer", QUESTION), ("novelty_at_start", "f8")] if with_explorer else []),
            ("rings", _RINGS),
            ("episodes", episodes),
            ("fault", [("visit", "i8"), ("reward", "f8")]),
        ],
        align=True,
    )


class Workspace(NamedTuple):
    status: Record  # of `status_type`. The next three point into it.
    context: Context  # with two visits for each actor, then two for replay
    task: Question  # the agent's own
    explorer: Question
    actors: np.ndarray
    inbox: np.ndarray  # (2 · actors, row): each actor's newest row, then each actor's row that ended an episode
    sample: np.ndarray  # a ring of recent transitions, for the `estimate/` tags
    observations: np.ndarray  # a ring of rows over a longer time, for the tiles' bounds
    buffer: np.ndarray  # a ring of transitions to learn from again
