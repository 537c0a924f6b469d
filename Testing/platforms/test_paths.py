"""Names and open files, which Windows treats otherwise. `.ci/windows` runs these there."""

import os
import sys
import tempfile
from pathlib import Path

import pytest
from file_samples import SUFFIXES, contents, sample

from gpmm import io
from gpmm.errors import InputError
from gpmm.io.files.atomic import writing
from gpmm.io.files.text import write_text

windows = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_names_may_have_any_letters(tmp_path, monkeypatch, suffix):
    (folder := tmp_path / "Müller" / "Łódź 骨").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(folder.parent))
    write, read, thing = sample(suffix)
    write(thing, folder / f"Jörg{suffix}")
    write(read(folder / f"Jörg{suffix}"), tmp_path / f"again{suffix}")
    assert {path.name.split(".")[0] for path in folder.iterdir()} == {"Jörg"}
    assert [*folder.parent.iterdir()] == [folder]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_path_just_within_the_limit_of_windows_is_written(tmp_path, suffix):
    folder = tmp_path / ("x" * (246 - len(str(tmp_path)) - 1))
    folder.mkdir()
    write, read, thing = sample(suffix)
    with io.Outputs((path := folder / f"a{suffix}", ())) as outputs:
        write(thing, outputs[path])
    write(read(path), tmp_path / f"again{suffix}")
    assert {file.name.split(".")[0] for file in folder.iterdir()} == {"a"}


def test_staging_twice_lengthens_a_path_once(tmp_path):
    with io.Outputs((path := tmp_path / "a", ())) as outputs, writing(outputs[path]) as file:
        file.write_text("new")
        assert len(str(file)) - len(str(path)) < 24
    assert contents(tmp_path) == {"a": b"new"}


@windows
@pytest.mark.parametrize("name", "ab")
def test_an_open_output_is_named_before_and_after_the_work(tmp_path, name):
    paths = [tmp_path / "a", tmp_path / "b"]
    for path in paths:
        path.write_text("old")
    outputs = io.Outputs(*[(path, ()) for path in paths])
    with (tmp_path / name).open():
        with pytest.raises(InputError, match=f"{name} cannot be replaced.*Close it"), outputs:
            for path in paths:
                write_text("new", outputs[path])
        with pytest.raises(InputError, match=f"{name} cannot be replaced.*Close it"):
            io.Outputs((tmp_path / name, ()))
    assert contents(tmp_path) == {"a": b"old", "b": b"old"}


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("step", range(4))
def test_ctrl_c_at_any_rename_leaves_all_old_files_or_all_new_ones(tmp_path, monkeypatch, step, after):
    paths, replace, calls = [tmp_path / name for name in "abc"], os.replace, iter(range(99))
    for path in paths[::2]:
        path.write_text("old")

    def interrupted(source, target):
        now = next(calls) == step
        if after or not now:
            replace(source, target)
        if now:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), io.Outputs(*[(path, ()) for path in paths]) as outputs:
        for path in paths:
            outputs[path].write_text("new")
        monkeypatch.setattr(Path, "replace", interrupted)
    finished = step == 3 and after
    assert contents(tmp_path) == (dict.fromkeys("abc", b"new") if finished else dict.fromkeys("ac", b"old"))
