"""Learning a labelled template from atlases, and segmenting with it. The scans are slices, which register quickly."""

import zipfile
from functools import cache

import numpy as np
import phantoms
import pytest
import SimpleITK as sitk
from deformations import itk_points
from phantoms import array
from treatments import dice

import gpmm
from gpmm import io, kernels
from gpmm.cli.main import main
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.segmentation import Segment, Segmentation
from gpmm.transforms import Spline, to_itk
from gpmm.workflows.cohort.folder import Folder
from gpmm.workflows.cohort.template import mean_image

GRID = phantoms.cube(voxel=1.5, d=2)
POINTS = phantoms.inner(4, d=2)
LIVER = ((-10, 4), 11)
STORED = {"alignment": "none", "deformable": False}


def person(bend, shift=0):
    """The mapping from this person's scan to the plain phantom."""
    return lambda points: points + bend * (phantoms.bend(points) - points) + shift


def landmarks_of(mapping):
    points = POINTS.copy()
    for _ in range(20):
        points += POINTS - mapping(points)
    return Landmarks(points, tuple("abcd"))


def atlas(mapping):
    labels = Segmentation((5 * phantoms.ball(GRID, *LIVER, mapping),), (Segment("Liver", 5, (1.0, 0.5, 0.0)),))
    return gpmm.Atlas(phantoms.scan(GRID, mapping), labels, landmarks_of(mapping))


ATLASES = [atlas(person(*values)) for values in ((1, 0), (-1, 2), (0, -3))]
NEW = person(0.6, (4, -2))


@cache
def model():
    return gpmm.learn(atlases=ATLASES)


def test_the_template_is_the_mean_shape_with_the_fused_labels():
    template = model().template
    assert [(s.name, s.value, s.colour) for s in template.segmentation.segments] == [("Liver", 5, (1.0, 0.5, 0.0))]
    assert template.landmarks.labels == tuple("abcd")
    # The bends cancel, so the landmarks are as far apart as in the plain phantom, and unlike in the first atlas.
    plain, mean, first = (
        np.linalg.norm(points[:, None] - points, axis=2)
        for points in (POINTS, template.landmarks.points, ATLASES[0].landmarks.points)
    )
    assert np.abs(mean - plain).max() < 0.4 * np.abs(first - plain).max()
    assert len(kernels.amplitude_maps(model())) > 1 and "Liver" in model()._repr_html_()


def test_a_saved_model_segments_a_new_scan_in_one_registration(tmp_path):
    gpmm.write_model(model(), tmp_path / "m.gpmm")
    result = gpmm.segment(phantoms.scan(GRID, NEW), model=tmp_path / "m.gpmm")
    overlap = dice(result.segmentation.mask("Liver"), phantoms.ball(GRID, *LIVER, NEW))
    assert overlap > 0.96 and result.confidence["Liver"] == pytest.approx(overlap, abs=0.06)
    assert np.linalg.norm(NEW(result.landmarks.points) - POINTS, axis=1).max() < 0.5
    (outcome,) = result.atlases
    assert itk_points(outcome.transform, result.landmarks.points) == pytest.approx(
        model().template.landmarks.points, abs=0.3
    )
    assert "Liver" in result._repr_html_() and "model's template" in str(result)


def test_a_given_pose_goes_from_the_scan_to_the_template():
    template, pose = model().template, np.array([[1.0, 0, 7], [0, 1, 0], [0, 0, 1]])
    result = gpmm.segment(template.image, model=model(), alignment=pose, deformable=False, refine=False)
    assert result.landmarks.points == pytest.approx(template.landmarks.points - [7, 0])


def test_the_commands_learn_and_segment_and_name_no_patient(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    for name, each in zip(("Smith", "Jones"), ATLASES):
        io.write_image(each.image, f"in/{name}.nrrd")
        io.write_segmentation(each.labels, f"in/{name}.seg.nrrd")
    io.write_image(phantoms.scan(GRID, NEW), "new.nrrd")
    assert main(["learn", "--atlases", "in", "-o", "m.gpmm", "--report", "r.html"]) == 0
    with zipfile.ZipFile("m.gpmm") as archive:
        assert not any(b"Smith" in archive.read(name) for name in archive.namelist())
    assert main(["segment", "new.nrrd", "--model", "m.gpmm", "-o", "out.seg.nrrd"]) == 0
    assert dice(io.read_segmentation("out.seg.nrrd").mask("Liver"), phantoms.ball(GRID, *LIVER, NEW)) > 0.95
    Folder(tmp_path / "sum").claim({"kind": "fractions"})
    for words, cause in [
        ("learn in -o x.gpmm", "gpmm learn --atlases"),
        ("learn sum -o x.gpmm", "dose accumulation"),
        ("learn --atlases in -o x.h5", "cannot hold a template"),
        ("learn --atlases in --segment lung -o x.gpmm", "no segment 'lung'"),
        ("learn --atlas in/Smith.nrrd in/Smith.seg.nrrd -o x.gpmm", "at least two"),
        ("segment new.nrrd --model general -o x.nrrd", "no labelled template"),
        ("segment new.nrrd --model m.toml -o x.nrrd", "gpmm build"),
        ("segment new.nrrd --atlases m.gpmm -o x.nrrd", "is a model"),
        ("segment new.nrrd --model m.gpmm -o x.mrk.json", "would be empty"),
    ]:
        assert main(words.split()) == 2 and cause in capsys.readouterr().err


def test_an_update_learns_the_kernel_of_all_examples(tmp_path):
    rng, knots = np.random.default_rng(0), phantoms.cube(140, 14, d=2)
    examples = [to_itk(np.eye(3), Spline(knots, rng.normal(size=(2, *knots.shape)))) for _ in range(5)]
    options = {"reference": ATLASES[0].image, "detail": 8}
    gpmm.write_model(gpmm.learn(examples[:3], **options), tmp_path / "m.gpmm")
    grown, whole = gpmm.learn(examples[3:], update=tmp_path / "m.gpmm"), gpmm.learn(examples, **options)
    assert grown.kernel(POINTS, POINTS) == pytest.approx(whole.kernel(POINTS, POINTS), abs=1e-3)
    assert not kernels.amplitude_maps(gpmm.learn(examples, augment="none", **options).kernel)


def test_the_mean_image_is_in_one_unit_and_shows_no_single_scan():
    image = phantoms.scan(GRID)
    cases = [(scan, to_itk(np.eye(3))) for scan in (image, 2 * image[:40] + 2500)]
    mean = sitk.Resample(mean_image(image, cases, min_scans=2)[0], image)
    assert np.abs(array(mean) - array(image))[2:-2, 2:38].max() < 15
    assert array(mean)[2:-2, 42:-2].max() < -990


def test_a_landmark_follows_a_spot_that_the_registration_does_not():
    def spotted(x):
        spot = np.exp(-np.square(GRID.points() - [x, 0]).sum(1) / 18).reshape(GRID.shape)
        return phantoms.changed(phantoms.ball(GRID, (0, 0), 30), lambda values: 100 * values + 100 * spot)

    atlases = [(spotted(x), Landmarks.of([[x, 0]])) for x in (-2, -1, 0, 1, 2)]
    plain, refined = (gpmm.segment(spotted(1.5), atlases, refine=refine, **STORED) for refine in (False, True))
    assert plain.landmarks.points == pytest.approx(np.zeros((1, 2)), abs=0.01)
    assert refined.landmarks.points == pytest.approx(np.array([[1.5, 0]]), abs=0.2)


def test_workers_give_the_same_segments():
    scan = phantoms.scan(GRID, NEW)
    here, there = (gpmm.segment(scan, ATLASES[1:], workers=workers) for workers in (None, 1))
    assert np.array_equal(array(here.labels()), array(there.labels())) and here.confidence == there.confidence
    assert here.landmarks.points == pytest.approx(there.landmarks.points)


SPINE = phantoms.cube((60, 150), 1.0, d=2)
LEVELS = (-24, 0, 24)


def in_vertebra(points, level):
    return np.sum(((points - [0, level]) / [15, 9]) ** 4, axis=1) < 1


def vertebra(level, seed=0):
    """A crop round one of five like blocks, where it lies in the whole spine, with that block as its label."""

    def values(points):
        bone = np.any([in_vertebra(points, other) for other in range(-48, 49, 24)], axis=0)
        return 600 * bone + 60 * phantoms.texture(points, seed) - 1000 * (np.abs(points[:, 0] - 3) > 24)

    rows = slice(75 + level - 25, 75 + level + 26)
    labels = phantoms.scan(SPINE, values=lambda points: in_vertebra(points, level), dtype=np.uint8)
    return phantoms.scan(SPINE, values=values)[:, rows], labels[:, rows]


def test_a_model_of_neighbouring_vertebrae_segments_one_vertebra():
    """The crops match exactly as they are stored, which puts their labels on three different blocks."""
    learned = gpmm.learn(atlases=[vertebra(level) for level in LEVELS])
    scan, truth = vertebra(0, seed=1)
    assert dice(gpmm.segment(scan, model=learned).labels(), truth) > 0.95


def test_an_atlas_on_the_neighbouring_vertebra_is_fitted_again_and_named():
    scan, truth = vertebra(0)
    with pytest.warns(gpmm.GPMMWarning) as caught:
        result = gpmm.segment(scan, [vertebra(0, seed=1), vertebra(24)], refine=False)
    assert any("Atlas 2: It first landed beside" in str(warning.message) for warning in caught)
    assert dice(result.labels(), truth) > 0.95
    assert itk_points(result.atlases[1].transform, np.zeros((1, 2))) == pytest.approx(np.array([[0, 24]]), abs=1.5)


def test_the_kernel_learns_what_only_the_labels_show():
    """The scans are all alike, and the segment lies elsewhere along x in each."""
    scan = phantoms.scan(GRID)
    learned = gpmm.learn(atlases=[(scan, phantoms.ball(GRID, (x, 0), 11)) for x in (-3, 0, 3)], reference=scan)
    shifts = learned.examples[:, np.linalg.norm(learned.components.places.points() - [11, 0], axis=1).argmin()]
    assert shifts[0, 0] < -0.5 and shifts[2, 0] > 0.5 and np.abs(shifts[1]).max() < 0.2
