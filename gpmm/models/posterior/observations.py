"""Landmark pairs as a model takes them: checked, each with a covariance, and with a pose."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs, check_space, pair
from gpmm.geometry.procrustes import POSES, apply_pose, fit_pose
from gpmm.io import LandmarksLike, as_landmarks
from gpmm.models.reference import checked_points

PoseLike: TypeAlias = ArrayLike | str | None
"""A homogeneous matrix, None for no pose, or the kind of pose to fit."""

EXACT = 1e-4
"""The standard deviation, in millimetres, that stands for no uncertainty at all."""


def default_sd(domain: Grid) -> float:
    """The uncertainty of a landmark that states none: a 250th of the domain's longest side."""
    return float((domain.extent + domain.spacing).max() / 250)


def observed(
    fixed: LandmarksLike | LandmarkPairs,
    moving: LandmarksLike | None,
    sd: ArrayLike | None,
    covariance: ArrayLike | None,
    domain: Grid,
) -> LandmarkPairs:
    """Pairs with positive definite covariances: from `covariance`, `sd`, the pairs themselves, or the default."""
    if sd is not None and covariance is not None:
        raise InputError("Give the landmarks' uncertainty as sd or as covariance, not both.")
    if isinstance(fixed, LandmarkPairs) and moving is None:
        pairs = fixed
    elif not isinstance(fixed, LandmarkPairs) and moving is not None:
        pairs = pair(as_landmarks(fixed), as_landmarks(moving))
    else:
        raise InputError("Give either fixed and moving points, or one LandmarkPairs.")
    d = domain.dimension
    fixed_points = checked_points(pairs.fixed, "The landmarks", d).copy()
    moving_points = checked_points(pairs.moving, "The landmarks", d).copy()
    n = len(fixed_points)
    if not n or len(moving_points) != n:
        raise InputError(
            f"There are {n} fixed and {len(moving_points)} moving landmarks. Give equally many, and at least one."
        )
    check_space(fixed_points, domain, "The fixed landmarks")
    if sd is not None:
        covariance = _round_covariances(sd, n, d)
    elif covariance is None and pairs.covariances is not None:
        covariance = pairs.covariances
    elif covariance is None:
        covariance = _round_covariances(default_sd(domain), n, d)
    return replace(pairs, fixed=fixed_points, moving=moving_points, covariances=_checked_covariances(covariance, n, d))


def _round_covariances(sd: ArrayLike, n: int, d: int) -> np.ndarray:
    sd = np.asarray(sd, float)
    if sd.shape not in ((), (n,)) or not (np.isfinite(sd) & (sd >= 0)).all():
        raise InputError(f"sd must be one number of millimetres, not negative, or one for each of the {n} pairs.")
    return np.multiply.outer(sd**2, np.eye(d))


def _checked_covariances(covariance: ArrayLike, n: int, d: int) -> np.ndarray:
    """One matrix for each pair, with a standard deviation of at least `EXACT` in every direction."""
    matrices = np.asarray(covariance, float)
    if matrices.shape not in ((d, d), (n, d, d)) or not np.isfinite(matrices).all():
        raise InputError(f"covariance must be one finite {d} x {d} matrix, or one for each of the {n} pairs.")
    matrices = np.broadcast_to(matrices, (n, d, d))
    values = np.linalg.eigvalsh(matrices)
    if not np.allclose(matrices, matrices.swapaxes(1, 2)) or (values[:, 0] < -1e-6 * values[:, -1]).any():
        raise InputError("A landmark's covariance must be symmetric and positive semi-definite.")
    return matrices + np.multiply.outer(np.maximum(EXACT**2 - values[:, 0], 0), np.eye(d))


def joined(first: LandmarkPairs, second: LandmarkPairs) -> LandmarkPairs:
    """Two lists of pairs with covariances, as one."""
    fixed, moving, covariances = (
        np.concatenate([getattr(first, name), getattr(second, name)]) for name in ("fixed", "moving", "covariances")
    )
    return LandmarkPairs(fixed, moving, first.labels + second.labels, covariances)


def chosen_pose(pose: PoseLike, pairs: LandmarkPairs | None, dimension: int) -> np.ndarray | None:
    """A matrix as it is, or one of the named kind fitted to the pairs. "auto" is rigid if they determine that."""
    if pose is None:
        return None
    if isinstance(pose, str):
        if pose not in ("auto", *POSES):
            raise InputError(f"Unknown pose {pose!r}. Give a matrix, None, or one of auto, {', '.join(POSES)}.")
        if pairs is None:
            raise InputError(f"The pose {pose!r} is fitted to landmarks. Call posterior first, or give a matrix.")
        if pose == "auto" and not _determine_rotation(pairs.fixed):
            return None
        weights = None if pairs.covariances is None else 1 / np.einsum("pii->p", pairs.covariances)
        return fit_pose(pairs.fixed, pairs.moving, "rigid" if pose == "auto" else pose, weights)
    matrix = np.array(pose, float)
    if matrix.shape != (dimension + 1,) * 2 or not np.isfinite(matrix).all() or not np.linalg.det(matrix[:-1, :-1]):
        raise InputError(f"A pose must be an invertible {dimension + 1} x {dimension + 1} matrix.")
    return matrix


def _determine_rotation(points: np.ndarray) -> bool:
    """Whether points span a line in 2D, or clearly more than a line in 3D."""
    count, dimension = points.shape
    spread = np.linalg.svd(points - points.mean(0), compute_uv=False)
    return count >= dimension and bool(spread[dimension - 2] > 0.02 * spread[0])


def displacements(pairs: LandmarkPairs, pose: np.ndarray | None) -> np.ndarray:
    """What the pairs say of `u` in `T(x) = A(x + u(x))`, as (n, d)."""
    return (pairs.moving if pose is None else apply_pose(np.linalg.inv(pose), pairs.moving)) - pairs.fixed
