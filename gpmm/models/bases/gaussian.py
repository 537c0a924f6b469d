"""The Gaussian kernel is a product over axes, so eigenfunctions along each axis make a basis for a whole box."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.bsplines import coefficient_matrix, nearby_knots
from gpmm.geometry.grid import Grid
from gpmm.geometry.sampling import along_axes
from gpmm.kernels import Gaussian
from gpmm.models.bases.base import BasisOperator, Places, as_points
from gpmm.models.bases.interpolation import OBLIQUE_SCALE, coarser_lattice
from gpmm.models.bases.layout import Discretisation, Layout
from gpmm.models.bases.separable import IsotropicOperator, SeparableBasis, row_products, weighted_splines
from gpmm.models.memory import MEMORY, check_memory
from gpmm.parallel import chunks, single_threaded_blas


@dataclass(frozen=True, eq=False)
class GaussianBasis(SeparableBasis):
    """Along each axis, the kernel's leading eigenfunctions as cubic splines. The frame's indices are their knots'."""

    axis_functions: tuple[np.ndarray, ...]
    """Per axis, the splines' coefficients as (knots, functions)."""

    @property
    def knots(self) -> Grid:
        return Grid(tuple(map(len, self.axis_functions)), self.frame.origin, self.frame.steps)

    def at(self, places: Places, dtype: DTypeLike = np.float64, approximate: bool = False) -> BasisOperator:
        if isinstance(places, Grid):
            is_parallel = places.axes_in(self.frame) is not None
            if is_parallel or (approximate and coarser_lattice(places, OBLIQUE_SCALE * self.scale)):
                return super().at(places, dtype, approximate)
        points = as_points(places)
        # A table of all functions costs its size. The way through splines costs about 20 steps a knot and 200 a point.
        table_size = len(points) * self.frame.count
        if table_size <= 20 * self.knots.count + 200 * len(points):
            check_memory(table_size, 2 * MEMORY, "The model's values", "Use fewer points, or a larger tolerance.")
            return super().at(points, dtype)
        return _SplineOperator(self, points, dtype)


def gaussian_rank(kernel: Gaussian, domain: Grid, tolerance: float) -> float:
    """An estimate of the basis's rank: a box of length L holds `L w / pi` independent functions of bandwidth w.

    The kernel's spectrum is `exp(-w^2 sigma^2 / 4)`, and counts until it has fallen to `tolerance / e`.
    """
    bandwidth = 2 * np.sqrt(np.log(1 / tolerance) + 1) / kernel.sigma
    return domain.dimension * float(np.prod(domain.extent * bandwidth / np.pi + 1))


@single_threaded_blas()
def gaussian_layout(kernel: Gaussian, domain: Grid, tolerance: float, choices: Discretisation) -> Layout:
    """Functions whose variance is within the tolerance of the kernel's at every point of the box.

    With the eigenpairs `(v, e)` of the kernel on samples X along an axis, they are `k(x, X) e / sqrt(v)`: Nystrom's
    extension (Rasmussen and Williams, Gaussian Processes for Machine Learning, section 4.3.2).
    """
    step = kernel.sigma * min(choices.max_step, (tolerance / choices.step_error) ** 0.25)
    margin = choices.margin
    axis_functions = []
    for extent in domain.extent:
        count = int(np.ceil(extent / step)) + 1
        inside = slice(margin, margin + count)
        x = np.arange(-margin, count + margin) * step / kernel.sigma
        covariance = np.exp(-np.minimum((x[:, None] - x[inside]) ** 2, 100))
        variances, vectors = np.linalg.eigh(covariance[inside])
        kept = np.flatnonzero(variances > choices.min_eigenvalue * variances[-1])[::-1]
        functions = covariance @ vectors[:, kept] / np.sqrt(variances[kept])
        missing = 1 - np.cumsum(functions[inside] ** 2, axis=1).min(0)
        needed = 1 + np.count_nonzero(missing > choices.truncation_share * tolerance / domain.dimension)
        functions = functions[:, :needed]
        signs = np.where(functions[margin] < 0, -1, 1)  # Eigenvectors' signs differ between machines.
        axis_functions.append(coefficient_matrix(len(x)) @ (functions * signs))
    steps = domain.direction * step
    knots = Grid(tuple(map(len, axis_functions)), domain.origin - (margin + 1) * steps.sum(1), steps)
    return Layout(knots, tuple(axis_functions))


def gaussian_basis(kernel: Gaussian, knots: Grid, axis_functions: tuple[np.ndarray, ...], gain: float) -> GaussianBasis:
    """The basis of `gain**2` times the kernel, from the parts of its layout."""
    frame = Grid(tuple(functions.shape[1] for functions in axis_functions), knots.origin, knots.steps)
    factors = tuple(partial(_spline_values, functions) for functions in axis_functions)
    return GaussianBasis(frame, factors, gain * kernel.sd, kernel.scale, axis_functions)


def _spline_values(coefficients: np.ndarray, index: np.ndarray) -> np.ndarray:
    knots, weights = nearby_knots(index, len(coefficients))
    values = np.einsum("kn,knm->nm", weights, coefficients[knots])
    return np.where(np.abs(values) > 1e-10, values, 0)  # Products of tiny values would be subnormal in float32.


class _SplineOperator(IsotropicOperator):
    """A Gaussian at scattered points: from the coefficients to the knots axis by axis, and on by a sparse matrix."""

    basis: GaussianBasis

    def __init__(self, basis: GaussianBasis, points: np.ndarray, dtype: DTypeLike) -> None:
        super().__init__(basis, points, dtype)
        self.splines = weighted_splines(basis.knots, basis.weight).at(points, dtype)
        self.matrices = [functions.astype(dtype) for functions in basis.axis_functions]

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        at_knots = along_axes(coefficients.reshape(-1, *self.basis.frame.shape), self.matrices)
        return self.splines.apply(at_knots.ravel())

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        at_knots = self.splines.adjoint(displacements).reshape(-1, *self.basis.knots.shape)
        return along_axes(at_knots, [matrix.T for matrix in self.matrices]).ravel()

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        weights = np.einsum("iip->pi", precision)
        total = np.zeros(self.basis.rank, self.dtype)
        for rows in chunks(len(self.points), 4096):
            index = self.basis.frame.to_index(self.points[rows])
            squares = [(factor(x) ** 2).astype(self.dtype) for factor, x in zip(self.basis.factors, index.T)]
            # The longest axis goes last, where a matrix product takes it, so that the array before it stays small.
            longest = int(np.argmax(self.basis.frame.shape))
            last = squares.pop(longest)
            sums = reduce(row_products, squares, weights[rows]).T @ last
            sums = sums.reshape(self.dimension, *(square.shape[1] for square in squares), -1)
            total += np.moveaxis(sums, -1, 1 + longest).ravel()
        return self.basis.weight**2 * total
