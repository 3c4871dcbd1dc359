"""Keeping tiles where the agent really goes.

Compiled code keeps a thinned record of the observations. At fixed steps, which grow further apart, the bounds are
reviewed against it. If they move, θ is fitted anew, so that the recorded observations keep their values.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from gq_agent.features.bounds import GIVEN, GUESSED, Bounds, better_bounds
from gq_agent.features.linear import LinearQ

ROWS = 2_048
SETTLED = 2_048  # the updates after which guessed and declared bounds have had their one chance to move in
_FIRST_REVIEW = 128
_ROWS_A_REVIEW = 512
_FITTED_ENTRIES = 4_000_000


def next_review(updates: int) -> int:
    """After 128, 512 and 2,048 updates; from then on, four times in each doubling."""
    if updates < SETTLED:
        return next(review for review in (_FIRST_REVIEW, 4 * _FIRST_REVIEW, SETTLED) if review > updates)
    gap = 1 << (updates.bit_length() - 3)
    return updates - updates % gap + gap


def stride(updates: int) -> int:
    """The updates between recorded observations, until the next review."""
    return 1 if updates < SETTLED else (1 << (updates.bit_length() - 3)) // _ROWS_A_REVIEW


class Survey:
    def __init__(self, sources: np.ndarray, rows: np.ndarray | None = None) -> None:
        self.sources = sources.copy()
        self.rows = np.zeros((ROWS, sources.shape[1])) if rows is None else rows
        self.due = _FIRST_REVIEW  # in updates

    @classmethod
    def of(cls, linear: LinearQ) -> Survey | None:
        """None if the features have no bounds that may move."""
        sources = linear.encoder.bound_sources
        return None if sources is None or np.all(sources == GIVEN) else cls(sources)

    def review(
        self, linear: LinearQ, vectors: np.ndarray, rows: np.ndarray, settling: bool, start: ArrayLike
    ) -> LinearQ:
        """`linear` if its bounds suit `rows`; else features that do, with `vectors` changed to go with them.

        Weights that `rows` say nothing about go back to `start`.
        """
        arguments = linear.encoder.arguments
        old = np.array([arguments["low"], arguments["high"]])
        if not settling and GUESSED not in self.sources and np.all((old[0] <= rows) & (rows <= old[1])):
            return linear
        (low, high), self.sources = better_bounds(Bounds(old, self.sources), linear.reader.columns, rows, settling)
        lessons = linear.encoder.lessons(rows) if settling else {}
        if np.array_equal(old, [low, high]) and not lessons:
            return linear
        moved = LinearQ(
            linear.reader,
            linear.encoder.with_arguments(linear.layout.n_actions, low=low, high=high, **lessons),
            linear.heads,
        )
        if np.any(vectors[0] != start):
            vectors[0] = _same_values(linear, moved, vectors[0], rows, start)
        vectors[1:] = 0.0
        return moved


def _same_values(old: LinearQ, new: LinearQ, theta: np.ndarray, rows: np.ndarray, start: ArrayLike) -> np.ndarray:
    from scipy.sparse.linalg import lsqr

    n_actions = old.layout.n_actions
    rows = np.ascontiguousarray(rows[:: len(rows) * n_actions * old.layout.n_active // _FITTED_ENTRIES + 1])
    fitted = np.full(len(theta), start)
    phi, used = new.matrix(np.repeat(rows, n_actions, axis=0), np.tile(np.arange(n_actions), len(rows)))
    wanted = old.values(rows, theta) - new.values(rows, fitted)
    fitted[used] += lsqr(phi, wanted.ravel(), damp=0.03, iter_lim=60)[0]
    return fitted
