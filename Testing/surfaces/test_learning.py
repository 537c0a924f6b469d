import json
import sys

import bones
import numpy as np
import pytest
from bones import bone, ellipsoid_scan, posed
from deformations import oblique_grid, random_transform, texture

import gpmm
from gpmm import io, kernels
from gpmm.cli.main import main
from gpmm.geometry.surface import Surface
from gpmm.models.learning.components import ModelQuality
from gpmm.transforms import to_itk

SHAPES = [
    bone(seed, 100).moved(bone(seed, 100).points + np.random.default_rng(seed).normal(0, 0.3, (100, 3)))
    for seed in range(8)
]


def covariance(model):
    points = model.points[::9]
    return model.kernel.matrix(points, points)


def test_variances_are_those_of_the_sample_covariance():
    model, flat = gpmm.learn(SHAPES, pose="none"), np.reshape([shape.points for shape in SHAPES], (8, -1))
    assert model.variances == pytest.approx(np.linalg.eigvalsh(np.cov(flat.T))[:-8:-1])
    assert model.instance(np.zeros(7)).ravel() == pytest.approx(flat.mean(0))


def test_pose_and_side_are_removed_and_size_on_request():
    moved = [posed(shape, k, mirrored=k % 3 == 1) for k, shape in enumerate(SHAPES)]
    assert gpmm.learn(moved).variances == pytest.approx(gpmm.learn(SHAPES).variances)
    scaled = [shape.moved(shape.points * (1 + k / 10)) for k, shape in enumerate(moved)]
    first, second = (gpmm.learn(own, pose="similarity").variances for own in (scaled, SHAPES))
    assert first / first.sum() == pytest.approx(second / second.sum())
    assert gpmm.learn(scaled).variances[0] > 5 * first[0]


def test_cases_added_one_at_a_time_give_the_model_of_all(tmp_path):
    options, file = {"pose": "none", "reference": SHAPES[0], "augment": kernels.Gaussian(50, 3)}, tmp_path / "m.gpmm"
    gpmm.write_model(gpmm.learn(SHAPES[:2], **options), file)
    for shape in SHAPES[2:]:
        io.write_surface(shape, tmp_path / "new.vtp")
        assert main(["learn", str(tmp_path / "new.vtp"), "--update", str(file), "-o", str(file)]) == 0
    model, whole = gpmm.read_model(file), gpmm.learn(SHAPES, **options)
    assert covariance(model) == pytest.approx(covariance(whole)) and model.mean() == pytest.approx(whole.mean())
    assert whole.kernel.parts[1].factor == pytest.approx(0.2)
    turned = gpmm.learn(posed(SHAPES[7], 0, mirrored=True), update=gpmm.learn(SHAPES[:7]))
    assert turned.variances == pytest.approx(gpmm.learn(SHAPES).variances, rel=0.01)


def test_a_localised_model_keeps_variances_and_cuts_far_correlations():
    whole, local = gpmm.learn(SHAPES), gpmm.learn(SHAPES, localise=60)
    assert local.variance().sum() == pytest.approx(whole.variance().sum(), rel=0.02) and local.rank > 3 * whole.rank
    assert not local.kernel(local.points[0], local.points[-1]).any()


def test_the_curves_are_those_of_brute_force():
    examples = np.array([shape.points for shape in SHAPES])
    quality, flat = ModelQuality.of(examples), examples.reshape(8, -1)
    misses = []
    for k in range(8):
        others = np.delete(flat, k, 0)
        axes, offset = np.linalg.svd(others - others.mean(0), full_matrices=False)[2][:3], flat[k] - others.mean(0)
        misses.append(np.linalg.norm(offset - axes.T @ axes @ offset) / 10)
    assert quality.generalisation[2] == pytest.approx(np.mean(misses)) and quality.compactness[-1] == pytest.approx(1)
    model = gpmm.learn(SHAPES, pose="none", modes=3)
    samples = np.array([model.instance(model.draw(seed)).ravel() for seed in range(400)])
    nearest = np.linalg.norm(samples[:, None] - flat, axis=2).min(1).mean() / 10
    assert quality.specificity[2] == pytest.approx(nearest, rel=0.08)


def test_the_command_writes_a_model_a_page_and_a_mean(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    for k, shape in enumerate(SHAPES):
        io.write_surface(shape, f"in/{k}.ply")
    assert main(["learn", "in", "-o", "m.h5.json", "--report", "r.html", "--mean", "mean.ply", "--modes", "4"]) == 0
    assert gpmm.read_model("m.h5.json").rank == 4 and (tmp_path / "r.html").read_text().count("<svg") == 3
    assert io.read_surface("mean.ply").points == pytest.approx(gpmm.learn(SHAPES).points, abs=1e-3)
    assert main(["learn", "in", "--mean", "in/0.ply"]) == 2


def test_registered_scans_teach_the_shape_of_their_bone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    io.write_image(ellipsoid_scan([20, 15, 10]), "scan.nrrd")
    stretches = {"a": 0.9, "b": 1.0, "c": 1.25}
    for k, (name, stretch) in enumerate(stretches.items()):
        io.write_transform(to_itk(bones.pose(k) @ np.diag([stretch, 1, 1, 1])), f"{name}.h5")
    words = ["learn", "--reference", "scan.nrrd", "--segment", "bone", "-o", "m.gpmm"]
    assert main([*words, "a.h5", "b.h5", "--shapes", "shapes"]) == 0
    for name in "ab":
        assert np.ptp(io.read_surface(f"shapes/{name}.vtp").points, 0) == pytest.approx(
            [40 * stretches[name], 30, 20], abs=1
        )
    assert main([*words, "c.h5", "--update", "m.gpmm"]) == 0
    model = gpmm.read_model("m.gpmm")
    assert np.ptp(model.points + model.mean(), 0) == pytest.approx([42, 30, 20], abs=1)
    by_mesh = gpmm.learn(["a.h5", "b.h5", "c.h5"], reference=model.surface)
    assert by_mesh.variances[0] == pytest.approx(
        np.var([0.9, 1, 1.25], ddof=1) * np.sum(model.points[:, 0] ** 2), rel=0.01
    )


def test_examples_that_cannot_teach_are_named():
    shuffled = np.random.default_rng(0).permutation(100)
    for examples, message in [
        (SHAPES[:1], "at least two"),
        ([SHAPES[0], posed(SHAPES[0], 1)], "do not differ"),
        ([SHAPES[0], bone()], "not in correspondence"),
        ([SHAPES[0], Surface(SHAPES[1].points, shuffled[SHAPES[1].triangles])], "not in correspondence"),
    ]:
        with pytest.raises(gpmm.InputError, match=message):
            gpmm.learn(examples)


@pytest.mark.parametrize("suffix", [".h5", ".h5.json"])
def test_statismo_files_keep_shape_deformation_and_posterior_models(tmp_path, suffix):
    if suffix == ".h5":
        pytest.importorskip("h5py")
    grid, shapes = oblique_grid((12, 16)), gpmm.learn(SHAPES, reference=SHAPES[0])
    fields = gpmm.learn([random_transform(grid, seed=k) for k in range(4)], reference=texture(grid))
    for model in (shapes, fields, shapes.posterior(shapes.points[:2], shapes.points[:2] + 1, sd=1)):
        gpmm.write_model(model, tmp_path / f"m{suffix}")
        read = gpmm.read_model(tmp_path / f"m{suffix}")
        assert read.mean(model.points) == pytest.approx(model.mean(), abs=1e-3)
        assert read.covariance(model.points) == pytest.approx(model.covariance(), abs=2e-3)


def test_the_json_has_statismos_layout(tmp_path):
    model = gpmm.learn(SHAPES)
    gpmm.write_model(model, tmp_path / "m.h5.json")
    stored = {
        item["alias"][0]: item["value"]
        for item in json.loads((tmp_path / "m.h5.json").read_text())["datasets"].values()
    }
    mode = np.array(stored["/model/pcaBasis"])[:, 0] * stored["/model/pcaVariance"][0] ** 0.5
    assert stored["/model/mean"] + mode == pytest.approx(model.instance(np.eye(7)[0]).ravel(), abs=1e-4)
    assert np.array_equal(np.transpose(stored["/representer/cells"]), SHAPES[0].triangles)


def test_broken_files_and_a_missing_package_are_named(tmp_path, monkeypatch):
    gpmm.write_model(gpmm.learn(SHAPES), file := tmp_path / "m.h5.json")
    file.write_bytes(file.read_bytes()[:3000])
    with pytest.raises(gpmm.InputError, match="damaged"):
        gpmm.read_model(file)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(gpmm.InputError, match="pip install h5py"):
        gpmm.write_model(gpmm.learn(SHAPES), tmp_path / "m.h5")
    assert [*tmp_path.iterdir()] == [file]


@pytest.mark.parametrize(
    ("name", "rank", "total"),
    [
        ("statismo/femur_gp_scalismo_v09.h5", 51, 204788),
        ("statismo/TetraMeshModel2.h5", 165, 165),
        ("statismo/sampleFile.h5.json", 9, None),
        ("statismo/random-momo.h5", 10, None),
        ("made_here/hands_deformation_2d_v09.h5", 16, None),
        ("made_here/hands_legacy_v081.h5", 16, None),
    ],
)
def test_real_statismo_files_open_with_orthogonal_modes(data, name, rank, total):
    pytest.importorskip("h5py")
    model = gpmm.read_model(data / "formats" / name)
    modes = model.kernel.displacements[1:].reshape(rank, -1)
    assert modes @ modes.T == pytest.approx(np.diag(-np.sort(-model.kernel.variances)), abs=1e-6)
    assert total is None or model.variance().sum() == pytest.approx(total, rel=1e-5)


def test_the_mandibles_give_the_variances_that_statismo_stored(data):
    with pytest.importorskip("h5py").File(data / "formats/statismo/mandibles_statismo_v09.h5") as file:
        stored = file["model/pcaVariance"][()]
    assert gpmm.learn(data / "mandibles", pose="none").variances == pytest.approx(stored, rel=1e-5)
    assert gpmm.learn(data / "mandibles").variances == pytest.approx(stored, rel=1e-3)
