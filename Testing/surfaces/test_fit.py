import json

import bones
import numpy as np
import pytest
import SimpleITK as sitk
from bones import LANDMARKS, bone, errors, posed

import gpmm
from gpmm import io, kernels
from gpmm.cli.main import main
from gpmm.geometry.grid import Grid
from gpmm.geometry.mesh import Mesh, surface_distances
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.surface import Surface
from gpmm.registration.surfaces.inputs import as_shape
from gpmm.registration.surfaces.samples import Samples
from gpmm.transforms import map_points

pytestmark = pytest.mark.filterwarnings("error::gpmm.errors.GPMMWarning")
REFERENCE = bone()


@pytest.fixture(scope="module")
def learned():
    return gpmm.learn([posed(bone(seed), seed) for seed in range(10, 22)], reference=REFERENCE)


@pytest.fixture(scope="module")
def completed():
    """A fit to a bone that lacks its upper end."""
    target = bone(1)
    return gpmm.fit(REFERENCE, bones.part(target, target.points[:, 2] < 20), alignment="none")


def test_a_fits_model_is_its_posterior(completed):
    model, is_far = completed.model, REFERENCE.points[:, 2] > 45
    assert REFERENCE.points + model.mean() == pytest.approx(completed.surface.points, abs=0.1)
    variance, prior_variance = model.variance(), model.prior.variance()
    assert (variance < prior_variance).all() and variance[is_far].mean() > 5 * variance[completed.matched].mean()
    draws = np.array([model.sample(seed) for seed in range(20)]) - model.mean()
    assert np.square(draws).sum(2).mean() == pytest.approx(variance.mean(), rel=0.3)
    across = np.einsum("spi,pi->sp", draws, Mesh.of(completed.surface).vertex_directions)
    assert across[:, completed.matched].std() < 0.3 < across[:, is_far].std()


def test_a_fits_model_is_saved_and_takes_landmarks_and_other_targets(completed, tmp_path):
    gpmm.write_model(completed.model, tmp_path / "fit.gpmm")
    model, tip = gpmm.read_model(tmp_path / "fit.gpmm"), REFERENCE.points[:, 2].argmax()
    assert model.sample(3) == pytest.approx(completed.model.sample(3), abs=1e-4)
    wanted = completed.surface.points[[tip]] + [0, 0, 3]
    longer = REFERENCE.points + model.posterior(REFERENCE.points[[tip]], wanted, sd=0.01).mean()
    assert longer[[tip]] == pytest.approx(wanted, abs=0.1)
    assert Mesh.of(bone(1)).closest(longer[completed.matched]).distances.mean() < 0.2
    again, fresh = (gpmm.fit(prior, bone(2), alignment="none") for prior in (model, model.prior))
    assert again.surface.points == pytest.approx(fresh.surface.points)


def test_the_command_lands_a_ras_file_in_the_targets_frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth, target = posed(bone(1), 1), posed(bone(1, 900), 1)
    io.write_surface(REFERENCE, "reference.obj")
    io.write_surface(target.moved(target.points * [-1, -1, 1]), "target.stl")
    (tmp_path / "target.stl").write_bytes((tmp_path / "target.stl").read_bytes().replace(b"SPACE=LPS", b"SPACE=RAS"))
    io.write_landmarks(REFERENCE.points[LANDMARKS], "a.csv")
    io.write_landmarks(truth.points[LANDMARKS], "b.mrk.json")
    words = "fit reference.obj target.stl --reference-landmarks a.csv --target-landmarks b.mrk.json"
    assert main([*words.split(), "-o", "fitted.vtp", "--transform", "T.h5", "--report", "R.json"]) == 0
    fitted = io.read_surface("fitted.vtp")
    assert np.array_equal(fitted.triangles, REFERENCE.triangles) and errors(fitted, truth).mean() < 1
    assert max(side.mean() for side in surface_distances(fitted, target)) < 0.2
    assert {"Distance", "Matched", "Uncertainty"} <= fitted.point_data.keys()
    assert map_points(io.read_transform("T.h5"), REFERENCE.points) == pytest.approx(fitted.points, abs=0.1)
    assert json.loads((tmp_path / "R.json").read_text())["flipped_triangles"] == 0

    io.write_landmarks(truth.points[LANDMARKS] * [-1, -1, 1], "b.mrk.json")
    assert main([*words.split(), "-o", "other.ply"]) == 2 and not (tmp_path / "other.ply").exists()
    assert main(["fit", "reference.obj", "target.stl", "-o", "target.stl"]) == 2


@pytest.mark.parametrize("kind", ["inside out", "unevenly wound", "points", "tenfold", "with debris"])
def test_targets_as_they_come_are_found_without_landmarks(kind):
    truth = posed(bone(2), len(kind))
    triangles = truth.triangles.copy()
    triangles[::2] = triangles[::2, ::-1]
    debris = bones.ball(100)
    target = {
        "inside out": Surface(truth.points, truth.triangles[:, ::-1]),
        "unevenly wound": Surface(truth.points, triangles),
        "points": posed(bone(2, 3000), len(kind)).points,
        "tenfold": truth.moved(10 * truth.points),
        "with debris": Surface(
            np.vstack([truth.points, 8 * debris.points + apply_pose(bones.pose(len(kind)), [0, -32, 10])]),
            np.vstack([truth.triangles, debris.triangles + 600]),
        ),
    }[kind]
    found = gpmm.fit(REFERENCE, target).surface
    assert errors(found.moved(found.points / (10 if kind == "tenfold" else 1)), truth).mean() < 1.5


def test_the_other_side_is_named_and_can_be_asked_for():
    truth = posed(bone(3), 3, mirrored=True)
    with pytest.warns(gpmm.GPMMWarning) as caught:
        gpmm.fit(REFERENCE, truth)
    assert "fits better mirrored" in str(caught[0].message)
    found = gpmm.fit(REFERENCE, truth, mirror="auto")
    assert found.mirrored and errors(found.surface, truth).mean() < 1.5
    assert np.linalg.det(found.surface.points[found.surface.triangles]).sum() > 0


def test_a_missing_end_is_completed_and_known_to_be_uncertain(learned):
    seen = REFERENCE.points[:, 2] < 20
    truth, target = posed(bone(4), 4), posed(bones.part(bone(4), seen), 4)
    analytic, found = (gpmm.fit(REFERENCE, target, model=model) for model in (None, learned))
    missing = REFERENCE.points[:, 2] > 28
    assert errors(found.surface, truth)[missing].mean() < errors(analytic.surface, truth)[missing].mean() / 2
    assert not analytic.matched[missing].any() and analytic.matched[seen].mean() > 0.85
    sd = analytic.uncertainty()
    assert sd[missing].mean() > 1.5 * sd[seen].mean() and (errors(analytic.surface, truth) < 3 * sd).all()


def test_uncertainty_is_that_of_dense_algebra():
    model = gpmm.build(kernels.Gaussian(60, 2), REFERENCE, tolerance=1e-4)
    seen = REFERENCE.points[:, 2] < 0
    found = gpmm.fit(model, bones.part(REFERENCE, seen), alignment="none")
    basis = model.basis.at(model.points).matrix().reshape(3, 600, -1)
    mesh = Mesh.of(REFERENCE)
    across = np.einsum("pi,ipk->pk", mesh.vertex_directions, basis)[found.matched] / (1e-3 * mesh.size)
    covariance = np.linalg.inv(np.eye(model.rank) + across.T @ across)
    gaps = np.linalg.norm(REFERENCE.points[:, None] - REFERENCE.points[found.matched], axis=2).min(1)
    expected = np.sqrt((basis @ covariance * basis).sum((0, 2)) + (0.15 * gaps) ** 2)
    assert found.uncertainty() == pytest.approx(expected, rel=0.2, abs=0.06)


def test_a_model_takes_landmarks_from_any_mesh_in_correspondence(learned):
    other, truth = posed(bone(5), 5), posed(bone(6), 6)
    marks = {"reference_landmarks": other.points[LANDMARKS], "target_landmarks": truth.points[LANDMARKS]}
    found = gpmm.fit(other, truth, model=learned, **marks)
    assert errors(found.surface, truth).mean() < 0.2
    assert found.to_target(other.points[:5]) == pytest.approx(truth.points[:5], abs=0.3)
    with pytest.raises(gpmm.InputError, match="another mesh"):
        gpmm.fit(bone(count=500), truth, model=learned)


def test_pathology_is_kept_apart_from_healthy_variation(learned):
    healthy, centre = posed(bone(7), 7), REFERENCE.points[np.argmin(REFERENCE.points[:, 1])]
    weights = np.exp(-np.sum((REFERENCE.points - centre) ** 2, 1, keepdims=True) / 12**2)
    lesion = 5 * weights * Mesh.of(healthy).vertex_directions
    for amount, limit in ((1, 0.3), (0, 0.1)):
        found = gpmm.fit(learned, healthy.moved(healthy.points + amount * lesion), pathology=kernels.Sphere(centre, 16))
        across = np.sum((found.pathology - amount * lesion) * Mesh.of(healthy).vertex_directions, 1)
        assert np.linalg.norm(across) < limit * np.linalg.norm(lesion)  # Movement along the surface cannot be seen.
        assert errors(found.healthy, healthy).mean() < 0.4
    mean = apply_pose(found.pose, learned.points + learned.mean())
    assert mean + sum(found.parts().values()) == pytest.approx(found.surface.points, abs=0.01)


def test_growth_finds_a_bump_that_the_model_is_too_smooth_for():
    weights = np.exp(-np.sum((REFERENCE.points - REFERENCE.points[300]) ** 2, 1, keepdims=True) / 7**2)
    target = REFERENCE.moved(REFERENCE.points + 2 * weights * Mesh.of(REFERENCE).vertex_directions)
    model = gpmm.build(kernels.Gaussian(80, 3) + kernels.Gaussian(7, 0.5), REFERENCE, rank=30, method="newton")
    plain, grown = (gpmm.fit(model, target, alignment="none", grow=count) for count in (0, 45))
    assert grown.model.rank == 75 and grown.distances.max() < plain.distances.max() / 3
    assert "refinement" in gpmm.fit(REFERENCE, target, model=kernels.Affine(), alignment="none", grow=45).parts()


def test_a_segment_is_a_target():
    grid, sphere = Grid.around(np.array([[-30.0] * 3, [30] * 3]), 1.5), bones.ball()
    inside = np.linalg.norm(grid.points() / [25, 20, 16], axis=1).reshape(grid.shape) < 1
    labels = 2 * inside.view(np.uint8)
    labels[0, 0, 0] = 1
    reference = sphere.moved(sphere.points * [23, 21, 15])
    with pytest.raises(gpmm.InputError, match="several segments: 1, 2"):
        gpmm.fit(reference, grid.image(labels))
    found = gpmm.fit(reference, grid.image(labels), target_segment=2)
    assert np.linalg.norm(found.surface.points / [25, 20, 16], axis=1) == pytest.approx(1, abs=0.03)
    assert np.diag(found.pose)[:3].min() > 0.9  # The stored pose wins the tie.


@pytest.mark.parametrize(
    ("scale", "offset", "segment"), [(1, 0, "Bone"), (1, 1024, "bone"), (0.1, 100, "bone"), (1, 0, 400)]
)
def test_the_bone_in_a_scan_is_a_surface(scale, offset, segment):
    scan = sitk.Cast(bones.ellipsoid_scan([25, 20, 16]), sitk.sitkFloat32) * scale + offset
    assert np.linalg.norm(as_shape(scan, segment, "target").points / [25, 20, 16], axis=1) == pytest.approx(1, abs=0.04)
    with pytest.raises(gpmm.InputError, match="Give bone, or a threshold"):
        gpmm.fit(REFERENCE, scan)


def test_a_fine_mesh_is_sampled_by_area():
    fine = np.random.default_rng(0).random((70_000, 1, 3)) * [1, 1, 0] + np.eye(3) * [0.003, 0.003, 0]
    mesh = Mesh(np.vstack([*fine, 5 + np.eye(3)]), np.arange(210_003).reshape(-1, 3), 2)
    samples = Samples.of_cells(mesh, 500)
    assert samples.shares[samples.rows == 70_000] == pytest.approx([mesh.areas[-1] / mesh.areas.sum()], rel=0.01)


def test_outlines_fit_in_2d():
    angles = np.linspace(0, 2 * np.pi, 150, endpoint=False)

    def outline(amount):
        radii = 40 + 10 * np.cos(2 * angles) + amount * np.sin(3 * angles + 1) + 4 * np.cos(5 * angles)
        points = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
        return Surface.of_cells(points, {"Lines": (np.array([0, 151]), np.arange(151) % 150)})

    truth = outline(8).moved(outline(8).points @ [[-0.6, 0.8], [-0.8, -0.6]] + 100)
    found = gpmm.fit(outline(6), truth)
    assert found.distance < 0.05 and errors(found.surface, truth).mean() < 1 and found.uncertainty().shape == (150,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": np.zeros((5, 3))}, "no extent"),
        ({"target": REFERENCE.points[:, :2]}, "2D"),
        ({"reference_landmarks": REFERENCE.points[:4]}, "one surface only"),
        ({"model": "bone"}, "no preset"),
        ({"pathology": kernels.Sphere((500, 0, 0), 5)}, "misses the reference"),
        ({"mirror": True, "alignment": "none"}, "part of the alignment"),
        ({"grow": 10**6}, "can grow by"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(gpmm.InputError, match=message):
        gpmm.fit(REFERENCE, **{"target": REFERENCE} | options)


def test_surfaces_that_are_far_apart_and_may_not_move_fail():
    with pytest.raises(gpmm.RegistrationError, match="do not lie on each other"):
        gpmm.fit(REFERENCE, REFERENCE.moved(REFERENCE.points + 1000), alignment="none")


def test_a_left_femur_is_fitted_to_a_quarter_of_a_millimetre(data):
    (reference, first), (target, second) = (
        (io.read_surface(data / f"femur/{name}.ply"), io.read_landmarks(data / f"femur/{name}.csv", "RAS").points)
        for name in ("z009_R", "z023_L")
    )
    found = gpmm.fit(reference, target, mirror=True)
    assert max(side.mean() for side in surface_distances(found.surface, target)) < 0.25 and not found.flipped
    assert np.linalg.norm(found.to_target(first) - second, axis=1).mean() < 3
