"""Bones that have moved against each other. Most tests use a flat arm, which is quick; one bends a whole elbow."""

import json

import numpy as np
import pytest
import SimpleITK as sitk

import gpmm
from benchmarks import jointed
from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose, homogeneous
from gpmm.geometry.rotations import rotation_from_vector
from gpmm.kernels import BSpline, Rigid, rigid_segments
from gpmm.mapping.chain import Chain
from gpmm.registration.joints.flow import Flow, RigidBody
from gpmm.registration.joints.prior import bones_of, with_free_bones
from gpmm.registration.joints.relaxation import Strain
from gpmm.transforms import Spline, map_points
from gpmm.workflows.forearms import forearms

PLANE = Grid.around(np.array([[-130.0, -50], [125, 130]]), 1.0)
UPPER_ARM, FOREARM = np.array([[-90.0, 0], [-55, -3], [-20, 4]]), np.array([[25.0, 0], [60, 4], [95, -2]])


def turn(degrees):
    return homogeneous(rotation_from_vector(np.radians([degrees])), np.zeros(2))


def flat_arm(degrees, fused=False, forearm=True, scale=1.0):
    """A CT of two knobbly bones in an arm that is bent about the origin, and their labels."""
    points = PLANE.points() / scale
    angles = np.degrees(np.arctan2(points[:, 1], points[:, 0]))
    at_rest = np.radians(
        np.interp(angles, [-180, -150, degrees - 30, degrees + 30, 150, 180], [-180, -150, -30, 30, 150, 180])
    )
    x, y = np.linalg.norm(points, axis=1) * np.array([np.cos(at_rest), np.sin(at_rest)])
    skin = np.hypot(np.maximum(np.abs(x) - 85, 0), y) - 32
    values = -1000 + np.clip(0.5 - skin / 1.5, 0, 1) * (1030 + 50 * np.sin(x / 5 + 2 * np.sin(y / 6)) * np.cos(y / 4))

    def shaft(u, v, middle, phase):
        width = 7 + 1.5 * np.sin(u / 7 + phase) + np.sin(u / 3.1) * np.sign(v)
        return np.hypot(np.maximum(np.abs(u - middle) - 42, 0), v) - width

    ball = np.linalg.norm(points, axis=1) - 12
    upper = np.minimum(shaft(*points.T, -50, 0), ball)
    lower = np.maximum(shaft(*apply_pose(turn(-degrees), points).T, 55, 2), (0 if fused else 3) - ball)
    for bone in (upper, lower) if forearm else (upper,):
        inside = np.clip(0.5 - bone / 1.5, 0, 1)
        values += inside * (1100 - 600 * np.clip(-bone - 2, 0, 1) - values)
    if fused:
        values[np.maximum(upper, lower) < 1.5] = 1100
    values += np.random.default_rng(int(abs(degrees))).normal(0, 15, len(values))
    labels = np.select([upper < 0, lower < 0], [1, 2]).astype(np.uint8)
    return PLANE.image(values.reshape(PLANE.shape).astype(np.float32)), PLANE.image(labels.reshape(PLANE.shape))


def bone_error(result, degrees):
    truth = np.vstack([UPPER_ARM, apply_pose(turn(degrees), FOREARM)])
    return np.linalg.norm(result.to_moving(np.vstack([UPPER_ARM, FOREARM])) - truth, axis=1).max()


@pytest.fixture(scope="module")
def straight():
    return flat_arm(0)


@pytest.fixture(scope="module")
def bent():
    return flat_arm(60)


@pytest.fixture(scope="module")
def result(straight, bent):
    return gpmm.register(straight[0], bent[0])


def test_the_default_follows_an_elbow_bent_by_60_degrees_as_simpleitk_reads_it(tmp_path):
    pair = jointed.elbow(60, seed=101, spacing=(2, 2, 2), gap=3, length=90)
    result = gpmm.register(pair.fixed, pair.moving)
    gpmm.io.write_transform(result.transform, tmp_path / "elbow.h5")
    transform = sitk.ReadTransform(tmp_path / "elbow.h5")
    jacobian, labels = sitk.GetArrayFromImage(result.jacobian()), sitk.GetArrayFromImage(pair.labels)
    assert jacobian.min() > 0 and not result.diagnostics
    for value, (points, motion) in enumerate(zip(pair.bone_points(), pair.motions), 1):
        mapped = [transform.TransformPoint(point) for point in points[::10].tolist()]
        assert np.linalg.norm(mapped - apply_pose(motion, points[::10]), axis=1).mean() < 0.4
        assert jacobian[labels == value].mean() == pytest.approx(1, abs=0.01)


def test_a_bent_arm_is_one_person_and_its_summary_tells_each_bone(result):
    assert bone_error(result, 60) < 0.3
    assert (result.settings.joints, result.settings.subjects) == ("free", "same")
    still, turned = sorted(json.loads(json.dumps(result.summary()))["bone_motions"], key=lambda b: b["centre_mm"][0])
    assert still["rotation_degrees"] < 0.3 and turned["rotation_vector_degrees"] == pytest.approx([60], abs=0.3)
    assert max(still["bend_degrees"], turned["bend_degrees"]) == pytest.approx(60, abs=0.3)
    centre = np.array(turned["centre_mm"])
    assert turned["shift_mm"] == pytest.approx(apply_pose(turn(60), centre) - centre, abs=0.3)


def test_labels_and_points_go_both_ways(result, straight, bent):
    for inverse, source, target in ((False, bent, straight), (True, straight, bent)):
        carried, truth = (sitk.GetArrayFromImage(x) for x in (result.warp(source[1], inverse), target[1]))
        assert (carried != truth).sum() < 0.08 * (truth > 0).sum()
    points = np.random.default_rng(0).uniform([-100, -28], [100, 28], (200, 2))
    assert np.abs(result.to_fixed(result.to_moving(points)) - points).max() < 0.01


def test_the_uncertainty_turns_with_the_bone(result):
    point = result.fit.centres.to_world(np.rint(result.fit.centres.to_index([[70.0, 0]])))
    index = np.rint(result.fit.centres.to_index(point[0])).astype(int)
    at_rest = result.model.laplace.covariances.reshape(2, 2, *result.fit.centres.shape)[..., *index]
    rotation = turn(60)[:2, :2]
    assert result.covariance(point)[0] == pytest.approx(
        rotation @ at_rest @ rotation.T, abs=0.03 * float(at_rest.max())
    )
    assert np.isfinite(sitk.GetArrayFromImage(result.uncertainty())).all()
    assert np.abs(map_points(result.alternatives()[0], FOREARM) - result.to_moving(FOREARM)).max() < 3


def test_the_model_and_its_file_keep_the_bend(result, tmp_path):
    gpmm.write_model(result.model, tmp_path / "arm.gpmm")
    model, tissue = gpmm.read_model(tmp_path / "arm.gpmm"), np.array([[70.0, 22]])
    truth = apply_pose(turn(60), FOREARM)
    assert model.instance(model.mean_coefficients, FOREARM) == pytest.approx(truth, abs=0.3)
    assert map_points(model.transform(model.mean_coefficients), FOREARM) == pytest.approx(truth, abs=0.3)
    partner = result.to_moving(tissue) + 0.5
    posterior = model.posterior(tissue, partner, sd=0.001)
    assert posterior.instance(posterior.mean_coefficients, tissue) == pytest.approx(partner, abs=0.1)
    with pytest.raises(gpmm.InputError, match="bent joints"):
        gpmm.write_model(model, tmp_path / "arm.h5.json")


def test_landmarks_and_masks_act_through_the_bend(straight, bent):
    tissue = np.array([[70.0, 20]])
    partner = apply_pose(turn(60), tissue + np.array([2.0, 0]))
    spoilt = sitk.GetArrayFromImage(bent[0])
    lesion = np.linalg.norm(PLANE.points() - partner, axis=1).reshape(PLANE.shape) < 10
    spoilt[lesion] = -500
    result = gpmm.register(
        straight[0],
        PLANE.image(spoilt),
        fixed_landmarks=tissue,
        moving_landmarks=partner,
        landmark_sd=0.01,
        moving_exclude=PLANE.image(lesion.view(np.uint8)),
    )
    assert np.abs(result.to_moving(tissue) - partner).max() < 0.2 and bone_error(result, 60) < 0.5
    assert np.array_equal(result.landmarks.moving, partner)


@pytest.mark.parametrize("saved", [False, True])
def test_a_refit_keeps_the_bend(saved, result, straight, bent):
    tissue = np.array([[-60.0, 22]])
    partner = result.to_moving(tissue) + np.array([3.0, 0])
    previous = result.transform if saved else result
    refit = gpmm.register(straight[0], bent[0], previous=previous, fixed_landmarks=tissue, moving_landmarks=partner)
    assert np.abs(refit.to_moving(FOREARM) - result.to_moving(FOREARM)).max() < 0.01
    assert refit.covariance(FOREARM).max() < 1
    assert refit.model.instance(refit.coefficients, FOREARM) == pytest.approx(result.to_moving(FOREARM), abs=0.3)


@pytest.mark.parametrize("form", ["name", "file"])
def test_a_prior_with_bones_moves_them_at_any_angle(form, straight, tmp_path):
    model = "bones-in-tissue"
    if form == "file":
        model = tmp_path / "arm.gpmm"
        gpmm.write_model(gpmm.build(gpmm.preset("bones-in-tissue", straight[0], bones=straight[1]), straight[0]), model)
    result = gpmm.register(straight[0], flat_arm(-20 if form == "file" else 85)[0], model=model)
    assert bone_error(result, -20 if form == "file" else 85) < 0.3


def test_a_bent_arm_is_found_upside_down(straight, bent):
    moving = sitk.TransformGeometry(bent[0], sitk.Euler2DTransform((0, 0), np.pi))
    truth = np.vstack([apply_pose(turn(180), UPPER_ARM), apply_pose(turn(240), FOREARM)])
    assert gpmm.register(straight[0], moving).to_moving(np.vstack([UPPER_ARM, FOREARM])) == pytest.approx(
        truth, abs=0.3
    )


def test_a_softer_scan_with_less_contrast_is_still_followed(straight, bent):
    values = sitk.GetArrayFromImage(sitk.SmoothingRecursiveGaussian(bent[0], 1.0))
    moving = PLANE.image(np.minimum(values, 100) + 0.65 * np.maximum(values - 100, 0))
    assert bone_error(gpmm.register(straight[0], moving), 60) < 0.5


def test_bones_that_touch_are_told_apart_by_their_motions():
    result = gpmm.register(flat_arm(0, fused=True)[0], flat_arm(40, fused=True)[0])
    assert [bone["name"] for bone in result.summary()["bone_motions"]] == ["bone 1, part 1", "bone 1, part 2"]
    assert bone_error(result, 40) < 0.3


def test_pairs_without_a_bent_joint_are_registered_as_with_locked_ones(straight):
    shifted = sitk.Resample(straight[0], sitk.Euler2DTransform((0, 0), 0.1, (3, 2)), sitk.sitkLinear, -1000)
    for moving in (shifted, flat_arm(0, scale=0.9)[0]):
        default, locked = (gpmm.register(straight[0], moving, joints=joints) for joints in ("auto", "locked"))
        assert default.settings.joints == "locked" and "bone_motions" not in default.summary()
        assert np.array_equal(default.to_moving(FOREARM), locked.to_moving(FOREARM))


def test_another_persons_bones_are_not_cut_into_rigid_pieces():
    fixed, moving = forearms(2, seed=2)
    result = gpmm.register(fixed.image, moving.image)
    assert (result.requested.joints, result.settings.joints) == ("auto", "locked")
    errors = map_points(result.transform, fixed.landmarks.points) - moving.landmarks.points
    assert np.linalg.norm(errors, axis=1).mean() < 0.8


def test_joints_that_cannot_be_freed_are_named_in_a_warning(straight):
    with pytest.warns(gpmm.GPMMWarning, match="joints stay locked"):
        result = gpmm.register(straight[0], flat_arm(0, scale=0.8)[0], joints="free")
    assert result.bend is None and result.settings.joints == "locked"
    with pytest.warns(gpmm.GPMMWarning, match="not found in the moving image.*: 2"):
        prior = gpmm.preset("bones-in-tissue", straight[0], bones=straight[1])
        result = gpmm.register(straight[0], flat_arm(5, forearm=False)[0], model=prior, subjects="same")
    assert result.to_moving(UPPER_ARM) == pytest.approx(UPPER_ARM, abs=0.3)


def test_a_bone_of_the_prior_may_lie_beyond_the_moving_scan(straight):
    prior = gpmm.preset("bones-in-tissue", straight[0], bones=straight[1])
    result = gpmm.register(straight[0], straight[0][:90, :], model=prior, alignment="none")
    assert result.bend is not None and not result.diagnostics
    assert "rigid 2" not in result.model.names
    assert result.to_moving(UPPER_ARM[:2]) == pytest.approx(UPPER_ARM[:2], abs=0.1)


def test_smooth_motion_of_a_few_voxels_is_not_taken_for_joints(straight):
    points = PLANE.points()
    waves = 2 * np.sin(points[:, [0]] / [20, 14] + [0, 1])
    field = sitk.DisplacementFieldTransform(PLANE.image(waves.reshape(*PLANE.shape, 2)))
    assert gpmm.register(straight[0], sitk.Resample(straight[0], field, sitk.sitkLinear, -1000)).bend is None


def test_the_bones_of_a_prior_are_read_back_and_freed(straight):
    kernel = rigid_segments(BSpline(20, 1), straight[1], sd=0.1, degrees=0.05)
    bones, labels = bones_of(2 * kernel), sitk.GetArrayFromImage(straight[1])
    index = np.rint(bones.grid.to_index(PLANE.points()[labels.ravel() > 0])).astype(int)
    assert list(bones.names) == ["1", "2"] and np.mean(bones.labels[*index.T] == labels[labels > 0]) > 0.98
    assert bones_of(BSpline(20, 1) + Rigid()) is None
    freed = [(node.sd, node.degrees) for node in with_free_bones(kernel, 200).walk() if isinstance(node, Rigid)]
    assert freed == [(4, 5), (4, 5)]


@pytest.fixture(scope="module")
def flow(straight):
    labels = sitk.GetArrayFromImage(straight[1])
    return Flow.of([RigidBody.of(labels == 1, PLANE, turn(-10)), RigidBody.of(labels == 2, PLANE, turn(70))], 1.5)


def test_the_flow_is_rigid_on_each_body(flow):
    for points, degrees in ((UPPER_ARM, -10), (FOREARM, 70)):
        assert np.allclose(flow.moved(points.T, flow.steps).T, apply_pose(turn(degrees), points), atol=1e-3)


def test_the_gradient_of_the_strain_is_that_of_its_energy(flow):
    rng, knots = np.random.default_rng(0), Grid.around(np.array([[2.0, -12], [26, 12]]), 1.5)
    strain = Strain(Spline(knots, rng.normal(0, 0.7, (2, *knots.shape))), Chain([turn(30)]), flow)
    direction = (rng.normal(size=strain.start.shape) * strain.free).ravel()
    slope = (strain(1e-3 * direction)[0] - strain(-1e-3 * direction)[0]) / 2e-3
    assert strain(0 * direction)[1] @ direction == pytest.approx(slope, rel=0.02)
