"""Least-squares poses between corresponding points: of one set to another, and of many shapes to their mean."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.geometry.rotations import nearest_rotation, rotation_generators

POSES = ("rigid", "similarity", "affine")


def fit_pose(source: ArrayLike, target: ArrayLike, kind: str = "rigid", weights: ArrayLike | None = None) -> np.ndarray:
    """The (d + 1, d + 1) matrix that takes `source` (n, d) closest to `target`, in weighted least squares.

    It is never a reflection: an affine fit that would mirror or flatten is refused. What the points leave open is
    settled simply: one point gives a shift, a line the smallest rotation, and a plane is a similarity across itself.

    Rotation and scale are those of Umeyama, IEEE PAMI 13(4), 1991. An affine solves `linear @ covariance = cross`.
    """
    if kind not in POSES:
        raise InputError(f"Unknown pose {kind!r}. Choose one of {', '.join(POSES)}.")
    source, target = np.asarray(source, float), np.asarray(target, float)
    if source.shape != target.shape or source.ndim != 2 or not np.isfinite(source + target).all():
        raise InputError(f"A pose needs finite (n, d) points of one shape, not {source.shape} and {target.shape}.")
    share = np.ones(len(source)) if weights is None else np.asarray(weights, float)
    if share.shape != (len(source),) or not (share >= 0).all() or not 0 < share.sum() < np.inf:
        raise InputError("A pose needs one weight a point, none negative and at least one positive.")
    share = share / share.sum()
    source_centre, target_centre = share @ source, share @ target
    centred = source - source_centre
    covariance = (centred.T * share) @ centred
    cross = ((target - target_centre).T * share) @ centred
    linear = np.eye(len(source_centre))
    if np.trace(covariance) > 1e-24 * (source_centre @ source_centre):
        # A trace of the identity picks the smallest among equally good rotations.
        linear = nearest_rotation(cross + 1e-12 * np.trace(covariance) * linear)
        if kind != "rigid":
            linear *= np.sum(linear * cross) / np.trace(covariance)
        if kind == "affine":
            linear += (cross - linear @ covariance) @ np.linalg.pinv(covariance, 1e-8, hermitian=True)
        if np.linalg.det(linear) <= 0:
            raise InputError(
                f"The best {kind} fit of these points mirrors or flattens them. "
                "Check their order, and whether one set is from the left side and one from the right."
            )
    return homogeneous(linear, target_centre - linear @ source_centre)


def homogeneous(linear: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The matrices (..., d + 1, d + 1) of the poses `x -> linear @ x + shift`."""
    d = shift.shape[-1]
    poses = np.zeros((*shift.shape[:-1], d + 1, d + 1))
    poses[..., :d, :d] = linear
    poses[..., :d, d] = shift
    poses[..., d, d] = 1
    return poses


def apply_pose(pose: np.ndarray, points: ArrayLike) -> np.ndarray:
    """Points (..., d) moved by a (d + 1, d + 1) matrix."""
    return np.asarray(points) @ pose[:-1, :-1].T + pose[:-1, -1]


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

    The shapes are fitted to their mean, and the mean to them, in turn (Dryden and Mardia, Statistical Shape Analysis,
    2nd edition, chapter 7). With scaling, the mean is the full Procrustes mean and every shape has size 1.
    """
    shapes = np.asarray(shapes, float)
    if shapes.ndim != 3 or shapes.shape[2] not in (2, 3) or shapes.shape[1] < 2 or not len(shapes):
        raise InputError(f"Shapes must be a (count, n, 2) or (count, n, 3) array with n > 1, not {shapes.shape}.")
    count, n, d = shapes.shape
    centred = shapes.swapaxes(1, 2).copy()
    centres = centred.mean(2)
    centred -= centres[..., None]
    sizes = np.sqrt(np.einsum("ijk,ijk->i", centred, centred))
    has_size = sizes > 1e-12 * np.abs(centres).max(1)
    if not has_size.all():
        number = has_size.argmin() + 1
        raise InputError(f"Shape {number} has missing points, or all in one place. Correct it or leave it out.")

    rows = centred.reshape(-1, n)  # With one row for each axis of each shape, an iteration is two matrix products.
    scales = 1 / sizes if scaling else np.ones(count)
    mean = first = centred[0].T * scales[0]
    for _ in range(200):
        cross = (rows @ mean).reshape(count, d, d)
        rotations = nearest_rotation(cross)
        weights = scales**2 * np.sum(rotations * cross, axis=(1, 2)) if scaling else scales / count
        previous = mean
        mean = rows.T @ (rotations * weights[:, None, None]).reshape(-1, d)
        if scaling:
            mean /= np.linalg.norm(mean)
        if np.linalg.norm(mean - previous) < 1e-10 * np.linalg.norm(mean):
            break

    upright = nearest_rotation(mean.T @ first)
    linear = rotations @ upright * scales[:, None, None]
    poses = homogeneous(linear.mT, -np.einsum("ij,ijk->ik", centres, linear))
    mirrored = _mirrored(centred @ centred[0].T / (sizes * sizes[0])[:, None, None])
    return Superimposition(mean @ upright, centred.mT @ linear, poses, sizes, mirrored)


def _mirrored(cross: np.ndarray) -> np.ndarray:
    """Which shapes are mirror images of the majority, from the products `X' Y` of each with the first, at size 1.

    The first stands in for the mean, which is flat for as many left as right ones. A shape is its mirror image if
    allowing a reflection at least halves their squared distance, `2 - 2 trace(R' X' Y)`.
    """
    turned = 1 - np.sum(nearest_rotation(cross) * cross, axis=(1, 2))
    reflected = 1 - np.sum(nearest_rotation(cross, reflections=True) * cross, axis=(1, 2))
    unlike_first = turned > 2 * reflected + 1e-9
    return unlike_first if 2 * unlike_first.sum() <= len(cross) else ~unlike_first


def similarity_motions(points: np.ndarray) -> np.ndarray:
    """How points move, (parameters, n, d), under a small shift along each axis, a stretch, and a turn in each plane."""
    identity = np.eye(points.shape[1])
    shifts = np.repeat(identity[:, None], len(points), 1)
    return np.concatenate([shifts, points @ np.array([identity, *rotation_generators(len(identity))])])
