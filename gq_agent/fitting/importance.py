"""Estimates that weigh each step by how much likelier the policy was to get there than the log."""

import math

import numpy as np

from gq_agent.data.experience import Experience
from gq_agent.fitting.estimates import Estimate, effective_size, reach

FEWEST_EFFECTIVE = 50  # episodes. With fewer, a few carry all the weight, and hide how wrong they may be.
_MOST_MISSING = 0.2  # of the weight


def running_products(experience: Experience, ratios: np.ndarray) -> np.ndarray:
    """Within each episode, and capped so that none overflows."""
    sums, starts = np.cumsum([np.log(np.where(ratios > 0, ratios, 1.0)), ratios == 0], axis=1), experience.starts
    logs, zeros = sums - np.where(starts > 0, sums[:, starts - 1], 0.0)[:, experience.episodes]
    return np.where(zeros > 0, 0.0, np.exp(np.minimum(logs, 300.0)))


def weighted_sum(experience: Experience, products: np.ndarray, amounts: np.ndarray) -> Estimate:
    """Σₜ the mean of step t's discounted `amounts`, weighted by the `products` of importance ratios so far.

    An episode that is over keeps its last weight, and adds nothing. Those weights should have a mean of 1. What they
    lack belongs to episodes that the log never shows, which may be like any other.
    """
    steps, lasts = experience.steps, np.flatnonzero(experience.ended)
    over = np.cumsum(np.bincount(steps[lasts] + 1, products[lasts]))[:-1]
    totals = np.bincount(steps, products) + over
    totals[totals == 0] = np.inf
    means = np.bincount(steps, products * amounts) / totals
    errors = np.bincount(experience.episodes, products * (amounts - means[steps]) / totals[steps])
    later = np.append(np.cumsum((means / totals)[::-1])[::-1], 0.0)
    errors -= products[lasts] * later[steps[lasts] + 1]
    value, effective, missing = float(means.sum()), effective_size(products[lasts]), max(1 - products[lasts].mean(), 0)
    extremes = reach(np.bincount(experience.episodes, amounts), value)
    is_enough = effective >= FEWEST_EFFECTIVE and missing <= _MOST_MISSING
    return Estimate(
        value, errors, effective if is_enough else math.nan, extremes / max(effective, 1), missing * extremes
    )
