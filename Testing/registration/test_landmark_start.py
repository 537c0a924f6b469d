"""The rigid start from landmark pairs."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.procrustes import apply_pose
from gpmm.registration.alignment import landmarks_mirrored, pose_from_landmarks


def pairs(fixed, moving, covariances=None):
    return LandmarkPairs(np.array(fixed, float), np.array(moving, float), ("",) * len(fixed), covariances)


def posed(count, d=3, seed=0):
    """Random points, and the same points turned and shifted."""
    rng = np.random.default_rng(seed)
    turn = Rotation.from_rotvec(rng.normal(size=3) * [d == 3, d == 3, 2]).as_matrix()[:d, :d]
    fixed = rng.uniform(-50, 50, (count, d))
    return fixed, fixed @ turn.T + 300


@pytest.mark.parametrize(("count", "d"), [(3, 3), (2, 2), (40, 3)])
def test_exact_pairs_give_the_exact_pose(count, d):
    fixed, moving = posed(count, d)
    assert apply_pose(pose_from_landmarks(pairs(fixed, moving)), fixed) == pytest.approx(moving)


@pytest.mark.parametrize(
    "points",
    [np.empty((0, 3)), [[0, 0, 0], [9, 1, 0]], [[0, 0, 0], [10, 0.01, 0], [20, 0, 0], [45, 0, 0]], [[1, 2]] * 3],
)
def test_too_few_pairs_in_general_position_give_none(points):
    assert pose_from_landmarks(pairs(points, points)) is None
    assert not landmarks_mirrored(pairs(points, points))


@pytest.mark.parametrize(("count", "d", "wrong"), [(4, 3, 1), (3, 2, 1), (6, 3, 2), (30, 3, 10)])
@pytest.mark.parametrize("seed", range(5))
def test_grossly_wrong_pairs_are_outvoted(count, d, wrong, seed):
    fixed, truth = posed(count, d, seed)
    rng = np.random.default_rng(seed)
    moving = truth + rng.normal(0, 0.5, truth.shape)
    moving[:wrong] += rng.choice([-120, 120], (wrong, d))
    moved = apply_pose(pose_from_landmarks(pairs(fixed, moving)), fixed)
    assert np.linalg.norm(moved - truth, axis=1)[wrong:].max() < 2


def test_an_uncertain_pair_counts_for_less():
    fixed, truth = posed(5)
    moving, covariances = truth.copy(), np.tile(np.eye(3), (5, 1, 1))
    moving[0, 0] += 8
    covariances[0] *= 400
    assert apply_pose(pose_from_landmarks(pairs(fixed, moving, covariances)), fixed) == pytest.approx(truth, abs=0.4)


@pytest.mark.parametrize(("count", "d"), [(5, 3), (20, 3), (4, 2)])
def test_mirrored_sets_are_recognised(count, d):
    fixed, moving = posed(count, d)
    assert not landmarks_mirrored(pairs(fixed, moving))
    moving[:, 1] *= -1
    assert landmarks_mirrored(pairs(fixed, moving))
    assert apply_pose(pose_from_landmarks(pairs(fixed, moving), mirror=True), fixed) == pytest.approx(moving)


def test_flat_sets_and_a_swapped_pair_are_not_called_mirrored():
    fixed, moving = posed(8)
    assert not landmarks_mirrored(pairs(fixed, moving[[1, 0, *range(2, 8)]]))
    flat = fixed * [1, 1, 0.01]
    assert not landmarks_mirrored(pairs(flat, flat * [1, 1, -1]))


def test_left_and_right_femurs(data):
    sets = {f.stem: np.loadtxt(f, delimiter=",", skiprows=1, usecols=(1, 2, 3)) for f in data.glob("femur/z*.csv")}
    for name, points in sets.items():
        assert landmarks_mirrored(pairs(sets["z009_R"], points)) == name.endswith("L"), name
