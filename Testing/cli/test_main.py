import ast
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from phantoms import SLICE, bend, scan

import gpmm
from gpmm.cli import warp
from gpmm.cli.console import show_progress
from gpmm.cli.main import main


def python(*words):
    run = subprocess.run([sys.executable, *words], cwd=Path(gpmm.__file__).parents[1], capture_output=True, check=True)
    return run.stdout.decode().strip()


def test_version():
    assert python("-m", "gpmm", "--version") == f"gpmm {gpmm.__version__}"


def test_type_checkers_see_every_public_name():
    nodes = ast.walk(ast.parse(Path(gpmm.__file__).read_text("utf-8")))
    imported = {alias.name for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names}
    assert imported >= {*dir(gpmm)} - {"__version__"}
    assert Path(gpmm.__file__).with_name("py.typed").exists()


@pytest.fixture
def register(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gpmm.io.write_image(scan(SLICE, bend), "f.nrrd")
    gpmm.io.write_image(scan(SLICE), "m.nrrd")
    return ["register", "f.nrrd", "m.nrrd", "--transform", "T.h5"]


def test_registering_loads_no_slow_package(register, tmp_path):
    words = [str(tmp_path / word) if "." in word else word for word in register]
    slow = "{'vtkmodules', 'PIL', 'pydicom', 'scipy.linalg', 'scipy.ndimage', 'scipy.spatial', 'scipy.sparse'}"
    script = f"import sys; from gpmm.cli.main import main; main({words}); print({slow} & {{*sys.modules}})"
    assert python("-c", script).endswith("\nset()")


@pytest.mark.skipif(os.name == "nt", reason="Windows reports closed pipes otherwise")
@pytest.mark.parametrize(("closed", "other", "status"), [("stdout", "stderr", 141), ("stderr", "stdout", 0)])
def test_a_closed_pipe_costs_no_file_and_gives_no_traceback(register, closed, other, status):
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run([sys.executable, "-m", "gpmm", *register], **{closed: writer, other: subprocess.PIPE})
    os.close(writer)
    assert run.returncode == status and b"Error" not in getattr(run, other) and Path("T.h5").exists()


def test_quiet_leaves_only_the_result(register, capsys):
    assert main([*register, "--quiet"]) == 0
    out, err = capsys.readouterr()
    assert out.startswith("Registered in") and not err
    assert main(register) == 0 and "%" in capsys.readouterr().err


def test_a_mistyped_option_is_one_line(register, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*register, "--wraped"])
    assert capsys.readouterr().err == "gpmm: error: unrecognized arguments: --wraped. See gpmm register --help.\n"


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
