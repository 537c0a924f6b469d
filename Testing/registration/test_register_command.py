"""`gpmm register`, from files to files."""

import json
import os
import signal
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
import SimpleITK as sitk
from deformations import itk_points
from phantoms import AIR, SLICE, array, ball, bend, cube, inner, scan

from gpmm.cli.main import main

OUTPUTS = {"--transform": "T.h5", "--warped": "W.nrrd", "--inverse": "I.h5", "--report": "R.json"}
GRID = cube(100, 1, 2, np.array([150, 120]))


def home(points):
    return points - GRID.centre


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with an awkward name and the inputs."""
    folder = tmp_path / "Jörg 骨" / "a b"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    sitk.WriteImage(scan(GRID, lambda x: bend(home(x))), "f.nrrd")
    sitk.WriteImage(scan(SLICE), "m.mha")
    sitk.WriteImage(scan(SLICE) * 0, "zero.nrrd")
    sitk.WriteImage(ball(GRID, GRID.centre, 30), "mask.nii.gz")
    points = inner(5, 2)
    for name, own in {"f": points + GRID.centre, "m": bend(points), "ras": -points - GRID.centre}.items():
        np.savetxt(f"{name}.csv", own, delimiter=",")
    (folder / "text.nrrd").write_text("not an image")
    return folder


def error(file):
    points = inner(d=2) * 0.7
    return np.linalg.norm(itk_points(sitk.ReadTransform(file), points + GRID.centre) - bend(points), axis=1).mean()


@pytest.mark.parametrize("chosen", [own for n in range(1, 5) for own in combinations(OUTPUTS, n)], ids="".join)
def test_every_subset_of_outputs(folder, chosen):
    before = set(folder.iterdir())
    outputs = [word for option in chosen for word in (option, str(folder / OUTPUTS[option]))]
    assert main(["register", str(folder / "f.nrrd"), "m.mha", *outputs]) == 0
    assert {file.name for file in set(folder.iterdir()) - before} == {OUTPUTS[option] for option in chosen}


def test_simpleitk_reproduces_the_outputs_and_the_report_names_no_file(folder):
    assert main(["register", "f.nrrd", "m.mha", *(word for pair in OUTPUTS.items() for word in pair)]) == 0
    transform, fixed = sitk.ReadTransform("T.h5"), sitk.ReadImage("f.nrrd")
    theirs = sitk.Resample(sitk.ReadImage("m.mha"), fixed, transform, sitk.sitkLinear, AIR, sitk.sitkFloat32)
    assert error("T.h5") < 0.2 and np.abs(array(sitk.ReadImage("W.nrrd")) - array(theirs)).max() <= 1
    points, text = inner(d=2) + GRID.centre, (folder / "R.json").read_text()
    assert itk_points(sitk.ReadTransform("I.h5"), itk_points(transform, points)) == pytest.approx(points, abs=0.1)
    report = json.loads(text)
    assert report["folds"] == 0 and report["inverse_residual_mm"] < 0.1 and report["detail_mm"] > 0
    assert "nrrd" not in text and "mha" not in text


@pytest.mark.parametrize(
    "words",
    [
        "--fixed-landmarks f.csv --moving-landmarks m.csv --landmark-sd 0.5",
        "--fixed-mask mask.nii.gz --detail 5",
        "--similarity Difference --alignment rigid",
    ],
)
def test_options(folder, words):
    assert main(["register", "f.nrrd", "m.mha", "--transform", "T.h5", *words.split()]) == 0
    assert error("T.h5") < 0.25


def test_a_left_handed_nifti_with_a_slope(folder):
    sitk.WriteImage(scan(SLICE)[::-1, :] * 2, "m.nii")
    with (folder / "m.nii").open("r+b") as file:
        file.seek(112)  # scl_slope
        file.write(np.float32(0.5).tobytes())
    assert main(["register", "f.nrrd", "m.nii", "--transform", "T.h5", "--warped", "W.nrrd"]) == 0
    difference = array(sitk.ReadImage("W.nrrd")) - array(sitk.ReadImage("f.nrrd"))
    assert error("T.h5") < 0.2 and np.abs(difference).mean() < 10


def test_one_of_two_dicom_series_is_picked(folder, capfd):
    (folder / "dicom").mkdir()
    grid, writer = cube(voxel=4), sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for series, image in enumerate([scan(grid), scan(grid, bend)], 1):
        for k in range(image.GetDepth()):
            plane, position = image[:, :, k], image.TransformIndexToPhysicalPoint((0, 0, k))
            tags = {"0008|0060": "CT", "0020|000e": f"1.2.3.{series}", "0020|0011": str(series)}
            tags |= {"0020|0032": "\\".join(map(str, position)), "0020|0037": "1\\0\\0\\0\\1\\0"}
            for key, value in tags.items():
                plane.SetMetaData(key, value)
            writer.SetFileName(f"dicom/{series}-{k}.dcm")
            writer.Execute(plane)
    words = ["register", "dicom", "dicom", "--transform", "T.h5"]
    assert main(words) == 2 and "2 DICOM series" in capfd.readouterr().err
    assert main([*words, "--fixed-series", "2", "--moving-series", "1"]) == 0
    assert np.linalg.norm(itk_points(sitk.ReadTransform("T.h5"), inner()) - bend(inner()), axis=1).mean() < 1


def test_an_alignment_alone_can_start_a_later_fit(folder):
    assert main(["register", "f.nrrd", "m.mha", "--alignment-only", "--transform", "A.tfm", "--report", "R.json"]) == 0
    assert main(["register", "f.nrrd", "m.mha", "--alignment", "A.tfm", "--transform", "T.h5"]) == 0
    assert error("T.h5") < 0.2 < error("A.tfm") < 2


@pytest.mark.parametrize(
    ("words", "file", "cause"),
    [
        ("f.nrrd absent.nrrd", "absent.nrrd", "exist"),
        ("text.nrrd m.mha", "text.nrrd", "read"),
        ("f.nrrd zero.nrrd", "zero.nrrd", "constant"),
        ("f.nrrd zero.nrrd --similarity difference", "zero.nrrd", "constant"),
        ("f.nrrd m.mha --moving-mask zero.nrrd", "zero.nrrd", "empty"),
        ("f.nrrd m.mha --moving-mask mask.nii.gz", "mask.nii.gz", "outside"),
        ("f.nrrd m.mha --fixed-landmarks ras.csv --moving-landmarks m.csv", "ras.csv", "RAS"),
        ("f.nrrd m.mha --fixed-landmarks f.csv", "f.csv", "landmarks"),
        ("f.nrrd m.mha --alignment absent.tfm", "absent.tfm", "exist"),
        ("f.nrrd m.mha --warped f.nrrd", "f.nrrd", "input"),
        ("f.nrrd m.mha --warped W.doc", "W.doc", ".nrrd"),
    ],
)
def test_bad_input_gives_status_2_and_one_message(folder, capfd, words, file, cause):
    before = {file: file.read_bytes() for file in folder.iterdir()}
    assert main(["register", *words.split(), "--transform", "T.h5"]) == 2
    (message,) = [line for line in capfd.readouterr().err.splitlines() if "%" not in line[:5]]
    assert file in message and cause in message and message.count(". ") >= 1
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_a_failed_fit_gives_status_3_and_no_file(folder, capfd):
    assert main(["register", "f.nrrd", "m.mha", "--alignment", "none", "--transform", "T.h5"]) == 3
    assert "do not overlap" in capfd.readouterr().err and not (folder / "T.h5").exists()


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
def test_ctrl_c_during_the_fit_keeps_the_old_file_and_leaves_no_new_one(folder):
    sitk.WriteImage(scan(), "large.mha")
    (folder / "T.h5").write_text("earlier")
    before = set(folder.iterdir())
    words = ["register", "large.mha", "large.mha", "--detail", "2.5", "--transform", "T.h5", "--warped", "W.nrrd"]
    with subprocess.Popen(
        [sys.executable, "-m", "gpmm", *words],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    ) as process:
        next(line for line in process.stderr if "Fitting" in line)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().splitlines()[-1] == "gpmm: interrupted"
    assert process.returncode == 130 and set(folder.iterdir()) == before and (folder / "T.h5").read_text() == "earlier"
