"""A rigid start from landmark pairs, of which a few may be grossly wrong."""

from itertools import combinations
from math import comb

import numpy as np

from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.procrustes import apply_pose, fit_pose

TRIALS = 120
MIN_THICKNESS = 0.02
"""Points lie on a line or a plane if they spread across it by less than this share of their length."""
VARIATION = 0.1
"""How far a correct pair may miss under a rigid pose, as a share of the set's radius."""


def pose_from_landmarks(pairs: LandmarkPairs, mirror: bool = False) -> np.ndarray | None:
    """The rigid pose from fixed to moving points, or None with fewer than d pairs in general position.

    It is the least-median-of-squares pose, refitted to the pairs that agree with it.

    Parameters
    ----------
    pairs
        Corresponding points, in millimetres.
    mirror
        Whether the pose includes a reflection.

    Returns
    -------
    numpy.ndarray or None
        A (d + 1, d + 1) matrix.

    Examples
    --------
    >>> corners = 50 * np.eye(3)
    >>> pose_from_landmarks(gpmm.LandmarkPairs(corners, corners + [0, 0, 7], ("a", "b", "c")))[2, 3].round(3)
    np.float64(7.0)
    """
    count, d = pairs.fixed.shape
    reflection = np.diag([-1.0 if mirror else 1.0] + [1.0] * d)
    fixed, moving = apply_pose(reflection, pairs.fixed), pairs.moving

    def spans(rows: list[int] | np.ndarray) -> bool:
        return min(_rank(fixed[rows]), _rank(moving[rows])) >= d - 1

    if count < d or not spans(np.arange(count)):
        return None
    tolerance = VARIATION * _radius(fixed)
    majority = max(d, count // 2 + 1)
    trials = [fit_pose(fixed[rows], moving[rows]) for rows in _subsets(count, d) if spans(rows)]
    pose = min([fit_pose(fixed, moving), *trials], key=lambda p: np.sort(_misses(p, fixed, moving))[majority - 1])
    variances = np.zeros(count) if pairs.covariances is None else np.trace(pairs.covariances, axis1=1, axis2=2)
    for _ in range(2):
        misses = _misses(pose, fixed, moving)
        kept = misses <= 3 * max(np.sort(misses)[majority - 1], tolerance)
        if spans(kept):
            pose = fit_pose(fixed, moving, weights=kept / (variances + tolerance**2))
    return pose @ reflection


def landmarks_mirrored(pairs: LandmarkPairs) -> bool:
    """Whether the sets fit far better with a reflection, as those of a left and a right bone do.

    Parameters
    ----------
    pairs
        Corresponding points, in millimetres.

    Returns
    -------
    bool
        False also if they are too few or too flat to tell.

    Examples
    --------
    >>> points = np.array([[0.0, 0, 0], [40, 0, 0], [0, 30, 0], [0, 0, 20], [20, 20, 20]])
    >>> landmarks_mirrored(gpmm.LandmarkPairs(points, points * [-1, 1, 1], tuple("abcde")))
    True
    """
    count, d = pairs.fixed.shape
    if count <= d or min(_rank(pairs.fixed), _rank(pairs.moving)) < d:
        return False
    misfits = []
    for mirror in (False, True):
        pose = pose_from_landmarks(pairs, mirror)
        assert pose is not None
        moved = apply_pose(pose, pairs.fixed)
        trusted = np.argsort(np.linalg.norm(moved - pairs.moving, axis=1))[: max(d + 2, count - count // 6)]
        moved, moving = moved[trusted], pairs.moving[trusted]
        misfits.append(np.sqrt(np.mean(_misses(fit_pose(moved, moving, "similarity"), moved, moving) ** 2)))
    return bool(misfits[0] > 2 * misfits[1] + MIN_THICKNESS * _radius(pairs.moving))


def _subsets(count: int, size: int) -> list[list[int]]:
    if comb(count, size) <= TRIALS:
        return [list(rows) for rows in combinations(range(count), size)]
    rng = np.random.default_rng(0)
    return [rng.choice(count, size, replace=False).tolist() for _ in range(TRIALS)]


def _misses(pose: np.ndarray, fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    return np.linalg.norm(apply_pose(pose, fixed) - moving, axis=1)


def _radius(points: np.ndarray) -> float:
    """The median distance from the median point, which a stray one does not change."""
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    return float(np.median(distances[distances > 0]))


def _rank(points: np.ndarray) -> int:
    """The number of directions in which the points spread."""
    spreads = np.linalg.svd(points - points.mean(0), compute_uv=False)
    return int(np.sum(spreads > MIN_THICKNESS * spreads[0] + 1e-9))
