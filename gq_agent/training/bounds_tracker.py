"""Keeping features suited to what the agent really sees: where tiles lie, and a grid's levels.

Compiled code keeps a thinned record of the observations. At fixed steps, which grow further apart, the features are
reviewed against it. If they change, θ is fitted anew so that it gives the same values.
"""

import numpy as np

from gq_agent.features.basis import Basis
from gq_agent.features.bounds import STEPS_TO_TRUST, Reach, better_bounds

ROWS = 2_048  # enough for a quantile of half a percent
FIRST_REVIEW = 128  # in updates
_FITTED_ENTRIES = 4_000_000  # of the matrix that a fit of θ holds


def next_review(updates: int) -> int:
    """Twice in each doubling."""
    gap = max(1 << max(updates.bit_length() - 2, 0), FIRST_REVIEW)
    return updates - updates % gap + gap


def stride(updates: int) -> int:
    """The updates between recorded observations, so that the record is renewed about once in a doubling."""
    return max(updates // ROWS, 1)


class BoundsTracker:
    def __init__(self, reach: Reach) -> None:
        self.reach = reach
        self.rows = np.zeros((ROWS, reach.seen.shape[1]))
        self.due = FIRST_REVIEW

    @classmethod
    def of(cls, basis: Basis) -> BoundsTracker | None:
        """None if nothing about the features may change."""
        reach = basis.encoder.reach
        return cls(reach) if reach and reach.movable.any() else None

    def review(self, basis: Basis, theta: np.ndarray, rows: np.ndarray, n_steps: int, wary: bool) -> Basis:
        """`basis` if it suits `rows`; else features that do, with `theta` changed to go with them.

        The rows are a record of `n_steps` steps. `wary` is as for `better_bounds`.
        """
        if n_steps <= STEPS_TO_TRUST:  # else one odd value among the first few would count for good
            self.reach = Reach.unknown(self.reach.movable)
        encoder, self.reach = basis.encoder, self.reach.including(rows)
        wanted = encoder.suited_to(rows, self.reach.movable[0] | self.reach.movable[1])
        if "low" in encoder.arguments:
            bounds = np.array([encoder.arguments["low"], encoder.arguments["high"]])
            wanted["low"], wanted["high"] = better_bounds(bounds, self.reach, basis.reader.columns, n_steps, wary)
        if all(np.array_equal(value, encoder.arguments[name]) for name, value in wanted.items()):
            return basis
        changed = Basis(basis.reader, encoder.with_arguments(basis.layout.n_actions, **wanted), basis.heads)
        if theta.any():
            theta[:] = _same_values(basis, changed, theta, rows)
        return changed


def _anywhere(basis: Basis, rows: np.ndarray) -> np.ndarray:
    """Observations from all over the features' box, to keep the values where the agent has not been lately."""
    arguments, rng = basis.encoder.arguments, np.random.default_rng(0)
    some = rows[rng.integers(len(rows), size=ROWS)]
    if "low" not in arguments:
        return some
    drawn = rng.uniform(arguments["low"], arguments["high"], some.shape)
    return np.where(basis.reader.columns.discrete, some, drawn)


def _same_values(old: Basis, new: Basis, theta: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    from scipy.sparse.linalg import lsqr

    n_actions, anywhere = old.layout.n_actions, _anywhere(new, recorded)
    fitted = np.zeros(len(theta))
    new.encoder.add_to_values(fitted, float(np.median(old.values(anywhere, theta))))  # for weights that no row reaches
    rows = np.concatenate([recorded, anywhere])
    rows = np.ascontiguousarray(rows[:: len(rows) * n_actions * old.layout.n_active // _FITTED_ENTRIES + 1])
    phi, used = new.matrix(np.repeat(rows, n_actions, axis=0), np.tile(np.arange(n_actions), len(rows)))
    missing = old.values(rows, theta) - new.values(rows, fitted)
    fitted[used] += lsqr(phi, missing.ravel(), damp=0.03, iter_lim=25)[0]
    return fitted
