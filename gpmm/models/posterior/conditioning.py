"""A prior conditioned on displacements seen at a few points."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpmm.errors import GPMMWarning
from gpmm.geometry.grid import Grid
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
    """`seen = G a + noise`, where G is the basis at the points. Displacements are (d, n), as in an operator."""

    basis: Basis
    covariance: Kernel
    """That of the basis, which gives `G G'` without the matrix G."""
    points: np.ndarray
    seen: np.ndarray
    noise: np.ndarray
    """The covariance of each observation, (n, d, d)."""

    @cached_property
    def operator(self) -> BasisOperator:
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
        mean = self.explain(self.seen)
        mean.flags.writeable = False
        return mean

    @single_threaded_blas()
    def explain(self, displacements: np.ndarray) -> np.ndarray:
        """`G' inverse(G G' + noise) displacements`: the most probable coefficients, had these been seen."""
        if len(self.points) <= DENSE_POINTS:
            weights = self._white(displacements) @ self.whitening
            return self.operator.adjoint(weights.reshape(displacements.shape))

        def system(weights: np.ndarray) -> np.ndarray:
            return self.operator.apply(self.operator.adjoint(weights)) + _times(self.noise, weights)

        weights, settled = conjugate_gradients(system, displacements, self._preconditioner, 1e-9, 3000)
        if not settled:
            message = "The posterior is approximate: the landmarks are too many and too tight. Raise their uncertainty."
            warnings.warn(message, GPMMWarning, stacklevel=2)
        return self.operator.adjoint(weights)

    def draw(self, prior: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Turn a draw from the prior into one from the posterior, by Matheron's rule."""
        noise = _times(np.linalg.cholesky(self.noise), rng.standard_normal(self.seen.shape))
        return prior + self.explain(self.seen - self.operator.apply(prior) - noise)

    def shrink(self, coefficients: np.ndarray) -> np.ndarray:
        """The posterior covariance of the coefficients, times a vector."""
        return coefficients - self.explain(self.operator.apply(coefficients))

    def explained(self, places: Places, operator: BasisOperator) -> np.ndarray:
        """By how much the covariance at each place falls, (n, d, d)."""
        d, whitening = len(self.seen), self.whitening
        if isinstance(places, Grid):
            # In the scalar form, each axis carries a row of its own.
            rows = np.pad(whitening, [(0, -len(whitening) % d), (0, 0)]).reshape(-1, *self.seen.shape)
            total = np.zeros((d, d, places.count))
            for row in rows:
                field = operator.apply(self.operator.adjoint(row))
                total += field[:, None] * field
            return np.multiply.outer(total.trace(), np.eye(d)) if self.scalar else total.transpose(2, 0, 1)
        points = places

        def part(own: slice) -> np.ndarray:
            if self.scalar:
                fields = self.covariance.between(points[own, None], self.points[None]) @ whitening.T
                return np.multiply.outer(np.einsum("pk,pk->p", fields, fields), np.eye(d))
            fields = (self.covariance.matrix(points[own], self.points) @ whitening.T).reshape(d, -1, len(whitening))
            return np.einsum("ipk,jpk->pij", fields, fields)

        return np.concatenate(parallel_map(part, chunks(len(points), max(2**16 // len(self.points), 256))))

    def log_likelihood(self, coefficients: np.ndarray) -> float:
        """The log density of what was seen, given the coefficients."""
        miss = self.seen - self.operator.apply(coefficients)
        distance = np.vdot(miss, _times(np.linalg.inv(self.noise), miss))
        return float(log_normal(distance, np.linalg.slogdet(self.noise)[1].sum(), miss.size))

    @cached_property
    def log_evidence(self) -> float:
        """The log density of what was seen, over all coefficients."""
        white = self._white(self.seen)
        return float(
            log_normal(np.vdot(white, white), -2 * len(white) * np.log(self.whitening.diagonal()).sum(), white.size)
        )

    def _white(self, displacements: np.ndarray) -> np.ndarray:
        return displacements.reshape(-1, len(self.whitening)) @ self.whitening.T

    @cached_property
    def _preconditioner(self) -> LinearMap:
        """The inverse of a low-rank part, through a subset of the points, plus the rest's variance at each point."""
        subset = thinned(self.points, DENSE_POINTS // 4)
        variances, vectors = np.linalg.eigh(self.covariance.matrix(subset, subset))
        kept = variances > 1e-10 * variances[-1]
        low = self.covariance.matrix(self.points, subset) @ (vectors[:, kept] / np.sqrt(variances[kept]))
        parts = low.reshape(*self.seen.shape, -1)
        rest = self.covariance.diagonal(self.points) - np.einsum("ipk,jpk->pij", parts, parts)
        inverse = np.linalg.inv(positive_part(rest) + self.noise)
        scaled = (inverse @ parts.swapaxes(0, 1)).swapaxes(0, 1).reshape(low.shape)
        core = np.linalg.inv(np.linalg.cholesky(np.eye(low.shape[1]) + low.T @ scaled)) @ scaled.T
        return lambda miss: _times(inverse, miss) - (core @ miss.ravel() @ core).reshape(miss.shape)


def conjugate_gradients(
    system: LinearMap, target: np.ndarray, preconditioner: LinearMap, tolerance: float, steps: int
) -> tuple[np.ndarray, bool]:
    """The solution of a positive definite system, and whether the relative tolerance was reached."""
    solution, miss = np.zeros_like(target), target.copy()
    direction = preconditioner(miss)
    size = first = np.vdot(miss, direction)
    for _ in range(steps):
        if size <= tolerance**2 * first:
            return solution, True
        change = system(direction)
        length = size / np.vdot(direction, change)
        solution += length * direction
        miss -= length * change
        guess = preconditioner(miss)
        size, previous = np.vdot(miss, guess), size
        direction = guess + size / previous * direction
    return solution, False


def is_scalar(kernel: Kernel, noise: np.ndarray) -> bool:
    return kernel.scalar and np.array_equal(noise, noise[:, :1, :1] * np.eye(noise.shape[1]))


def seen_covariance(kernel: Kernel, points: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Of noisy displacements at the points: (n, n) if `is_scalar`, otherwise as by `Kernel.matrix`."""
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
    values, vectors = np.linalg.eigh(blocks)
    return vectors * np.maximum(values, 0)[:, None] @ vectors.swapaxes(1, 2)


def log_normal(squared_distance: float, log_determinant: float, size: int) -> float:
    return -0.5 * (squared_distance + log_determinant + size * np.log(2 * np.pi))


def _times(blocks: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.einsum("pij,jp->ip", blocks, vectors)
