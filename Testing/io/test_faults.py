import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from file_samples import SUFFIXES, contents, posix, room_for, sample

from gpmm import io
from gpmm.errors import InputError

IMAGE = sample(".nrrd")[2]


def test_bad_paths_are_refused_before_the_work(tmp_path):
    io.write_image(IMAGE, tmp_path / "in.mhd")
    os.link(tmp_path / "in.mhd", tmp_path / "link.mhd")
    (tmp_path / "folder.nrrd").mkdir()
    (tmp_path / "slice.png").write_bytes(bytes(128) + b"DICM")
    (tmp_path / "each.mhd").write_text("ElementDataFile = z%02d.raw 1 9 1\n")
    (tmp_path / "z01.raw").write_text("a slice")
    inputs = [tmp_path / "in.mhd", tmp_path / "each.mhd", None]
    for names, cause in [
        (["in.mhd"], "overwrite the input"),
        (["link.mhd"], "overwrite the input"),
        (["in.nhdr"], "overwrite the input"),
        (["z01.mhd"], "overwrite the input"),
        (["slice.png"], "is a DICOM file"),
        (["100%.mhd"], "header cannot hold"),
        (["a.mhd", "a.nhdr"], "overwrite the output"),
        (["a.nrrd", "folder.nrrd/../a.nrrd"], "overwrite the output"),
        (["a.xyz"], "no known ending"),
        (["absent/a.nrrd"], "does not exist"),
        (["folder.nrrd"], "is a folder"),
    ]:
        with pytest.raises(InputError, match=cause):
            io.Outputs(*[(tmp_path / name, io.IMAGE_SUFFIXES) for name in names], inputs=inputs)


@posix
def test_a_read_only_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o555)
    user = os.geteuid()
    os.seteuid(user or 65534)  # Modes do not bind root.
    try:
        with pytest.raises(InputError, match="Permission denied"):
            io.Outputs(("a.nrrd", ()))
    finally:
        os.seteuid(user)


@posix
def test_a_name_that_simpleitk_cannot_take_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"not UTF-8|Illegal byte"):
        io.write_image(IMAGE, tmp_path / "J\udcf6rg.nrrd")


@pytest.mark.parametrize("suffix", [".nrrd", ".ply", ".h5", ".gpmm"])
def test_swapped_arguments_are_named(tmp_path, suffix):
    write, _, thing = sample(suffix)
    with pytest.raises(InputError, match="and then a path"):
        write(tmp_path / f"a{suffix}", thing)


def test_ctrl_c_keeps_old_files_and_leaves_no_new_ones(tmp_path):
    (tmp_path / "a.json").write_text("old")
    with pytest.raises(KeyboardInterrupt), io.Outputs((tmp_path / "a.json", ()), (tmp_path / "b.mhd", ())) as outputs:
        io.write_json({}, outputs[tmp_path / "a.json"])
        io.write_image(IMAGE, outputs[tmp_path / "b.mhd"])
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"a.json": b"old"}


def test_a_failed_rename_puts_the_earlier_files_back(tmp_path):
    old, new, blocked = paths = [tmp_path / name for name in "abc"]
    old.write_text("old")
    with pytest.raises(InputError, match="could not be written"), io.Outputs(*[(p, ()) for p in paths]) as outputs:
        for path in paths:
            outputs[path].write_text("new")
        blocked.mkdir()
    assert (old.read_text(), new.exists()) == ("old", False)


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGKILL"])
def test_a_kill_during_a_commands_write_keeps_the_old_file(tmp_path, name):
    script = (
        "import signal; from gpmm.io.files.atomic import writing; from gpmm.cli import main\n"
        "def run(words):\n"
        f"    with writing('a') as file: file.write_text('half'); signal.raise_signal(signal.{name})\n"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL); main._run = run; main.main([])"
    )
    (tmp_path / "a").write_text("old")
    paths = filter(None, [str(Path(io.__file__).parents[2]), os.environ.get("PYTHONPATH")])
    environment, number = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}, getattr(signal, name)
    status, left = (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment).returncode,
        contents(tmp_path),
    )
    assert left.pop("a") == b"old"
    if name == "SIGKILL":
        assert status == -number and all(path.startswith(".gpmm-partial-") for path in left)
    else:
        assert status == 128 + number and not left


@posix
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_full_disk_is_named_and_loses_nothing(tmp_path, suffix):
    write, _, thing = sample(suffix)
    write(thing, path := tmp_path / f"a{suffix}")
    before = contents(tmp_path)
    for room in (4096, max(map(len, before.values())) - 10):
        with pytest.raises(InputError, match=rf"{tmp_path.name}/a({suffix}|.raw) could not be written"), room_for(room):
            write(thing, path)
        assert contents(tmp_path) == before
