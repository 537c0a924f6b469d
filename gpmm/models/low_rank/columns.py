"""Columns of a kernel's matrix, which is all that a low-rank factor needs of it."""

import numpy as np

from gpmm.kernels import Kernel, Product, Sum
from gpmm.kernels.finite import FiniteKernel
from gpmm.models.bases.rules import rule_of
from gpmm.models.reference import thinned
from gpmm.parallel import chunks, parallel_map

_SAMPLED_COLUMNS = 16


def columns(kernel: Kernel, points: np.ndarray, pivots: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The kernel between points and pivots: (n, m) if it is scalar, otherwise (d, n, m) for one axis a pivot."""
    if kernel.scalar:
        return kernel.between(points[:, None], pivots[None])
    return _times_vectors(kernel, points, pivots, np.eye(points.shape[1])[:, axes])


def gram(kernel: Kernel, pivots: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The kernel between pivots and themselves, (m, m)."""
    if kernel.scalar:
        return columns(kernel, pivots, pivots, axes)
    distinct, point_numbers = np.unique(pivots, axis=0, return_inverse=True)
    return columns(kernel, distinct, pivots, axes)[axes, point_numbers.ravel()]


def diagonal(kernel: Kernel, points: np.ndarray) -> np.ndarray:
    """The variance of every row."""
    pieces = parallel_map(lambda rows: kernel.between(points[rows], points[rows]), chunks(len(points), 4096))
    values = np.concatenate(pieces, axis=-1)
    return values if kernel.scalar else np.einsum("iip->ip", values).ravel()


def expected_count(kernel: Kernel, points: np.ndarray, tolerance: float) -> int:
    """About how many functions reach the tolerance.

    Each term's eigenvalues are taken to be `(T / L) exp(-j / L)`, for its trace T. Their squares add up to the squared
    Frobenius norm `T^2 / (2 L)`, so a sample of columns gives the decay length L. Cutting at the eigenvalue c then
    keeps `L log(T / (L c))` functions, and misses `L c` of the trace. All terms are cut at the same eigenvalue.
    """
    sample, spectra = thinned(points, 20_000), []
    n, d = sample.shape
    for term in kernel.terms():
        variances = np.maximum(diagonal(term, sample), 0)
        trace = variances.sum()
        if not trace:
            continue
        rows = np.random.default_rng(0).choice(len(variances), _SAMPLED_COLUMNS, p=variances / trace)
        squares = np.square(columns(term, sample, sample[rows % n], rows // n)).reshape(-1, len(rows)).sum(0)
        decay_length = trace / np.mean(squares / variances[rows]) / 2
        max_count = np.count_nonzero(variances) * len(points) / n
        copies = d if term.scalar and not kernel.scalar else 1
        spectra.append(copies * np.array([trace, decay_length, max_count]))
    traces, decay_lengths, max_counts = np.reshape(spectra, (-1, 3)).T
    allowed = tolerance * traces.sum()
    cuts = allowed * np.logspace(-12, 0, 500)[:, None]
    cut = cuts[np.minimum(traces, decay_lengths * cuts).sum(1) <= allowed][-1]
    return 1 + int(np.clip(decay_lengths * np.log(traces / (decay_lengths * cut)), 0, max_counts).sum())


def _times_vectors(kernel: Kernel, x: np.ndarray, y: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """`k(x, y[j]) @ vectors[:, j]` as (d, n, m). Most kernels get there without the other columns of each block."""
    if kernel.scalar:
        return kernel.between(x[:, None], y[None]) * vectors[:, None]
    rule = rule_of(kernel)
    if rule is not None and (values := rule.columns(_times_vectors, x, y, vectors)) is not None:
        return values
    match kernel:
        case Sum():
            parts = [part for part in kernel.parts if not part.scalar]
            if scalars := tuple(part for part in kernel.parts if part.scalar):
                parts.append(Sum(scalars))
            total = _times_vectors(parts[0], x, y, vectors)
            for part in parts[1:]:
                total += _times_vectors(part, x, y, vectors)
            return total
        case Product() if kernel.first.scalar or kernel.second.scalar:
            matrix_valued, scalar = sorted((kernel.first, kernel.second), key=lambda factor: factor.scalar)
            return _times_vectors(matrix_valued, x, y, vectors) * scalar.between(x[:, None], y[None])
        case FiniteKernel():
            return kernel.features(x) @ np.einsum("ijk,ij->kj", kernel.features(y), vectors)
    distinct, point_numbers = np.unique(y, axis=0, return_inverse=True)
    blocks = kernel.between(x[:, None], distinct[None])[..., point_numbers.ravel()]
    return np.einsum("iknj,kj->inj", blocks, vectors)
