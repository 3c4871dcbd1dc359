"""Reward centring (after Naik, Wan, Tomar and Sutton 2024), for tasks that have not been seen to end.

There, all values hold a large common part, the reward rate over 1 − γ. It says nothing about what to do, and TD
learns it slowly and unevenly, which distorts the differences that matter. So that part is moved for all values at
once, by weights that add the same to every Q. θ then still gives the true discounted values.

With γ = 1 the common part is infinite. The rule is then handed r − r̄, where r̄ estimates the reward rate, and learns
the differential values of the average-reward problem.

Reviews come at fixed updates, which grow further apart. At the first that has seen rewards differ, learning starts
afresh from their level. So a constant that is added to every reward changes nothing else from then on.
"""

from __future__ import annotations

import math

from gq_agent.engine.weights import Weights
from gq_agent.features.encoder import Encoder
from gq_agent.settings import Settings

_SHORTEST_WINDOW, _REVIEWS_A_DOUBLING = 128, 16
_GAIN = 0.5  # the share of the mean TD error that a review takes out
_SURE = 3.0  # standard errors. One huge reward never passes this.
_EARLY = 10_000  # updates. A first termination within these shows an episodic task, which starts afresh from 0.


def _shift(weights: Weights, encoder: Encoder, gamma: float, rate: float) -> None:
    """Raise the reward rate that the values stand for."""
    weights.centering["rate"] += rate
    if gamma == 1:
        weights.centering["subtracted"] += rate
    elif rate:
        weights.theta += encoder.flat(rate / (1 - gamma))


def review(weights: Weights, encoder: Encoder, settings: Settings) -> int | None:
    """Do what is due, and return the updates until the next review; or None if centring is over."""
    seen = weights.centering
    updates = int(weights.clock["updates"])
    gamma = settings.gamma
    if updates < seen["due"]:
        return int(seen["due"]) - updates
    if weights.guard["terminations"]:
        if seen["rate"] and updates <= _EARLY:
            weights.stored[:] = 0.0
        seen["rate"] = seen["subtracted"] = 0.0
        return None

    one_step = not (settings.trace_decay or settings.replay)  # else δ need not be 0 on average, even at the solution
    count, total = seen["count"], seen["error_sum"]
    if seen["started"]:
        if count and (gamma == 1 or (one_step and abs(total) > _SURE * math.sqrt(seen["error_squares"]))):
            _shift(weights, encoder, gamma, _GAIN * total / count)
    elif count and seen["lowest"] < seen["highest"]:
        seen["started"], weights.stored[:] = 1, 0.0
        # The level errs on the high side, which makes the agent explore; the more so if it is never moved again.
        mean = seen["reward_sum"] / count
        above_mean = mean + math.sqrt(max(seen["reward_squares"] / count - mean**2, 0.0))
        _shift(weights, encoder, gamma, min(seen["highest"], above_mean if one_step or gamma == 1 else math.inf))
    seen["count"] = seen["error_sum"] = seen["error_squares"] = seen["reward_sum"] = seen["reward_squares"] = 0
    seen["due"] = updates + max(_SHORTEST_WINDOW, updates // _REVIEWS_A_DOUBLING)
    return int(seen["due"]) - updates
