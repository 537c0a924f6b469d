"""The automatic start, on phantoms whose true pose is known and on real scans."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import gpmm
from gpmm.errors import RegistrationError
from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose
from gpmm.registration.alignment import align
from gpmm.registration.scan import Scan

CUBE = Grid((56,) * 3, np.full(3, -82.5), 3 * np.eye(3)[:, ::-1])
PROBES = np.random.default_rng(0).uniform(-35, 35, (30, 3))
MIRROR = np.diag([1.0, -1, 1, 1])


def pose_of(degrees=(0, 0, 0), shift=(0, 0, 0), linear=None):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix(), shift
    if linear is not None:
        pose[:3, :3] = pose[:3, :3] @ linear
    return pose


def ball(points, centre, radii):
    return 1 / (1 + np.exp(np.minimum((np.linalg.norm((points - centre) / radii, axis=1) - 1) * np.min(radii), 50)))


def body(points, seed=1):
    """An ellipsoid of soft tissue with bones and air pockets in it, in HU."""
    d, rng = points.shape[1], np.random.default_rng(seed)
    radii = np.array([52, 42, 66][-d:])
    inner = sum(
        value * ball(points, rng.uniform(-0.65, 0.65, d) * radii, rng.uniform(5, 13, d))
        for value in [900, 700, -800] * (7 if d == 3 else 3)
    )
    return ball(points, 0, radii) * (1000 + np.clip(inner, -1000, 1000)) - 1000


def egg(points):
    return 1000 * ball(points, 0, np.array([40, 28, 58])) - 1000


def image(shape=body, pose=None, grid=CUBE, seed=0):
    """A noisy scan of the shape after it was moved by the pose. The grid follows the pose's shift."""
    pose = np.eye(grid.dimension + 1) if pose is None else pose
    grid = replace(grid, origin=grid.origin + pose[:-1, -1])
    values = shape(apply_pose(np.linalg.inv(pose), grid.points())) + np.random.default_rng(seed).normal(
        0, 8, grid.count
    )
    return grid.image(values.reshape(grid.shape).astype(np.float32))


def scan(*args, **kwargs):
    return Scan.of(image(*args, **kwargs))


def error(found, truth, points=PROBES):
    return np.linalg.norm(apply_pose(found.pose, points) - apply_pose(truth, points), axis=1).max()


def reposed(scan, pose):
    """The same voxels under another header."""
    return replace(scan, grid=Grid(scan.grid.shape, apply_pose(pose, scan.grid.origin), pose[:3, :3] @ scan.grid.steps))


@pytest.fixture(scope="module")
def fixed():
    return scan(seed=9)


def test_an_image_against_itself_gives_the_identity(fixed):
    found = align(fixed, fixed)
    assert error(found, np.eye(4)) < 0.01
    assert found.score > 0.85 and not found.mirrored
    assert all(other.score < 0.8 * found.score for other in found.runners_up)


@pytest.mark.parametrize("seed", range(4))
def test_any_rotation_and_a_far_origin(fixed, seed):
    truth = pose_of(Rotation.random(random_state=seed).as_rotvec(degrees=True), (500, -300, 40))
    assert error(align(fixed, scan(pose=truth)), truth) < 0.5
    assert error(align(fixed, reposed(fixed, truth)), truth) < 0.1


def test_twenty_degrees_about_a_distant_centre(fixed):
    truth = pose_of(shift=(300, 0, 0)) @ pose_of((0, 0, 20)) @ pose_of(shift=(-300, 0, 0))
    assert error(align(fixed, scan(pose=truth)), truth) < 0.5


def test_the_same_inputs_give_the_same_pose(fixed):
    moving = scan(pose=pose_of((90, 40, 0)))
    assert np.array_equal(align(fixed, moving).pose, align(fixed, moving).pose)


def test_storage_and_units_do_not_matter(fixed):
    truth = pose_of((0, 150, 30))
    stored = sitk.PermuteAxes(image(pose=truth), [2, 1, 0]) + 1024
    assert np.linalg.det(np.reshape(stored.GetDirection(), (3, 3))) < 0
    assert error(align(fixed, Scan.of(stored)), truth) < 0.5


def test_each_kind_keeps_to_its_freedom(fixed):
    truth = pose_of((10, 60, 0), linear=np.diag([1.15, 1.05, 1.1]))
    moving = scan(pose=truth)
    scales = {k: np.linalg.svd(align(fixed, moving, k).pose[:3, :3])[1] for k in ("rigid", "similarity", "affine")}
    assert scales["rigid"] == pytest.approx([1, 1, 1], abs=1e-6)
    assert np.ptp(scales["similarity"]) < 1e-6 and scales["similarity"][0] == pytest.approx(1.1, abs=0.02)
    assert scales["affine"] == pytest.approx([1.15, 1.1, 1.05], abs=0.01)


@pytest.mark.parametrize(("slices", "degrees"), [(16, 0), (16, 130), (4, 0)])
def test_a_short_field_of_view_is_found_and_not_stretched(slices, degrees):
    part = CUBE.crop(slice(30, 30 + slices))
    truth, probes = pose_of((degrees, 0, 0), (0, 200, 90)), PROBES * [1, 1, slices / 24] + part.centre
    short, long = scan(grid=part), scan(pose=truth)
    assert error(align(short, long), truth, probes) < 1.5
    assert error(align(long, short), np.linalg.inv(truth), apply_pose(truth, probes)) < 1.5


def test_two_slabs_stay_in_their_plane():
    slab, truth = CUBE.crop(slice(28, 31)), pose_of((0, 0, 15), (20, 10, 0))
    assert error(align(scan(grid=slab), scan(pose=truth, grid=slab)), truth, PROBES * [1, 1, 0]) < 1.5


def test_a_tiny_mask_takes_its_pose_from_the_whole_images():
    mask, truth = np.zeros(CUBE.shape, np.uint8), pose_of((0, 100, 0), (30, 0, 0))
    mask[25:30, 25:30, 25:30] = 1
    assert error(align(Scan.of(image(), CUBE.image(mask)), scan(pose=truth)), truth) < 0.5


def test_a_small_mask_has_the_last_word():
    centre, shift = np.array([0, 0, 35]), np.array([5, 0, 0])
    moving = scan(lambda x: body(x - shift * ball(x, centre, np.full(3, 34))[:, None]))
    mask = (ball(CUBE.points(), centre, np.full(3, 25)) > 0.5).astype(np.uint8).reshape(CUBE.shape)
    assert error(align(Scan.of(image(), CUBE.image(mask)), moving, "rigid"), pose_of(shift=shift), [centre]) < 1


def test_metal_and_contrast_agent_in_one_scan(fixed):
    def treated(x):
        return body(x) + 30_000 * (ball(x, [20, 0, 30], np.full(3, 8)) > 0.5) + 400 * ball(x, -10, np.array([8, 8, 35]))

    truth = pose_of((120, 0, 50))
    assert error(align(fixed, scan(treated, truth)), truth) < 1


@pytest.mark.parametrize("shape", [egg, lambda x: np.exp(-(x**2).sum(1) / 800) * 1000], ids=["egg", "blob"])
def test_the_stored_orientation_wins_ties(shape):
    truth = pose_of((6, 0, 0) if shape is egg else (0, 0, 0), (10, 0, 0))
    moving = reposed(scan(shape, seed=1), truth)
    found = align(scan(shape), moving)
    assert error(found, truth) < 2 and not found.mirrored


def test_a_small_feature_decides_against_the_stored_orientation():
    def marked(x):
        return egg(x) + 900 * ball(x, [12, 8, 30], np.full(3, 9))

    truth = pose_of((180, 0, 0))
    assert error(align(scan(marked), scan(marked, truth, seed=1)), truth) < 1


def test_a_start_is_refined_and_not_searched_from():
    turned = pose_of((180, 0, 0))
    found = align(scan(egg), scan(egg, seed=1), start=pose_of((5, 0, 0), (4, 0, 0)) @ turned)
    assert error(found, turned) < 1


def test_another_modality(fixed):
    def resonance(x):
        return np.interp(body(x), [-1000, -500, 0, 400, 900], [30, 300, 900, 400, 100]) * np.exp(x[:, 0] / 200)

    truth = pose_of((70, -90, 20), (100, 0, 0))
    assert error(align(fixed, scan(resonance, truth), multimodal=True), truth) < 2


def test_mirroring_is_named_and_can_be_asked_for(fixed):
    truth = pose_of((40, 0, 80)) @ MIRROR
    moving = scan(pose=truth)
    plain, mirrored = align(fixed, moving), align(fixed, moving, mirror=True)
    assert plain.mirrored and np.linalg.det(plain.pose) > 0
    assert error(mirrored, truth) < 0.5 and not mirrored.mirrored


def test_noise_scores_low(fixed):
    noise = Scan.of(CUBE.image(np.random.default_rng(0).normal(size=CUBE.shape)))
    assert align(fixed, noise).score < 0.15


@pytest.mark.parametrize("degrees", [0, 75, 180])
def test_two_dimensions(degrees):
    square = Grid((140, 140), np.full(2, -83.4), 1.2 * np.eye(2)[:, ::-1])
    truth = pose_of((0, 0, degrees), (200, 30, 0))[np.ix_([0, 1, 3], [0, 1, 3])]
    assert error(align(scan(grid=square), scan(pose=truth, grid=square, seed=1)), truth, PROBES[:, :2]) < 0.5


@pytest.mark.parametrize("shape", [(1, 20, 20), (2, 2, 2), (3, 40, 5), (4, 4), (1, 30)])
@pytest.mark.parametrize("multimodal", [False, True])
def test_tiny_images_stay_where_they_are(shape, multimodal):
    grid = Grid(shape, np.zeros(len(shape)), np.eye(len(shape)))
    tiny = Scan(np.random.default_rng(0).random(shape, np.float32), grid, None)
    assert error(align(tiny, tiny, multimodal=multimodal), np.eye(len(shape) + 1), grid.corners()) < 0.1


@pytest.mark.parametrize("patients", [(1, 12), (173, 192), (33, 133)])
def test_heads_in_random_poses(data, patients):
    scans, mandibles = [], []
    for patient in patients:
        labels = sitk.ReadImage(data / f"head_neck/pt_{patient}_labels.nii.gz")
        mandibles.append(Grid.of(labels).to_world(np.argwhere(sitk.GetArrayViewFromImage(labels) == 1).mean(0)))
        scans.append(Scan.of(sitk.ReadImage(data / f"head_neck/pt_{patient}_ct.nii.gz")))
    pose = pose_of(Rotation.random(random_state=patients[0]).as_rotvec(degrees=True))
    found = align(scans[0], reposed(scans[1], pose))
    assert np.linalg.norm(apply_pose(found.pose, mandibles[0]) - apply_pose(pose, mandibles[1])) < 15
    assert not found.mirrored


def test_mice_from_their_raw_poses(data):
    scans, points = [], []
    for strain in ("CAST_EIJ_", "129S1_SVLMJ_"):
        scans.append(Scan.of(sitk.ReadImage(data / f"mouse_skulls/{strain}.nii.gz")))
        markups = json.loads((data / f"mouse_skulls/{strain}.mrk.json").read_text())["markups"][0]
        points.append([point["position"] for point in markups["controlPoints"]])
    assert np.linalg.norm(apply_pose(align(*scans).pose, points[0]) - points[1], axis=1).mean() < 0.6


def test_a_precise_pose_is_good_to_a_twentieth_of_a_voxel(fixed):
    truth = pose_of((25, -10, 40), (7, 0, 3))
    assert error(align(fixed, scan(pose=truth), "rigid", precise=True), truth) < 0.15


def test_unrelated_images_are_named():
    noise = CUBE.image(np.random.default_rng(0).normal(size=CUBE.shape))
    for deformable in (True, False):
        with pytest.raises(RegistrationError, match="match"):
            gpmm.register(image(), noise, deformable=deformable)


@pytest.mark.parametrize("alignment", ["auto", "none"])
def test_heavy_noise_alone_does_not_fail_a_fit(alignment):
    noises = np.random.default_rng(0).normal(0, 150, (2, *CUBE.shape))
    images = [CUBE.image(body(CUBE.points()).reshape(CUBE.shape) + noise) for noise in noises]
    with warnings.catch_warnings(action="error"):
        transform = gpmm.register(*images, alignment=alignment).transform
    assert np.abs([transform.TransformPoint(point) for point in PROBES] - PROBES).mean() < 1.5  # half a voxel
