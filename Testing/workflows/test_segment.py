"""Segmenting from atlases. Most cases are slices, which register in a fraction of a second."""

import gc
import json
import warnings
from functools import cache

import numpy as np
import phantoms
import pytest
import SimpleITK as sitk
import treatments
from phantoms import array
from treatments import dice

import gpmm
from gpmm import io
from gpmm.cli.main import main
from gpmm.errors import GPMMWarning, InputError, RegistrationError
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.segmentation import Marker, Segment, Segmentation
from gpmm.registration.scan import Scan
from gpmm.workflows.segment import regions
from gpmm.workflows.segment.atlases import as_atlases
from gpmm.workflows.segment.fusion import FLAT_VARIANCE, PATCH, Vote, local_correlation
from gpmm.workflows.segment.library import Library
from gpmm.workflows.segment.regions import SegmentBox

GRID = phantoms.cube(voxel=1.5, d=2)
DISCS = {"Liver": ((-10, 4), 11), "Node": ((14, -6), 5)}
COLOURS = {"Liver": (1.0, 0.5, 0.0), "Node": (0.0, 0.25, 1.0)}
POINTS = phantoms.inner(5, d=2)
STORED = {"alignment": "none", "deformable": False}
"""For what does not depend on the fit."""


def shift(*offset):
    return lambda points: points + offset


def atlas(mapping=phantoms.same, discs=DISCS, grid=GRID, values=(3, 7)):
    labels = sum(value * array(phantoms.ball(grid, *disc, mapping)) for value, disc in zip(values, discs.values()))
    segments = [Segment(name, value, COLOURS.get(name, (1, 1, 1))) for value, name in zip(values, discs)]
    return phantoms.scan(grid, mapping), Segmentation((grid.image(labels.astype(np.uint8)),), tuple(segments))


def overlap(result, name, mapping=phantoms.same):
    return dice(result.segmentation.mask(name), phantoms.ball(result.segmentation.grid, *DISCS[name], mapping))


@cache
def bent():
    atlases = [
        gpmm.Atlas(*atlas(shift(*offset)), Landmarks(POINTS - offset, tuple("abcde"))) for offset in ((3, 0), (-2, 4))
    ]
    return gpmm.segment(phantoms.scan(GRID, phantoms.bend), atlases)


def test_segments_land_on_the_anatomy_with_their_names_values_and_colours():
    result = bent()
    assert overlap(result, "Liver", phantoms.bend) > 0.95 and overlap(result, "Node", phantoms.bend) > 0.9
    assert [(s.name, s.value, s.colour) for s in result.segmentation.segments] == [
        ("Liver", 3, COLOURS["Liver"]),
        ("Node", 7, COLOURS["Node"]),
    ]
    assert result.volumes["Liver"] == pytest.approx((array(result.labels()) == 3).sum() * 1.5**2)
    assert 1 >= result.confidence["Liver"] > result.confidence["Node"] > 0.7


def test_landmarks_are_carried():
    landmarks = bent().landmarks
    assert landmarks.labels == tuple("abcde")
    assert np.linalg.norm(phantoms.bend(landmarks.points) - POINTS, axis=1).max() < 0.5


def test_landmarks_are_matched_by_label_and_one_far_off_is_outvoted():
    image, labels = phantoms.scan(GRID), ("a", "b", "far")
    points = np.array([[0.0, 5], [10, 0], [300, 0]])
    lists = [Landmarks(points, labels), Landmarks(points[::-1], ("FAR", "B", "A")), Landmarks(points + 30, labels)]
    result = gpmm.segment(image, [(image, landmarks) for landmarks in lists], detail=3, **STORED)
    assert result.segmentation is None and result.landmarks.placed.tolist() == [True, True, False]
    assert np.abs(result.landmarks.points[:2] - points[:2]).max() < 2  # The mean is 10 mm off.


def test_an_atlas_that_matches_outweighs_two_that_do_not():
    wrong = atlas(shift(7, 5))
    result = gpmm.segment(phantoms.scan(GRID), [wrong, wrong, atlas()], refine=False, **STORED)
    assert overlap(result, "Liver") > 0.97


def test_of_two_atlases_that_match_alike_the_surer_one_wins():
    region, scan = SegmentBox.around(GRID.corners(), GRID, 1), array(phantoms.scan(GRID)) / np.float32(1000)
    vote, ones = Vote(region, scan), np.ones(GRID.shape, np.float32)
    vote.add(scan, ones, ones, multimodal=False)
    vote.add(scan, 0 * ones, 3 * ones, multimodal=False)
    assert vote.decide(refine=False)[0] == pytest.approx(0.75, abs=1e-4)


def test_local_correlation_is_that_of_a_weighted_patch():
    region = SegmentBox.around(GRID.corners(), GRID, 1)
    first, noise = np.random.default_rng(0).random((2, *GRID.shape), np.float32)
    second = 0.5 * noise - first
    weights = np.exp(-0.5 * ((np.indices(GRID.shape) - 30) ** 2).sum(0) / PATCH**2)
    moments = np.cov(first.ravel(), second.ravel(), aweights=weights.ravel(), ddof=0)
    expected = moments[0, 1] / np.sqrt(np.prod(np.diag(moments) + FLAT_VARIANCE))
    assert local_correlation(region, first, second, False)[30, 30] == pytest.approx(expected, abs=1e-3)
    assert local_correlation(region, first, second, True)[30, 30] == pytest.approx(-expected, abs=1e-3)


def test_the_scans_own_edges_correct_an_outline_and_disagreement_lowers_the_confidence():
    def scan(radius, centre=(0, 0)):
        disc = array(phantoms.ball(GRID, centre, radius))
        noise = np.random.default_rng(radius).normal(0, 10, GRID.shape)
        return GRID.image(100 * array(phantoms.ball(GRID, (0, 0), 40)) + 100.0 * disc + noise), GRID.image(disc)

    (image, truth), options = scan(15), STORED | {"detail": 4}
    plain, refined = (gpmm.segment(image, [scan(16, (2, 0))], refine=refine, **options) for refine in (False, True))
    assert 1 - dice(refined.labels(), truth) < 0.6 * (1 - dice(plain.labels(), truth))
    agreed, divided = (
        gpmm.segment(image, [(image, scan(r)[1]) for r in radii], **options) for radii in ((15, 15), (9, 21))
    )
    assert divided.confidence["1"] < agreed.confidence["1"] - 0.1


def test_a_scan_that_is_its_own_atlas_gets_its_labels_back():
    image, labels = atlas()
    assert np.array_equal(array(gpmm.segment(image, [(image, labels)]).labels()), array(labels.labels()))


def test_an_atlas_abstains_on_what_it_has_not_drawn_and_where_it_ends():
    partial = atlas(discs={"Liver": DISCS["Liver"]})
    short = atlas(grid=GRID.crop(slice(None), slice(0, 28)), discs={"Liver": DISCS["Liver"]})
    for others in ([partial, partial], [short, short]):
        with pytest.warns(GPMMWarning, match="Only one atlas has each of these segments: node"):
            result = gpmm.segment(partial[0], [*others, atlas()], refine=False, **STORED)
        assert overlap(result, "Node") == overlap(result, "Liver") == 1


def test_what_lies_outside_the_scan_or_its_data_is_left_out():
    grid = GRID.crop(slice(None), slice(0, 36))
    values = array(phantoms.scan(grid)).astype(np.float32)
    values[:, :22] = np.nan
    result = gpmm.segment(grid.image(values), [atlas()], refine=False, **STORED)
    assert result.outside == ("Node",) and list(result.confidence) == ["Liver"]
    liver = array(phantoms.ball(grid, *DISCS["Liver"]))
    assert liver[:, :22].any() and np.array_equal(array(result.labels()), 3 * liver * ~np.isnan(values))


def test_segments_are_matched_by_name_and_plain_values_take_those_names():
    image, labels = atlas()
    respelt = atlas(discs={"node ": DISCS["Node"], "LIVER": DISCS["Liver"]}, values=(1, 2))
    result = gpmm.segment(image, [(image, labels.labels()), (image, labels), respelt], refine=False, **STORED)
    assert list(result.confidence) == ["Liver", "Node"]
    assert np.array_equal(array(result.labels()), array(labels.labels()))
    with pytest.raises(InputError, match="liver or node"):
        Library.of([(image, labels.labels()), (image, labels), atlas(values=(7, 3))])


def test_overlapping_segments_stay_whole_and_markers_are_carried():
    image, layers = phantoms.scan(GRID), (phantoms.ball(GRID, (0, 0), 25), phantoms.ball(GRID, *DISCS["Node"]))
    tags = "Segmentation.Status:completed|TerminologyEntry:x|"
    segments = Segment("Body", 1, (1, 0, 0), tags=tags), Segment("Node", 1, (0, 1, 0), layer=1)
    markers = Marker("Iso", (1, 1, 1), np.array([[3.0, 4]])), Marker("Far", (1, 1, 1), np.array([[300.0, 4]]))
    result = gpmm.segment(image, [(image, Segmentation(layers, segments, markers))], refine=False, **STORED)
    assert dice(result.segmentation.mask("Body"), layers[0]) == overlap(result, "Node") == 1
    assert result.segmentation.segments[0].tags.startswith("TerminologyEntry:x|GPMM.Confidence:0.")
    (marker,) = result.segmentation.markers
    assert marker.name == "Iso" and marker.points == pytest.approx(markers[0].points)


def test_the_order_in_which_voxels_are_stored_has_no_effect():
    scan = sitk.PermuteAxes(phantoms.scan(GRID)[::-1], [1, 0])
    image, labels = atlas()
    result = gpmm.segment(scan, [(image[:, ::-1], labels)], refine=False, **STORED)
    assert result.labels().GetDirection() == scan.GetDirection() and overlap(result, "Node") == 1


def test_a_large_region_is_decided_on_fewer_samples(monkeypatch):
    monkeypatch.setattr(regions, "MAX_SAMPLES", 400)
    assert overlap(gpmm.segment(phantoms.scan(GRID), [atlas()], refine=False, **STORED), "Liver") > 0.92


def test_the_atlases_most_like_the_scan_are_picked():
    def stranger(seed):
        return phantoms.scan(GRID, values=lambda points: phantoms.body(points, seed)), atlas(shift(8, 0))[1]

    result = gpmm.segment(phantoms.scan(GRID), [stranger(1), atlas(shift(4, -3)), stranger(2)], best=1)
    assert [outcome.status for outcome in result.atlases] == ["not picked", "used", "not picked"]
    assert overlap(result, "Liver") > 0.95


def test_a_failed_atlas_is_named_and_left_out():
    noise = GRID.image(np.random.default_rng(0).normal(size=GRID.shape))
    failing = gpmm.Atlas(noise, atlas(shift(20, 0))[1], name="noisy")
    with pytest.warns(GPMMWarning, match="Atlas noisy is left out: The images do not match"):
        result = gpmm.segment(phantoms.scan(GRID), [failing, atlas()])
    assert [outcome.status for outcome in result.atlases] == ["failed", "used"] and overlap(result, "Node") > 0.95
    with pytest.raises(RegistrationError, match=r"No atlas could be fitted \(noisy\).*or crop the scan"):
        gpmm.segment(phantoms.scan(GRID), [failing])


def saved(folder, image_name, labels_name):
    for name in (image_name, labels_name):
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
    image, labels = atlas()
    io.write_image(image, folder / image_name)
    io.write_segmentation(labels, folder / labels_name)
    return folder / image_name, folder / labels_name


def test_no_more_voxels_are_held_as_the_atlases_go_by(tmp_path):
    files, held = saved(tmp_path, "a.nrrd", "a.seg.nrrd"), {}

    def count_volumes(_fraction, stage):
        if stage in ("Picking atlases", "Fusing the labels"):
            held.setdefault(stage, []).append(sum(type(item) in (sitk.Image, Scan) for item in gc.get_objects()))

    gpmm.segment(files[0], [files] * 4, best=3, progress=count_volumes, **STORED)
    assert [len(counts) for counts in held.values()] == [4, 3]
    assert all(max(counts[2:]) <= counts[1] for counts in held.values())


@pytest.mark.parametrize(
    "names",
    [
        ("{}.nrrd", "{}.seg.nrrd"),
        ("pt_{}_ct.nii.gz", "PT_{}_Labels.NII.GZ"),
        ("imagesTr/liver_{}_0000.nii.gz", "labelsTr/liver_{}.nii.gz"),
        ("img000{}.mha", "label000{}.mha"),
        ("{}/ct.nrrd", "{}/segmentation.nrrd"),
    ],
)
def test_a_folder_pairs_its_files_by_name(tmp_path, names):
    pairs = [saved(tmp_path, *(name.format(number) for name in names)) for number in (2, 10)]
    (tmp_path / "dataset.json").write_text("{}")
    assert [(entry.image, entry.labels) for entry in as_atlases(tmp_path)] == pairs


def test_a_folder_names_what_it_cannot_pair(tmp_path):
    saved(tmp_path, "a.nrrd", "a.seg.nrrd")
    io.write_image(atlas()[0], tmp_path / "b.nrrd")
    with pytest.warns(GPMMWarning, match="no atlases: b.nrrd"):
        assert len(as_atlases(tmp_path)) == 1
    io.write_segmentation(atlas()[1], tmp_path / "c.seg.nrrd")
    with pytest.raises(InputError, match=r"c\.seg\.nrrd"):
        as_atlases(tmp_path)


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    (tmp_path / "t.csv").write_text("Our atlases;;\nName;Labels;Image\n;;\nfirst;sub\\a.seg.nrrd;a.nrrd\n", "utf-8-sig")
    (entry,) = as_atlases(tmp_path / "t.csv")
    assert (entry.name, entry.image, entry.labels) == ("first", tmp_path / "a.nrrd", tmp_path / "sub/a.seg.nrrd")


def test_an_atlas_s_labels_and_landmarks_come_in_either_order():
    for words in (("a.nrrd", "a.seg.nrrd", "a.fcsv"), ("a.nrrd", "a.fcsv", "a.seg.nrrd")):
        (entry,) = as_atlases([words])
        assert (entry.labels, entry.landmarks) == ("a.seg.nrrd", "a.fcsv")


def test_bad_input_is_refused():
    image, labels = atlas()
    volume = phantoms.cube(voxel=10)
    for atlases, options, message in [
        ([], {}, "no atlases"),
        ([image], {}, "needs an image and then"),
        ([(labels.labels(), image)], {}, "Give the image first"),
        ([(image, labels), (0 * image, labels)], {}, "atlas 2 image is constant"),
        ([(image, 0 * labels.labels())], {}, "is empty"),
        ([(phantoms.scan(volume), phantoms.ball(volume, (0, 0, 0), 20))], {}, "is 3D"),
        ([(image, labels)], {"best": 0}, "whole number"),
        ([(image, labels)], {"moving_mask": image}, "no option moving_mask"),
    ]:
        with pytest.raises(InputError, match=message):
            gpmm.segment(image, atlases, **options)


def test_the_command_writes_all_outputs_and_spares_its_inputs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, "atlases/Smith.nrrd", "atlases/Smith.seg.nrrd")
    io.write_landmarks(POINTS, "atlases/Smith.mrk.json")
    io.write_image(phantoms.scan(GRID, shift(3, 2)), "new.nrrd")
    words = ["segment", "new.nrrd", "--atlases", "atlases", "--quiet", "--output"]
    assert main([*words, "out.seg.nrrd", "--landmarks", "out.csv", "--report", "out.json"]) == 0
    written, report = io.read_segmentation("out.seg.nrrd"), (tmp_path / "out.json").read_text()
    assert dice(written.mask("Liver"), phantoms.ball(GRID, *DISCS["Liver"], shift(3, 2))) > 0.95
    assert io.read_landmarks("out.csv").in_dimension(2).points == pytest.approx(POINTS - (3, 2), abs=0.3)
    assert f"{json.loads(report)['segments'][0]['confidence']:.2f}" in capsys.readouterr().out and "Smith" not in report
    assert main([*words, "atlases/Smith.seg.nrrd"]) == 2 and "would overwrite" in capsys.readouterr().err
    assert main([*words, "out.dcm"]) == 2
    assert main(["segment", "new.nrrd", "--atlas", "atlases/Smith.nrrd", "atlases/Smith.mrk.json", "-o", "o.nrrd"]) == 2
    assert "only landmarks" in capsys.readouterr().err


def test_from_a_folder_of_dicom_atlases_to_an_rtstruct(tmp_path, capsys):
    (tmp_path / "atlases/a").mkdir(parents=True)
    treatments.series(tmp_path / "atlases/a/ct", "Plan")
    treatments.structures(tmp_path / "atlases/a/RS.dcm", "Plan", {"PTV": treatments.sphere((0, 0, 2), 17)})
    day = treatments.series(tmp_path / "day", "Day", phantoms.scan(treatments.GRID, shift(4, 0, 0)))
    assert main(["segment", str(day), "--atlases", str(tmp_path / "atlases"), "-o", str(tmp_path / "out.png")]) == 2
    assert "holds no volume" in capsys.readouterr().err
    words = ["segment", day, "--atlases", tmp_path / "atlases", "-o", tmp_path / "out.dcm", "--subjects", "same"]
    with warnings.catch_warnings(action="error", category=GPMMWarning):
        assert main(list(map(str, words))) == 0
    written = io.read_segmentation(tmp_path / "out.dcm", io.read_image(day))
    assert written.segments[0].colour == (1, 0, 0)
    assert dice(written.mask("PTV"), phantoms.ball(written.grid, (-4, 0, 2), 17)) > 0.9
