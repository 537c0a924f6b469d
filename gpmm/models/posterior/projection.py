"""The most probable coefficients for a whole field: ridge regression, `(B' B + sd^2 I) a = B' u`.

Many coefficients give nearly the same field, above all on a surface, and only those in the range of `B'` are the most
probable. Conjugate gradients with the diagonal as preconditioner fit the field well, but leave that range by far, and
split the field wrongly among the terms. So a first pass keeps to the range: its preconditioner is the posterior
covariance given a subset of the places, which deals exactly with all that is smooth. The diagonal then fits only the
little that is left.
"""

from __future__ import annotations

import numpy as np

from gpmm.kernels import Kernel
from gpmm.models.bases.base import Basis, Places, SumOperator, as_points, unit_precision
from gpmm.models.bases.features import FeatureOperator
from gpmm.models.posterior.conditioning import LinearMap, conjugate_gradients, seen_covariance
from gpmm.parallel import single_threaded_blas

_SUBSET_ROWS = 2100
"""The size of the subset's dense covariance. With no more rows than this in all, the answer is exact."""
_SUBSET_NOISE = 3
"""The subset is trusted only to this many times the variance that it leaves at other places."""
_FIRST_STEPS, _MAX_STEPS = 30, 300
"""The most conjugate-gradient steps in the first and in the second pass."""
_STALL_STEPS, _STALL_SHARE = 10, 0.02
"""A pass ends when so many steps have together lowered the objective by less than this share."""


@single_threaded_blas()
def projection(
    basis: Basis, covariance: Kernel, places: Places, operator: SumOperator, displacements: np.ndarray, sd: float
) -> np.ndarray:
    """The coefficients that minimise `|B a - displacements|^2 + sd^2 |a|^2`, for displacements (d, n).

    `operator` is the basis at the places, and `covariance` is that of the basis.
    """
    d, n = displacements.shape
    first, *others = operator.terms
    if isinstance(first, FeatureOperator) and not others:
        normal = first.table @ first.table.T + sd**2 * np.eye(len(first.table))
        return np.linalg.solve(normal, operator.adjoint(displacements).reshape(-1, len(normal)).T).T.ravel()

    points = as_points(places)
    subset_size = _SUBSET_ROWS if covariance.scalar else _SUBSET_ROWS // d
    if n <= subset_size:
        solve = _solver(_noisy_covariance(covariance, points, sd**2))
        return operator.adjoint(solve(displacements))

    subset = points[np.random.default_rng(0).choice(n, subset_size, replace=False)]
    preconditioner = _subset_preconditioner(basis, covariance, subset, sd**2 * subset_size / n)
    coefficients = _improved(np.zeros(basis.rank), operator, displacements, sd, preconditioner, _FIRST_STEPS)
    diagonal = operator.hessian_diagonal(unit_precision(n, d)) + sd**2
    return _improved(coefficients, operator, displacements, sd, lambda residual: residual / diagonal, _MAX_STEPS)


def _improved(
    start: np.ndarray,
    operator: SumOperator,
    displacements: np.ndarray,
    sd: float,
    preconditioner: LinearMap,
    max_steps: int,
) -> np.ndarray:
    """Better coefficients, by conjugate gradients until the objective stalls."""
    misses = displacements - operator.apply(start)
    objectives = [np.vdot(misses, misses) + sd**2 * start @ start]
    noise_level = sd**2 * displacements.size  # The objective that noise of this sd would cause by itself.

    def system(coefficients: np.ndarray) -> np.ndarray:
        return operator.adjoint(operator.apply(coefficients)) + sd**2 * coefficients

    def has_stalled(decrease: float) -> bool:
        objectives.append(objectives[-1] - decrease)
        if len(objectives) <= _STALL_STEPS:
            return False
        return objectives[-1 - _STALL_STEPS] - objectives[-1] < _STALL_SHARE * max(objectives[-1], noise_level)

    target = operator.adjoint(misses) - sd**2 * start
    change, _ = conjugate_gradients(system, target, preconditioner, 1e-9, max_steps, has_stalled)
    return start + change


def _subset_preconditioner(basis: Basis, covariance: Kernel, subset: np.ndarray, variance: float) -> LinearMap:
    """The posterior covariance of the coefficients, given the displacements at a subset in random order."""
    matrix = _noisy_covariance(covariance, subset, variance)
    # The squared diagonal of a Cholesky factor is the variance of each row, given the rows before it.
    conditional_variances = np.linalg.cholesky(matrix).diagonal().reshape(-1, len(subset)) ** 2
    matrix.flat[:: len(matrix) + 1] += _SUBSET_NOISE * conditional_variances[:, -len(subset) // 10 :].mean()
    solve, at_subset = _solver(matrix), basis.at(subset)
    return lambda coefficients: coefficients - at_subset.adjoint(solve(at_subset.apply(coefficients)))


def _noisy_covariance(covariance: Kernel, points: np.ndarray, variance: float) -> np.ndarray:
    """The covariance at the points with this variance of noise, or with more if rounding errors would outweigh it."""
    n, d = points.shape
    variance = max(variance, 1e-11 * covariance.diagonal(points).max())
    return seen_covariance(covariance, points, np.broadcast_to(variance * np.eye(d), (n, d, d)))


def _solver(matrix: np.ndarray) -> LinearMap:
    """The inverse of such a covariance, in its scalar or its full form, as a map of displacements (d, n)."""
    from scipy.linalg import solve_triangular

    lower = np.linalg.cholesky(matrix)

    def solve(displacements: np.ndarray) -> np.ndarray:
        white = solve_triangular(lower, displacements.reshape(-1, len(lower)).T, lower=True, check_finite=False)
        return solve_triangular(lower, white, trans="T", lower=True, check_finite=False).T.reshape(displacements.shape)

    return solve
