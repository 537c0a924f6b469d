"""Finding a basis in the structure of a kernel."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.kernels import BSpline, Gaussian, Kernel, Named, Scaled, Symmetric, Transformed, Warped, Weighted
from gpmm.kernels.base import FiniteKernel, dot
from gpmm.kernels.examples import mesh_vertices
from gpmm.kernels.node import node
from gpmm.kernels.varying import VaryingBSpline
from gpmm.models.bases.base import Basis
from gpmm.models.bases.features import FeatureBasis
from gpmm.models.bases.gaussian import gaussian_basis, gaussian_rank
from gpmm.models.bases.modulated import ModulatedBasis
from gpmm.models.bases.separable import SeparableBasis, spline_basis
from gpmm.models.bases.tabulated import TabulatedBasis
from gpmm.models.bases.wrappers import MirroredBasis, TransformedBasis, WarpedBasis, WeightedBasis
from gpmm.models.memory import check_memory

WORKING_COPIES = 8
"""How many vectors of coefficients a fit keeps, which is the memory that a structured basis takes."""
MAX_GAUSSIAN_SIGMAS = 300
"""A longer box would make the eigenproblem along its axis slow."""

_CURE = "Use a larger length or knot spacing, confine the term to a region, or allow more memory (--memory)."


def structured(
    kernel: Kernel, domain: Grid, tolerance: float, memory: float, gain: float = 1.0
) -> tuple[Basis, Kernel] | None:
    """A basis for `gain**2` times one term over a box, with the covariance that it has; None without structure."""

    def inner(kernel: Kernel, domain: Grid = domain, factor: float = 1) -> tuple[Basis, Kernel] | None:
        return structured(kernel, domain, tolerance, memory, gain * factor**0.5)

    def check(rank: float) -> None:
        count = f"{rank:,.0f}" if rank < 1e12 else f"{rank:.2g}"
        check_memory(WORKING_COPIES * rank, memory, f"{kernel.label} has about {count} coefficients, and", _CURE)

    basis: Basis
    match kernel:
        case BSpline():
            knots = kernel.knots(domain.corners())
            check(domain.dimension * np.prod(knots.shape, dtype=float))
            basis = spline_basis(knots, gain * kernel.sd)
            return basis, Separable(basis)
        case VaryingBSpline():
            level = spline_basis(kernel.uniform.knots(domain.corners()), gain * kernel.sd)
            check(level.rank)
            return ModulatedBasis.of(level, kernel), kernel if gain == 1 else gain**2 * kernel
        case Gaussian() if domain.extent.max() < MAX_GAUSSIAN_SIGMAS * kernel.sigma:
            check(gaussian_rank(kernel, domain, tolerance))
            basis = gaussian_basis(kernel, domain, tolerance, gain)
            return basis, Separable(basis)
        case FiniteKernel():
            basis = (FeatureBasis if mesh_vertices(kernel) is None else TabulatedBasis)(kernel, domain, gain)
            return basis, kernel if gain == 1 else gain**2 * kernel
        case Named():
            return inner(kernel.kernel)
        case Scaled():
            return inner(kernel.kernel, factor=kernel.factor)
        case Weighted() if found := inner(kernel.kernel, _overlap(domain, kernel)):
            return WeightedBasis(found[0], kernel.region), replace(kernel, kernel=found[1])
        case Transformed() if found := inner(kernel.kernel):
            return TransformedBasis(found[0], kernel.output), replace(kernel, kernel=found[1])
        case Warped() if found := inner(kernel.kernel, _warped_box(domain, kernel)):
            return WarpedBasis(found[0], kernel), replace(kernel, kernel=found[1])
        case Symmetric():
            both = np.vstack([domain.corners(), kernel.move(domain.corners())])
            if found := inner(kernel.kernel, _box(both, domain), factor=0.5):
                rule = replace(kernel, kernel=2 * found[1])
                return MirroredBasis(found[0], rule), rule
    return None


@node
class Separable(Kernel):
    """The covariance of a separable basis."""

    basis: SeparableBasis

    @property
    def scale(self) -> float:
        return self.basis.scale

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        first, second = (self.basis.frame.to_index(points.reshape(-1, x.shape[-1])).T for points in (x, y))
        total = np.array(self.basis.weight**2)
        for factor, s, t in zip(self.basis.factors, first, second):
            values = factor(s)
            total = total * dot(values, values if np.array_equal(s, t) else factor(t), all_pairs=x.ndim == 3)
        return total


def _box(points: np.ndarray, like: Grid) -> Grid:
    return Grid.around(points, like.spacing, like.direction)


def _overlap(domain: Grid, kernel: Weighted) -> Grid:
    """The part of the box in which a region can have weight."""
    if kernel.region.hull is None:
        return domain
    index = domain.to_index(kernel.region.hull)
    low, high = np.maximum(np.floor(index.min(0)), 0), np.minimum(np.ceil(index.max(0)) + 1, domain.shape)
    if (low >= high).any():
        raise InputError(
            f"The region of the {kernel.label} lies outside the reference. "
            "Check that both are in the same space, in LPS millimetres."
        )
    return domain.crop(*(slice(int(start), int(stop)) for start, stop in zip(low, high)))


def _warped_box(domain: Grid, kernel: Warped) -> Grid:
    if not callable(kernel.mapping):
        return _box(kernel.move(domain.corners()), domain)
    # A function may bulge between the samples.
    samples = Grid((17,) * domain.dimension, domain.origin, domain.steps * (np.array(domain.shape) - 1) / 16)
    moved = kernel.move(samples.points())
    centre = moved.mean(0)
    return _box(centre + 1.1 * (moved - centre), domain)
