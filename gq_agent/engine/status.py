"""The numbers that compiled code shares with Python: one record, with a part for each concern."""

from __future__ import annotations

import functools

import numpy as np

from gq_agent.support import limits

EPISODE_WINDOW = 100  # as in Stable-Baselines3
EXPLORATION = limits.RULE_PARTS  # the behaviour policy's row of `segments`; the rule's rates come before it

# The settings in force. Python writes them; the guard changes `factors` and `constants`.
KNOBS = np.dtype(
    [
        ("gamma", "f8"),
        ("trace_decay", "f8"),
        ("target_parameter", "f8"),
        ("radius", "f8"),
        ("replay", "f8"),
        ("norm_squared", "f8"),  # the largest ‖φ‖², or 0 if that is not known
        ("last_stage", "i8"),  # of the guard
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
        ("rewards", "f8", (2, 2)),  # the lowest and highest seen on steps that went on, then on those that terminated
        ("first_values", "f8"),  # a bound on |Q| before learning
        ("terminations", "i8"),
        ("low", "f8"),  # a value outside low to high raises an alarm
        ("high", "f8"),
        ("stage", "i8"),
        ("halvings", "i8"),  # of the step sizes
        ("climbed_at", "i8"),  # in updates, like the next
        ("unanswered_at", "i8"),  # the last alarm that the guard could do nothing about
        ("unanswered_value", "f8"),
        ("norm_squared", "f8"),  # the largest ‖φ‖² seen, where it is not known beforehand
    ]
)

# See `centering.py`. The sums are over the updates since the last review.
CENTERING = np.dtype(
    [
        ("subtracted", "f8"),  # from each reward: `rate` if γ = 1, else 0
        ("rate", "f8"),  # the reward a step that the values' common part stands for
        ("started", "i8"),
        ("due", "i8"),  # the next review, in updates
        ("count", "i8"),
        ("lowest", "f8"),  # of the rewards
        ("highest", "f8"),
        ("reward_sum", "f8"),
        ("reward_squares", "f8"),
        ("error_sum", "f8"),
        ("error_squares", "f8"),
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
