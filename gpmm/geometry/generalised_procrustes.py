"""Generalised Procrustes analysis: many shapes brought into one pose, by least squares."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import InputError


@dataclass(frozen=True, eq=False)
class Superimposition:
    """Shapes in a common pose about the origin, in which their mean is turned like the first of them."""

    mean: np.ndarray
    shapes: np.ndarray
    """(count, n, d). With scaling, they and their mean are measured in centroid sizes."""
    poses: np.ndarray
    """(count, d + 1, d + 1): what took each shape there. None of them reflects."""
    sizes: np.ndarray
    """The centroid size of each shape as it was given: the root of its points' summed squared distances from it."""
    mirrored: np.ndarray
    """Which shapes are mirror images of the majority, like a left bone among right ones."""


def generalised_procrustes(shapes: ArrayLike, scaling: bool = True) -> Superimposition:
    """Remove position, rotation and, with `scaling`, size from shapes (count, n, d) in correspondence.

    With scaling, the mean is the full Procrustes mean and every shape has size 1 (a partial Procrustes fit).
    """
    given = np.asarray(shapes, float)
    if given.ndim != 3 or given.shape[2] not in (2, 3) or given.shape[1] < 2 or not len(given):
        raise InputError(f"Shapes must be a (count, n, 2) or (count, n, 3) array with n > 1, not {given.shape}.")
    count, n, d = given.shape
    # With one row for each axis of each shape, an iteration is two matrix products.
    centred = given.swapaxes(1, 2).copy()
    centres = centred.mean(2)
    centred -= centres[..., None]
    rows, sizes = centred.reshape(-1, n), np.sqrt(np.einsum("ijk,ijk->i", centred, centred))
    for index in np.flatnonzero(~(sizes > 1e-12 * np.abs(centres).max(1))):
        raise InputError(f"Shape {index + 1} has missing points, or all in one place. Correct it or leave it out.")
    scales = 1 / sizes if scaling else np.ones(count)
    mean = first = centred[0].T * scales[0]
    for _ in range(200):
        turns, singular = _rotations((rows @ mean).reshape(count, d, d))
        weights = scales**2 * singular.sum(1) if scaling else scales / count
        previous, mean = mean, rows.T @ (turns * weights[:, None, None]).reshape(-1, d)
        mean /= np.linalg.norm(mean) if scaling else 1
        if np.linalg.norm(mean - previous) < 1e-10 * np.linalg.norm(mean):
            break
    upright = _rotations((mean.T @ first)[None])[0][0]
    mean, linear = mean @ upright, turns @ upright * scales[:, None, None]
    poses = np.tile(np.eye(d + 1), (count, 1, 1))
    poses[:, :d, :d], poses[:, :d, d] = linear.swapaxes(1, 2), -np.einsum("ij,ijk->ik", centres, linear)
    # Handedness is told against one shape, since the mean of as many left as right ones is flat.
    singular = _rotations((rows @ centred[0].T).reshape(count, d, d))[1] / (sizes * sizes[0])[:, None]
    other = 1 - singular.sum(1) > 2 * (1 - np.abs(singular).sum(1)) + 1e-9
    mirrored = other if 2 * other.sum() <= count else ~other
    return Superimposition(mean, centred.swapaxes(1, 2) @ linear, poses, sizes, mirrored)


def similarity_motions(points: np.ndarray) -> np.ndarray:
    """(parameters, n, d): how points move under a small shift along each axis, a stretch, and a turn in each plane."""
    eye = np.eye(points.shape[1])
    turns = [np.outer(a, b) - np.outer(b, a) for a, b in combinations(eye, 2)]
    return np.concatenate([np.repeat(eye[:, None], len(points), 1), points @ np.array([eye, *turns])])


def _rotations(cross: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For matrices X'Y, the rotations R that take X R closest to Y, and singular values signed to go with them."""
    left, singular, right = np.linalg.svd(cross)
    signs = np.sign(np.linalg.det(left @ right))
    left[..., -1] *= signs[:, None]
    singular[:, -1] *= signs
    return left @ right, singular
