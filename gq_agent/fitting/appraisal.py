"""A policy's value from logged episodes alone.

It is the fitted value of the starts, plus the fit's errors as the policy would meet them (Kallus and Uehara 2020).
That is right if either the fit or the weights are.
"""

import dataclasses
import math

import numpy as np

from gq_agent.data.experience import Experience
from gq_agent.features.bins import Bins
from gq_agent.fitting.behavior import fit_behavior
from gq_agent.fitting.boosting import Boosted, Boosting
from gq_agent.fitting.choosing import Chooser
from gq_agent.fitting.estimates import Estimate, effective_size, reach
from gq_agent.fitting.fit import Outcome, fit_values
from gq_agent.fitting.iteration import Bellman
from gq_agent.fitting.occupancy import occupancy_ratios
from gq_agent.fitting.tally import Observations, Tally, chosen_values

_FOLDS = 4
_FEWEST_ROWS = 5  # that must carry the weight, for an interval
_LEAST_CHANCE = 0.03  # that is estimated, as a share of an even one. The regression may stray below 0.
_SURE = 2.0  # standard errors
_FITTED_WEIGHTS = 0.3  # what they add to the error, as a share. Only those of the starts are known exactly.


def _with_steps(experience: Experience, seen: Observations) -> tuple[Experience, Observations]:
    """With one more column, which counts an episode's steps."""
    rows = np.column_stack([experience.rows, experience.steps])
    next_rows = np.column_stack([experience.next_rows, experience.steps + 1])
    bins = Bins.of(rows, np.append(seen.bins.levels, 0), seen.bins.gaps)
    timed = Observations(seen.reader, bins, np.append(seen.unordered, False))
    return dataclasses.replace(experience, rows=rows, next_rows=next_rows), timed


def _fit_policy(tally: Tally, choices: np.ndarray, gamma: float) -> tuple[Chooser, Bellman, Outcome]:
    """Fitted Q evaluation (Le, Voloshin and Yue 2019)."""
    chooser, bellman = Chooser(tally, tally.experience.horizon(gamma)), Bellman(tally, gamma)
    states, by_state = np.arange(tally.n_states), choices[tally.firsts]

    def backup(q: np.ndarray) -> np.ndarray:
        return chosen_values(q, states, by_state)

    outcome = fit_values(bellman, Boosting(chooser, prefers_table=False), lambda *_: backup)
    return chooser, bellman, outcome.refined(bellman, backup)


class Appraisal:
    """For the policy that makes these `choices` at the experience's visits. `chances` are the log's, if known."""

    def __init__(
        self,
        experience: Experience,
        seen: Observations,
        heads: tuple[int, ...],
        choices: np.ndarray,
        chances: np.ndarray | None,
        gamma: float,
    ) -> None:
        self.experience = experience
        chooser, bellman, outcome = _fit_policy(Tally(experience, seen, heads, choices), choices, gamma)
        if outcome.offsets.any():  # the step matters, and no column shows it
            chooser, bellman, outcome = _fit_policy(
                Tally(*_with_steps(experience, seen), heads, choices), choices, gamma
            )
        self.converged = outcome.solution.converged and outcome.solution.in_range
        self._discounts, self._targets = bellman.discounts, bellman.targets(outcome.solution.state_values)
        assert isinstance(outcome.regressor, Boosted)
        self._q, self._next_q = self._out_of_fold(chooser.tally, outcome.regressor)
        if chances is None:
            by_head = fit_behavior(chooser.tally).q[chooser.tally.here[:, None], experience.choices]
            chances = np.maximum(by_head, _LEAST_CHANCE / np.array(heads)).prod(axis=1)
        self._chances = chances
        self._occupancy = occupancy_ratios(chooser, self._steady_ratios(choices), gamma)

    def _out_of_fold(self, tally: Tally, regressor: Boosted) -> tuple[np.ndarray, np.ndarray]:
        """Q(s, ·) and Q(s′, ·) of each transition, by a fit to other episodes. Its own would hide its errors."""
        q, next_q = np.zeros((2, len(self.experience), tally.n_actions))
        folds = self.experience.folds(_FOLDS)
        for inside in (folds == fold for fold in range(_FOLDS)):
            fitted = regressor.with_counts(tally.pair_sums(~inside)).fit(tally.pair_sums(self._targets * ~inside))
            q[inside], next_q[inside] = fitted.q[tally.here[inside]], fitted.q[tally.there[inside]]
        return q, next_q

    def ratios(self, choices: np.ndarray) -> np.ndarray:
        """π(a|s) / b(a|s)."""
        agrees = (choices[: len(self.experience)] == self.experience.choices).all(axis=1)
        return agrees / self._chances

    def _steady_ratios(self, choices: np.ndarray) -> np.ndarray:
        """Capped (Ionides 2008). What is cut off then counts as never shown."""
        return np.minimum(self.ratios(choices), math.sqrt(len(self.experience)))

    def values(self, choices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each transition, the fit's V(s), its γ′ V(s′), and its error r + γ′ V(s′) − Q(s, a)."""
        experience, rows = self.experience, np.arange(len(self.experience))
        later = self._discounts * chosen_values(self._next_q, rows, choices[experience.next_visits])
        errors = experience.rewards + later - chosen_values(self._q, rows, experience.choices)
        return chosen_values(self._q, rows, choices[rows]), later, errors

    def support(self, choices: np.ndarray) -> float:
        """The share of the policy's decisions that the log shows. There π / b has a mean of 1; elsewhere it is 0."""
        shares, ratios = self._occupancy / self._occupancy.sum(), self._steady_ratios(choices)
        mean = shares @ ratios
        return float(min(mean + _SURE * np.linalg.norm(shares * (ratios - mean)), 1.0))

    def estimate(self, choices: np.ndarray) -> Estimate:
        """Of this policy, or of one that is much like it."""
        experience, n_episodes = self.experience, len(self.experience.starts)
        occupancy, (here, _, errors) = self._occupancy / n_episodes, self.values(choices)
        weights = occupancy * self._steady_ratios(choices)
        weights *= occupancy.sum() / (weights.sum() or 1.0)
        mean_error = weights @ errors / occupancy.sum()
        start = Estimate.mean(here[experience.starts])
        by_episode = np.bincount(experience.episodes, weights * (errors - mean_error))
        by_episode *= 1 + _FITTED_WEIGHTS * (1 - 1 / occupancy.sum())
        value, unseen_decisions = (
            start.value + weights @ errors,
            min((1 - self.support(choices)) * occupancy.sum(), 1.0),
        )
        unseen = unseen_decisions * reach(self._targets, occupancy @ here / occupancy.sum())
        # A fit can feed on its own errors, far from where the weights look. Then the rewards alone tell another story.
        disagreement = reach(np.array([weights @ experience.rewards]), value) - _SURE * np.linalg.norm(by_episode)
        is_enough = effective_size(weights) >= _FEWEST_ROWS
        return Estimate(
            value,
            start.errors + by_episode,
            effective_size(np.bincount(experience.episodes, weights)) if is_enough else math.nan,
            np.maximum(start.stray, weights @ weights / occupancy.sum() * reach(errors, mean_error)),
            unseen + np.maximum(disagreement, 0.0),
        )
