"""Columns of a kernel's matrix, which is all that a low-rank factor needs of it."""

import numpy as np

from gpmm.kernels import Kernel, Named, Product, Scaled, Sum, Transformed, Weighted
from gpmm.kernels.base import FiniteKernel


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
