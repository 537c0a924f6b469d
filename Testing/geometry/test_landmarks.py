import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks, check_space, pair
from gpmm.geometry.procrustes import apply_pose, fit_pose

POINTS = np.random.default_rng(0).uniform(20, 90, (5, 3))


def named(labels, rows=slice(None)):
    return Landmarks(POINTS[rows], tuple(labels))


def test_labels_pair_in_any_order_and_case():
    pairs = pair(named("abcde"), named("ECABD", [4, 2, 0, 1, 3]))
    assert pairs.labels == tuple("abcde")
    assert np.array_equal(pairs.fixed, pairs.moving)


def test_five_against_four_pair_by_label_and_name_the_rest():
    with pytest.warns(GPMMWarning, match=r"c \(only in the fixed list\)"):
        pairs = pair(named("abcde"), named("eabd", [4, 0, 1, 3]))
    assert np.array_equal(pairs.moving, POINTS[[0, 1, 3, 4]])


def test_order_pairs_only_when_labels_do_not_and_counts_agree():
    fixed, moving = named(f"F-{n}" for n in range(1, 6)), named(f"F_1-{n}" for n in range(1, 6))
    assert np.array_equal(pair(fixed, moving).moving, POINTS)
    assert pair(POINTS, POINTS + 1).labels[0] == "point 1"
    for short in (POINTS[:4], named(moving.labels[:4], slice(4))):
        with pytest.raises(InputError, match="5 fixed and 4 moving"):
            pair(fixed, short)
    with pytest.raises(InputError, match="by label and by order disagree"):
        pair(fixed, named(f"F-{n}" for n in (1, 3, 4, 5, 6)))


def test_an_unplaced_point_drops_its_pair_only():
    skipped = POINTS.copy()
    skipped[1] = np.nan
    with pytest.warns(GPMMWarning, match=r"b \(not placed"):
        pairs = pair(named("abcde"), skipped)
    assert np.array_equal(pairs.fixed, pairs.moving)
    assert len(pairs.fixed) == 4


def test_repeated_labels_are_refused_unless_both_lists_are_alike():
    with pytest.raises(InputError, match="fixed landmarks repeat the label a"):
        pair(named("aacde"), named("abcde"))
    assert np.array_equal(pair(named("aacde"), named("aacde")).moving, POINTS)


def test_covariances_add_along_the_fixed_axes():
    turn = Rotation.from_euler("z", 90, degrees=True).as_matrix()
    along_x = np.tile(np.diag([4.0, 1, 1]), (5, 1, 1))
    pairs = pair(Landmarks(POINTS, tuple("abcde"), along_x), Landmarks(POINTS @ turn.T, tuple("abcde"), along_x))
    assert np.allclose(pairs.covariances, np.diag([5, 5, 2]))


def test_ras_points_on_an_lps_image_are_named():
    grid = Grid.around(POINTS, 1.0)
    check_space(POINTS, grid, "points.csv")
    with pytest.raises(InputError, match=r"points\.csv.*RAS"):
        check_space(POINTS * [-1, -1, 1], grid, "points.csv")


@pytest.mark.parametrize("dimension", [2, 3])
@pytest.mark.parametrize("kind", ["rigid", "similarity", "affine"])
def test_a_pose_is_recovered_and_a_zero_weight_ignores_an_outlier(kind, dimension):
    random = np.random.default_rng(dimension)
    truth = np.eye(dimension + 1)
    truth[:-1, -1] = 300
    turn = Rotation.from_rotvec([0, 0, 2.5] if dimension == 2 else [1, 2, -1]).as_matrix()[:dimension, :dimension]
    truth[:-1, :-1] = turn * {"rigid": 1, "similarity": 1.3, "affine": np.linspace(0.7, 1.4, dimension)}[kind]
    source = random.normal(100, 20, (9, dimension))
    target = apply_pose(truth, source)
    target[0] += 50
    assert np.allclose(fit_pose(source, target, kind, [0, *random.uniform(1, 2, 8)]), truth, atol=1e-7)


def test_a_weighted_rigid_fit_agrees_with_scipy():
    random = np.random.default_rng(1)
    source, target, weights = random.normal(size=(8, 3)), random.normal(size=(8, 3)), random.uniform(1, 9, 8)
    centred = [points - np.average(points, 0, weights) for points in (target, source)]
    expected = Rotation.align_vectors(*centred, weights)[0].as_matrix()
    assert np.allclose(fit_pose(source, target, weights=weights)[:3, :3], expected)


def test_a_pose_never_mirrors():
    mirrored = POINTS * [-1, 1, 1]
    assert np.linalg.det(fit_pose(POINTS, mirrored)) == pytest.approx(1)
    with pytest.raises(InputError, match="mirrors"):
        fit_pose(POINTS, mirrored, "affine")


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("kind", ["rigid", "affine"])
def test_too_few_points_give_no_needless_rotation(kind, count):
    assert np.allclose(fit_pose(POINTS[:count], POINTS[:count] + 7, kind)[:3, :3], np.eye(3), atol=1e-3)
