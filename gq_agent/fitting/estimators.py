"""A policy's value from logged episodes alone, with what each episode adds to its error."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gq_agent.data.experience import Experience
from gq_agent.features.basis import Basis
from gq_agent.fitting.capacity import taken_values
from gq_agent.fitting.fit import fit_values
from gq_agent.fitting.iteration import fixed_point
from gq_agent.fitting.regression import Regression, Ridges

_OCCUPANCY_RIDGES = Ridges(100.0, 1e9)
_OCCUPANCY_ITERATIONS = 100
_LONGEST_HORIZON = 1_000
_LARGEST_RATIO = 20.0  # in the flows, where a few rows with larger ones would feed each other


class Estimate(NamedTuple):
    """To first order, the error of `value` is the sum of the `influences`, one for each transition."""

    value: float
    influences: np.ndarray


class Episodes(NamedTuple):
    """Each transition's episode and its step in it; and each episode's first transition."""

    numbers: np.ndarray
    steps: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, experience: Experience) -> Episodes:
        first = experience.first
        numbers, starts = np.cumsum(first) - 1, np.flatnonzero(first)
        return cls(numbers, np.arange(len(first)) - starts[numbers], starts)

    def mean(self, totals: np.ndarray) -> Estimate:
        """Of one number for each episode."""
        influences = np.zeros(len(self.numbers))
        influences[self.starts] = (totals - totals.mean()) / len(totals)
        return Estimate(float(totals.mean()), influences)

    def running_products(self, ratios: np.ndarray) -> np.ndarray:
        """Within each episode, and capped so that none overflows."""
        sums = np.cumsum([np.log(np.where(ratios > 0, ratios, 1.0)), ratios == 0], axis=1)
        logs, zeros = sums - np.where(self.starts > 0, sums[:, self.starts - 1], 0.0)[:, self.numbers]
        return np.where(zeros > 0, 0.0, np.exp(np.minimum(logs, 300.0)))


class Values(NamedTuple):
    """What a fit of the policy's action values says about each transition."""

    here: np.ndarray  # Q(s, π(s))
    errors: np.ndarray  # r + γ′ Q(s′, π(s′)) − Q(s, a)
    converged: bool


def fitted_values(
    features: Sequence[Basis], experience: Experience, choices: np.ndarray, next_choices: np.ndarray, gamma: float
) -> Values:
    """Fitted Q evaluation (Le, Voloshin and Yue 2019), for the policy that makes these choices in s and in s′."""
    target = np.zeros((len(experience), features[0].layout.n_actions))
    np.put_along_axis(target, next_choices, 1.0, axis=1)
    basis, _, solution, _ = fit_values(features, experience, lambda _: experience, target, gamma)
    here, there, taken = (
        taken_values(basis, dataclasses.replace(experience, rows=rows, choices=chosen), solution.theta)
        for rows, chosen in (
            (experience.rows, choices),
            (experience.next_rows, next_choices),
            (experience.rows, experience.choices),
        )
    )
    errors = experience.rewards + gamma * ~experience.terminated * there - taken
    return Values(here, errors, solution.converged and solution.in_range)


def occupancy_ratios(basis: Basis, experience: Experience, ratios: np.ndarray, gamma: float) -> np.ndarray:
    """How much more often, discounted, the policy is in each logged state than the log was (Liu et al. 2018).

    What flows into any feature of the state, from the starts and from the policy's own moves, is what is there.
    `basis` has features of the state, and `ratios` are π(a|s) / b(a|s).
    """
    nothing, starts = np.zeros((len(experience), 1), np.int64), Episodes.of(experience).starts
    regression = Regression(basis, experience.rows, nothing)
    moving = np.flatnonzero(ratios * ~experience.terminated)
    at_start = basis.weighted_sum(experience.rows[starts], nothing[starts], np.ones(len(starts)))
    next_rows, most = experience.next_rows[moving], len(starts) / max(1 - gamma, 1 / _LONGEST_HORIZON)

    steadied = np.minimum(ratios, _LARGEST_RATIO)

    def step(present: np.ndarray) -> np.ndarray:
        present = np.maximum(present, 0.0)[regression.pairs]
        flows = present * steadied
        flows = flows[moving] * (gamma * min(present.sum(), most) / (flows.sum() or 1.0))  # chance must add no mass
        moments = at_start + basis.weighted_sum(next_rows, nothing[moving], flows)
        mass = len(starts) + flows.sum()
        found = np.maximum(regression.values(regression.fit_moments(moments, mass, _OCCUPANCY_RIDGES)), 0.0)
        return found * (mass / (found @ regression.counts or 1.0))

    found = fixed_point(step, np.ones(len(regression.counts)), 1e-3, _OCCUPANCY_ITERATIONS)[0]
    return np.maximum(found, 0.0)[regression.pairs]


def corrected(episodes: Episodes, values: Values, weights: np.ndarray, share: float = 1.0) -> Estimate:
    """The fitted value of the starts, plus the fit's errors as the policy would meet them (Kallus and Uehara 2020).

    The sum is right if either the values or the `weights` are, but the second part is noisy. Adding only a `share` of
    it trades some of that noise for the fit's bias. The influences stay those of the whole, which covers both.
    """
    terms = weights * values.errors / len(episodes.starts)
    value, influences = episodes.mean(values.here[episodes.starts])
    return Estimate(value + share * terms.sum(), influences + terms - terms.mean())


def weighted_sum(episodes: Episodes, products: np.ndarray, amounts: np.ndarray, gamma: float) -> Estimate:
    """Σₜ γᵗ times the mean of step t's `amounts`, weighted by the `products` of importance ratios so far.

    An episode that is over keeps its last weight, and adds nothing.
    """
    steps, lasts = episodes.steps, np.append(episodes.starts[1:], len(products)) - 1
    over = np.cumsum(np.bincount(steps[lasts] + 1, products[lasts]))[:-1]
    totals = np.bincount(steps, products) + over
    totals[totals == 0] = np.inf
    means = np.bincount(steps, products * amounts) / totals
    shares = gamma ** np.arange(len(totals)) / totals
    influences = shares[steps] * products * (amounts - means[steps])
    later = np.append(np.cumsum((shares * means)[::-1])[::-1], 0.0)
    influences[lasts] -= products[lasts] * later[steps[lasts] + 1]
    return Estimate(float(means @ gamma ** np.arange(len(totals))), influences)


def effective_size(weights: np.ndarray) -> float:
    """Kish's: how many equal weights would be as good."""
    scaled = weights / (weights.max() or 1.0)
    return float(scaled.sum() ** 2 / (np.square(scaled).sum() or 1.0))
