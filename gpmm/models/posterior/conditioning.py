"""A prior conditioned on noisy displacements at some points: Gaussian process regression."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpmm.errors import GPMMWarning
from gpmm.geometry.grid import Grid
from gpmm.geometry.rotations import matrix_power
from gpmm.kernels.base import Kernel
from gpmm.models.bases.base import Basis, BasisOperator, Places
from gpmm.models.memory import MEMORY, check_memory
from gpmm.models.reference import thinned
from gpmm.parallel import chunks, parallel_map, single_threaded_blas

DENSE_POINTS = 400
"""With more observations, means and samples are found without their dense covariance."""

LinearMap = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Conditioning:
    """`observed = G a + noise`, where G is the basis at the points. Displacements are (d, n), as in an operator.

    The formulas are those of Rasmussen and Williams, Gaussian Processes for Machine Learning, sections 2.1 and 2.2.
    """

    basis: Basis
    covariance: Kernel
    """That of the basis, which gives `G G'` without the matrix G."""
    points: np.ndarray
    observed: np.ndarray
    noise: np.ndarray
    """The covariance of each observation, (n, d, d)."""

    @cached_property
    def operator(self) -> BasisOperator:
        """The matrix G."""
        return self.basis.at(self.points)

    @cached_property
    def scalar(self) -> bool:
        """Whether all axes are alike and independent, so that one (n, n) system serves them all."""
        return is_scalar(self.covariance, self.noise)

    @cached_property
    @single_threaded_blas()
    def whitening(self) -> np.ndarray:
        """The inverse of the Cholesky factor of `G G' + noise`, or of its scalar form."""
        n = len(self.points)
        size = n if self.scalar else self.points.size
        check_memory(4.0 * size**2, MEMORY, f"The covariance of {n:,} landmarks", "Use fewer of them.")
        return np.linalg.inv(np.linalg.cholesky(seen_covariance(self.covariance, self.points, self.noise)))

    @cached_property
    def mean(self) -> np.ndarray:
        """The posterior mean of the coefficients."""
        mean = self.solve(self.observed)
        mean.flags.writeable = False
        return mean

    @single_threaded_blas()
    def solve(self, displacements: np.ndarray) -> np.ndarray:
        """`G' inverse(G G' + noise) displacements`: the most probable coefficients, had these been observed."""
        if len(self.points) <= DENSE_POINTS:
            weights = self._whitened(displacements) @ self.whitening
            return self.operator.adjoint(weights.reshape(displacements.shape))

        def system(weights: np.ndarray) -> np.ndarray:
            return self.operator.apply(self.operator.adjoint(weights)) + _times(self.noise, weights)

        weights, converged = conjugate_gradients(system, displacements, self._preconditioner, 1e-9, 3000)
        if not converged:
            message = "The posterior is approximate: the landmarks are too many and too tight. Raise their uncertainty."
            warnings.warn(message, GPMMWarning, stacklevel=2)
        return self.operator.adjoint(weights)

    def draw(self, prior: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Turn a draw from the prior into one from the posterior, by Matheron's rule."""
        noise = _times(np.linalg.cholesky(self.noise), rng.standard_normal(self.observed.shape))
        return prior + self.solve(self.observed - self.operator.apply(prior) - noise)

    def covariance_product(self, coefficients: np.ndarray) -> np.ndarray:
        """The posterior covariance of the coefficients, times a vector."""
        return coefficients - self.solve(self.operator.apply(coefficients))

    def covariance_reduction(self, places: Places, operator: BasisOperator) -> np.ndarray:
        """By how much the covariance at each place falls, (n, d, d)."""
        d, whitening = len(self.observed), self.whitening
        if isinstance(places, Grid):
            # In the scalar form, each axis carries a row of its own.
            rows = np.pad(whitening, [(0, -len(whitening) % d), (0, 0)]).reshape(-1, *self.observed.shape)
            total = np.zeros((d, d, places.count))
            for row in rows:
                field = operator.apply(self.operator.adjoint(row))
                total += field[:, None] * field
            return np.multiply.outer(total.trace(), np.eye(d)) if self.scalar else total.transpose(2, 0, 1)
        points = places

        def reduction(rows: slice) -> np.ndarray:
            if self.scalar:
                fields = self.covariance.between(points[rows, None], self.points[None]) @ whitening.T
                return np.multiply.outer(np.einsum("pk,pk->p", fields, fields), np.eye(d))
            fields = (self.covariance.matrix(points[rows], self.points) @ whitening.T).reshape(d, -1, len(whitening))
            return np.einsum("ipk,jpk->pij", fields, fields)

        return np.concatenate(parallel_map(reduction, chunks(len(points), max(2**16 // len(self.points), 256))))

    def log_likelihood(self, coefficients: np.ndarray) -> float:
        """The log density of the observations, given the coefficients."""
        miss = self.observed - self.operator.apply(coefficients)
        distance = np.vdot(miss, _times(np.linalg.inv(self.noise), miss))
        return float(log_normal(distance, np.linalg.slogdet(self.noise)[1].sum(), miss.size))

    @cached_property
    def log_evidence(self) -> float:
        """The log density of the observations, over all coefficients."""
        white = self._whitened(self.observed)
        log_determinant = -2 * len(white) * np.log(self.whitening.diagonal()).sum()
        return float(log_normal(np.vdot(white, white), log_determinant, white.size))

    def _whitened(self, displacements: np.ndarray) -> np.ndarray:
        return displacements.reshape(-1, len(self.whitening)) @ self.whitening.T

    @cached_property
    def _preconditioner(self) -> LinearMap:
        """The inverse of a low-rank part, through a subset of the points, plus the rest's variance at each point.

        That is the FITC approximation (Snelson and Ghahramani 2006), inverted by Woodbury's identity.
        """
        subset = thinned(self.points, DENSE_POINTS // 4)
        variances, vectors = np.linalg.eigh(self.covariance.matrix(subset, subset))
        kept = variances > 1e-10 * variances[-1]
        factor = self.covariance.matrix(self.points, subset) @ (vectors[:, kept] / np.sqrt(variances[kept]))
        by_axis = factor.reshape(*self.observed.shape, -1)
        remainder = self.covariance.diagonal(self.points) - np.einsum("ipk,jpk->pij", by_axis, by_axis)
        precision = np.linalg.inv(positive_part(remainder) + self.noise)
        weighted = (precision @ by_axis.swapaxes(0, 1)).swapaxes(0, 1).reshape(factor.shape)
        correction = np.linalg.inv(np.linalg.cholesky(np.eye(factor.shape[1]) + factor.T @ weighted)) @ weighted.T
        return lambda miss: _times(precision, miss) - (correction @ miss.ravel() @ correction).reshape(miss.shape)


def conjugate_gradients(
    system: LinearMap,
    target: np.ndarray,
    preconditioner: LinearMap,
    tolerance: float,
    steps: int,
    is_finished: Callable[[float], bool] | None = None,
) -> tuple[np.ndarray, bool]:
    """The solution x of a positive definite system `A x = b`, and whether the relative tolerance was reached.

    After each step, `is_finished` is told by how much the step lowered `x' A x - 2 b' x`, and may end the search.
    """
    solution, residual = np.zeros_like(target), target.copy()
    direction = preconditioner(residual)
    squared_norm = first_squared_norm = np.vdot(residual, direction)
    for _ in range(steps):
        if squared_norm <= tolerance**2 * first_squared_norm:
            return solution, True
        change = system(direction)
        length = squared_norm / np.vdot(direction, change)
        solution += length * direction
        if is_finished is not None and is_finished(float(length * squared_norm)):
            break
        residual -= length * change
        preconditioned = preconditioner(residual)
        squared_norm, previous = np.vdot(residual, preconditioned), squared_norm
        direction = preconditioned + squared_norm / previous * direction
    return solution, False


def is_scalar(kernel: Kernel, noise: np.ndarray) -> bool:
    """Whether the kernel and the noise (n, d, d) are both multiples of the identity."""
    return kernel.scalar and np.array_equal(noise, noise[:, :1, :1] * np.eye(noise.shape[1]))


def seen_covariance(kernel: Kernel, points: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The covariance of noisy displacements at the points: (n, n) if `is_scalar`, otherwise as by `Kernel.matrix`."""
    if is_scalar(kernel, noise):
        return with_noise(kernel.between(points[:, None], points[None]), noise[:, :1, :1])
    return with_noise(kernel.matrix(points, points), noise)


def with_noise(covariance: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Add blocks (n, d, d) to a covariance laid out as by `Kernel.matrix`, in place."""
    n, d = noise.shape[:2]
    covariance.reshape(d, n, d, n)[:, range(n), :, range(n)] += noise
    covariance.flat[:: n * d + 1] *= 1 + 1e-13  # So that rounding cannot make it indefinite.
    return covariance


def positive_part(blocks: np.ndarray) -> np.ndarray:
    """Symmetric matrices (n, d, d) without their negative eigenvalues."""
    return matrix_power(blocks, 1)


def log_normal(squared_distance: float, log_determinant: float, size: int) -> float:
    """The log density of a normal distribution in `size` dimensions, at a squared Mahalanobis distance."""
    return -0.5 * (squared_distance + log_determinant + size * np.log(2 * np.pi))


def _times(blocks: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each of the blocks (n, d, d) times its vector among (d, n)."""
    return np.einsum("pij,jp->ip", blocks, vectors)
