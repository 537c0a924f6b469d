"""The files that `gpmm analyze` reads and writes."""

import json
import subprocess
import sys
from base64 import b64decode
from io import BytesIO
from xml.etree import ElementTree

import numpy as np
import pytest
from bones import bone
from cohorts import PHASES, contrast_passage
from PIL import Image

import gpmm
from gpmm import io
from gpmm.analysis.figures import shape_figure
from gpmm.cli.main import main
from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.specimens import Specimens
from gpmm.io.specimens import read_specimens
from gpmm.io.specimens.outlines import read_outlines

TRIANGLE = [[1.5, 2], [3, 4], [5, 7]]


def written(path, text):
    path.write_text(text, encoding="utf-8")
    return path


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    rows = (rng.normal(0, 9, 8) + rng.normal(size=(12, 8))).round(3)
    lines = [f"=<b>{k},{k * k},{','.join(map(str, row))}" for k, row in enumerate(rows)]
    return written(tmp_path / "cohort.csv", "\n".join(["id,age,x1,y1,x2,y2,x3,y3,x4,y4", *lines]))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,x1,y1,x2,y2,x3,y3\nk,1.5,2,3,4,5,7\n"),
        ("a.csv", "Skulls\n\nID;X 1;X 2;X 3;Y 1;Y 2;Y 3;age\nk;1,5;3;5;2;4;7;9\n;;;\n"),
        ("a.txt", "name\tnose_x\tnose_y\tLM2x\tLM2y\tear.X (mm)\tear.Y (mm)\nk\t1.5\t2\t3\t4\t5\t7\n"),
        ("a.TPS", "lm=3\r\n3,0 4,0\r\n6 8\r\n\r\n10\t14\r\nIMAGE=C:\\scans\\k.jpg\r\nID=0\r\nSCALE=0,5\r\n"),
    ],
)
def test_files_as_people_save_them(tmp_path, name, text):
    found = read_specimens(written(tmp_path / name, text))
    assert found.points.tolist() == [TRIANGLE] and found.names == ("k",)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "x1,y1,x2,y2,x3\n1,2,3,4,5\n", "landmark 3 needs exactly one y"),
        ("a.csv", "x1,y1,x2,y2\n1,2,3,\n", "line 2: landmark 2 lacks a coordinate"),
        ("a.csv", "id,x1,y1,x2,y2\na,1,2,3,4\nMean,1,2,3,4\n", "summary"),
        ("a.csv", "a,b\n1,2\n", "no header like"),
        ("a.tps", "LM=3\n1 2\n3 4\nID=a\n", "line 4: 2 numbers"),
        ("a.tps", "LM=1\n1 2\n3 4\n", "line 3"),
        ("a.tps", "LM=2\n1 2\n", "ends within"),
    ],
)
def test_bad_files_are_named(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read_specimens(written(tmp_path / name, text))


def test_tps_has_missing_points_curves_and_scales(tmp_path):
    path = written(tmp_path / "a.tps", "LM=2\n-1 -1\n1 2\nSCALE=2\nLM=2\nNA NA\n3 4\n")
    found = read_specimens(path)
    assert np.isnan(found.points[:, 0]).all() and found.points[0, 1].tolist() == [2, 4] and not found.one_unit
    assert read_outlines(written(path, "LM=0\nOUTLINES=1\nPOINTS=3\n1.5 2\n3 4\n5 7\n"))[1][0].tolist() == TRIANGLE


def test_markups_are_matched_by_label_and_joined_to_covariates(tmp_path):
    points = np.random.default_rng(0).normal(size=(3, 3))
    for name, rows in {"s10_left.mrk.json": [0, 2], "s2.fcsv": [2, 0, 1], "s1.mrk.json": [0, 1, 2]}.items():
        io.write_landmarks(Landmarks(points[rows], tuple("abc"[row] for row in rows)), tmp_path / name)
    found = read_specimens(tmp_path, covariates=written(tmp_path / "who.csv", "age,id\n7,S10\n5,s1\n6,s2\n"))
    assert found.covariates["age"].tolist() == [5, 6, 7] and np.isnan(found.points[2, 1]).all()
    assert found.points[1] == pytest.approx(points) and found.points[2, 2] == pytest.approx(points[2])


def test_pca_needs_no_extra_and_other_methods_name_theirs(table, tmp_path):
    def run(*words):
        script = "import sys; sys.modules.update(sklearn=None, pywt=None); from gpmm.cli.main import main; exit(main())"
        return subprocess.run([sys.executable, "-c", script, "analyze", *words], capture_output=True, text=True)

    assert run("pca", table, "--report", tmp_path / "R.json").returncode == 0
    assert sum(json.loads((tmp_path / "R.json").read_text())["explained_variance_ratio"]) == pytest.approx(1)
    assert "pip install scikit-learn" in run("pls", table).stderr


@pytest.mark.parametrize(
    "words", ["procrustes --l1", "pca", "cca", "two-block-pls --on age", "mdl --closed --marks 16"]
)
def test_a_folder_gets_sound_files_in_which_text_stays_text(table, tmp_path, words):
    method, *options = words.split()
    assert main(["analyze", method, str(table), *options, "--output", str(out := tmp_path / "out")]) == 0
    assert [ElementTree.parse(path) for path in out.glob("*.svg")]
    assert "<b>" not in (out / "report.html").read_text()
    assert all("\n=" not in path.read_text() for path in out.glob("*.csv"))


def test_a_failure_leaves_nothing_and_inputs_are_safe(table, tmp_path):
    assert main(["analyze", "pls", str(table), "--on", "height", "-o", str(tmp_path / "out")]) == 2
    scores = table.rename(tmp_path / "scores.csv")
    assert main(["analyze", "pca", str(scores), "-o", str(tmp_path)]) == 2
    assert list(tmp_path.iterdir()) == [scores] and read_specimens(scores).points.shape == (12, 4, 2)


def test_new_images_get_their_landmarks(tmp_path):
    pytest.importorskip("pywt")
    specimens, images = contrast_passage(9, 1, phases=PHASES[2:3])
    (known := tmp_path / "known").mkdir()
    for k in range(8):
        io.write_image(images[k], known / f"{k}.nrrd")
        io.write_landmarks(specimens.points[k], known / f"{k}.mrk.json")
    io.write_image(images[8], new := tmp_path / "new.nrrd")
    for words in (["appearance", "--search", new], ["wavelet", "--ratios", "2"], ["wedgelet", "--ratios", "5"]):
        assert main(["analyze", words[0], str(known), *map(str, words[1:]), "-o", str(tmp_path / words[0])]) == 0
    found = io.read_landmarks(tmp_path / "appearance/found/new.mrk.json").points[:, :2]
    assert np.linalg.norm(found - specimens.points[8], axis=1).mean() < 1


def test_groups_reach_the_notes_and_scores_and_all_means_every_number(tmp_path):
    rng = np.random.default_rng(0)
    shapes = rng.normal(0, 9, (5, 2)) + rng.normal(size=(12, 5, 2))
    sex, covariates = np.repeat(["f", "m"], 6), {"id": np.arange(12), "a": rng.random(12), "b": rng.random(12)}
    specimens = Specimens.of(shapes, sex=sex, **covariates)
    assert list(gpmm.analyze("pca", specimens, group="sex").tables["Scores"]["group"]) == list(sex)
    distance = np.linalg.norm(shapes[:6].mean(0) - shapes[6:].mean(0))
    assert f"f to m {distance:.4g}" in str(gpmm.analyze("procrustes", specimens, group="sex", align="none"))
    assert gpmm.analyze("two-block-pls", specimens, on="all").tables["Covariate weights"]["covariate"] == ["a", "b"]


def test_a_cohorts_folder_gives_its_fitted_shapes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    for k in range(3):
        io.write_surface(bone(k, 200), f"in/b{k}.ply")
    assert main(["cohort", "in", "--reference", "in/b0.ply", "--output", "out", "--workers", "1"]) == 0
    assert gpmm.analyze("pca", "out").tables["Scores"]["specimen"] == ("b0", "b1", "b2")


@pytest.mark.parametrize("name", ["scores.csv", "mean.mrk.json"])
def test_a_result_that_was_edited_is_never_replaced(table, tmp_path, capsys, name):
    folder = tmp_path / "out"
    command = ["analyze", "pca", str(table), "-o", str(folder)]
    assert main(command) == 0
    assert main([*command, "--align", "rigid"]) == 0  # Results that nobody touched are replaced.
    with (folder / name).open("a") as stream:
        stream.write("checked on Monday")
    before = {file: file.read_bytes() for file in folder.iterdir()}

    assert main(command) == 2
    assert name in capsys.readouterr().err
    with pytest.raises(InputError, match=name):
        gpmm.analyze("pca", table).save(folder=folder)
    assert {file: file.read_bytes() for file in folder.iterdir()} == before

    (folder / name).rename(folder / f"my_{name}")
    assert main(command) == 0
    assert (folder / f"my_{name}").read_text().endswith("Monday")


def test_a_folder_of_a_version_that_kept_no_record_is_used_again_and_loses_nothing(table, tmp_path):
    command = ["analyze", "pca", str(table), "-o", str(tmp_path / "out")]
    assert main(command) == 0
    (tmp_path / "out/.gpmm-results.json").unlink()
    written(tmp_path / "out/scores.csv", "checked on Monday")
    assert main(command) == 0
    assert (tmp_path / "out/earlier/scores.csv").read_text() == "checked on Monday"
    assert "Monday" not in (tmp_path / "out/scores.csv").read_text()


def test_a_file_that_only_has_a_results_name_is_kept(table, tmp_path):
    (folder := tmp_path / "out").mkdir()
    notes = written(folder / "scores.csv", "rater,score\nA,3\n")
    assert main(["analyze", "pca", str(table), "-o", str(folder)]) == 2
    assert list(folder.iterdir()) == [notes] and notes.read_text() == "rater,score\nA,3\n"


def test_a_notebook_shows_the_findings_and_every_figure(table):
    result = gpmm.analyze("pca", table)
    html = result._repr_html_()
    assert result.notes[1] in html and html.count("<img") == len(result.figures) == 3
    assert "=<b>" not in html


def test_a_regression_counts_the_subjects_it_used_and_says_when_it_predicts_nothing():
    pytest.importorskip("sklearn")
    rng = np.random.default_rng(1)
    luck = np.append(rng.normal(size=10), [np.nan, np.nan])
    specimens = Specimens.of(rng.normal(0, 9, (30, 2)) + rng.normal(size=(12, 30, 2)), luck=luck)
    with pytest.warns(gpmm.GPMMWarning, match="a covariate is unknown"):
        result = gpmm.analyze("pls", specimens, on="luck")
    assert result.results["subjects"] == 10
    assert "shape predicts luck no better than the mean" in str(result)


def test_a_meshs_modes_are_coloured_where_it_moves():
    sphere = bone(0, 200)
    bulge = np.outer(sphere.points[:, 2] > 30, [0, 0, 8])
    figure = shape_figure({"": [sphere.points, sphere.points + bulge]}, ["", ""], sphere.points, sphere)
    urls = [image.get("href") for image in ElementTree.fromstring(figure).iterfind(".//{*}image")]
    mean, moved, _ = (np.asarray(Image.open(BytesIO(b64decode(url.split(",")[1]))), int) for url in urls)
    assert not np.ptp(mean, axis=2).any()
    red_rows, _ = np.nonzero(moved[..., 0] > moved[..., 2] + 40)
    assert 0 < red_rows.max() < len(moved) / 2 and ">8<" in figure
