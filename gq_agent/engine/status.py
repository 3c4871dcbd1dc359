"""The numbers that compiled code shares with Python: one record, with a part for each concern."""

from __future__ import annotations

import functools

import numpy as np

from gq_agent.support import limits

EPISODE_WINDOW = 100  # as in Stable-Baselines3
KEPT_REWARDS = 32
EXPLORATION = limits.RULE_PARTS  # the behaviour policy's row of `segments`; the rule's rates come before it

# The settings in force. Python writes them; the guard changes β's factor.
KNOBS = np.dtype(
    [
        ("gamma", "f8"),
        ("trace_decay", "f8"),
        ("target_parameter", "f8"),
        ("radius", "f8"),
        ("replay", "f8"),
        ("norm_squared", "f8"),  # the largest ‖φ‖², or the largest so far where that is not known
        ("constants", "f8", limits.RULE_PARTS),
        ("factors", "f8", limits.RULE_PARTS),  # each multiplies a rate's schedule
        ("follows_alpha", "f8", limits.RULE_PARTS),  # 1 for α, and for each rate that is a share of it
        ("segments", "f8", (limits.RULE_PARTS + 1, 4)),  # each schedule's current `Segment`
    ]
)

CLOCK = np.dtype(
    [
        ("steps", "i8"),  # of this run
        ("updates", "i8"),  # transitions learnt from, over all runs
        ("draws", "i8"),  # position in the stream of random numbers for acting
        ("td_error_sum", "f8"),
    ]
)

# See `guard.py`.
GUARD = np.dtype(
    [
        ("least_reward", "f8"),  # of the steps that went on; each of these four starts at 0
        ("largest_reward", "f8"),
        ("least_last_reward", "f8"),  # of the steps that terminated
        ("largest_last_reward", "f8"),
        ("first_values", "f8"),  # a bound on |Q| under weights that were given
        ("terminations", "i8"),
        ("longest_episode", "i8"),
        ("low", "f8"),  # the bounds, as they were last worked out
        ("high", "f8"),
        ("overshoots", "f8"),  # a count that fades
        ("overshot_at", "i8"),  # in updates
        ("stage", "i8"),  # 1 once the correction has its full strength
        ("diverged_at", "i8"),  # the last update that met a value far out of bounds
        ("diverged_value", "f8"),
    ]
)

# See `centering.py`. The three sums are over the updates since the last review.
CENTERING = np.dtype(
    [
        ("average_reward", "f8"),  # r̄, which is 0 unless γ = 1 and no episode has terminated
        ("started_at", "i8"),  # in updates
        ("due", "i8"),  # the next review, likewise
        ("steps", "f8"),
        ("errors", "f8"),
        ("ends", "f8"),  # of 1 − γ′
        ("first_value", "f8"),  # the Q that those updates began with
        ("levelled", "i8"),  # whether the values have been moved to the rewards' level
        ("rewards", "f8", KEPT_REWARDS),  # a ring of recent ones
    ]
)

# When transitions are copied to the workspace's rings, and how many have been.
RINGS = np.dtype(
    [
        ("sample_from", "i8"),  # in steps
        ("sampled", "i8"),
        ("survey_at", "i8"),  # in updates
        ("survey_stride", "i8"),
        ("surveyed", "i8"),
        ("buffered", "i8"),
        ("replay_owed", "f8"),
    ]
)


@functools.cache
def status_type(window: int = EPISODE_WINDOW) -> np.dtype:
    """With room for the returns and lengths of the last `window` episodes."""
    episodes = [("count", "i8"), ("return_sum", "f8"), ("returns", "f8", (window,)), ("lengths", "f8", (window,))]
    return np.dtype(
        [
            ("clock", CLOCK),
            ("scales", "f8", limits.RULE_PARTS),  # a lazy vector is its scale times its stored array
            ("guard", GUARD),
            ("centering", CENTERING),
            ("novelty_at_start", "f8"),  # see `explorer.py`
            ("rings", RINGS),
            ("knobs", KNOBS),
            ("episodes", episodes),
            ("in_haste", "i8"),  # see `detours.py`
            ("needs_detour", "i8"),
            ("fault_visit", "i8"),
            ("fault_reward", "f8"),
        ],
        align=True,
    )


STATUS = status_type()
