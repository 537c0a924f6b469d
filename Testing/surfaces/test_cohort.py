import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import bones
import numpy as np
import pytest
import SimpleITK as sitk
from bones import bone, errors, posed

import gpmm
from gpmm import io
from gpmm.cli.main import main
from gpmm.geometry.mesh import surface_distances
from gpmm.workflows.cohort import runners, work
from gpmm.workflows.cohort.cases import find_cases
from gpmm.workflows.cohort.folder import digest

PRIOR = 'kernel = "gaussian"\nsigma = 50\nsd = 4\n'


@pytest.fixture
def cases(tmp_path, monkeypatch):
    """Four bones in the folder `in`, a reference and a quick prior."""
    (home := tmp_path / "Jörg 骨 a b" / "in").mkdir(parents=True)
    monkeypatch.chdir(home.parent)
    shapes = {f"b{k}": posed(bone(k, 300), k) for k in range(4)}
    for name, shape in shapes.items():
        io.write_surface(shape, home / f"{name}.ply")
    io.write_surface(bone(count=300), "reference.ply")
    (home.parent / "prior.toml").write_text(PRIOR)
    return shapes


@pytest.fixture
def in_process(monkeypatch):
    """Spare the start of workers where they are not what is tested."""
    monkeypatch.setattr(runners, "run_locally", lambda tasks, report, workers: [*map(work.run_case, tasks)])


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_killed_cohort_resumes_past_a_bad_case_and_teaches_a_model(cases, tmp_path, capsys):
    home = tmp_path / "Jörg 骨 a b"
    (home / "in/a broken.ply").write_text("ply\n")
    io.write_surface(bones.part(bone(9, 300), bone(9, 300).points[:, 2] < 15), "in/=half.ply")
    words = ["cohort", "in", "--reference", "reference.ply", "--model", "prior.toml", "-o", "out", "--workers", "1"]
    with subprocess.Popen([sys.executable, "-m", "gpmm", *words], stderr=subprocess.PIPE) as process:
        until((home / "out/cases/b0.json").exists)
        process.kill()
        process.stderr.read()  # It ends when the orphaned worker does.
    assert not (home / "out/cases/b3.json").exists()
    with pytest.raises(gpmm.InputError, match="not finished"):
        gpmm.learn("out")
    first = (home / "out/cases/b0.ply").stat().st_mtime_ns
    assert main(words) == 0 and (home / "out/cases/b0.ply").stat().st_mtime_ns == first
    text = (home / "out/cohort.csv").read_text("utf-8-sig")
    statuses = {row["name"]: row["status"] for row in csv.DictReader(text.splitlines())}
    assert statuses == {"a broken": "failed", "_half": "doubtful"} | dict.fromkeys(cases, "ok") and "Jörg" not in text
    assert all(errors(io.read_surface(f"out/cases/{name}.ply"), shape).mean() < 2 for name, shape in cases.items())
    with pytest.warns(gpmm.GPMMWarning, match="left out: .*a broken"):
        assert gpmm.learn("out").components.count == 4
    assert main([*words, "--mirror"]) == 2 and "other settings" in capsys.readouterr().err
    assert main(["cohort", "in", "--reference", "reference.ply", "-o", "in"]) == 2


def test_a_crash_costs_one_case_and_cancelling_ends_the_workers(cases, monkeypatch):
    started, answered = [], runners._answered

    def crashing(process, task):
        started.append(process)
        if task.name == "b0":
            process.kill()
        return answered(process, task)

    def cancel(fraction, stage):
        if fraction >= 0.5:
            raise KeyboardInterrupt

    monkeypatch.setattr(runners, "_answered", crashing)
    with pytest.raises(KeyboardInterrupt):
        gpmm.cohort("in", "out", reference="reference.ply", model="prior.toml", workers=1, progress=cancel)
    assert all(process.poll() is not None for process in started)
    found = gpmm.cohort("in", "out", reference="reference.ply", model="prior.toml", workers=2)
    assert found.named("failed") == ["b0"] and found.resumed and "worker was ended" in found.rows[0]["notes"]


def test_a_template_is_the_mean_and_stays_when_cases_change(cases, in_process):
    options = {"reference": cases["b0"].moved(1.2 * cases["b0"].points), "template": True, "model": "prior.toml"}
    template = io.read_surface(gpmm.cohort("in", "out", **options).reference)
    truth = gpmm.learn([*cases.values()], reference=template)
    assert surface_distances(template, template.moved(truth.instance(np.zeros(3))))[0].mean() < 0.35
    io.write_surface(bone(5, 300), "in/b3.ply")
    again = gpmm.cohort("in", "out", **options)
    assert again.resumed == 3 and np.array_equal(io.read_surface(again.reference).points, template.points)


def test_resuming_loses_no_result_and_no_edit(cases, in_process):
    Path("list.csv").write_text("path\n" + "".join(f"in/{name}.ply\n" for name in cases))
    options, table = {"reference": "reference.ply", "model": "prior.toml"}, Path("out/cohort.csv")
    Path("out").mkdir()
    Path("out/Thumbs.db").write_text("x")
    gpmm.cohort("list.csv", "out", **options)
    table.write_bytes(table.read_bytes().replace(b"b1,ok", b"b1,doubtful"))
    Path("in/b0.ply").unlink()
    io.write_surface(bone(5, 300), "in/b3.ply")
    # As if another version had written the reference.
    Path("out/reference.ply").write_bytes(
        Path("out/reference.ply").read_bytes().replace(b"GPMM output", b"Older output")
    )
    manifest = json.loads(Path("out/cohort.json").read_text())
    files = {"reference.ply": digest(Path("out/reference.ply"))}
    assert manifest["files"] != files
    io.write_json(manifest | {"files": files}, "out/cohort.json")
    with pytest.warns(gpmm.GPMMWarning, match="b0.ply is gone"):
        found = gpmm.cohort("list.csv", "out", **options)
    assert found.resumed == 3 and found.named("ok") == ["b0", "b2", "b3"]
    with pytest.raises(gpmm.InputError, match=r"another reference\.ply"):
        gpmm.cohort("list.csv", "out", reference="in/b1.ply", model="prior.toml")
    assert all(main(["learn", "out", "--report", f"out/{name}.json"]) == 2 for name in ("cohort", "cases/b2"))


def test_a_template_takes_neither_a_broken_first_case_nor_the_wrong_side(cases, in_process):
    Path("in/a.ply").write_text("ply\n")
    for name in ("b2", "b3"):
        io.write_surface(posed(bone(7, 300), 1, mirrored=True), f"in/{name}.ply")
    found = gpmm.cohort("in", "out", template=True, model="prior.toml")
    template = io.read_surface(found.reference)
    truth = gpmm.learn([cases["b0"], cases["b1"]], reference=template)
    assert surface_distances(template, template.moved(truth.instance([0])))[0].mean() < 0.3
    assert found.named("doubtful") == ["b2", "b3"]
    io.write_surface(bone(5, 300), "in/a.ply")
    again = gpmm.cohort("in", "out", template=True, model="prior.toml", mirror="auto")
    assert [row["mirror"] for row in again.rows] == [False] * 3 + [True] * 2
    assert not Path("out/round-1/cases/a.ply").exists()


def test_images_give_a_template_of_their_mean_size_and_a_deformation_model(tmp_path, in_process):
    def phantom(width):
        y, x = np.mgrid[-48:48, -48:48] / [[[30]], [[width]]]
        inside = (x**2 + y**2 < 1) * (
            1 + (np.hypot(x - 0.4, y - 0.2) < 0.3) - 0.6 * (np.hypot(x + 0.3, y + 0.5) < 0.25)
        )
        return sitk.SmoothingRecursiveGaussian(sitk.GetImageFromArray(500 * inside.astype("f4")), 1)

    for width in (22, 27, 29):
        io.write_image(phantom(width), tmp_path / f"w{width}.nrrd")
    found = gpmm.cohort(tmp_path, tmp_path / "out", template=True)
    area = (sitk.GetArrayFromImage(io.read_image(found.reference)) > 120).sum()
    assert area == pytest.approx((sitk.GetArrayFromImage(phantom(26)) > 120).sum(), rel=0.03)
    model = gpmm.learn(found, pose="rigid", augment="general", doubtful=True)
    assert model.curves["compactness"][0] > 0.9
    assert gpmm.register(found.reference, phantom(25), model=model).fit.agreement > 0.8
    new = gpmm.register(found.reference, phantom(24))
    with pytest.warns(gpmm.GPMMWarning, match="count once: w22"):
        more = gpmm.learn([found.result("w22"), new.transform], update=model)
    assert more.components.count == 4 and more.kernel.parts[1].factor == 1


def test_tables_are_read_as_people_save_them(cases, tmp_path, in_process):
    home, marks = tmp_path / "Jörg 骨 a b", [3, 80, 150, 290]
    io.write_surface(left := posed(bone(1, 300), 1, mirrored=True), "in/left.ply")
    io.write_landmarks(left.points[marks], "left.csv")
    (home / "list.csv").write_text(
        "My study\n\nID;File;Landmarks;Mirror\nx/1;in\\left.ply;left.csv;YES\n;in/b0.ply;;\n2;gone.ply\n"
    )
    options = {"reference": "reference.ply", "reference_landmarks": bone(count=300).points[marks]}
    found = gpmm.cohort("list.csv", "out", model=gpmm.kernels.Gaussian(50, 4), **options)
    assert [(row["name"], row["status"], row["landmarks"], row["mirror"]) for row in found.rows] == [
        ("x_1", "ok", 4, True),
        ("b0", "ok", 0, False),
        ("2", "failed", None, None),
    ]
    assert [case.name for case in find_cases(["a/ct.nii.gz", "b/CT.nii.gz"], None, None)] == ["a_ct", "b_CT"]
    with pytest.raises(gpmm.InputError, match="name of its own"):
        find_cases(["in/b0.ply"] * 2, None, None)


def test_a_cluster_finishes_after_losing_one_of_its_two_workers(cases, tmp_path):
    distributed = pytest.importorskip("distributed")
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=0, processes=False, protocol="tcp", **settings) as cluster:
        options = [
            "--nthreads",
            "1",
            "--no-nanny",
            "--no-dashboard",
            "--host",
            "127.0.0.1",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, *options]
        workers = [subprocess.Popen([*command, "--name", f"w{k}", "--local-directory", tmp_path]) for k in range(2)]
        try:
            until(lambda: len(cluster.scheduler.workers) == 2)

            def kill(fraction, stage):
                if any(own.name == "w0" and own.processing for own in [*cluster.scheduler.workers.values()]):
                    workers[0].kill()

            options = {"reference": "reference.ply", "model": "prior.toml", "scheduler": cluster.scheduler_address}
            found = gpmm.cohort("in", "out", **options, progress=kill)
            assert [worker.poll() is None for worker in workers] == [False, True]
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert all(errors(io.read_surface(found.result(name)), shape).mean() < 2 for name, shape in cases.items())


def test_a_missing_dask_is_named(cases, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(gpmm.InputError, match="pip install"):
        gpmm.cohort("in", "out", reference="reference.ply", scheduler="unused")
