"""Matrices that are dense when small and sparse when not. Both kinds take `@`, `.T` and `*`."""

from __future__ import annotations

from typing import Any

import numpy as np

Matrix = Any
_DENSE_ENTRIES = 10_000
_DIRECT_SIZE = 1_000


def matrix(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Matrix:
    """Repeated positions add up."""
    if shape[0] * shape[1] <= _DENSE_ENTRIES:
        return np.bincount(rows * shape[1] + columns, values, shape[0] * shape[1]).reshape(shape).astype(float)
    from scipy import sparse

    return sparse.csr_array((values, (rows, columns)), shape=shape)


def dense(values: Matrix) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.toarray()


def fixed_point(step: Matrix, constant: np.ndarray) -> np.ndarray:
    """The x with x = constant + step @ x."""
    if isinstance(step, np.ndarray):
        return np.linalg.solve(np.eye(len(constant)) - step, constant)
    from scipy import sparse
    from scipy.sparse import linalg

    system = sparse.eye_array(len(constant)) - step
    # Factors of a well-mixing chain fill in, but iteration is quick there; a slow chain is the reverse.
    if len(constant) > _DIRECT_SIZE:
        solution, unfinished = linalg.gmres(system, constant, rtol=1e-12, atol=0, restart=40, maxiter=10)
        if not unfinished or np.linalg.norm(system @ solution - constant) < 1e-13 * np.linalg.norm(solution):
            return solution
    return np.atleast_1d(linalg.spsolve(system.tocsc(), constant))
