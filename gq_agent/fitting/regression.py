"""Ridge regression of one number for each transition onto φ(s,a).

Where each action has its own weights, the fit has three layers: the overall mean, then a function of the state
that all actions share, then what each action adds. Each of the last two has its own ridge, so noisy data shrinks
the differences between actions without flattening the values.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import linalg as sparse_linalg

from gq_agent.features.basis import Basis
from gq_agent.support.aliases import Matrix

_DIRECT_FEATURES = 3_000
_PROBES = 4
_CHUNK_ENTRIES = 4_000_000
type Solver = Callable[[np.ndarray], np.ndarray]


class Ridges(NamedTuple):
    """Each is in rows of data: a feature that is seen in that many is shrunk by about half."""

    shared: float
    by_action: float


def distinct(basis: Basis, rows: np.ndarray, *extras: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """One row's number for each set of rows with the same features and `extras`; and the set that each row is in."""
    rng = np.random.default_rng(0)
    keys = np.zeros(len(rows))
    for columns in (basis.values(rows, rng.random(basis.encoder.n_weights)), *extras):
        for column in () if columns is None else columns.T:
            keys += rng.random() * column
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def _gram(basis: Basis, rows: np.ndarray, choices: np.ndarray, counts: np.ndarray) -> Matrix:
    """Σ count · φφᵀ, as a sparse matrix."""
    size = basis.encoder.n_weights
    total, length = sparse.csr_array((size, size)), max(_CHUNK_ENTRIES // basis.layout.n_active, 1)
    for part in (slice(start, start + length) for start in range(0, len(rows), length)):
        phi, used = basis.matrix(rows[part], choices[part])
        phi = phi.toarray() if sparse.issparse(phi) and 10 * phi.nnz > np.prod(phi.shape) else phi
        phi = phi * np.sqrt(counts[part, None])  # BLAS multiplies an array by its own transpose in half the time
        block = sparse.coo_array(phi.T @ phi)
        total += sparse.csr_array((block.data, (used[block.row], used[block.col])), shape=total.shape)
    return total


def _solver(gram: Matrix, ridge: float) -> Solver:
    """x ↦ (gram + ridge · I)⁻¹ x, over the features that occur."""
    diagonal = gram.diagonal()
    used = np.flatnonzero(diagonal)
    system = gram[used][:, used] + sparse.eye_array(len(used)) * ridge
    inner: Solver
    if system.nnz <= len(used):
        inner = functools.partial(np.multiply, 1 / system.diagonal())
    elif len(used) > _DIRECT_FEATURES:
        scaling, last = sparse.diags_array(1 / system.diagonal()), np.zeros(len(used))

        def inner(right: np.ndarray) -> np.ndarray:
            """Successive calls are mostly alike, so each only mends the last answer."""
            if np.linalg.norm(right - system @ last) > np.linalg.norm(right):
                last[:] = 0.0
            last[:] += sparse_linalg.cg(system, right - system @ last, M=scaling, rtol=0.03, maxiter=100)[0]
            return last

    elif 10 * system.nnz > len(used) ** 2:
        inner = functools.partial(linalg.cho_solve, linalg.cho_factor(system.toarray()), check_finite=False)
    else:
        inner = sparse_linalg.splu(system.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}).solve

    def solve(right: np.ndarray) -> np.ndarray:
        solution = np.zeros(len(right))
        solution[used] = inner(right[used])
        return solution

    return solve


class Regression:
    """Transitions that have the same φ(s,a) are taken together, as one *pair*. `pairs` says which each is in."""

    def __init__(self, basis: Basis, rows: np.ndarray, choices: np.ndarray) -> None:
        self.basis, encoder = basis, basis.encoder
        firsts, self.pairs = distinct(basis, rows, choices)
        self._rows, self._choices, self.counts = rows[firsts], choices[firsts], np.bincount(self.pairs).astype(float)
        self.exact = encoder.aggregating and len(basis.heads) == 1  # each weight is simply a mean
        self._layered = not self.exact and encoder.by_feature(np.empty(encoder.n_weights)) is not None
        self._flat = encoder.flat(1.0) if self._layered else None
        self._totals = basis.weighted_sum(self._rows, self._choices, self.counts)
        if self._layered:
            of_state = basis.of_state()
            taking = [np.flatnonzero((self._choices == choice).any(axis=1)) for choice in range(sum(basis.heads))]
            self._grams = [_gram(of_state, self._rows[each], 0 * each, self.counts[each]) for each in taking]
        else:
            self._grams = [_gram(basis, self._rows, self._choices, self.counts)]
        self.n_features = max(np.count_nonzero(gram.diagonal()) for gram in self._grams)  # that an action has in use
        # Ridges are scaled by the mean square of an active feature.
        self._unit = (
            sum(gram.trace() for gram in self._grams) / (len(rows) * len(basis.heads) * basis.layout.n_active) or 1.0
        )
        self._last_shared: tuple[float, Solver] | None = None
        self._last_by_action: tuple[float, list[Solver]] | None = None

    def values(self, theta: np.ndarray) -> np.ndarray:
        """θ·φ, for each pair."""
        return np.take_along_axis(self.basis.values(self._rows, theta), self._choices, axis=1).mean(axis=1)

    def _by_action(self, ridge: float) -> list[Solver]:
        if not self._last_by_action or self._last_by_action[0] != ridge:
            self._last_by_action = (
                ridge,
                [_solver(gram, 0.0 if self.exact else ridge * self._unit) for gram in self._grams],
            )
        return self._last_by_action[1]

    def _shared(self, ridge: float) -> Solver:
        if not self._last_shared or self._last_shared[0] != ridge:
            self._last_shared = ridge, _solver(sum(self._grams[: self.basis.heads[0]]), ridge * self._unit)
        return self._last_shared[1]

    def degrees_of_freedom(self, ridges: Ridges) -> float:
        """How many numbers the fit is free to choose for each action, by Hutchinson's estimate of a trace."""
        rng, total = np.random.default_rng(0), 0.0
        for gram, solve in zip(self._grams, self._by_action(ridges.by_action), strict=True):
            for probe in rng.choice([-1.0, 1.0], (_PROBES, gram.shape[0])):
                total += probe @ solve(gram @ probe) / _PROBES
        return max(total / sum(self.basis.heads), 1.0)

    def fit(self, sums: np.ndarray, ridges: Ridges) -> np.ndarray:
        """θ, from the sum of the targets of each pair."""
        return self.fit_moments(self.basis.weighted_sum(self._rows, self._choices, sums), sums.sum(), ridges)

    def fit_moments(self, moments: np.ndarray, total: float, ridges: Ridges) -> np.ndarray:
        """θ, from Σ target · φ and Σ target."""
        basis, encoder = self.basis, self.basis.encoder
        if not self._layered:
            return self._by_action(ridges.by_action)[0](moments / len(basis.heads))
        mean = 0.0 if self._flat is None else total / self.counts.sum()
        by_action, theta = encoder.by_feature(moments - mean * self._totals), np.zeros(encoder.n_weights)
        weights = encoder.by_feature(theta)
        assert by_action is not None
        assert weights is not None
        shared = self._shared(ridges.shared)(by_action[:, : basis.heads[0]].sum(axis=1))
        for action, (gram, solve) in enumerate(zip(self._grams, self._by_action(ridges.by_action), strict=True)):
            weights[:, action] = shared + len(basis.heads) * solve(by_action[:, action] - gram @ shared)
        return theta if self._flat is None else theta + mean * self._flat
