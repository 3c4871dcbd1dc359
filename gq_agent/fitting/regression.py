"""Ridge regression onto features that were given.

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
from gq_agent.fitting.choosing import split
from gq_agent.fitting.regressor import Fitted, Regressor
from gq_agent.fitting.tally import Tally, places_by_action
from gq_agent.support.aliases import Matrix
from gq_agent.values import LinearValues

_DIRECT_FEATURES = 3_000
_LADDER = [10.0**power for power in range(-2, 8)]
_CHEAP_FEATURES = 1_000
_CHUNK_ENTRIES = 4_000_000
type Solver = Callable[[np.ndarray], np.ndarray]


class Ridges(NamedTuple):
    """Each is in rows of data: a feature that is seen in that many is shrunk by about half."""

    shared: float
    by_action: float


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


class _System:
    """The normal equations, for `counts` transitions with each of these rows and choices."""

    def __init__(self, basis: Basis, rows: np.ndarray, choices: np.ndarray, counts: np.ndarray) -> None:
        self.basis, encoder = basis, basis.encoder
        self._rows, self._choices, self._n_rows = rows, choices, counts.sum()
        self._layered = encoder.by_feature(np.empty(encoder.n_weights)) is not None
        self._flat = encoder.flat(1.0) if self._layered else None
        self._totals = basis.weighted_sum(rows, choices, counts)
        if self._layered:
            of_state, taking = basis.of_state(), places_by_action(choices, sum(basis.heads))
            self._grams = [_gram(of_state, rows[each], 0 * each, counts[each]) for each in taking]
        else:
            self._grams = [_gram(basis, rows, choices, counts)]
        self.n_features = max(np.count_nonzero(gram.diagonal()) for gram in self._grams)  # that an action has in use
        # Ridges are scaled by the mean square of an active feature.
        n_entries = self._n_rows * len(basis.heads) * basis.layout.n_active
        self._unit = sum(gram.trace() for gram in self._grams) / n_entries or 1.0
        self._last_shared: tuple[float, Solver] | None = None
        self._last_by_action: tuple[float, list[Solver]] | None = None

    def _by_action(self, ridge: float) -> list[Solver]:
        if not self._last_by_action or self._last_by_action[0] != ridge:
            self._last_by_action = ridge, [_solver(gram, ridge * self._unit) for gram in self._grams]
        return self._last_by_action[1]

    def _shared(self, ridge: float) -> Solver:
        if not self._last_shared or self._last_shared[0] != ridge:
            self._last_shared = ridge, _solver(sum(self._grams[: self.basis.heads[0]]), ridge * self._unit)
        return self._last_shared[1]

    def solve(self, sums: np.ndarray, ridges: Ridges) -> np.ndarray:
        """θ, from the sum of the targets of each row."""
        basis, encoder = self.basis, self.basis.encoder
        moments = basis.weighted_sum(self._rows, self._choices, sums)
        if not self._layered:
            return self._by_action(ridges.by_action)[0](moments / len(basis.heads))
        mean = 0.0 if self._flat is None else sums.sum() / self._n_rows
        by_action, theta = encoder.by_feature(moments - mean * self._totals), np.zeros(encoder.n_weights)
        weights = encoder.by_feature(theta)
        assert by_action is not None
        assert weights is not None
        shared = self._shared(ridges.shared)(by_action[:, : basis.heads[0]].sum(axis=1))
        for action, (gram, solve) in enumerate(zip(self._grams, self._by_action(ridges.by_action), strict=True)):
            weights[:, action] = shared + len(basis.heads) * solve(by_action[:, action] - gram @ shared)
        return theta if self._flat is None else theta + mean * self._flat


class _Ridge(Regressor):
    exact = False
    description = "the given features"

    def __init__(self, system: _System, ridges: Ridges, state_rows: np.ndarray) -> None:
        self._system, self._state_rows = system, state_rows
        self.ridges: Ridges = ridges

    def fit(self, sums: np.ndarray) -> Fitted:
        values = LinearValues(self._system.basis, self._system.solve(sums, self.ridges))
        return Fitted(values.action_values(self._state_rows), lambda: values)


class RidgeFamily:
    """Regressions onto `basis`, whose two ridges are chosen by episodes that are held out.

    `visits` are the tally's, as `basis` reads them.
    """

    def __init__(self, basis: Basis, tally: Tally, visits: np.ndarray) -> None:
        self._tally, self._state_rows, self._rungs = tally, visits[tally.firsts], (3, 4)
        self._training, self._held = split(tally.experience)
        rows, choices = self._state_rows[tally.pair_states], tally.pair_choices
        self._whole = _System(basis, rows, choices, tally.counts)
        used, self._training_pairs, counts = np.unique(tally.pairs[self._training], False, True, True)
        self._trained = _System(basis, rows[used], choices[used], counts.astype(float))

    def first(self) -> Regressor:
        return _Ridge(self._whole, Ridges(*(_LADDER[rung] for rung in self._rungs)), self._state_rows)

    def _settle(self, which: int, error: Callable[[tuple[int, ...]], float]) -> None:
        """Move one ridge to the best rung within reach, until it stays. Large fits look less far."""
        reach, earlier = len(_LADDER) if self._trained.n_features <= _CHEAP_FEATURES else 1, None
        while self._rungs != earlier:
            earlier, rung = self._rungs, self._rungs[which]
            near = range(min(rung + reach, len(_LADDER) - 1), max(rung - reach, 0) - 1, -1)
            self._rungs = min(
                ((each, earlier[1]) if which == 0 else (earlier[0], each) for each in (rung, *near)), key=error
            )

    def choose(self, targets: np.ndarray) -> tuple[Regressor, float]:
        sums = np.bincount(self._training_pairs, targets[self._training])
        rows, choices = self._state_rows[self._tally.here[self._held]], self._tally.experience.choices[self._held]

        @functools.cache
        def error(rungs: tuple[int, ...]) -> float:
            theta = self._trained.solve(sums, Ridges(*(_LADDER[rung] for rung in rungs)))
            predicted = np.take_along_axis(self._trained.basis.values(rows, theta), choices, axis=1)
            return float(np.mean((targets[self._held] - predicted.mean(axis=1)) ** 2))

        self._settle(0, error)
        self._settle(1, error)
        return self.first(), error(self._rungs)
