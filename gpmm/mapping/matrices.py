"""Many 2x2 or 3x3 matrices at once, held as (d, d, n). numpy's own batches are some twenty times slower."""

from functools import reduce

import numpy as np


def lengths(vectors: np.ndarray) -> np.ndarray:
    """The lengths of vectors (d, n)."""
    return np.sqrt(np.einsum("in,in->n", vectors, vectors))


def multiply(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The matrix products. `left` may be one matrix for all, (d, d, 1)."""
    if left.shape[-1] == 1:
        return np.tensordot(left[..., 0], right, 1)
    return np.einsum("ij...,jk...->ik...", left, right)


def determinant(matrices: np.ndarray) -> np.ndarray:
    """The determinants (n,), by expansion along the first row."""
    return reduce(np.add, (matrices[0, j] * _cofactor(matrices, 0, j) for j in range(len(matrices))))


def cofactors(matrices: np.ndarray) -> np.ndarray:
    """The derivatives of the determinants by each entry."""
    axes = range(len(matrices))
    return np.array([[_cofactor(matrices, i, j) for j in axes] for i in axes])


def inverse(matrices: np.ndarray) -> np.ndarray:
    """The inverses, by Cramer's rule."""
    return cofactors(matrices).swapaxes(0, 1) / determinant(matrices)


def solve(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Solve for vectors (d, n). Where a matrix is singular, the vector is returned as it is."""
    axes = range(len(matrices))
    minors = cofactors(matrices)
    volume = sum(matrices[0, j] * minors[0, j] for j in axes)
    scaled = np.stack([sum(minors[i, j] * vectors[i] for i in axes) for j in axes])
    return np.divide(scaled, volume, out=vectors.copy(), where=np.abs(volume) > 1e-6)


def _cofactor(matrices: np.ndarray, i: int, j: int) -> np.ndarray:
    if len(matrices) == 2:
        return (-1) ** (i + j) * matrices[1 - i, 1 - j]
    # In 3D, the rows and columns that follow i and j cyclically give the sign too.
    return matrices[i - 2, j - 2] * matrices[i - 1, j - 1] - matrices[i - 2, j - 1] * matrices[i - 1, j - 2]
