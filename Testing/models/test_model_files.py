import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from shapes_and_kernels import FUNCTIONS, box, inside, sphere, structured, unstructured

import gpmm
from gpmm import kernels as k
from gpmm.geometry import metadata
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.segmentation import Marker, Segment, Segmentation
from gpmm.io.files import limits
from gpmm.models.template import Template

X = inside(box(3), 9)


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "m.gpmm"
    gpmm.write_model(gpmm.build(k.Matern(30) + k.BSpline(20, 1), sphere(60)), path)
    return path


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    description = json.loads(entries["model.json"])
    change(description)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (entries | {"model.json": json.dumps(description)}).items():
            archive.writestr(name, content)


@pytest.mark.parametrize(("d", "name"), [(3, name) for name in structured(2)] + [(2, name) for name in unstructured(2)])
def test_every_kernel_comes_back(tmp_path, d, name):
    model, x = gpmm.build((structured(d) | unstructured(d))[name], box(d)), inside(box(d), 9)
    gpmm.write_model(model, tmp_path / "m.gpmm")
    loaded = gpmm.read_model(tmp_path / "m.gpmm", FUNCTIONS)
    assert repr(loaded) == repr(model) and loaded.names == model.names
    assert np.allclose(loaded.sample(3, x), model.sample(3, x), atol=1e-9)


@pytest.mark.parametrize("method", ["auto", "newton", "eigen", "nystrom"])
def test_a_posterior_comes_back_and_refines_like_the_original(tmp_path, method):
    mesh = sphere(100)
    model = gpmm.build(k.Matern(30) + k.Gaussian(20), mesh, 0.1, method=method).posterior(X, X[:, ::-1] + 4, sd=2)
    path = tmp_path / "Jörg 骨" / "a b.GPMM"
    path.parent.mkdir()
    gpmm.write_model(model, path)
    loaded = gpmm.read_model(path)
    assert np.array_equal(loaded.surface.triangles, mesh.triangles) and np.array_equal(loaded.pose, model.pose)
    assert np.allclose(loaded.sample(), model.sample()) and loaded.pairs.labels == model.pairs.labels
    assert loaded.refine(0.01).accuracy.error == pytest.approx(model.refine(0.01).accuracy.error, rel=0.05)
    gpmm.write_model(loaded, tmp_path / "again.gpmm")
    assert (tmp_path / "again.gpmm").read_bytes() == path.read_bytes()


def test_a_file_of_version_1_keeps_opening():
    model = gpmm.read_model(Path(__file__).with_name("version_1.gpmm"))
    assert model.names == ("B-spline 40 mm", "regional B-spline 20 mm", "Gaussian 25 mm", "affine", "rough")
    assert np.allclose(model.instance(model.mean_coefficients, model.pairs.fixed), model.pairs.moving, atol=0.05)
    assert model.accuracy.error < 0.01


def test_nothing_of_the_patient_or_the_disk_is_stored(tmp_path):
    image = box(3).image(np.full(box(3).shape, 1234, np.int16))
    image.SetMetaData("0010|0010", "Secret^Name")
    gpmm.write_model(gpmm.build("general", image), tmp_path / "m.gpmm")
    with zipfile.ZipFile(tmp_path / "m.gpmm") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"Secret" not in content and tmp_path.name.encode() not in content and len(content) < 3000


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_a_template_comes_back_without_its_metadata(tmp_path, dtype):
    grid, voxels = box(3), np.random.default_rng(0).normal(0, 500, box(3).shape).astype(dtype)
    voxels[0, 0, 0] = np.nan if dtype == np.float32 else 0
    image, labels = metadata.set_value_kind(grid.image(voxels), "intensity"), (voxels > 0).astype(np.uint8)
    image.SetMetaData("0010|0010", "Secret^Name")
    metadata.set_modality(image, "CT")
    metadata.set_frame_of_reference(image, "Secret frame")
    segments = (Segment("Schädel", 1, (0.1, 0.2, 0.3), tags="a:b|"), Segment("jaw", 3, (1.0, 0.0, 0.0), layer=1))
    layers = (grid.image(labels), grid.image(3 * labels))
    segmentation = Segmentation(layers, segments, (Marker("tip", (0, 0, 1), X[:1]),))
    landmarks = Landmarks(np.array([[1, 2, 3], [np.nan] * 3]), ("nose", "unplaced"))
    filters = np.random.default_rng(0).random((2, 4, 3, 3, 3), np.float32)
    model = gpmm.build(k.Matern(60), grid, 0.1).with_template(Template(image, segmentation, landmarks, filters, 1.5))
    gpmm.write_model(model.posterior(X, X + 1).prior.refine(0.05), tmp_path / "m.gpmm")
    loaded = gpmm.read_model(tmp_path / "m.gpmm").template
    assert loaded.image.GetPixelID() == image.GetPixelID() and grid.matches(loaded.segmentation.grid, 1e-9)
    assert np.array_equal(sitk.GetArrayViewFromImage(loaded.image), voxels, equal_nan=True)
    assert (metadata.stated_kind(loaded.image), metadata.modality(loaded.image)) == ("intensity", "CT")
    assert loaded.segmentation.segments == segments and np.array_equal(loaded.segmentation.markers[0].points, X[:1])
    assert np.array_equal(sitk.GetArrayViewFromImage(loaded.segmentation.layers[1]), 3 * labels)
    assert np.array_equal(loaded.landmarks.points, landmarks.points, equal_nan=True)
    assert loaded.landmarks.labels == landmarks.labels
    assert np.array_equal(loaded.landmark_filters, filters) and loaded.landmark_filter_spacing == 1.5
    for wrong in ((filters[:1], 1.5), (filters, None), (filters, 0)):
        with pytest.raises(gpmm.InputError, match="landmark filters"):
            Template(image, None, landmarks, *wrong)
    with zipfile.ZipFile(tmp_path / "m.gpmm") as archive:
        assert b"Secret" not in b"".join(map(archive.read, archive.namelist()))
    with pytest.raises(gpmm.InputError, match="model is 2D"):
        gpmm.build(k.Constant(1), box(2)).with_template(loaded)


def test_functions_are_saved_by_name_and_never_looked_up(tmp_path):
    gpmm.write_model(gpmm.build(unstructured(2)["custom"], box(2)), tmp_path / "m.gpmm")
    with pytest.raises(gpmm.InputError, match="uses the Python function cauchy"):
        gpmm.read_model(tmp_path / "m.gpmm")
    twins = k.Constant(1).within(lambda x: x[:, 0]) + k.Constant(1).within(lambda x: x[:, 1])
    with pytest.raises(gpmm.InputError, match="Two functions"):
        gpmm.write_model(gpmm.build(twins, box(2)), tmp_path / "twins.gpmm")
    assert [path.name for path in tmp_path.iterdir()] == ["m.gpmm"]


def test_truncated_damaged_and_foreign_files_are_named(saved):
    whole = saved.read_bytes()
    for content in (whole[:-1], whole[: len(whole) // 2], whole[:90] + bytes(50) + whole[140:], b"ply\n", b""):
        saved.write_bytes(content)
        with pytest.raises(gpmm.InputError, match=r"m\.gpmm (cannot be read as a GPMM model|is empty)"):
            gpmm.read_model(saved)
    with saved.open("wb") as stream:
        np.savez(stream, a=np.zeros(3))
    with pytest.raises(gpmm.InputError, match=r"holds no model\.json"):
        gpmm.read_model(saved)


def nest(description, levels=40):
    for _ in range(levels):
        description["kernel"] = {"type": "Scaled", "kernel": description["kernel"], "factor": 1}


def mirror(description):
    for _ in range(25):
        plane = {"point": [0, 0, 0], "normal": [1, 0, 0], "share": 0.5}
        description["kernel"] = {"type": "Symmetric", "kernel": description["kernel"], **plane}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=4), "version 4 .* Update gpmm"),
        (lambda d: d.update(format="other"), "something else"),
        (lambda d: d.update(rank=10**12), "above the limit of 100,000,000"),
        (lambda d: d.update(rank=5), "rank does not match"),
        (lambda d: d.update(padding=" " * 5_000_000), "bytes of description"),
        (lambda d: d.pop("domain"), "'domain' is missing"),
        (lambda d: d.update(newton=[None, None]), "basis of Matern 30 mm is missing"),
        (lambda d: d["newton"][0].update(pivots=d["surface"]["points"]), "malformed"),
        (lambda d: d["surface"]["points"].update(shape=[10**9, 3]), "cannot be read"),
        (lambda d: d["surface"]["points"].update(dtype="O"), "unknown kind of value"),
        (lambda d: d["kernel"].update(type="Hologram"), "Hologram, which this gpmm does not know"),
        (lambda d: d["kernel"]["parts"][0].update(sd=-1), "sd must be a positive"),
        (lambda d: d["kernel"]["parts"][1].update(spacing=1e-4), "basis of B-spline .* does not match"),
        (lambda d: (d["kernel"]["parts"][1].update(spacing=1e-4), d.update(version=2)), "GB of memory"),
        (lambda d: d["layouts"][1]["grid"].update(grid=[10**5] * 3), "malformed"),
        (lambda d: d["layouts"][1].update(axis_functions=[d["surface"]["points"]] * 3), "malformed"),
        (nest, "nested kernels, above the limit of 32"),
        (mirror, "terms, above the limit of 256"),
    ],
)
def test_a_file_past_a_limit_or_against_the_format_is_refused(saved, change, message):
    rewrite(saved, change)
    with pytest.raises(gpmm.InputError, match=rf"m\.gpmm.*{message}"):
        gpmm.read_model(saved)


def test_the_unpacked_size_is_checked_before_reading_and_before_writing(saved, monkeypatch):
    model, before = gpmm.read_model(saved), saved.read_bytes()
    monkeypatch.setitem(limits.MAX_BYTES, "model", 3000)
    for action in (lambda: gpmm.read_model(saved), lambda: gpmm.write_model(model, saved)):
        with pytest.raises(gpmm.InputError, match="when unpacked"):
            action()
    assert saved.read_bytes() == before


KERNEL, REGION = {"type": "Gaussian", "sigma": 20}, {"type": "Sphere", "centre": [0, 0, 0], "radius": 20}


@pytest.mark.parametrize(
    "wrong",
    [
        {"type": "Weighted", "kernel": KERNEL, "region": KERNEL},
        {"type": "Weighted", "kernel": KERNEL, "region": "mask.nrrd"},
        {"type": "Weighted", "kernel": KERNEL, "region": {"type": "WeightFunction", "function": KERNEL}},
        {"type": "MultiScaleBSpline", "coarsest": 40, "levels": 2, "sd": 1, "regions": [None, KERNEL]},
        {"type": "Warped", "kernel": KERNEL, "mapping": REGION},
        {"type": "Custom", "function": REGION},
        {"type": "Sum", "parts": [KERNEL, REGION]},
    ],
)
def test_a_field_of_the_wrong_kind_is_refused_on_loading(tmp_path, wrong):
    gpmm.write_model(gpmm.build(k.Constant(1), box(3)), path := tmp_path / "m.gpmm")
    rewrite(path, lambda description: description.update(kernel=wrong))
    with pytest.raises(gpmm.InputError, match=r"m\.gpmm cannot be read as a GPMM model \(a \w+ holds a"):
        gpmm.read_model(path)
