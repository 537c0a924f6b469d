"""What users type, mix up and forget in cohorts. Fits are stood in for wherever only their records matter."""

import csv
import json
import os
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from bones import bone, posed
from phantoms import SLICE, bend, scan

import gpmm
from gpmm import io
from gpmm.cli.main import main
from gpmm.geometry.specimens import Specimens, in_common_unit
from gpmm.workflows.cohort import runners, work
from gpmm.workflows.cohort.cases import find_cases

TABLE = Path("out/cohort.csv")
SHAPES = [posed(bone(seed, 100), seed) for seed in range(8)]


def scaled(surface, factor):
    return surface.moved(factor * surface.points)


@pytest.fixture
def resume(tmp_path, monkeypatch):
    """A function that runs a cohort of the cases 007, b and c. Each is its own fit, and c has a note."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for name, shape in zip(("007", "b", "c"), SHAPES):
        io.write_surface(shape, f"in/{name}.ply")

    def registered(task):
        io.write_surface(io.read_surface(task.path), task.folder.result(task.name))
        if task.name == "c":
            warnings.warn("Look; it is odd.", gpmm.GPMMWarning, stacklevel=1)
        return {"doubts": [], "distance_mm": 0.123456, "mirror": False}

    monkeypatch.setattr(work, "_registered", registered)
    monkeypatch.setattr(runners, "run_locally", lambda tasks, report, workers: [*map(work.run_case, tasks)])
    return lambda: gpmm.cohort("in", "out", reference=SHAPES[0])


def rows():
    return list(csv.reader(TABLE.read_text("utf-8-sig").splitlines(keepends=True)))


def cells(name):
    header = next(row for row in rows() if "status" in row)
    return next(dict(zip(header, row)) for row in rows() if name in row)


def type_in(name, **typed):
    header, *others = rows()
    table = [dict(zip(header, row)) | (typed if row[0] == name else {}) for row in others]
    with TABLE.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, [*dict.fromkeys([*header, *typed])])
        writer.writeheader()
        writer.writerows(table)


@pytest.mark.parametrize("version", [1, 2])
def test_columns_notes_and_cells_outlast_resuming(resume, version):
    resume()
    if version == 1:
        Path("out/written.json").unlink()
        manifest = json.loads(Path("out/cohort.json").read_text())
        del manifest["settings"]
        io.write_json(manifest | {"version": 1}, "out/cohort.json")
    type_in("b", notes="Jörg saw it,\ntwice", Age="41", distance_mm="none")
    type_in("c", notes=f"first {cells('c')['notes']}", status="failed")
    io.write_surface(SHAPES[3], "in/a.ply")
    assert resume().named("failed") == ["c"]
    once = TABLE.read_bytes()
    assert [cells("b")[key] for key in ("notes", "Age", "distance_mm")] == ["Jörg saw it,\ntwice", "41", "none"]
    assert cells("c")["notes"] == "Look; it is odd. Its status was set in this table. first"
    assert cells("a")["status"] == "ok" and resume().resumed == 4 and TABLE.read_bytes() == once


def test_typed_text_outlasts_a_new_scan_a_removed_case_and_an_interruption(resume, monkeypatch):
    resume()
    type_in("b", notes="blurred", status="failed")
    type_in("c", site="Ulm")
    io.write_surface(SHAPES[4], "in/b.ply")
    Path("in/c.ply").unlink()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(runners, "run_locally", lambda *_, **__: sys.exit())
        resume()
    with pytest.raises(gpmm.InputError, match="not finished"):
        gpmm.learn("out")
    type_in("007", site="Rome")
    assert resume().named("ok") == ["007", "b"] and gpmm.learn("out").example_names == ("007", "b")
    assert cells("b")["notes"] == 'blurred Its status was once set to "failed".'
    assert (cells("c")["site"], cells("c")["status"], cells("007")["site"]) == ("Ulm", "", "Rome")


def test_a_table_that_a_german_spreadsheet_saved_keeps_its_title_and_totals(resume):
    resume()
    TABLE.write_text(
        "Meine Studie;;;\n\nAlter;Name;Status;distance_mm;mirror;notes\n"
        '30;c;OK;0,1235;FALSCH;"Look; it is odd."\n# links\n20;7;ok;0,1235;FALSCH;;no heading\n25;mean\n',
        "utf-8",
    )
    assert [row["notes"] for row in resume().rows] == ["", "", "Look; it is odd."]
    table = rows()
    assert table[0] == ["Meine Studie"] and table[2][:7] == ["20", "007", "ok", "0.1235", "False", "", "no heading"]
    assert [row[:2] for row in table[-2:]] == [["'# links", ""], ["25", "mean"]]
    assert gpmm.learn("out").components.count == 3 and resume() and rows() == table


def test_a_mistyped_status_or_a_changed_reference_stops_the_run_and_stays(resume):
    resume()
    type_in("b", status="okay")
    with pytest.raises(gpmm.InputError, match="line 3: the status must be"):
        resume()
    assert cells("b")["status"] == "okay"
    io.write_surface(SHAPES[1], "out/reference.ply")
    with pytest.raises(gpmm.InputError, match=r"reference\.ply was changed"):
        resume()
    assert np.allclose(io.read_surface("out/reference.ply").points, SHAPES[1].points)


def test_an_update_with_a_grown_cohort_counts_each_case_once(resume):
    resume()
    assert main(["learn", "out", "-o", "m.gpmm"]) == 0
    for number in (3, 4):
        io.write_surface(SHAPES[number], f"in/new{number}.ply")
    resume()
    for _ in range(2):
        assert main(["learn", "out", "--update", "m.gpmm", "-o", "m.gpmm"]) == 0
        grown = gpmm.read_model("m.gpmm").kernel
        assert grown.count == 5 and grown.variances[:3] == pytest.approx(gpmm.learn("out").variances[:3], rel=0.01)


@pytest.mark.parametrize("pose", ["none", "rigid", "similarity"])
def test_a_model_without_fingerprints_recognises_its_examples(pose):
    random = np.random.default_rng(0)
    shapes = [bone(seed, 100).points + random.normal(0, 0.3, (100, 3)) for seed in range(9)]
    learned = gpmm.learn(shapes[:6], pose=pose)
    older = gpmm.build(replace(learned.components, fingerprints=None), learned.surface)
    with pytest.warns(gpmm.GPMMWarning, match="count once"):
        assert gpmm.learn(shapes, update=older).components.count == 9
    cut = gpmm.learn(shapes[:6], pose=pose, modes=2)
    with pytest.warns(gpmm.GPMMWarning, match="does not record"):
        gpmm.learn(shapes[6:], update=gpmm.build(replace(cut.components, fingerprints=None), cut.surface))


def test_a_growth_series_is_in_one_unit_and_a_gap_is_not():
    assert in_common_unit([1, 3, 9, 27, 81]).all()
    assert in_common_unit([0.1, 100, 90, 2500, 110]).tolist() == [False, True, True, False, True]
    assert in_common_unit([100, 10]).tolist() == [True, False]


@pytest.mark.parametrize(("place", "factor"), [(0, 0.1), (3, 1 / 25.4), (7, 1000)])
def test_a_shape_in_another_unit_is_named_and_left_out(place, factor):
    others = [*SHAPES[:place], *SHAPES[place + 1 :]]
    mixed = [*others[:place], scaled(SHAPES[place], factor), *others[place:]]
    truth = gpmm.learn(others).variances
    with pytest.warns(gpmm.GPMMWarning, match=f"another unit: Example {place + 1}. They are left out"):
        assert gpmm.learn(mixed).variances[:3] == pytest.approx(truth[:3], rel=1e-4)
    with pytest.warns(gpmm.GPMMWarning, match="another unit"):
        assert gpmm.learn(mixed[place], update=gpmm.learn(others)).components.count == 7
    assert gpmm.learn(mixed, doubtful=True).components.count == 8
    unscaled = gpmm.learn(SHAPES, pose="similarity").variances
    assert gpmm.learn(mixed, pose="similarity").variances[:3] == pytest.approx(unscaled[:3], rel=0.05)

    points = [shape.points for shape in mixed]
    with pytest.warns(gpmm.GPMMWarning, match=f"another unit: {place + 1}. They are left out"):
        variances = gpmm.analyze("pca", points, align="rigid").results["explained_variance"]
        assert gpmm.analyze("two-block-pls", points, on=["log:size"]).results["specimens"] == 7
    assert variances[:3] == pytest.approx(truth[:3], rel=1e-3)
    assert gpmm.analyze("pca", points, align="rigid", all_sizes=True).results["specimens"] == 8
    with pytest.warns(gpmm.GPMMWarning, match="count all the same"):
        assert gpmm.analyze("pca", points).results["specimens"] == 8


def test_a_case_in_centimetres_is_doubtful(tmp_path, monkeypatch):
    monkeypatch.setattr(runners, "run_locally", lambda tasks, report, workers: [*map(work.run_case, tasks)])
    for name, factor in (("cm", 0.1), ("mm", 1)):
        io.write_surface(scaled(bone(1, 300), factor), tmp_path / f"{name}.ply")
    result = gpmm.cohort(tmp_path, tmp_path / "out", reference=bone(count=300), model=gpmm.kernels.Gaussian(50, 4))
    assert result.named("doubtful") == ["cm"] and "Check its unit" in result.rows[0]["notes"]


@pytest.mark.parametrize(
    ("first", "second", "groups", "warning"),
    [
        ("Zürich", "ZU\N{COMBINING DIAERESIS}RICH ", 1, None),
        ("M. musculus", "M musculus", 1, "taken as one"),
        ("wild-type", "wild type", 2, "kept apart"),
        ("1.5 mg", "15 mg", 2, None),
        ("Rh+", "Rh-", 2, None),
    ],
)
def test_groups_are_told_by_more_than_their_spelling(first, second, groups, warning):
    specimens = Specimens.of([shape.points for shape in SHAPES[:6]], site=[first, second, "other"] * 2)
    with warnings.catch_warnings(action="ignore"):
        result = gpmm.analyze("procrustes", specimens, group="site")
    assert len(result.tables["Distances between group means"]["group"]) == groups + 1
    assert len(set(result.tables["Specimens"]["group"])) == groups + 1
    assert [warning in text for text in result.warnings] == ([True] if warning else [])


def test_folders_of_structures_doses_and_plans_are_no_cases(tmp_path):
    contents = {"a": ["CT"], "b": ["RTSTRUCT", "MR"], "a_rs": ["RTSTRUCT"], "plan": ["RTPLAN", "RTDOSE"]}
    for folder, modalities in contents.items():
        (tmp_path / folder).mkdir()
        for modality in modalities:
            dataset = pydicom.Dataset()
            dataset.SOPClassUID, dataset.Modality = "1.2.840.10008.5.1.4.1.1.2", modality
            dataset.save_as(tmp_path / folder / modality, implicit_vr=True)
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged/1.dcm").write_bytes(bytes(128) + b"DICM")
    assert [case.name for case in find_cases(tmp_path, None, False)] == ["a", "b", "damaged"]


def test_a_folder_gives_its_scans_in_every_format(tmp_path):
    for name in ("a.hdr", "b.mrc", "c.vtk", "d.nrrd"):
        sitk.WriteImage(sitk.Image([4, 4, 4], sitk.sitkInt16), tmp_path / name)
    io.write_surface(SHAPES[0], tmp_path / "e.vtk")
    assert [case.name for case in find_cases(tmp_path, None, False)] == [*"abcd"]
    assert [case.name for case in find_cases(tmp_path, None, True)] == ["e"]


def test_settings_reach_every_case_and_bind_the_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runners, "run_locally", lambda tasks, report, workers: [*map(work.run_case, tasks)])
    Path("in").mkdir()
    io.write_image(scan(SLICE, bend), "in/a.nrrd")
    io.write_image(scan(SLICE), "reference.nrrd")
    words = ["cohort", "in", "--reference", "reference.nrrd", "-o", "out", "--subjects", "same"]
    assert main([*words, "--detail", "12"]) == 0
    record = json.loads(Path("out/cases/a.json").read_text())
    assert (record["subjects"], record["detail_mm"]) == ("same", 12)
    settings = gpmm.Settings(subjects="same", detail=12)
    assert gpmm.cohort("in", "out", reference="reference.nrrd", settings=settings).resumed == 1
    assert main(words) == 2 and "other settings (detail)" in capsys.readouterr().err
    assert main([*words, "--alignment", "T.h5"]) == 2 and "no pose suits all" in capsys.readouterr().err
    with pytest.raises(gpmm.InputError, match="for images, not surfaces: subjects, detail"):
        gpmm.cohort([tmp_path / "a.ply"], "meshes", reference=SHAPES[0], settings=settings)


def test_a_cluster_without_gpmm_is_named(resume, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    Path("gpmm.py").write_text("raise ModuleNotFoundError('No module named gpmm')")
    options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", "s"]
    processes = []

    def start(program, *more):
        command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *options, *more]
        processes.append(subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}))

    def start_worker(fraction, stage):
        if stage != "Reading" and len(processes) == 1:
            start("worker", "--no-nanny", "--local-directory", tmp_path)

    monkeypatch.setattr(runners, "IDLE_CLUSTER", 0)
    try:
        start("scheduler", "--port", "0")
        while not (Path("s").exists() and Path("s").read_text().endswith("}")):
            with pytest.raises(subprocess.TimeoutExpired):
                processes[0].wait(0.1)
        address = json.loads(Path("s").read_text())["address"]
        with pytest.warns(gpmm.GPMMWarning, match="no workers"), pytest.raises(gpmm.InputError, match="cannot load"):
            gpmm.cohort("in", "out", reference=SHAPES[0], scheduler=address, progress=start_worker)
    finally:
        for process in processes:
            process.kill()
            process.wait()
