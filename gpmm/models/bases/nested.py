"""B-spline levels with nested knots, evaluated for the price of the finest alone."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpmm.geometry.sampling import along_axes
from gpmm.models.bases.base import Basis, BasisOperator, SumBasis, SumOperator
from gpmm.models.bases.modulated import ModulatedBasis, ModulatedSum
from gpmm.models.bases.separable import LatticeOperator, SplineBasis

_HALVING = np.array([1, 4, 6, 4, 1]) / 8
"""A cubic B-spline as a sum of five with half its knot spacing."""


def nested_operator(
    terms: Sequence[Basis], operators: Sequence[BasisOperator], dtype: DTypeLike = np.float64, approximate: bool = False
) -> SumOperator:
    """The sum of the terms' operators at places within their domain."""
    runs: list[list[Any]] = []
    for term, operator in zip(terms, operators):
        if not (runs and _nested(runs[-1][-1][0], term)):
            runs.append([])
        runs[-1].append((term, operator))
    joined = [_joined(*zip(*run), dtype) if len(run) > 1 else run[0][1] for run in runs]
    return SumOperator(joined, SumBasis(tuple(SumBasis(tuple(term for term, _ in run)) for run in runs)).slices)


def _joined(levels: Any, operators: Any, dtype: DTypeLike) -> SumOperator:
    if isinstance(levels[0], ModulatedBasis):
        plain = _joined([level.inner for level in levels], [operator.inner for operator in operators], dtype)
        return ModulatedSum(operators, plain)
    return NestedOperator(levels, operators, dtype=dtype)


class NestedOperator(SumOperator):
    """Each level, coarsest first, is rewritten on the knots of the next."""

    def __init__(self, levels: Sequence[SplineBasis], operators: Sequence[BasisOperator], *, dtype: DTypeLike) -> None:
        super().__init__(operators, SumBasis(tuple(levels)).slices)
        self.levels, self.finest, self.dtype = levels, operators[-1], dtype
        self.gains = [float(level.weight / levels[-1].weight) for level in levels]
        self.halvings = [[own.astype(dtype) for own in _halving(*pair)] for pair in pairwise(levels)]

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        total, *finer = (gain * coefficients[own] for gain, own in zip(self.gains, self.slices))
        for level, matrices, own in zip(self.levels, self.halvings, finer):
            total = along_axes(total.reshape(-1, *level.frame.shape), matrices).ravel() + own
        return self.finest.apply(total)

    def adjoint(self, displacements: np.ndarray) -> np.ndarray:
        return np.concatenate([gain * own for gain, own in zip(self.gains, self._coarsened(displacements))])

    def hessian_diagonal(self, precision: np.ndarray) -> np.ndarray:
        """At points and in float32, the coarser levels' is estimated as if the points lay on the finest knots."""
        if np.dtype(self.dtype) != np.float32 or isinstance(self.finest, LatticeOperator):
            return super().hessian_diagonal(precision)
        last, d = self.levels[-1], len(precision)
        spread = self.finest.adjoint(np.einsum("iip->ip", precision)) / np.float32(last.weight)
        blocks = np.eye(d, dtype=np.float32)[..., None] * spread.reshape(d, -1)
        coarser = [level.at(last.frame, np.float32).hessian_diagonal(blocks) for level in self.levels[:-1]]
        return np.concatenate([*coarser, self.finest.hessian_diagonal(precision)])

    def _coarsened(self, displacements: np.ndarray) -> list[np.ndarray]:
        found = [self.finest.adjoint(displacements)]
        for level, matrices in zip(self.levels[:0:-1], self.halvings[::-1]):
            found.append(along_axes(found[-1].reshape(-1, *level.frame.shape), [own.T for own in matrices]).ravel())
        return found[::-1]


def _nested(coarse: Basis, fine: Basis) -> bool:
    """Whether the second level has every knot of the first, and one between each two."""
    if isinstance(coarse, ModulatedBasis) and isinstance(fine, ModulatedBasis):
        return _nested(coarse.inner, fine.inner)
    if not (isinstance(coarse, SplineBasis) and isinstance(fine, SplineBasis)):
        return False
    index = fine.frame.to_index(coarse.frame.origin)
    return np.allclose(coarse.frame.steps, 2 * fine.frame.steps) and np.allclose(index, np.round(index), atol=1e-6)


def _halving(coarse: SplineBasis, fine: SplineBasis) -> list[np.ndarray]:
    """Per axis, (fine knots, coarse knots)."""
    first = np.round(fine.frame.to_index(coarse.frame.origin))
    gaps = (
        np.arange(n)[:, None] - at - 2 * np.arange(m) for at, m, n in zip(first, coarse.frame.shape, fine.frame.shape)
    )
    return [np.interp(gap, range(-2, 3), _HALVING, 0, 0) for gap in gaps]
