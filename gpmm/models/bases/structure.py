"""The bases that follow from a kernel's structure: first a term's layout is chosen, and then its basis is made."""

from __future__ import annotations

from math import prod

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.kernels import BSpline, Gaussian, Kernel, VaryingBSpline
from gpmm.kernels.examples import mesh_vertices
from gpmm.kernels.finite import FiniteKernel
from gpmm.models.bases.base import Basis
from gpmm.models.bases.features import FeatureBasis, TabulatedBasis
from gpmm.models.bases.gaussian import gaussian_basis, gaussian_layout, gaussian_rank
from gpmm.models.bases.layout import Discretisation, Layout
from gpmm.models.bases.modulated import ModulatedBasis
from gpmm.models.bases.rules import unwrapped
from gpmm.models.bases.separable import SeparableCovariance, spline_basis
from gpmm.models.memory import check_memory

WORKING_COPIES = 8
"""How many vectors of coefficients a fit keeps, which is the memory that a structured basis takes."""

_HINT = "Use a larger length or knot spacing, confine the term to a region, or allow more memory (--memory)."


def choose_layout(
    term: Kernel, domain: Grid, tolerance: float, memory: float, choices: Discretisation
) -> Layout | None:
    """The layout of one term of a kernel over a box, or None if the term has no structure and must be factored."""
    rules, kernel = unwrapped(term)
    for rule in rules:
        domain = rule.inner_domain(domain, choices)

    def check_rank(rank: float) -> None:
        count = f"{rank:,.0f}" if rank < 1e12 else f"{rank:.2g}"
        check_memory(WORKING_COPIES * rank, memory, f"{kernel.label} has about {count} coefficients, and", _HINT)

    match kernel:
        case BSpline() | VaryingBSpline():
            knots = _level(kernel).knots(domain.corners())
            check_rank(domain.dimension * np.prod(knots.shape, dtype=float))
            return Layout(knots)
        case Gaussian() if domain.extent.max() < choices.max_sigmas * kernel.sigma:
            check_rank(gaussian_rank(kernel, domain, tolerance))
            return gaussian_layout(kernel, domain, tolerance, choices)
        case FiniteKernel():
            return Layout(domain)
    return None


def structured_basis(term: Kernel, layout: Layout) -> tuple[Basis, Kernel]:
    """The basis of one term, and the covariance that this basis has. A layout of another kernel is a ValueError."""
    rules, kernel = unwrapped(term)
    gain = prod(rule.variance_factor**0.5 for rule in rules)
    basis: Basis
    covariance = kernel if gain == 1 else gain**2 * kernel
    match kernel:
        case BSpline() | VaryingBSpline() if _has_knots(_level(kernel), layout.grid):
            level = spline_basis(layout.grid, gain * kernel.sd)
            if isinstance(kernel, VaryingBSpline):
                basis = ModulatedBasis.of(level, kernel)
            else:
                basis, covariance = level, SeparableCovariance(level)
        case Gaussian() if layout.axis_functions is not None:
            basis = gaussian_basis(kernel, layout.grid, layout.axis_functions, gain)
            covariance = SeparableCovariance(basis)
        case FiniteKernel() if mesh_vertices(kernel) is not None:
            basis = TabulatedBasis(kernel, layout.grid, gain)
        case FiniteKernel():
            basis = FeatureBasis(kernel, layout.grid, gain)
        case _:
            raise ValueError(f"the basis of {term.label} does not match its kernel")
    for rule in reversed(rules):
        covariance = rule.wrapped_covariance(covariance)
        basis = rule.wrapped_basis(basis, covariance)
    return basis, covariance


def _level(kernel: BSpline | VaryingBSpline) -> BSpline:
    return kernel.uniform if isinstance(kernel, VaryingBSpline) else kernel


def _has_knots(level: BSpline, knots: Grid) -> bool:
    """Whether these knots are a part of the level's lattice."""
    lattice = level.knots(knots.origin[None])
    index = lattice.to_index(knots.origin)
    return np.allclose(lattice.steps, knots.steps) and np.allclose(index, np.round(index), atol=1e-4)
