import base64
import csv
import io
import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import SimpleITK as sitk
from deformations import oblique_grid, random_transform, texture
from PIL import Image

import gpmm
from gpmm.cli.main import main
from gpmm.evaluation.report.figures import Figures
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.segmentation import Segment, Segmentation
from gpmm.pictures import colours
from gpmm.transforms import map_points, to_itk, warp

GRID = oblique_grid((20, 31, 24), 2, mirrored=True)
POINTS = GRID.pad(-5).corners()
HOSTILE = '<script>alert(1)</script>"><img src=x>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.pictures, self.links, self.text = set(), {}, [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self.links += [attributes[name] for name in ("src", "href") if name in attributes]
        if tag == "img":
            self.pictures[attributes["alt"]] = Image.open(io.BytesIO(base64.b64decode(attributes["src"].split(",")[1])))

    def handle_data(self, data):
        self.text += data + " "


def shift(x):
    return sitk.TranslationTransform(3, [x, 0, 0])


@pytest.fixture
def files(tmp_path):
    folder = tmp_path / "Jörg 骨" / "Doe Jane"
    folder.mkdir(parents=True)
    fixed, transform = texture(GRID), random_transform(GRID)
    fixed.SetMetaData("0010|0010", "Doe^Jane")
    segments = Segmentation((fixed > 150,), (Segment(HOSTILE, 1, (1, 0, 0)),))
    landmarks = Landmarks(POINTS, (*(f"Doe Jane-{k}" for k in range(7)), HOSTILE))
    for side, carry in (("f", lambda data: data), ("m", lambda data: warp(data, transform, GRID, inverse=True))):
        sitk.WriteImage(carry(fixed), folder / f"{side}.nrrd")
        gpmm.io.write_segmentation(carry(segments), folder / f"{side}.seg.nrrd")
        gpmm.io.write_landmarks(carry(landmarks), folder / f"{side}.mrk.json")
    sitk.WriteTransform(transform, folder / "t.h5")
    return folder


def evaluate(folder, *words):
    words = ["f.nrrd", "m.nrrd", "--transform", "t.h5", *words]
    return main(["evaluate", *(word if word.startswith("-") else str(folder / word) for word in words)])


CHECKS = ["--check-landmarks", "f.mrk.json", "m.mrk.json", "--check-segments", "f.seg.nrrd", "m.seg.nrrd"]


def test_the_page_is_self_contained_anonymous_and_keeps_text_as_text(files, capsys):
    assert evaluate(files, *CHECKS, "--report", "r.html", "--table", "t.csv") == 0
    page = Page(files / "r.html")
    assert all(link.startswith(("data:image/", "#")) for link in page.links) and "script" not in page.tags
    assert page.text.count(HOSTILE) == 5
    assert not re.search("Doe|Jörg|nrrd", page.text)
    titles = {name.split(":")[0] for name in page.pictures}
    maps = {"Images", "Overlay", "Checkerboard", "Difference", "Contours", "Deformed grid", "Jacobian"}
    assert titles == maps | {"Place 1", "Place 2", "Place 3"}
    (row,) = csv.DictReader((files / "t.csv").open())
    assert float(row["landmark_error_mm"]) < 1e-4 < float(row["landmark_error_before_mm"]) and float(row["dice"]) > 0.9
    assert "0.00 mm after" in capsys.readouterr().out


def test_scores_on_fitted_data_are_labelled_and_prove_nothing(files):
    fitted = [word.replace("check", "fit") for word in CHECKS]
    for words in (fitted, CHECKS + fitted):
        assert evaluate(files, *words, "--report", "r.json") == 0
        report = json.loads((files / "r.json").read_text())
        (method,) = report["methods"]
        assert method["landmark_error_mm"] is None and method["dice"] is None and method["fitted_dice"] > 0.9
        assert [score["used_in_fit"] for score in method["landmarks"] + method["segments"]] == [True] * 9
        assert report["conclusions"][0].startswith("Accuracy is unknown")


def test_bad_input_writes_nothing(files, capsys):
    before = set(files.iterdir())
    assert evaluate(files, "--check-landmarks", "f.mrk.json", "absent.csv", "--report", "r.html") == 2
    assert "absent.csv" in capsys.readouterr().err
    assert evaluate(files, *CHECKS, "--report", "f.mrk.json") == 2
    assert "overwrite" in capsys.readouterr().err and set(files.iterdir()) == before
    with pytest.raises(gpmm.InputError, match="as a pair"):
        gpmm.evaluate(texture(GRID), texture(GRID), shift(0), check_landmarks="f.csv")


@pytest.mark.parametrize(
    ("offsets", "landmarks", "verdict"),
    [
        ((2, 1), True, "A is more accurate"),
        ((0, 2), True, "B is more accurate"),
        ((1, 3), True, "cannot tell"),
        ((2, 1), False, "Accuracy is unknown"),
    ],
)
def test_a_winner_needs_evidence(offsets, landmarks, verdict):
    check = (POINTS, map_points(shift(2), POINTS)) if landmarks else None
    a, b = (gpmm.evaluate(texture(GRID), texture(GRID), shift(x), check_landmarks=check) for x in offsets)
    both = replace(a, methods=(replace(a.methods[0], name="A"), replace(b.methods[0], name="B")))
    (conclusion,) = both.conclusions()
    assert verdict in conclusion


def test_folds_and_a_worse_fit_are_warned_of():
    transform = random_transform(GRID, slope=3)
    found = gpmm.evaluate(texture(GRID), texture(GRID), transform, check_landmarks=(POINTS, POINTS)).warnings()
    assert "folds space" in found[0] and "further apart" in found[1]


@pytest.mark.parametrize("shape", [(40, 50), (1, 40, 50), (3, 40, 200)])
def test_pages_of_flat_images_that_do_not_overlap(shape, tmp_path):
    d = len(shape)
    fixed = texture(Grid(shape, np.zeros(d), np.eye(d)[:, ::-1]))
    moving = 1000 - 3 * fixed
    moving.SetOrigin([500] * d)
    gpmm.evaluate(fixed, moving, sitk.TranslationTransform(d, [500] * d)).save(tmp_path / "r.html")
    text = Page(tmp_path / "r.html").text
    assert "Accuracy is unknown" in text and "Before, centred" in text and "different intensity scales" in text


def test_maps_show_the_colours_of_their_scales():
    transform = sitk.Similarity3DTransform(2 ** (1 / 3), [0, 0, 1], 0, [0, 0, 0], GRID.centre.tolist())
    findings = gpmm.evaluate(texture(GRID), texture(GRID), transform)
    method = replace(findings.methods[0], uncertainty=lambda grid: grid.image(np.full(grid.shape, 2.0)))
    figures = Figures(replace(findings, methods=(method,)))
    for figure, value in ((figures.jacobian(), 2), (figures.uncertainty()[0], 2)):
        (scale,) = figure.bars
        labels = np.array([float(label.split()[0]) for label in scale.labels])
        place = np.interp(value, labels, np.linspace(0, 1, len(labels)))
        shown = figure.rows["Result"][0][figures.in_both["Result"][0] & ~figures.edges[0]]
        assert len(shown) > 1000
        np.testing.assert_allclose(shown - colours.colour_map(np.array([place]), scale.colours), 0, atol=0.01)


def whole_and_blanked():
    """A ball round (59, 59, 59), and the same with nothing below z = 49 mm."""
    grid = Grid((60, 60, 60), np.zeros(3), 2 * np.eye(3)[:, ::-1])
    body = np.linalg.norm(grid.points() - grid.centre, axis=1).reshape(grid.shape) < 50
    whole = np.where(body, 8 * sitk.GetArrayFromImage(texture(grid)) - 600, -1000).astype(np.float32)
    blanked = np.where(np.arange(60)[:, None, None] < 25, -1000, whole).astype(np.float32)
    return grid, grid.image(whole), grid.image(blanked)


def test_segments_are_scored_and_shown_where_the_fixed_scan_holds_data():
    grid, whole, blanked = whole_and_blanked()
    x, y, z = grid.points().T.reshape(3, *grid.shape)
    # Two rods that differ only where the fixed scan is blank, which is most of their length.
    rods = [(np.hypot(x - 59, y - 59) < np.where(z < 46, radius, 10)) & (z > 12) & (z < 62) for radius in (10, 20)]
    segments = [grid.image(rod.astype(np.uint8)) for rod in rods]
    report = gpmm.evaluate(blanked, whole, shift(0), check_segments=segments)
    assert (report.after.dice, report.after.segments[0].surface_mean_mm) == (1, 0)
    assert report.after.structures[0].share_in_both_scans == pytest.approx(6 / 24, abs=0.05)
    assert "only a part of these segments in both scans: 1 (2" in report.warnings()[-1]
    assert Figures(report).grids[0].centre[2] > 49
    assert gpmm.evaluate(whole, whole, shift(0), check_segments=segments).after.dice < 0.6


def test_anatomy_that_one_scan_lacks_shows_as_no_data():
    _, whole, blanked = whole_and_blanked()
    figures = Figures(gpmm.evaluate(whole, blanked, shift(0)))
    height = figures.grids[1].points()[:, 2].reshape(figures.views[1].shape)
    for figure in (figures.difference(), figures.jacobian()):
        shown = figure.rows["Result"][1]
        no_data = np.isclose(shown, colours.grey(np.array([np.nan]))).all(-1)
        inside = np.isfinite(figures.fixed[1]) & ~figures.edges[1]
        assert no_data[inside & (height < 46)].all() and not no_data[inside & (height > 60)].any()


def test_a_mirroring_pose_leaves_the_grid_straight():
    pose = np.diag([-1.0, 1, 1, 1])
    pose[0, 3] = 2 * GRID.centre[0]
    image = texture(GRID)
    plain, mirrored = (Figures(gpmm.evaluate(image, image, to_itk(p))).deformed_grid() for p in (np.eye(4), pose))
    lines = [figure.rows["Result"][0] @ [1, 0, -1] > 0.3 for figure in (plain, mirrored)]
    assert lines[0].any() and np.mean(lines[0] != lines[1]) < 0.005
