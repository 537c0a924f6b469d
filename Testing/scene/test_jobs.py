"""However a job ends, no process, no file and no half-made node is left."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from slicer_host import cases

from gpmm import GPMMError, GPMMWarning, scene
from gpmm.scene.calls import base
from gpmm.scene.calls.base import Interrupted, Job, SceneTask
from gpmm.scene.nodes import volumes
from gpmm.scene.nodes.convert import add_node
from gpmm.scene.worker.process import cool_down

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    """Like the real PythonSlicer, this one runs Python as its child. It writes that child's ID to the file."""
    cool_down()
    script, record = tmp_path / "PythonSlicer", tmp_path / "worker"
    script.write_text(f'#!/bin/sh\nexec 3<&0\n"{sys.executable}" "$@" <&3 &\necho $! > "{record}"\nwait $!\n')
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return record


@pytest.mark.parametrize("ending", ["cancel", "crash", "delete", "close", "Slicer dies"])
def test_a_comparison_ends_with_elastix_and_its_files(bare, tmp_path, temporary, launcher, ending):
    fixed, moving = scene.load_demo(bare, 5)
    program, record = cases.slow_elastix(tmp_path)
    count, job = bare.GetNumberOfNodes(), Job(scene.compare.task(fixed.volume, moving.volume, elastix=program))
    while not record.exists():
        assert not job.poll() and not cases.ends(job.worker.process.pid, 0.02)
    worker, elastix = int(launcher.read_text()), int(record.read_text())
    assert list(temporary.rglob("*.mha"))
    assert job.worker.folder.stat().st_mode & 0o077 == 0
    if ending == "cancel":
        job.cancel()
    elif ending == "Slicer dies":
        job.worker.process.stdin.close()
    elif ending == "crash":
        os.kill(worker, signal.SIGKILL)
        assert cases.ends(job.worker.process.pid)
        with pytest.raises(GPMMError, match="worker process stopped"):
            job.poll()
    else:
        bare.RemoveNode(moving.volume) if ending == "delete" else bare.Clear()
        count = bare.GetNumberOfNodes()
        with pytest.raises(Interrupted, match="forearm was removed"):
            job.poll()
    assert cases.ends(worker) and cases.ends(elastix)
    assert not list(temporary.iterdir())
    assert bare.GetNumberOfNodes() == count
    job.cancel()


def test_progress_and_warnings_reach_the_caller(bare):
    fixed, moving = scene.load_demo(bare, 5)
    moving.landmarks.UnsetNthControlPointPosition(0)
    options, seen = {"fixed_landmarks": fixed.landmarks, "moving_landmarks": moving.landmarks}, []
    with pytest.warns(GPMMWarning, match="olecranon"):
        scene.register(fixed.volume, moving.volume, **options, progress=lambda done, stage: seen.append(done))
    assert seen == sorted(seen) and seen[-1] > 0


def test_an_unexpected_failure_keeps_its_traceback():
    job = Job(SceneTask(os.getcwd, {}, print))
    with pytest.raises(GPMMError, match="TypeError") as caught:
        while not job.poll():
            cases.ends(job.worker.process.pid, 0.02)
    assert "Traceback" in caught.value.__notes__[0]


def test_each_folder_imports_only_from_those_before_it():
    folders = ["worker", "jobs", "nodes", "views", "calls", "gui"]
    for rank, folder in enumerate(folders):
        for file in Path(scene.__file__).with_name(folder).glob("*.py"):
            imported = re.findall(r"^ *(?:from|import) (?:gpmm\.scene\.)?(\w+)", file.read_text("utf-8"), re.MULTILINE)
            forbidden = folders[rank + 1 :] + (["slicer"] if rank < folders.index("nodes") else [])
            assert not set(imported) & set(forbidden), file


def test_the_worker_loads_neither_slicer_nor_vtk_to_register():
    code = "import sys, gpmm.scene.worker.__main__, gpmm.scene.jobs.registration; print(*sys.modules)"
    names = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], text=True).split()
    assert not {"slicer", "vtkmodules"} & set(names)


def _ramp(progress):
    return {"ramp": sitk.GetImageFromArray(np.arange(24, dtype=np.int16).reshape(2, 3, 4))}


@pytest.mark.usefixtures("without_worker")
def test_voxels_that_were_copied_ahead_go_to_one_node_only(bare, monkeypatch):
    copied_late = []
    monkeypatch.setattr(volumes, "scalars_of", lambda image: copied_late.append(image) or base.scalars_of(image))
    job = Job(SceneTask(_ramp, {}, lambda value: [add_node(bare, name, value["ramp"]) for name in "ab"]))
    while not job.poll():
        pass
    first, second = map(slicer.util.arrayFromVolume, job.result)
    assert first.tolist() == second.tolist() == np.arange(24).reshape(2, 3, 4).tolist()
    assert not np.shares_memory(first, second) and len(copied_late) == 1
