"""B-spline levels with nested knots, evaluated for the price of the finest alone.

By the two-scale relation, a spline is also a spline on knots half as far apart. So the coefficients of each level can
be rewritten on the knots of the next, and added to them. That also holds under any rule that all the levels share.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.bsplines import TWO_SCALE_WEIGHTS
from gpmm.geometry.sampling import along_axes
from gpmm.models.bases.base import Basis, BasisOperator, SumBasis, SumOperator
from gpmm.models.bases.modulated import ModulatedBasis, ModulatedOperator, ModulatedSum
from gpmm.models.bases.separable import LatticeOperator, SplineBasis
from gpmm.models.bases.wrappers import WrappedBasis


def nested_operator(
    terms: Sequence[Basis], operators: Sequence[BasisOperator], dtype: DTypeLike = np.float64, approximate: bool = False
) -> SumOperator:
    """The sum of the terms' operators at places within their domain. The options are as for `Basis.at`."""
    starts = [j for j in range(len(terms)) if j == 0 or not _are_nested(terms[j - 1], terms[j])]
    runs = [slice(start, stop) for start, stop in pairwise([*starts, len(terms)])]
    joined = [_joined(terms[run], operators[run], dtype, approximate) for run in runs]
    return SumOperator(joined, SumBasis(tuple(SumBasis(tuple(terms[run])) for run in runs)).slices)


class NestedOperator(SumOperator):
    """Levels, coarsest first, of which only the finest is evaluated at the places."""

    def __init__(
        self, terms: Sequence[Basis], operators: Sequence[BasisOperator], dtype: DTypeLike, approximate: bool
    ) -> None:
        super().__init__(operators, SumBasis(tuple(terms)).slices)
        self.levels = [_splines_within(term) for term in terms]
        self.finest = operators[-1]
        self.dtype = dtype
        self.gains = [float(level.weight / self.levels[-1].weight) for level in self.levels]
        self.refinements = [_refinement(coarse, fine, dtype) for coarse, fine in pairwise(self.levels)]
        is_plain = isinstance(terms[-1], SplineBasis)
        self.estimates_hessian = approximate and is_plain and not isinstance(self.finest, LatticeOperator)

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        total, *finer = (gain * coefficients[rows] for gain, rows in zip(self.gains, self.slices))
        for level, matrices, addition in zip(self.levels, self.refinements, finer):
            total = along_axes(total.reshape(-1, *level.frame.shape), matrices).ravel() + addition
        return self.finest.apply(total)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        sums = [self.finest.adjoint(displacements)]
        for level, matrices in zip(reversed(self.levels), reversed(self.refinements)):
            transposed = [matrix.T for matrix in matrices]
            sums.insert(0, along_axes(sums[0].reshape(-1, *level.frame.shape), transposed).ravel())
        return np.concatenate([gain * level_sum for gain, level_sum in zip(self.gains, sums)])

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        """The estimate for the coarser levels takes scattered places to lie on the finest level's knots."""
        if not self.estimates_hessian:
            return super().hessian_diagonal(precision)
        *coarser, finest = self.levels
        d = len(precision)
        on_knots = self.finest.adjoint(np.einsum("iip->ip", precision)) / float(finest.weight)
        blocks = np.eye(d, dtype=self.dtype)[..., None] * on_knots.reshape(d, -1)
        diagonals = [level.at(finest.frame, self.dtype).hessian_diagonal(blocks) for level in coarser]
        return np.concatenate([*diagonals, self.finest.hessian_diagonal(precision)])


def _joined(
    terms: Sequence[Basis], operators: Sequence[BasisOperator], dtype: DTypeLike, approximate: bool
) -> BasisOperator:
    if len(terms) == 1:
        return operators[0]
    if not isinstance(terms[0], ModulatedBasis):
        return NestedOperator(terms, operators, dtype, approximate)
    modulated = cast(Sequence[ModulatedOperator], operators)
    levels = [operator.basis.inner for operator in modulated]
    plain = NestedOperator(levels, [operator.inner for operator in modulated], dtype, approximate)
    return ModulatedSum(modulated, plain)


def _are_nested(coarse: Basis, fine: Basis) -> bool:
    """Whether both are levels under the same rules, and the second halves the knot spacing of the first."""
    if isinstance(coarse, ModulatedBasis) and isinstance(fine, ModulatedBasis):
        coarse, fine = coarse.inner, fine.inner
    while isinstance(coarse, WrappedBasis) and isinstance(fine, WrappedBasis) and coarse.has_same_map(fine):
        coarse, fine = coarse.inner, fine.inner
    if not (isinstance(coarse, SplineBasis) and isinstance(fine, SplineBasis)):
        return False
    index = fine.frame.to_index(coarse.frame.origin)
    return np.allclose(coarse.frame.steps, 2 * fine.frame.steps) and np.allclose(index, np.round(index), atol=1e-6)


def _splines_within(term: Basis) -> SplineBasis:
    while isinstance(term, WrappedBasis):
        term = term.inner
    assert isinstance(term, SplineBasis)
    return term


def _refinement(coarse: SplineBasis, fine: SplineBasis, dtype: DTypeLike) -> list[np.ndarray]:
    """Per axis, the matrix (fine knots, coarse knots) of the two-scale relation."""
    first_knots = np.round(fine.frame.to_index(coarse.frame.origin))
    matrices = []
    for first, coarse_count, fine_count in zip(first_knots, coarse.frame.shape, fine.frame.shape):
        offsets = np.arange(fine_count)[:, None] - (first + 2 * np.arange(coarse_count))
        matrices.append(np.interp(offsets, range(-2, 3), TWO_SCALE_WEIGHTS, left=0, right=0).astype(dtype))
    return matrices
