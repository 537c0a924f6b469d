"""Output, signals, threads and Slicer's worker process. None of this needs Slicer."""

import io
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from phantoms import SLICE, bend, scan

import gpmm
from gpmm import parallel
from gpmm.cli import warp
from gpmm.cli.console import say, show
from gpmm.cli.main import main
from gpmm.scene.worker import process

ROOT = Path(gpmm.__file__).parents[1]
WORDS = ["warp", "a", "-t", "b", "-o", "c"]


@pytest.mark.parametrize(
    ("encoding", "terminal", "printed"),
    [("cp1252", False, "kość".encode()), ("ascii", False, "kość".encode()), ("ascii", True, rb"ko\u015b\u0107")],
)
def test_any_name_is_printed(monkeypatch, encoding, terminal, printed):
    streams = {name: io.TextIOWrapper(io.BytesIO(), encoding, write_through=True) for name in ("stdout", "stderr")}
    for name, stream in streams.items():
        stream.isatty = lambda: terminal
        monkeypatch.setattr(sys, name, stream)
    monkeypatch.setattr(warp, "run", lambda arguments: show("kość") or say("kość"))
    assert main(WORDS) == 0
    assert all(printed in stream.buffer.getvalue() for stream in streams.values())


def test_only_the_command_handles_signals_and_only_while_it_runs(tmp_path, monkeypatch):
    def run(arguments):
        with gpmm.io.Outputs((tmp_path / "a", ())) as outputs:
            outputs[tmp_path / "a"].write_text("half")
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(warp, "run", run)
    with pytest.raises(SystemExit, match="143"):
        main(WORDS)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL and not list(tmp_path.iterdir())
    handling = [file for file in ROOT.glob("gpmm/**/*.py") if "signal.signal(" in file.read_text("utf-8")]
    assert handling == [ROOT / "gpmm/cli/main.py"]


def test_a_blas_with_a_setting_for_each_thread_is_limited_in_each(monkeypatch):
    """Accelerate is one. Its 0 means many threads."""
    setting = threading.local()
    controls = (lambda: getattr(setting, "value", 0), lambda value: setattr(setting, "value", value))
    monkeypatch.setattr(parallel, "_blas_threading", lambda: controls)
    monkeypatch.setattr(parallel, "cores", lambda: 2)
    assert parallel.parallel_map(lambda _: controls[0](), range(4)) == [1] * 4
    assert controls[0]() == 0


def wait_for_answer(worker):
    deadline = time.monotonic() + 120
    while (answer := worker.answer()) is None:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return answer


def test_the_worker_reads_from_a_folder_with_any_letters(tmp_path):
    (folder := tmp_path / "Müller 骨").mkdir()
    gpmm.io.write_image(scan(SLICE, bend), folder / "fixed.nrrd")
    gpmm.io.write_image(scan(SLICE), folder / "moving.mha")
    worker = process.Worker()
    try:
        worker.submit(gpmm.register, {"fixed": folder / "fixed.nrrd", "moving": folder / "moving.mha"})
        result, error, _ = wait_for_answer(worker)
    finally:
        worker.close()
    assert error is None and result.warp().GetSize() == scan(SLICE).GetSize()
    assert not worker.folder.exists() and worker.process.poll() is not None


@pytest.mark.parametrize("failure", [None, FileNotFoundError(), subprocess.TimeoutExpired("taskkill", 5)])
def test_closing_returns_when_the_tree_cannot_be_killed(monkeypatch, failure):
    def kill_tree(leader):
        if failure:
            raise failure

    monkeypatch.setattr(process, "kill_tree", kill_tree)
    worker = process.Worker()
    worker.close()
    assert worker.closed and worker.process.poll() is not None


def test_the_worker_ends_with_its_files_when_slicer_is_gone():
    worker = process.Worker()
    try:
        worker.submit(os.getcwd, {})
        wait_for_answer(worker)
        worker.process.stdin.close()
        worker.process.wait(60)
        assert not worker.folder.exists()
    finally:
        worker.close()


def test_the_extensions_index_can_read_the_addresses():
    """It takes them from the text of CMakeLists.txt, without running CMake."""
    text = (ROOT / "CMakeLists.txt").read_text("utf-8")
    addresses = re.findall(r'^set\(EXTENSION_(?:ICONURL|SCREENSHOTURLS) "(.*)"\)$', text, re.MULTILINE)
    assert len(addresses) == 2 and "${" not in "".join(addresses)
