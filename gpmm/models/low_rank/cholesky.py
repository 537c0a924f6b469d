"""Low-rank factors of any kernel: pivoted Cholesky, its Newton basis and eigenbasis, and Nystrom (thesis chapter 4).

A scalar kernel is factored once, with one row a point. A matrix-valued one has the row `i * n + p` for axis i at
point p. A factor is stored transposed, one basis function after another.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpmm.errors import InputError
from gpmm.kernels.base import Kernel
from gpmm.kernels.finite import FiniteKernel
from gpmm.kernels.node import node
from gpmm.models.low_rank.columns import columns, diagonal, expected_count, gram
from gpmm.models.memory import check_memory
from gpmm.models.reference import thinned
from gpmm.parallel import chunks, parallel_map, single_threaded_blas
from gpmm.progress import Progress

EXHAUSTED = 1e-11
"""A pivot with less than this share of the largest variance left would add only rounding error."""
NYSTROM_POINTS = 1000
"""The points on which Nystrom's method works, unless the rank needs more."""

_MAX_CANDIDATES = 768
"""The rows of largest variance among which one block of pivots is sought."""
_MAX_BLOCK = 128
"""The most pivots in one block."""
_HINT = "Raise the tolerance or the length scale, give a low rank, use fewer points, or allow more memory (--memory)."


@node
class Newton(FiniteKernel):
    """The functions `k(x, pivots) @ weights`, which are orthonormal in the kernel's own inner product."""

    kernel: Kernel
    pivots: np.ndarray
    axes: np.ndarray
    """For a matrix-valued kernel, the axis that each pivot observes."""
    weights: np.ndarray

    @classmethod
    def empty(cls, kernel: Kernel, dimension: int) -> Newton:
        """No functions yet."""
        return cls(kernel, np.zeros((0, dimension)), np.zeros(0, np.int64), np.zeros((0, 0)))

    @property
    def scale(self) -> float:
        return self.kernel.scale

    @property
    def scalar(self) -> bool:
        return self.kernel.scalar

    def features(self, points: np.ndarray) -> np.ndarray:
        return columns(self.kernel, points, self.pivots, self.axes) @ self.weights

    def feature_count(self, dimension: int) -> int:
        return self.weights.shape[1]

    def table(self, points: np.ndarray) -> np.ndarray:
        """The factor at these points."""
        per_point = 1 if self.scalar else points.shape[1]
        table = np.empty((self.weights.shape[1], per_point * len(points)))

        def fill(rows: slice) -> None:
            values = self.features(points[rows]).reshape(per_point, -1, len(table))
            table.reshape(len(table), per_point, -1)[..., rows] = np.moveaxis(values, -1, 0)

        if len(table):
            parallel_map(fill, chunks(len(points), 512))
        return table

    def share(self, summand: Kernel) -> Newton:
        """One summand's part of every function. It must be matrix-valued if the kernel is, to match the pivots."""
        if summand.scalar and not self.scalar:
            summand = summand.transformed(np.eye(self.pivots.shape[1]))
        return replace(self, kernel=summand)

    def extended(self, pivots: np.ndarray, axes: np.ndarray, at_pivots: np.ndarray, inverse: np.ndarray) -> Newton:
        """With more pivots, given the functions so far at them and the inverse Cholesky factor of what those leave.

        The new functions are `(k(x, pivots) - old(x) @ at_pivots) @ inverse'`.
        """
        below = np.zeros((len(pivots), self.weights.shape[1]))
        weights = np.block([[self.weights, -self.weights @ at_pivots @ inverse.T], [below, inverse.T]])
        return Newton(self.kernel, np.vstack([self.pivots, pivots]), np.append(self.axes, axes), weights)


@dataclass(frozen=True, eq=False)
class Factor:
    """A Newton basis with its values at the points that were factored."""

    newton: Newton
    points: np.ndarray
    table: np.ndarray

    def eigen(self) -> Factor:
        """The same covariance with functions that are orthogonal over the points, largest first (section 4.2.2)."""
        vectors = with_fixed_signs(np.linalg.eigh(self.table @ self.table.T)[1][:, ::-1])
        return Factor(replace(self.newton, weights=self.newton.weights @ vectors), self.points, vectors.T @ self.table)


@single_threaded_blas()
def pivoted_cholesky(
    start: Newton | Factor, points: np.ndarray, tolerance: float, count: int | None, memory: float, progress: Progress
) -> Factor:
    """Algorithm 2: add the function at the largest variance left, until `tolerance` of the trace or `count` is reached.

    The pivots are those of the plain algorithm, but are found in blocks. Variances only fall, so as long as the best of
    the few largest stays above all the others' old values, it is the true maximum. Only then is the whole factor
    updated, by matrix products.
    """
    newton = start.newton if isinstance(start, Factor) else start
    kernel, n = newton.kernel, len(points)
    variances = _checked_variances(kernel, points)
    trace, size = variances.sum(), len(variances)
    min_variance = EXHAUSTED * variances.max()
    max_count = count or size

    expected = min(max_count, size, expected_count(kernel, points, tolerance) if tolerance else size)
    what = f"{kernel.label} at about rank {expected * points.size // size:,} on {n:,} points"
    check_memory(expected * (size + expected), memory, what, _HINT)

    if isinstance(start, Factor) and np.array_equal(start.points, points):
        table = start.table.copy()
    else:
        table = newton.table(points)
    residual = variances - np.einsum("kp,kp->p", table, table)
    while residual.sum() > tolerance * trace and len(table) < max_count and residual.max() > min_variance:
        done = len(table)
        error = residual.sum() / trace
        fraction = max(done / max_count, np.log(error) / np.log(max(tolerance, EXHAUSTED)), 0)
        progress(fraction, f"Factoring {kernel.label}")

        rows, bound = _candidates(residual, min(32 + 4 * done, _MAX_CANDIDATES))
        at_pivots = table[:, rows]
        block = gram(kernel, points[rows % n], rows // n) - at_pivots.T @ at_pivots
        picked, lower = _pivots(block, residual[rows], max(bound, min_variance), min(max_count - done, _MAX_BLOCK))
        rows, at_pivots = rows[picked], at_pivots[:, picked]
        inverse = np.tril(np.linalg.inv(lower))

        what = f"{kernel.label}, still {error:.2g} short of its variance,"
        check_memory((done + len(rows)) * (size + done), memory, what, _HINT)
        table.resize((done + len(rows), size), refcheck=False)  # In place, so that the factor is never held twice.
        _fill_new_functions(table, kernel, points, rows, at_pivots, inverse)

        # The block may have gone past the tolerance.
        traces = residual.sum() - np.cumsum(np.einsum("kp,kp->k", table[done:], table[done:]))
        kept = min(1 + int(np.count_nonzero(traces > tolerance * trace)), len(rows))
        table.resize((done + kept, size), refcheck=False)
        residual -= np.einsum("kp,kp->p", table[done:], table[done:])
        if residual.min() < -1e-4 * variances.max():
            raise InputError(f"{kernel.label} is no covariance: it is not symmetric and positive semi-definite.")
        rows = rows[:kept]
        newton = newton.extended(points[rows % n], rows // n, at_pivots[:, :kept], inverse[:kept, :kept])
    return Factor(newton, points, table)


@single_threaded_blas()
def adaptive_cholesky(
    newton: Newton, points: np.ndarray, residuals: np.ndarray, count: int
) -> tuple[Newton, np.ndarray]:
    """Algorithm 3: add functions where residuals (n, d) are largest. Also returns what they leave unexplained."""
    kernel, n = newton.kernel, len(points)
    done = newton.weights.shape[1]
    variances = diagonal(kernel, points)
    table = np.vstack([newton.table(points), np.zeros((count, len(variances)))])
    variances_left = variances - np.einsum("kp,kp->p", table, table)
    misses = residuals.T.reshape(-1, len(variances)).copy()
    rows = []
    for k in range(done, done + count):
        # Where next to no variance is left, a function would have to be huge to explain anything.
        squared_misses = np.where(variances_left > 1e-6 * variances.max(), np.einsum("ip,ip->p", misses, misses), 0)
        row = squared_misses.argmax(0, keepdims=True)
        if squared_misses[row] == 0:
            break
        column = columns(kernel, points, points[row % n], row // n).ravel() - table[:k, row[0]] @ table[:k]
        table[k] = column / np.sqrt(variances_left[row])
        variances_left -= table[k] ** 2
        misses -= misses[:, row] / table[k, row] * table[k]
        rows.append(row[0])
    picked = np.array(rows, np.int64)
    inverse = np.tril(np.linalg.inv(np.tril(table[done : done + len(rows), picked].T)))
    return newton.extended(points[picked % n], picked // n, table[:done, picked], inverse), misses.reshape(-1, n).T


def nystrom(kernel: Kernel, points: np.ndarray, tolerance: float, count: int | None, memory: float) -> Newton:
    """Section 2.2.1: the eigenfunctions on a random subset of the points. The tolerance holds on that subset only."""
    per_point = 1 if kernel.scalar else points.shape[1]
    subset = thinned(points, max(NYSTROM_POINTS, (count or 0) // per_point + 1))
    pivots = np.tile(subset, (per_point, 1))
    axes = np.repeat(np.arange(per_point), len(subset))
    check_memory(4.0 * len(pivots) ** 2, memory, f"Nystrom's method on {len(subset):,} points", "Give a lower rank.")
    _checked_variances(kernel, subset)
    variances, vectors = np.linalg.eigh(gram(kernel, pivots, axes))
    variances, vectors = variances[::-1], vectors[:, ::-1]
    enough = 1 + np.count_nonzero(np.cumsum(variances) < (1 - tolerance) * variances.sum())
    kept = min(enough, count or enough, np.count_nonzero(variances > EXHAUSTED * variances[0]))
    return Newton(kernel, pivots, axes, with_fixed_signs(vectors[:, :kept]) / np.sqrt(variances[:kept]))


def _checked_variances(kernel: Kernel, points: np.ndarray) -> np.ndarray:
    variances = diagonal(kernel, points)
    if variances.max() <= 0:
        raise InputError(f"{kernel.label} has no variance on the reference. Check that its region lies on the anatomy.")
    return variances


def _candidates(variances: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """The rows of the `count` largest variances, in falling order, and the largest variance among the other rows."""
    if count + 1 >= len(variances):
        return np.argsort(-variances, kind="stable"), 0.0
    bound = np.partition(variances, -count - 1)[-count - 1]
    rows = np.flatnonzero(variances >= bound)
    return rows[np.argsort(-variances[rows], kind="stable")[:count]], float(bound)


def _pivots(block: np.ndarray, residual: np.ndarray, bound: float, max_count: int) -> tuple[list[int], np.ndarray]:
    """Factor a small matrix while its best pivot is at least `bound`: the pivots, and the factor's rows at them."""
    factor = np.empty((max_count, len(block)))
    picked = []
    for k in range(max_count):
        row = int(residual.argmax())
        if residual[row] < bound:
            break
        factor[k] = (block[row] - factor[:k, row] @ factor[:k]) / np.sqrt(residual[row])
        factor[k, row] = np.sqrt(residual[row])
        residual -= factor[k] ** 2
        picked.append(row)
    return picked, np.tril(factor[: len(picked), picked].T)


def _fill_new_functions(
    table: np.ndarray, kernel: Kernel, points: np.ndarray, rows: np.ndarray, at_pivots: np.ndarray, inverse: np.ndarray
) -> None:
    """Fill the table's last functions, those of the pivots `rows`, at every point. See `Newton.extended`."""
    n, done = len(points), len(at_pivots)
    by_axis = table.reshape(len(table), -1, n).swapaxes(0, 1)
    pivots, axes = points[rows % n], rows // n
    earlier = np.ascontiguousarray(at_pivots.T)

    def fill(piece: slice) -> None:
        values = columns(kernel, points[piece], pivots, axes).swapaxes(-1, -2)
        by_axis[:, done:, piece] = inverse @ (values - earlier @ by_axis[:, :done, piece])

    in_cache, half = 2**17 // len(rows), (n + 1) // 2
    parallel_map(fill, chunks(n, max(min(in_cache, half), 1024)))


def with_fixed_signs(vectors: np.ndarray) -> np.ndarray:
    """Eigenvectors, as columns, with their largest entry positive. Their signs otherwise differ between machines."""
    return vectors * np.sign(np.take_along_axis(vectors, np.abs(vectors).argmax(0, keepdims=True), 0))
