"""Low-rank factors of any kernel: pivoted Cholesky, its Newton basis and eigenbasis, and Nystrom (thesis chapter 4).

A scalar kernel is factored once, with one row a point. A matrix-valued one has the row `i * n + p` for axis i at
point p. A factor is stored transposed, one basis function after another.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gpmm.errors import InputError
from gpmm.kernels.base import FiniteKernel, Kernel
from gpmm.kernels.node import node
from gpmm.models.low_rank.columns import columns, diagonal, expected_count, gram
from gpmm.models.memory import check_memory
from gpmm.models.reference import thinned
from gpmm.parallel import chunks, parallel_map, single_threaded_blas
from gpmm.progress import Progress

EXHAUSTED = 1e-11
"""A pivot with less than this share of the largest variance left would add only rounding error."""
NYSTROM_POINTS = 1000

_CURE = "Raise the tolerance or the length scale, give a low rank, use fewer points, or allow more memory (--memory)."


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

    def field(self, points: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        values = columns(self.kernel, points, self.pivots, self.axes) @ (self.weights @ coefficients.T)
        return values.T if self.scalar else values

    def table(self, points: np.ndarray) -> np.ndarray:
        """The factor at these points."""
        per_point = 1 if self.scalar else points.shape[1]
        table = np.empty((self.weights.shape[1], per_point * len(points)))

        def fill(own: slice) -> None:
            values = self.features(points[own]).reshape(per_point, -1, len(table))
            table.reshape(len(table), per_point, -1)[..., own] = np.moveaxis(values, -1, 0)

        if len(table):
            parallel_map(fill, chunks(len(points), 512))
        return table

    def share(self, summand: Kernel) -> Newton:
        """One summand's part of every function. It must be matrix-valued if the kernel is, to match the pivots."""
        identity = np.eye(self.pivots.shape[1])
        return replace(self, kernel=summand.transformed(identity) if summand.scalar and not self.scalar else summand)

    def extended(self, pivots: np.ndarray, axes: np.ndarray, known: np.ndarray, inverse: np.ndarray) -> Newton:
        """With more pivots, at which the factor is `known`, and the residual's Cholesky factor has this inverse."""
        below = np.zeros((len(pivots), self.weights.shape[1]))
        weights = np.block([[self.weights, -self.weights @ known @ inverse.T], [below, inverse.T]])
        return Newton(self.kernel, np.vstack([self.pivots, pivots]), np.append(self.axes, axes), weights)


@dataclass(frozen=True, eq=False)
class Factor:
    """A Newton basis with its values at the points that were factored."""

    newton: Newton
    points: np.ndarray
    table: np.ndarray

    def eigen(self) -> Factor:
        """The same covariance with functions that are orthogonal over the points, largest first (section 4.2.2)."""
        vectors = _signed(np.linalg.eigh(self.table @ self.table.T)[1][:, ::-1])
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
    newton, n = start.newton if isinstance(start, Factor) else start, len(points)
    kernel, variances = newton.kernel, _checked_variances(newton.kernel, points)
    total, floor, size = variances.sum(), EXHAUSTED * variances.max(), len(variances)
    expected = min(count or size, size, expected_count(kernel, points, tolerance) if tolerance else size)
    what = f"{kernel.label} at about rank {expected * points.size // size:,} on {n:,} points"
    check_memory(expected * (size + expected), memory, what, _CURE)
    known_here = start if isinstance(start, Factor) and np.array_equal(start.points, points) else None
    table = newton.table(points) if known_here is None else known_here.table.copy()
    residual = variances - np.einsum("kp,kp->p", table, table)
    while residual.sum() > tolerance * total and len(table) < (count or size) and residual.max() > floor:
        done, left = len(table), residual.sum() / total
        fraction = max(done / (count or size), np.log(left) / np.log(max(tolerance, EXHAUSTED)), 0)
        progress(fraction, f"Factoring {kernel.label}")
        order = _largest(residual, min(32 + 4 * done, 768) + 1)
        rows, bound = (order, 0) if len(order) == size else (order[:-1], residual[order[-1]])
        block = gram(kernel, points[rows % n], rows // n) - (known := table[:, rows]).T @ known
        picked, lower = _pivots(block, residual[rows], max(bound, floor), min((count or size) - done, 128))
        rows, known, inverse = rows[picked], known[:, picked], np.tril(np.linalg.inv(lower))
        what = f"{kernel.label}, still {left:.2g} short of its variance,"
        check_memory((done + len(rows)) * (size + done), memory, what, _CURE)
        table.resize((done + len(rows), size), refcheck=False)  # In place, so that the factor is never held twice.
        _append(table, kernel, points, rows, known, inverse)
        traces = residual.sum() - np.cumsum(np.einsum("kp,kp->k", table[done:], table[done:]))
        kept = min(1 + int(np.count_nonzero(traces > tolerance * total)), len(rows))
        table.resize((done + kept, size), refcheck=False)
        residual -= np.einsum("kp,kp->p", table[done:], table[done:])
        if residual.min() < -1e-4 * variances.max():
            raise InputError(f"{kernel.label} is no covariance: it is not symmetric and positive semi-definite.")
        newton = newton.extended(points[rows[:kept] % n], rows[:kept] // n, known[:, :kept], inverse[:kept, :kept])
    return Factor(newton, points, table)


@single_threaded_blas()
def adaptive_cholesky(
    newton: Newton, points: np.ndarray, residuals: np.ndarray, count: int
) -> tuple[Newton, np.ndarray]:
    """Algorithm 3: add functions where residuals (n, d) are largest. Also returns what they leave unexplained."""
    kernel, n, done = newton.kernel, len(points), newton.weights.shape[1]
    variances = diagonal(kernel, points)
    table = np.vstack([newton.table(points), np.zeros((count, len(variances)))])
    left = variances - np.einsum("kp,kp->p", table, table)
    misses, rows = residuals.T.reshape(-1, len(variances)).copy(), []
    for k in range(done, done + count):
        # Where next to no variance is left, a function would have to be huge to explain anything.
        sizes = np.where(left > 1e-6 * variances.max(), np.einsum("ip,ip->p", misses, misses), 0)
        row = sizes.argmax(0, keepdims=True)
        if sizes[row] == 0:
            break
        column = columns(kernel, points, points[row % n], row // n).ravel() - table[:k, row[0]] @ table[:k]
        table[k] = column / np.sqrt(left[row])
        left -= table[k] ** 2
        misses -= misses[:, row] / table[k, row] * table[k]
        rows.append(row[0])
    picked = np.array(rows, np.int64)
    inverse = np.tril(np.linalg.inv(np.tril(table[done : done + len(rows), picked].T)))
    return newton.extended(points[picked % n], picked // n, table[:done, picked], inverse), misses.reshape(-1, n).T


def nystrom(kernel: Kernel, points: np.ndarray, tolerance: float, count: int | None, memory: float) -> Newton:
    """Section 2.2.1: the eigenfunctions on a random subset of the points. The tolerance holds on that subset only."""
    per_point = 1 if kernel.scalar else points.shape[1]
    subset = thinned(points, max(NYSTROM_POINTS, (count or 0) // per_point + 1))
    pivots, axes = np.tile(subset, (per_point, 1)), np.repeat(np.arange(per_point), len(subset))
    check_memory(4.0 * len(pivots) ** 2, memory, f"Nystrom's method on {len(subset):,} points", "Give a lower rank.")
    _checked_variances(kernel, subset)
    variances, vectors = (np.flip(part, -1) for part in np.linalg.eigh(gram(kernel, pivots, axes)))
    enough = 1 + np.count_nonzero(np.cumsum(variances) < (1 - tolerance) * variances.sum())
    kept = min(enough, count or enough, np.count_nonzero(variances > EXHAUSTED * variances[0]))
    return Newton(kernel, pivots, axes, _signed(vectors[:, :kept]) / np.sqrt(variances[:kept]))


def _checked_variances(kernel: Kernel, points: np.ndarray) -> np.ndarray:
    variances = diagonal(kernel, points)
    if variances.max() <= 0:
        raise InputError(f"{kernel.label} has no variance on the reference. Check that its region lies on the anatomy.")
    return variances


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of the largest values, in falling order, the first among equals."""
    cut = np.partition(values, -count)[-count] if count < len(values) else -np.inf
    rows = np.flatnonzero(values >= cut)
    return rows[np.argsort(-values[rows], kind="stable")[:count]]


def _pivots(block: np.ndarray, residual: np.ndarray, bound: float, most: int) -> tuple[list[int], np.ndarray]:
    """Factor a small matrix while its best pivot is at least `bound`: the pivots, and the factor's rows at them."""
    factor, picked = np.empty((most, len(block))), []
    for k in range(most):
        row = int(residual.argmax())
        if residual[row] < bound:
            break
        factor[k] = (block[row] - factor[:k, row] @ factor[:k]) / np.sqrt(residual[row])
        factor[k, row] = np.sqrt(residual[row])
        residual -= factor[k] ** 2
        picked.append(row)
    return picked, np.tril(factor[: len(picked), picked].T)


def _append(
    table: np.ndarray, kernel: Kernel, points: np.ndarray, rows: np.ndarray, known: np.ndarray, inverse: np.ndarray
) -> None:
    """Fill the table's last functions, those of the pivots `rows`, at every point."""
    n, done = len(points), len(known)
    parts = table.reshape(len(table), -1, n).swapaxes(0, 1)
    pivots, axes, earlier = points[rows % n], rows // n, np.ascontiguousarray(known.T)

    def fill(own: slice) -> None:
        values = columns(kernel, points[own], pivots, axes).swapaxes(-1, -2)
        parts[:, done:, own] = inverse @ (values - earlier @ parts[:, :done, own])

    parallel_map(fill, chunks(n, max(min(2**17 // len(rows), -(-n // 2)), 1024)))


def _signed(vectors: np.ndarray) -> np.ndarray:
    """Eigenvectors with their largest entry positive, as their signs otherwise differ between machines."""
    return vectors * np.sign(np.take_along_axis(vectors, np.abs(vectors).argmax(0, keepdims=True), 0))
