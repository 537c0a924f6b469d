"""Making terms more accurate: everywhere, or where a fit needs it."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from gpmm.errors import InputError
from gpmm.kernels.base import Kernel
from gpmm.models.bases.layout import DISCRETISATION
from gpmm.models.bases.structure import choose_layout
from gpmm.models.low_rank.cholesky import Newton, adaptive_cholesky, pivoted_cholesky
from gpmm.models.memory import TooLarge
from gpmm.models.reference import Reference
from gpmm.models.terms import ModelTerm
from gpmm.progress import Progress, part

TOLERANCE = 0.01
"""The share of the variance that a model may miss by default."""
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
    if rank is None or not kernel.scalar:
        return rank
    if rank < dimension:
        raise InputError(f"This kernel acts alike on every axis, so its rank must be at least {dimension}.")
    return rank // dimension


def structured_term(
    name: str, kernel: Kernel, reference: Reference, tolerance: float, memory: float
) -> ModelTerm | None:
    """The term with a basis from its structure. None if it has none, or if only a surface's Newton basis may fit."""
    try:
        layout = choose_layout(kernel, reference.grid, tolerance or TOLERANCE, memory, DISCRETISATION)
    except TooLarge:
        if reference.surface is None:
            raise
        return None
    return None if layout is None else ModelTerm.structured(name, kernel, layout, reference)


def factored_term(
    term: ModelTerm, method: str, tolerance: float, rank: int | None, memory: float, progress: Progress
) -> ModelTerm:
    """Carry on a term's factorisation, or start one."""
    d = term.reference.grid.dimension
    count = function_count(term.kernel, rank, d)
    points = term.reference.support(term.kernel.scale, count)
    start = term.factor or term.newton or Newton.empty(term.kernel, d)
    factor = pivoted_cholesky(start, points, tolerance, count, memory, progress)
    if method == "eigen":
        factor = factor.eigen()
    return ModelTerm.factored(term.name, factor.newton, term.reference, factor)


def refined(
    terms: Sequence[ModelTerm], method: str, tolerance: float, rank: int | None, memory: float, progress: Progress
) -> tuple[ModelTerm, ...]:
    """The terms at a new tolerance or rank. A structured term is made anew, and a factored one is carried on."""
    if rank is not None and (len(terms) > 1 or terms[0].newton is None):
        raise InputError('Only a model built with method="newton" or "eigen" is refined to a rank. Give a tolerance.')
    refined_terms = []
    for number, term in enumerate(terms):
        finer = None
        if term.newton is None:
            finer = structured_term(term.name, term.kernel, term.reference, tolerance, memory)
        if finer is None:
            stage = part(progress, number / len(terms), (number + 1) / len(terms))
            finer = factored_term(term, method, tolerance, rank, memory, stage)
        refined_terms.append(finer)
    return tuple(refined_terms)


def grown(terms: Sequence[ModelTerm], points: np.ndarray, residuals: np.ndarray, count: int) -> tuple[ModelTerm, ...]:
    """Each term with a Newton basis takes its turn at what the earlier ones left, with an equal share of `count`."""
    checked_target(None, count)
    growing = [(number, term.newton) for number, term in enumerate(terms) if term.newton]
    if not growing:
        raise InputError('This model has no Newton basis to grow. Build it with method="newton".')
    largest = np.argsort(-np.einsum("pi,pi->p", residuals, residuals), kind="stable")[:CANDIDATES]
    points, residuals = points[largest], residuals[largest]
    grown_terms = list(terms)
    for turn, (number, newton) in enumerate(growing):
        term = terms[number]
        functions = count // (len(growing) - turn) // term.coefficients_per_function
        if functions and len(points):
            newton, residuals = adaptive_cholesky(newton, points, residuals, functions)
            grown_terms[number] = ModelTerm.factored(term.name, newton, term.reference)
            count -= grown_terms[number].basis.rank - term.basis.rank
    return tuple(grown_terms)


def adopted(earlier: Sequence[ModelTerm], terms: Sequence[ModelTerm], coefficients: np.ndarray) -> np.ndarray:
    """The coefficients of the earlier terms, with zeros for the functions that `terms` have gained."""
    if len(earlier) != len(terms) or not all(map(_continues, earlier, terms)):
        raise InputError("This model did not grow from that one. Project the displacement instead.")
    pieces = np.split(coefficients, np.cumsum([term.basis.rank for term in earlier]))
    padded = []
    for piece, term in zip(pieces, terms):
        rows = term.coefficients_per_function
        new_functions = (term.basis.rank - len(piece)) // rows
        padded.append(np.pad(piece.reshape(rows, -1), [(0, 0), (0, new_functions)]).ravel())
    return np.concatenate(padded)


def _continues(old: ModelTerm, new: ModelTerm) -> bool:
    """Whether the new term starts with all the functions of the old one."""
    if old.kernel is not new.kernel or old.reference is not new.reference:
        return False
    if old.newton is None or new.newton is None:
        return old.basis is new.basis
    rows, columns = old.newton.weights.shape
    return np.array_equal(old.newton.weights, new.newton.weights[:rows, :columns])
