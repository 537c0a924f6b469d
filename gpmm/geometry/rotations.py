"""Rotations in 2D and 3D, principal axes, and powers of covariances. Matrices may be stacks, (..., d, d)."""

from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike


def nearest_rotation(matrices: np.ndarray, reflections: bool = False) -> np.ndarray:
    """The rotation nearest to each matrix or, with `reflections`, the nearest rotation or reflection.

    For `M = U S V'` that is `U V'`. Where this mirrors, the direction of the smallest singular value is reversed
    (Umeyama, IEEE PAMI 13(4), 1991). For `M = sum(y x')` it is the rotation that takes the `x` closest to the `y`.
    """
    left, _, right = np.linalg.svd(matrices)
    if not reflections:
        left[..., -1] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right


def rotation_generators(dimension: int) -> np.ndarray:
    """The skew matrices `e_i e_j' - e_j e_i'` for i < j, stacked: a small rotation in each coordinate plane."""
    return np.array([np.outer(a, b) - np.outer(b, a) for a, b in combinations(np.eye(dimension), 2)])


def cross_matrix(vectors: ArrayLike) -> np.ndarray:
    """The matrices `K` with `K x = v x x`, for vectors `v` (..., 3). In 2D, `v` is (..., 1) and points along z."""
    vectors = np.asarray(vectors, float)
    if vectors.shape[-1] == 1:
        return vectors[..., None] * np.array([[0.0, -1.0], [1.0, 0.0]])
    return np.cross(np.eye(3), vectors[..., None, :])


def rotation_from_vector(vectors: ArrayLike) -> np.ndarray:
    """The rotations about vectors (..., 3) by their lengths in radians or, in 2D, by angles (..., 1).

    Rodrigues' formula is `I + sin(a) / a K + (1 - cos(a)) / a^2 K^2`, for the angle `a` and the `cross_matrix` `K`.
    """
    skew = cross_matrix(vectors)
    turns = np.linalg.norm(vectors, axis=-1)[..., None, None] / (2 * np.pi)
    return np.eye(skew.shape[-1]) + np.sinc(2 * turns) * skew + np.sinc(turns) ** 2 / 2 * (skew @ skew)


def rotation_to_vector(rotations: np.ndarray) -> np.ndarray:
    """The inverse of `rotation_from_vector`, with angles of up to pi."""
    if rotations.shape[-1] == 2:
        return np.arctan2(rotations[..., 1, :1], rotations[..., 0, :1])
    from scipy.spatial.transform import Rotation  # Slow to import

    return Rotation.from_matrix(rotations.reshape(-1, 3, 3)).as_rotvec().reshape(rotations.shape[:-1])


def principal_axes(points: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The variances of points (n, d) along their principal axes, the largest first, and those axes as columns.

    An axis may point either way, so the axes may be left-handed.
    """
    variances, axes = np.linalg.eigh(np.cov(points.T, aweights=weights, bias=True))
    return variances[::-1], axes[:, ::-1]


def matrix_power(matrices: np.ndarray, exponent: float) -> np.ndarray:
    """The symmetric power of positive semi-definite matrices (..., d, d): that of each eigenvalue."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * np.maximum(values, 0)[..., None, :] ** exponent) @ vectors.swapaxes(-1, -2)
