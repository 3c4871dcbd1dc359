"""Matrices that are dense when small and sparse when not. Both kinds take `@`, `.T` and `*`."""

import math

import numpy as np

from gq_agent.support.aliases import Matrix

_DENSE_ENTRIES = 10_000
_DIRECT_SIZE = 1_000


def matrix(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Matrix:
    """Repeated positions add up."""
    if shape[0] * shape[1] <= _DENSE_ENTRIES:
        return np.bincount(rows * shape[1] + columns, values, shape[0] * shape[1]).reshape(shape).astype(float)
    from scipy import sparse

    return sparse.csr_array((values, (rows, columns)), shape=shape)


def norm(vector: np.ndarray) -> float:
    return math.sqrt(np.einsum("i,i", vector, vector))  # einsum leaves BLAS's threads asleep


def dense(values: Matrix) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.toarray()


def fixed_point(step: Matrix, constant: np.ndarray) -> np.ndarray:
    """The x with x = constant + step @ x."""
    if isinstance(step, np.ndarray):
        system = np.eye(len(constant)) - step
        solution = np.linalg.solve(system, constant)
        return solution + np.linalg.solve(system, constant - system @ solution)  # keeps small entries beside huge ones
    from scipy import sparse
    from scipy.sparse import linalg

    system = sparse.eye_array(len(constant)) - step
    # Factors of a well-mixing chain fill in, but iteration is quick there; a slow chain is the reverse.
    sizes = np.abs(constant[constant != 0])
    if len(constant) > _DIRECT_SIZE and (not len(sizes) or sizes.max() < 1e4 * np.median(sizes)):
        solution, unfinished = linalg.gmres(system, constant, rtol=1e-12, atol=0, restart=40, maxiter=10)
        if not unfinished or np.linalg.norm(system @ solution - constant) < 1e-13 * np.linalg.norm(solution):
            return solution
    solve = linalg.splu(system.tocsc()).solve
    solution = solve(constant)
    return solution + solve(constant - system @ solution)


def total_rewards(chain: Matrix, rewards: np.ndarray, can_end: np.ndarray) -> np.ndarray:
    """The undiscounted sum of rewards from each state of a chain: infinite where they go on for ever."""
    from scipy.sparse import csgraph, csr_array

    links = csr_array(chain)
    links.eliminate_zeros()
    n_classes, label = csgraph.connected_components(links, connection="strong")
    sources, targets = links.nonzero()
    trapped = ~np.isin(label, np.append(label[sources[label[sources] != label[targets]]], label[can_end]))
    values, passing = np.zeros(len(rewards)), np.flatnonzero(~trapped)
    if len(passing):
        values[passing] = fixed_point(links[passing][:, passing], rewards[passing])
    shares = 1.0 * trapped
    for _ in range(1_000 if np.any(rewards[trapped] > 0) and np.any(rewards[trapped] < 0) else 0):
        shares = (shares + links.T @ shares) / 2  # towards the long-run shares, which decide a mixed trap's sign
    gains = np.bincount(label, shares * rewards, n_classes)[label]
    for sign in (1, -1):
        if len(traps := np.flatnonzero(sign * gains > 0)):
            values[np.isfinite(csgraph.dijkstra(links.T, indices=traps, unweighted=True, min_only=True))] = (
                sign * np.inf
            )
    return values
