import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import gpmm
from gpmm.cli import warp
from gpmm.cli.console import show_progress
from gpmm.cli.main import main


def python(*words):
    run = subprocess.run([sys.executable, *words], cwd=Path(gpmm.__file__).parents[1], capture_output=True, check=True)
    return run.stdout.decode().strip()


def test_version():
    assert python("-m", "gpmm", "--version") == f"gpmm {gpmm.__version__}"


def test_reading_files_loads_no_slow_package():
    script = "import sys, gpmm.cli.main, gpmm.io; print({'vtkmodules', 'PIL', 'pydicom', 'scipy'} & {*sys.modules})"
    assert python("-c", script) == "set()"


@pytest.mark.parametrize(
    ("error", "status", "line"),
    [
        (gpmm.InputError("bad\x1b[2J"), 2, "gpmm: error: bad [2J"),
        (gpmm.RegistrationError("lost"), 3, "gpmm: error: lost"),
        (KeyboardInterrupt(), 130, "gpmm: interrupted"),
    ],
)
def test_failures_and_warnings_are_plain_lines(monkeypatch, capsys, error, status, line):
    def run(arguments):
        warnings.warn("doubtful", gpmm.GPMMWarning, stacklevel=1)
        raise error

    monkeypatch.setattr(warp, "run", run)
    assert main(["warp", "a", "-t", "b", "-o", "c"]) == status
    assert capsys.readouterr().err.splitlines() == ["gpmm: warning: doubtful", line]


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_is_a_bar_or_a_few_lines(monkeypatch, capsys, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with show_progress() as progress:
        for step in range(101):
            progress(step / 100, "matching")
    shown = capsys.readouterr().err
    assert "0% matching" in shown
    assert shown.count("\n") in ([0] if terminal else [5, 6])
