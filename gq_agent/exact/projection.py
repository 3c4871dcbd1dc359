"""Projecting TD errors onto the features: ω*, J and the tracking error, for a model or for a sample."""

import numpy as np

from gq_agent.support.aliases import Matrix
from gq_agent.support.matrices import dense

DIRECT_FEATURES = 2_000
_DIRECT_FOR_SAMPLES = 100


def is_diagonal(phi: Matrix) -> bool:
    """Whether no two features are ever active together, so that C is diagonal."""
    return bool((phi != 0).sum(axis=1).max() <= 1)


class Projection:
    """Least squares onto Φ's columns, weighted by `shares`. C = E[φφᵀ] may be singular.

    Methods take one column for each θ. With `iterations`, a large problem gets only that many steps of LSQR.
    Where C is diagonal, `shares` may have a column for each θ too.
    """

    def __init__(self, phi: Matrix, shares: np.ndarray, iterations: int | None = None) -> None:
        self._phi, self.shares, self._iterations = phi, shares, iterations
        self.weighting, self._transposed = shares.reshape(len(shares), -1), phi.T  # the first as columns
        self._inverse_diagonal = self._pseudo_inverse = None
        if is_diagonal(phi):
            diagonal = (phi * phi).T @ self.weighting
            self._inverse_diagonal = np.divide(1.0, diagonal, out=np.zeros_like(diagonal), where=diagonal > 1e-300)
        elif phi.shape[1] <= (_DIRECT_FOR_SAMPLES if iterations else DIRECT_FEATURES):
            self._pseudo_inverse = np.linalg.pinv(self.covariance(), rcond=1e-13, hermitian=True)

    def covariance(self) -> np.ndarray:
        return dense(self._phi.T @ (self._phi * self.shares[:, None]))

    def correlation(self, errors: np.ndarray) -> np.ndarray:
        """E[δφ]."""
        return self._transposed @ (self.weighting * errors)

    def solve(self, errors: np.ndarray) -> np.ndarray:
        """C⁺ E[δφ]."""
        if self._inverse_diagonal is not None:
            return self._inverse_diagonal * self.correlation(errors)
        if self._pseudo_inverse is not None:
            return self._pseudo_inverse @ self.correlation(errors)
        from scipy.sparse.linalg import LinearOperator, lsqr

        root, phi, transposed = np.sqrt(self.shares), self._phi, self._transposed
        system = LinearOperator(phi.shape, lambda x: root * (phi @ x), lambda y: transposed @ (root * y), dtype=float)
        limit = self._iterations or 10 * phi.shape[1]
        return np.transpose(
            [lsqr(system, root * column, atol=1e-13, btol=1e-13, iter_lim=limit)[0] for column in errors.T]
        )

    def objective(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """J = E[δφ]·ω*, and ω*."""
        omega_star = self.solve(errors)
        return np.maximum((self.correlation(errors) * omega_star).sum(axis=0), 0.0), omega_star

    def tracking_error(self, errors: np.ndarray, omegas: np.ndarray) -> np.ndarray:
        """‖ω − ω*‖ within the range of C, since C⁺C projects onto that range."""
        return np.sqrt(np.square(self.solve(self._phi @ omegas - errors)).sum(axis=0))
