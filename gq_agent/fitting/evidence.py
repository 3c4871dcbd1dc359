"""How much a log says about each action in each of its states. See `values/caution.py`."""

import functools
from typing import NamedTuple

import numpy as np

from gq_agent.fitting.behavior import count_actions, fit_behavior
from gq_agent.fitting.regressor import Fitted, Regressor
from gq_agent.fitting.stages import Stage
from gq_agent.fitting.tally import Tally, chosen_values
from gq_agent.fitting.tilings import Tilings
from gq_agent.values.caution import LEAST_EVIDENCE, Caution, CoverageReport, penalties

_PROBES = 2


def degrees_of_freedom(regressor: Regressor, tally: Tally) -> float:
    """How many numbers the fit is free to choose for each action: how closely it follows pure noise."""
    rng, total = np.random.default_rng(0), 0.0
    for _ in range(_PROBES):
        sums = rng.choice([-1.0, 1.0], len(tally.counts)) * np.sqrt(tally.counts)
        total += sums @ chosen_values(regressor.fit(sums).q, tally.pair_states, tally.pair_choices)
    return max(total / _PROBES / tally.n_actions, 1.0)


class Bounds(NamedTuple):
    """Each array has a row for each state of a tally."""

    penalties: np.ndarray
    unknown: np.ndarray  # whether the log shows no action there
    rows: Fitted  # these three are as for `Caution`
    freedom: float
    margin: float


class Evidence:
    """`allowed` has a row for each state, and `earlier` is what other logs showed."""

    def __init__(self, tally: Tally, allowed: np.ndarray | None, earlier: Caution | None) -> None:
        self._tally, self.allowed, self._earlier = tally, allowed, earlier

    @functools.cached_property
    def _earlier_rows(self) -> np.ndarray | float:
        earlier = self._earlier
        return earlier.evidence(self._tally.state_rows()) * earlier.freedom if earlier else 0.0

    @functools.cached_property
    def _counted(self) -> Fitted:
        return count_actions(self._tally, Stage(Tilings(self._tally).table()[-1], 1.0, 0.0))

    @functools.cached_property
    def chances(self) -> Fitted:
        return fit_behavior(self._tally)

    def bounds(self, freedom: float | None, noise: float) -> Bounds:
        """For a fit with that many degrees of `freedom`; or with None, for a table, which counts each state's rows."""
        rows = self._counted if freedom is None else self.chances.times(len(self._tally.experience))
        freedom = max(freedom or 1.0, self._earlier.freedom if self._earlier else 1.0)
        evidence = (rows.q + self._earlier_rows) / freedom
        unknown = (evidence <= LEAST_EVIDENCE).all(axis=1)
        return Bounds(penalties(evidence, self.allowed, self._tally.heads, noise), unknown, rows, freedom, noise)

    def caution(self, bounds: Bounds, first_action: int) -> Caution:
        tally = self._tally
        share = np.average(np.isfinite(bounds.penalties).mean(axis=1), weights=tally.state_sums(tally.counts))
        unseen = [action + first_action for action, pairs in enumerate(tally.pairs_by_action) if not len(pairs)]
        if self._earlier:
            unseen = [action for action in unseen if action in self._earlier.report.unseen_actions]
        report = CoverageReport(float(share), unseen, int(bounds.unknown[tally.there].sum()))
        tallies = [*(self._earlier.tallies if self._earlier else ()), bounds.rows.as_values()]
        return Caution(tallies, float(bounds.freedom), float(bounds.margin), report)
