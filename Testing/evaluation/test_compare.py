import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import SimpleITK as sitk
from deformations import oblique_grid, random_spline, texture

import gpmm
from gpmm.cli.main import main
from gpmm.evaluation.elastix import presets
from gpmm.evaluation.elastix.parameters import parameters
from gpmm.geometry.landmarks import Landmarks
from gpmm.transforms import map_points, to_itk, warp_image

needs_elastix = pytest.mark.skipif(not shutil.which("elastix"), reason="elastix is not on PATH")
GRID = oblique_grid((90, 100))
TRUTH = to_itk(np.array([[1, 0, 2.0], [0, 1, -1], [0, 0, 1]]), random_spline(GRID, 20, 0.1))
POINTS = GRID.pad(-20).crop(slice(None, None, 15), slice(None, None, 15)).points()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(presets, "REQUIRED", presets.REQUIRED | parameters(MaximumNumberOfIterations=50))
    folder = tmp_path / "Doe; $(x) 骨"
    folder.mkdir()
    monkeypatch.chdir(folder)
    moving = texture(GRID.pad(10))
    sitk.WriteImage(moving, "m.nrrd")
    sitk.WriteImage(warp_image(moving, TRUTH, GRID), "f.nrrd")
    for name, points in (("f", POINTS), ("m", map_points(TRUTH, POINTS))):
        gpmm.io.write_landmarks(Landmarks.of(points), f"{name}.csv")
    return folder


@needs_elastix
def test_the_command_writes_a_page_and_one_row_for_each_method(folder):
    images = [str(folder / name) for name in ("f.nrrd", "m.nrrd")]
    assert (
        main(["compare", *images, "--check-landmarks", "f.csv", "m.csv", "--report", "r.html", "--table", "t.csv"]) == 0
    )
    rows = list(csv.DictReader((folder / "t.csv").open()))
    assert [row["method"] for row in rows] == ["GPMM", "Elastix"]
    page = (folder / "r.html").read_text("utf-8")
    for row in rows:
        assert float(row["landmark_error_mm"]) < float(row["landmark_error_before_mm"]) / 3
        assert float(row["seconds"]) > 0 and int(row["parameters"]) > 100 and row["folds"] == "0"
        assert 0.01 < float(row["inverse_consistency_mm"]) < 1, "from a second registration, not from an inversion"
        assert f"{float(row['landmark_error_mm']):.2f} mm with {row['method']}" in page
    assert "started from its own alignment" in page and "(MaximumNumberOfIterations 50)" in page and "Doe;" not in page


@needs_elastix
def test_both_methods_get_the_same_landmarks_mask_and_start(folder):
    mask = GRID.image(np.pad(np.ones((70, 80), np.uint8), 10))
    options = {"fixed_landmarks": "f.csv", "moving_landmarks": "m.csv", "fixed_mask": mask, "elastix_start": "gpmm"}
    findings = gpmm.compare("f.nrrd", "m.nrrd", check_landmarks=("f.csv", "m.csv"), **options)
    ours, theirs = findings.methods
    assert "CorrespondingPoints" in theirs.settings["stage_1"] and theirs.settings["masks"] == "fixed"
    assert theirs.seconds > ours.settings["alignment_seconds"] and "counts for both" in findings.conditions[0]
    assert [row["landmark_error_mm"] for row in findings.rows()] == [None, None]
    assert findings.conclusions()[0].startswith("Accuracy is unknown")
    json.dumps(findings.summary(), allow_nan=False)


def test_one_registration_is_assessed_with_its_settings(folder):
    result = gpmm.register("f.nrrd", "m.nrrd")
    findings = gpmm.assess(result, check_landmarks=("f.csv", "m.csv"))
    errors = np.linalg.norm(result.to_moving(POINTS) - map_points(TRUTH, POINTS), axis=1)
    assert findings.after.landmark_error == pytest.approx(errors.mean(), abs=1e-5)
    findings.save("r.html")
    assert f"{result.summary()['detail_mm']:.6g}" in (folder / "r.html").read_text("utf-8")


def test_a_missing_elastix_is_named_before_any_work(folder, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    assert main(["compare", "f.nrrd", "m.nrrd", "--report", "r.html"]) == 2
    assert capsys.readouterr().err.startswith("gpmm: error: Elastix was not found. Install")
    assert not (folder / "r.html").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_termination_leaves_no_scans_and_no_process(folder, tmp_path, number):
    temporary, record, program = tmp_path / "temporary", tmp_path / "pid", tmp_path / "elastix"
    temporary.mkdir()
    levels = " ".join(f"IterationInfo.{level}" for level in range(9))  # These make the command report its progress.
    program.write_text(f"#!/bin/sh\necho $$ > '{record}'\ntouch {levels}\nexec sleep 60\n")
    program.chmod(0o755)
    command = [sys.executable, "-m", "gpmm", "compare", "f.nrrd", "m.nrrd", "--elastix", program, "--table", "t.csv"]
    (folder / "t.csv").write_text("old")
    before = {*folder.iterdir(), record}
    heed = partial(signal.signal, number, signal.SIG_DFL)  # A shell's background jobs ignore Ctrl-C.
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, env=environment, preexec_fn=heed, stderr=subprocess.PIPE, text=True) as process:
        assert any("Elastix" in line and record.exists() for line in process.stderr)
        assert list(temporary.glob("*/*.mha"))
        process.send_signal(number)
        process.communicate()
    assert process.returncode == 128 + number and not list(temporary.iterdir())
    assert {*folder.iterdir(), record} == before and (folder / "t.csv").read_text() == "old"
    with pytest.raises(ProcessLookupError):
        os.kill(int(record.read_text()), 0)


def test_register_writes_the_page_or_the_numbers(folder, capsys):
    checks = ["--check-landmarks", "f.csv", "m.csv"]
    assert main(["register", "f.nrrd", "m.nrrd", "--report", "r.HTML"]) == 0
    assert "Accuracy is unknown" in (folder / "r.HTML").read_text("utf-8")
    assert main(["register", "f.nrrd", "m.nrrd", "--report", "plain.json", "--jacobian", "j.nrrd"]) == 0
    assert main(["register", "f.nrrd", "m.nrrd", "--report", "scored.json", *checks]) == 0
    plain, scored = (json.loads((folder / f"{name}.json").read_text()) for name in ("plain", "scored"))
    smallest = sitk.GetArrayFromImage(sitk.ReadImage("j.nrrd")).min()
    assert plain["jacobian_min"] == scored["jacobian_min"] == smallest and plain["folds"] == 0
    assert f"{scored['landmark_error_mm']:.2f} mm after" in capsys.readouterr().out
    assert main(["register", "f.nrrd", "m.nrrd", *checks[:2], "m.json", "--report", "m.json"]) == 2
    assert "overwrite" in capsys.readouterr().err


def test_register_writes_the_uncertainty_and_suggested_landmarks(folder):
    words = ["register", "f.nrrd", "m.nrrd", "--uncertainty", "u.nrrd", "--suggest", "s.csv", "--report", "r.html"]
    assert main([*words, "--alignment-only"]) == 2 and not list(folder.glob("[usr].*"))
    assert main(words) == 0
    result = gpmm.register("f.nrrd", "m.nrrd")
    np.testing.assert_array_equal(*map(sitk.GetArrayFromImage, (sitk.ReadImage("u.nrrd"), result.uncertainty())))
    np.testing.assert_allclose(gpmm.io.read_landmarks("s.csv").points, result.suggest_landmarks(5).points, atol=1e-4)
    assert 'alt="Uncertainty: GPMM' in (folder / "r.html").read_text("utf-8")
