"""What compiled code reads and writes, and the constants that it is specialised to."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from gq_agent.features.encoder import Layout
from gq_agent.policies import Policy

EPISODE_WINDOW = 100  # as in Stable-Baselines3

# Behaviour that is no function of q: a table's row, or probabilities that arrive with each observation.
TABLE, SUPPLIED = "table", "supplied"

# Faults. A kernel that meets one changes no weights and returns it in place of its result.
BAD_OBSERVATION, BAD_REWARD, NO_ACTION, DIVERGED = -1, -2, -3, -4


class Spec(NamedTuple):
    """The compile-time constants of a learner."""

    layout: Layout
    target: type[Policy]
    behavior: type[Policy] | str
    corrected: bool  # False is Q-learning
    traced: bool
    regularized: bool
    masked: bool

    # A row holds an observation's values, then its action mask, then its behaviour probabilities.
    @property
    def mask_start(self) -> int:
        return self.layout.width

    @property
    def behavior_start(self) -> int:
        return self.mask_start + self.layout.n_actions * self.masked

    @property
    def row_width(self) -> int:
        return self.behavior_start + self.layout.n_actions * (self.behavior == SUPPLIED)


ALPHA, BETA, EXPLORATION = range(3)

STATUS = np.dtype(
    [
        ("steps", "i8"),
        ("draws", "i8"),  # position in the stream of random numbers for acting
        ("gamma", "f8"),
        ("trace_decay", "f8"),
        ("regularization", "f8"),
        ("target_parameter", "f8"),
        ("segments", "f8", (3, 4)),  # the current `Segment` of ALPHA, BETA and EXPLORATION
        ("omega_scale", "f8"),  # ω is this times the stored array, so that shrinking it is one product
        ("td_error_sum", "f8"),
        ("largest_reward", "f8"),
        ("record_from", "i8"),  # the step from which transitions are copied to `Memory.recent`
        ("recorded", "i8"),
        ("fault_visit", "i8"),
        ("fault_reward", "f8"),
        ("episodes", "i8"),
        ("return_sum", "f8"),
        ("returns", "f8", EPISODE_WINDOW),
        ("lengths", "f8", EPISODE_WINDOW),
    ],
    align=True,
)

# A lane follows one environment. It owns two visits, which take turns as s and s′.
LANE = np.dtype(
    [
        ("visit", "u4"),
        ("visit_sum", "u4"),
        ("action", "u4"),
        ("trace_size", "u4"),
        ("trace_scale", "f8"),
        ("episode_return", "f8"),
        ("episode_length", "i8"),
    ],
    align=True,
)

# The first `trace_size` elements list a trace's live entries. Element i's `slot` says where weight i is.
TRACE = np.dtype([("index", "u4"), ("slot", "u4"), ("value", "f8")], align=True)


@functools.cache
def visit_type(layout: Layout, row_width: int) -> np.dtype:
    """One observation, with room for its features."""
    indices, values = layout.room
    return np.dtype([("row", "f8", (row_width,)), ("value", "f8", (values,)), ("index", "u4", (indices,))], align=True)


class Memory(NamedTuple):
    status: np.ndarray  # one STATUS
    theta: np.ndarray
    omega: np.ndarray
    tables: tuple[np.ndarray, ...]  # the encoder's
    behavior: np.ndarray  # (1, A) or (S, A)
    lanes: np.ndarray
    visits: np.ndarray  # two for each lane
    traces: np.ndarray  # (lanes, capacity)
    inbox: np.ndarray  # (2 · lanes, row): each lane's newest row, then each lane's row that ended an episode
    recent: np.ndarray  # a ring of transitions: row, next row, action, reward, terminated
