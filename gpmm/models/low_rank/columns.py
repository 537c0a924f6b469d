"""Columns of a kernel's matrix, which is all that a low-rank factor needs of it."""

import numpy as np

from gpmm.kernels import Kernel, Named, Product, Scaled, Sum, Transformed, Weighted
from gpmm.kernels.base import FiniteKernel
from gpmm.models.reference import thinned
from gpmm.parallel import chunks, parallel_map


def columns(kernel: Kernel, points: np.ndarray, pivots: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The kernel between points and pivots: (n, m) if it is scalar, otherwise (d, n, m) for one axis a pivot."""
    if kernel.scalar:
        return kernel.between(points[:, None], pivots[None])
    return _times(kernel, points, pivots, np.eye(points.shape[1])[:, axes])


def gram(kernel: Kernel, pivots: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The kernel between pivots and themselves, (m, m)."""
    if kernel.scalar:
        return columns(kernel, pivots, pivots, axes)
    distinct, which = np.unique(pivots, axis=0, return_inverse=True)
    return columns(kernel, distinct, pivots, axes)[axes, which.ravel()]


def diagonal(kernel: Kernel, points: np.ndarray) -> np.ndarray:
    """The variance of every row."""
    pieces = parallel_map(lambda own: kernel.between(points[own], points[own]), chunks(len(points), 4096))
    values = np.concatenate(pieces, axis=-1)
    return values if kernel.scalar else np.einsum("iip->ip", values).ravel()


def expected_count(kernel: Kernel, points: np.ndarray, tolerance: float) -> int:
    """About how many functions reach the tolerance.

    Each term's eigenvalues are taken to fall exponentially, at the rate that its trace and a sampled Frobenius norm
    imply. All terms are then cut at the one eigenvalue that leaves the tolerance.
    """
    x, spectra = thinned(points, 20_000), []
    for term in kernel.terms():
        variances, copies = np.maximum(diagonal(term, x), 0), x.shape[1] if term.scalar and not kernel.scalar else 1
        if trace := variances.sum():
            rows = np.random.default_rng(0).choice(len(variances), 16, p=variances / trace)
            squares = np.square(columns(term, x, x[rows % len(x)], rows // len(x))).reshape(-1, len(rows)).sum(0)
            most = np.count_nonzero(variances) * len(points) / len(x)
            spectra.append(copies * np.array([trace, trace / np.mean(squares / variances[rows]) / 2, most]))
    traces, decays, most = np.reshape(spectra, (-1, 3)).T
    cuts = tolerance * traces.sum() * np.logspace(-12, 0, 500)[:, None]
    cut = cuts[np.minimum(traces, decays * cuts).sum(1) <= tolerance * traces.sum()][-1]
    return 1 + int(np.clip(decays * np.log(traces / (decays * cut)), 0, most).sum())


def _times(kernel: Kernel, x: np.ndarray, y: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """`k(x, y[j]) @ vectors[:, j]` as (d, n, m). The common rules get there without the other columns of each block."""
    if kernel.scalar:
        return kernel.between(x[:, None], y[None]) * vectors[:, None]
    match kernel:
        case Sum():
            scalars = tuple(part for part in kernel.parts if part.scalar)
            first, *others = [part for part in kernel.parts if not part.scalar] + ([Sum(scalars)] if scalars else [])
            total = _times(first, x, y, vectors)
            for part in others:
                total += _times(part, x, y, vectors)
            return total
        case Product() if kernel.first.scalar or kernel.second.scalar:
            matrix, scalar = sorted((kernel.first, kernel.second), key=lambda factor: factor.scalar)
            return _times(matrix, x, y, vectors) * scalar.between(x[:, None], y[None])
        case Transformed() if kernel.kernel.scalar:
            return _times(kernel.kernel, x, y, kernel.output @ kernel.output.T @ vectors)
        case Named():
            return _times(kernel.kernel, x, y, vectors)
        case Scaled():
            return _times(kernel.kernel, x, y, kernel.factor * vectors)
        case Weighted():
            return kernel.region(x)[:, None] * _times(kernel.kernel, x, y, kernel.region(y) * vectors)
        case FiniteKernel():
            return kernel.features(x) @ np.einsum("ijk,ij->kj", kernel.features(y), vectors)
    distinct, which = np.unique(y, axis=0, return_inverse=True)
    return np.einsum("iknj,kj->inj", kernel.between(x[:, None], distinct[None])[..., which.ravel()], vectors)
