"""Making terms more accurate: everywhere, or where a fit needs it."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from gpmm.errors import InputError
from gpmm.kernels.base import Kernel
from gpmm.models.bases.structure import structured
from gpmm.models.low_rank.cholesky import Newton, adaptive_cholesky, pivoted_cholesky
from gpmm.models.memory import TooLarge
from gpmm.models.reference import Reference
from gpmm.models.terms import ModelTerm
from gpmm.progress import Progress, part

TOLERANCE = 0.01
MIN_TOLERANCE = 1e-9
CANDIDATES = 5000
"""Adaptive pivots are sought among this many points, those with the largest residuals."""


def checked_target(tolerance: float | None, rank: int | None) -> float:
    """The tolerance to work to: with a rank alone it is 0, and with neither it is the default."""
    if rank is not None and (not isinstance(rank, Integral) or isinstance(rank, bool) or rank < 1):
        raise InputError(f"The rank must be a positive whole number, not {rank!r}.")
    if tolerance is None:
        return TOLERANCE if rank is None else 0.0
    if not isinstance(tolerance, Real) or not MIN_TOLERANCE <= tolerance < 1:
        raise InputError(
            f"The tolerance is the share of the variance that may be missed, from {MIN_TOLERANCE:g} to below 1, "
            f"not {tolerance!r}. For 99% accuracy give 0.01."
        )
    return float(tolerance)


def function_count(kernel: Kernel, rank: int | None, dimension: int) -> int | None:
    """How many functions a rank allows. Each of a scalar kernel's has one coefficient an axis."""
    if rank is not None and kernel.scalar and rank < dimension:
        raise InputError(f"This kernel acts alike on every axis, so its rank must be at least {dimension}.")
    return rank // dimension if rank is not None and kernel.scalar else rank


def structured_term(
    name: str, kernel: Kernel, reference: Reference, tolerance: float, memory: float
) -> ModelTerm | None:
    """The term with a basis from its structure. None if it has none, or if only a surface's Newton basis may fit."""
    try:
        found = structured(kernel, reference.grid, tolerance or TOLERANCE, memory)
    except TooLarge:
        if reference.surface is None:
            raise
        return None
    return None if found is None else ModelTerm(name, kernel, *found, reference)


def factored_term(
    term: ModelTerm, method: str, tolerance: float, rank: int | None, memory: float, progress: Progress
) -> ModelTerm:
    """Carry on a term's factorisation, or start one."""
    d = term.reference.grid.dimension
    count = function_count(term.kernel, rank, d)
    points = term.reference.support(term.kernel.scale, count)
    start = term.factor or term.newton or Newton.empty(term.kernel, d)
    factor = pivoted_cholesky(start, points, tolerance, count, memory, progress)
    factor = factor.eigen() if method == "eigen" else factor
    return ModelTerm.factored(term.name, factor.newton, term.reference, factor)


def refined(
    terms: Sequence[ModelTerm], method: str, tolerance: float, rank: int | None, memory: float, progress: Progress
) -> tuple[ModelTerm, ...]:
    if rank is not None and (len(terms) > 1 or terms[0].newton is None):
        raise InputError('Only a model built with method="newton" or "eigen" is refined to a rank. Give a tolerance.')
    result = []
    for j, term in enumerate(terms):
        own = part(progress, j / len(terms), (j + 1) / len(terms))
        better = None if term.newton else structured_term(term.name, term.kernel, term.reference, tolerance, memory)
        result.append(better or factored_term(term, method, tolerance, rank, memory, own))
    return tuple(result)


def grown(terms: Sequence[ModelTerm], points: np.ndarray, residuals: np.ndarray, count: int) -> tuple[ModelTerm, ...]:
    """Each term with a Newton basis takes its turn at what the earlier ones left, with an equal share of `count`."""
    checked_target(None, count)
    growing = [(j, term.newton) for j, term in enumerate(terms) if term.newton]
    if not growing:
        raise InputError('This model has no Newton basis to grow. Build it with method="newton".')
    largest = np.argsort(-np.einsum("pi,pi->p", residuals, residuals), kind="stable")[:CANDIDATES]
    points, residuals, result = points[largest], residuals[largest], list(terms)
    for turn, (j, newton) in enumerate(growing):
        share = count // (len(growing) - turn) // (points.shape[1] if newton.scalar else 1)
        if share and len(points):
            newton, residuals = adaptive_cholesky(newton, points, residuals, share)
            result[j] = ModelTerm.factored(terms[j].name, newton, terms[j].reference)
            count -= result[j].basis.rank - terms[j].basis.rank
    return tuple(result)


def adopted(earlier: Sequence[ModelTerm], terms: Sequence[ModelTerm], coefficients: np.ndarray) -> np.ndarray:
    if len(earlier) != len(terms) or not all(map(_continues, earlier, terms)):
        raise InputError("This model did not grow from that one. Project the displacement instead.")
    pieces = np.split(coefficients, np.cumsum([term.basis.rank for term in earlier]))
    result = []
    for own, term in zip(pieces, terms):
        rows = term.reference.grid.dimension if term.newton and term.newton.scalar else 1
        result.append(np.pad(own.reshape(rows, -1), [(0, 0), (0, (term.basis.rank - len(own)) // rows)]).ravel())
    return np.concatenate(result)


def _continues(old: ModelTerm, new: ModelTerm) -> bool:
    if old.kernel is not new.kernel or old.reference is not new.reference:
        return False
    if old.newton is None or new.newton is None:
        return old.basis is new.basis
    rows, columns = old.newton.weights.shape
    return np.array_equal(old.newton.weights, new.newton.weights[:rows, :columns])
