"""Landmark pairs as a model takes them: checked, each with a covariance, and with a pose."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs, check_space, pair
from gpmm.geometry.procrustes import POSES, apply_pose, fit_pose
from gpmm.models.reference import checked_points

EXACT = 1e-4
"""The standard deviation, in millimetres, that stands for no uncertainty at all."""


def default_sd(domain: Grid) -> float:
    """The uncertainty of a landmark that states none: a 250th of the domain's longest side."""
    return float((domain.extent + domain.spacing).max() / 250)


def observed(fixed: Any, moving: Any, sd: Any, covariance: Any, domain: Grid) -> LandmarkPairs:
    """Pairs with positive definite covariances: from `covariance`, `sd`, the pairs themselves, or the default."""
    if isinstance(fixed, LandmarkPairs) == (moving is not None):
        raise InputError("Give either fixed and moving points, or one LandmarkPairs.")
    if sd is not None and covariance is not None:
        raise InputError("Give the landmarks' uncertainty as sd or as covariance, not both.")
    pairs, d = fixed if moving is None else pair(fixed, moving), domain.dimension
    first, second = (checked_points(points, "The landmarks", d).copy() for points in (pairs.fixed, pairs.moving))
    n = len(first)
    if not n or len(second) != n:
        raise InputError(
            f"There are {n} fixed and {len(second)} moving landmarks. Give equally many, and at least one."
        )
    check_space(first, domain, "The fixed landmarks")
    if covariance is None and sd is None:
        covariance, sd = pairs.covariances, default_sd(domain)
    if covariance is None:
        sd = np.asarray(sd, float)
        if sd.shape not in ((), (n,)) or not (np.isfinite(sd) & (sd >= 0)).all():
            raise InputError(f"sd must be one number of millimetres, not negative, or one for each of the {n} pairs.")
        covariance = np.multiply.outer(sd**2, np.eye(d))
    covariance = np.asarray(covariance, float)
    if covariance.shape not in ((d, d), (n, d, d)) or not np.isfinite(covariance).all():
        raise InputError(f"covariance must be one finite {d} x {d} matrix, or one for each of the {n} pairs.")
    covariance = np.broadcast_to(covariance, (n, d, d))
    values = np.linalg.eigvalsh(covariance)
    if not np.allclose(covariance, covariance.swapaxes(1, 2)) or (values[:, 0] < -1e-6 * values[:, -1]).any():
        raise InputError("A landmark's covariance must be symmetric and positive semi-definite.")
    covariance = covariance + np.multiply.outer(np.maximum(EXACT**2 - values[:, 0], 0), np.eye(d))
    return replace(pairs, fixed=first, moving=second, covariances=covariance)


def joined(first: LandmarkPairs, second: LandmarkPairs) -> LandmarkPairs:
    fixed, moving, covariances = (
        np.concatenate([getattr(first, name), getattr(second, name)]) for name in ("fixed", "moving", "covariances")
    )
    return LandmarkPairs(fixed, moving, first.labels + second.labels, covariances)


def chosen_pose(pose: Any, pairs: LandmarkPairs | None, dimension: int) -> np.ndarray | None:
    """A matrix as it is, or one of the named kind fitted to the pairs. "auto" is rigid if they determine that."""
    if pose is None:
        return None
    if isinstance(pose, str) and pairs is not None:
        if pose not in ("auto", *POSES):
            raise InputError(f"Unknown pose {pose!r}. Give a matrix, None, or one of auto, {', '.join(POSES)}.")
        spread = np.linalg.svd(pairs.fixed - pairs.fixed.mean(0), compute_uv=False)
        if pose == "auto" and (len(pairs.fixed) < dimension or spread[dimension - 2] <= 0.02 * spread[0]):
            return None
        weights = None if pairs.covariances is None else 1 / np.einsum("pii->p", pairs.covariances)
        return fit_pose(pairs.fixed, pairs.moving, "rigid" if pose == "auto" else pose, weights)
    matrix = np.array(pose, float)
    if matrix.shape != (dimension + 1,) * 2 or not np.isfinite(matrix).all() or not np.linalg.det(matrix[:-1, :-1]):
        raise InputError(f"A pose must be an invertible {dimension + 1} x {dimension + 1} matrix.")
    return matrix


def displacements(pairs: LandmarkPairs, pose: np.ndarray | None) -> np.ndarray:
    """What the pairs say of `u` in `T(x) = A(x + u(x))`, as (n, d)."""
    return (pairs.moving if pose is None else apply_pose(np.linalg.inv(pose), pairs.moving)) - pairs.fixed
