"""Least-squares poses between corresponding points."""

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.geometry.rotations import nearest_rotation

POSES = ("rigid", "similarity", "affine")


def fit_pose(source: ArrayLike, target: ArrayLike, kind: str = "rigid", weights: ArrayLike | None = None) -> np.ndarray:
    """The (d + 1, d + 1) matrix that takes `source` (n, d) closest to `target`, in weighted least squares.

    It is never a reflection: an affine fit that would mirror or flatten is refused. What the points leave open is
    settled simply: one point gives a shift, a line the smallest rotation, and a plane is a similarity across itself.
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
    start, end = share @ source, share @ target
    centred = source - start
    spread, cross = (centred.T * share) @ centred, ((target - end).T * share) @ centred
    linear = np.eye(len(start))
    if np.trace(spread) > 1e-24 * (start @ start):
        # A trace of the identity picks the smallest among equally good rotations.
        linear = nearest_rotation(cross + 1e-12 * np.trace(spread) * linear)
        if kind != "rigid":
            linear *= np.sum(linear * cross) / np.trace(spread)
        if kind == "affine":
            linear += (cross - linear @ spread) @ np.linalg.pinv(spread, 1e-8, hermitian=True)
        if np.linalg.det(linear) <= 0:
            raise InputError(
                f"The best {kind} fit of these points mirrors or flattens them. "
                "Check their order, and whether one set is from the left side and one from the right."
            )
    return homogeneous(linear, end - linear @ start)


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
