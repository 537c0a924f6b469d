"""The Gaussian kernel is a product over axes, so low-rank factors along each axis make a basis for a whole box."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes, cubic_bspline
from gpmm.kernels.bspline import SPLINE_VARIANCE
from gpmm.kernels.stationary import Gaussian
from gpmm.models.bases.base import BasisOperator, Places, as_points
from gpmm.models.bases.interpolation import ROUGHER, coarser, spline_coefficients
from gpmm.models.bases.separable import IsotropicOperator, SeparableBasis, spline_basis
from gpmm.models.memory import MEMORY, check_memory
from gpmm.parallel import chunks, single_threaded_blas


@dataclass(frozen=True, eq=False)
class GaussianBasis(SeparableBasis):
    """Along each axis, the kernel's leading eigenfunctions as cubic splines. The frame's indices are their knots'."""

    coefficients: tuple[np.ndarray, ...]
    """Per axis, (knots, functions)."""

    @property
    def knots(self) -> Grid:
        return Grid(tuple(map(len, self.coefficients)), self.frame.origin, self.frame.steps)

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        if isinstance(places, Grid) and (places.axes_in(self.frame) or coarser(places, dtype, ROUGHER * self.scale)):
            return super().at(places, dtype)
        points = as_points(places)
        # A table of all functions costs its size. The way through splines costs about 20 steps a knot and 200 a point.
        table = len(points) * self.frame.count
        if table <= 20 * self.knots.count + 200 * len(points):
            check_memory(table, 2 * MEMORY, "The model's values", "Use fewer points, or a larger tolerance.")
            return super().at(points, dtype)
        return _ThroughSplines(self, points, np.dtype(dtype))


def gaussian_rank(kernel: Gaussian, domain: Grid, tolerance: float) -> float:
    """An estimate of the basis's rank, from the frequencies that the kernel holds above the tolerance."""
    bandwidth = 2 * np.sqrt(np.log(1 / tolerance) + 1) / kernel.sigma
    return domain.dimension * float(np.prod(domain.extent * bandwidth / np.pi + 1))


@single_threaded_blas()
def gaussian_basis(kernel: Gaussian, domain: Grid, tolerance: float, gain: float) -> GaussianBasis:
    """A basis whose variance is within the tolerance of the kernel's at every point of the box."""
    # A third of the tolerance goes to the splines, whose error is 0.1 (step / sigma)**4, and the rest to the cut.
    step = kernel.sigma * min(0.5, (tolerance / 0.4) ** 0.25)
    margin = 2  # Samples beyond the box, since a spline is least accurate at its ends.
    coefficients = []
    for extent in domain.extent:
        x = (np.arange(int(np.ceil(extent / step)) + 1 + 2 * margin) - margin) * step / kernel.sigma
        covariance = np.exp(-np.minimum((x[:, None] - x[margin:-margin]) ** 2, 100))
        variances, vectors = np.linalg.eigh(covariance[margin:-margin])
        kept = np.flatnonzero(variances > 1e-13 * variances[-1])[::-1]
        functions = covariance @ vectors[:, kept] / np.sqrt(variances[kept])
        missing = 1 - np.cumsum(functions[margin:-margin] ** 2, axis=1).min(0)
        functions = functions[:, : 1 + np.count_nonzero(missing > 2 / 3 * tolerance / domain.dimension)]
        signs = np.where(functions[margin] < 0, -1, 1)  # Eigenvectors' signs differ between machines.
        coefficients.append(spline_coefficients(functions * signs))
    steps = domain.direction * step
    frame = Grid(tuple(c.shape[1] for c in coefficients), domain.origin - (margin + 1) * steps.sum(1), steps)
    factors = tuple(partial(_functions, own) for own in coefficients)
    return GaussianBasis(frame, factors, gain * kernel.sd, kernel.scale, tuple(coefficients))


def _functions(coefficients: np.ndarray, index: np.ndarray) -> np.ndarray:
    knots = np.floor(index).astype(np.intp) + np.arange(-1, 3)[:, None]
    kept = np.clip(knots, 0, len(coefficients) - 1)
    values = np.einsum("kn,knm->nm", cubic_bspline(index - knots) * (kept == knots), coefficients[kept])
    return np.where(np.abs(values) > 1e-10, values, 0)  # Products of tiny values would be subnormal in float32.


class _ThroughSplines(IsotropicOperator):
    """At scattered points: from the coefficients to the knots axis by axis, and on by a sparse matrix."""

    basis: GaussianBasis

    def __init__(self, basis: GaussianBasis, points: np.ndarray, dtype: np.dtype) -> None:
        super().__init__(basis, points, dtype)
        splines = spline_basis(basis.knots, basis.weight * SPLINE_VARIANCE ** (self.dimension / 2))
        self.splines = splines.at(points, dtype)
        self.matrices = [own.astype(dtype) for own in basis.coefficients]

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        return self.splines.apply(along_axes(coefficients.reshape(-1, *self.basis.frame.shape), self.matrices).ravel())

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        knots = self.splines.adjoint(displacements).reshape(-1, *self.basis.knots.shape)
        return along_axes(knots, [matrix.T for matrix in self.matrices]).ravel()

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        weights, total = np.einsum("iip->pi", precision), np.zeros(self.basis.rank, self.dtype)
        for own in chunks(len(self.points), 4096):
            index = self.basis.frame.to_index(self.points[own])
            *leading, last = ((factor(x) ** 2).astype(self.dtype) for factor, x in zip(self.basis.factors, index.T))
            rows = reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(len(a), -1), leading, weights[own])
            total += (rows.T @ last).ravel()
        return self.basis.weight**2 * total
