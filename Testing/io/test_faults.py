import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from gpmm import io
from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.surface import Surface

RANDOM = np.random.default_rng(0)
IMAGE = sitk.GetImageFromArray(RANDOM.integers(0, 999, (10, 12, 14), np.int16))
SURFACE = Surface(RANDOM.normal(size=(200, 3)), np.arange(198).reshape(-1, 3))
LANDMARKS = Landmarks(SURFACE.points[:40], tuple(f"p{n}" for n in range(40)), np.tile(np.eye(3), (40, 1, 1)))
WRITERS = {
    **dict.fromkeys(io.VOLUME_SUFFIXES, (io.write_image, IMAGE)),
    **dict.fromkeys(io.SURFACE_SUFFIXES, (io.write_surface, SURFACE)),
    **dict.fromkeys(io.LANDMARK_SUFFIXES, (io.write_landmarks, LANDMARKS)),
    **dict.fromkeys(
        (".h5", ".tfm"),
        (
            io.write_transform,
            sitk.DisplacementFieldTransform(sitk.PhysicalPointSource(sitk.sitkVectorFloat64, [9] * 3)),
        ),
    ),
}
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_bad_paths_are_refused_before_the_work(tmp_path):
    io.write_image(IMAGE, tmp_path / "in.mhd")
    os.link(tmp_path / "in.mhd", tmp_path / "link.mhd")
    (tmp_path / "folder.nrrd").mkdir()
    for names, cause in [
        (["in.mhd"], "overwrite the input"),
        (["link.mhd"], "overwrite the input"),
        (["in.nhdr"], "overwrite the input"),
        (["a.nrrd", "folder.nrrd/../a.nrrd"], "overwrite the output"),
        (["a.xyz"], "no known ending"),
        (["absent/a.nrrd"], "does not exist"),
        (["folder.nrrd"], "is a folder"),
    ]:
        with pytest.raises(InputError, match=cause):
            io.Outputs(*[(tmp_path / name, io.IMAGE_SUFFIXES) for name in names], inputs=[tmp_path / "in.mhd", None])


@pytest.mark.skipif(os.name != "posix" or os.geteuid() == 0, reason="needs folder modes that bind this user")
def test_a_read_only_folder_is_refused(tmp_path):
    tmp_path.chmod(0o555)
    with pytest.raises(InputError, match="Permission denied"):
        io.Outputs((tmp_path / "a.nrrd", ()))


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
def test_termination_leaves_nothing(tmp_path):
    script = (
        "import signal; from gpmm.io.atomic import writing\n"
        "with writing('a') as file: file.write_text('half'); signal.raise_signal(signal.SIGTERM)"
    )
    environment = {**os.environ, "PYTHONPATH": str(Path(io.__file__).parents[2])}
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment).returncode == 128 + signal.SIGTERM
    )
    assert contents(tmp_path) == {}


@posix
@pytest.mark.parametrize("suffix", WRITERS)
def test_a_full_disk_is_named_and_loses_nothing(tmp_path, suffix):
    import resource

    write, thing = WRITERS[suffix]
    path = tmp_path / f"a{suffix}"
    write(thing, path)
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(InputError, match=rf"{tmp_path.name}/a{suffix} could not be written"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (max(map(len, before.values())) - 10, limits[1]))
        try:
            write(thing, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("suffix", [*io.LANDMARK_SUFFIXES, ".obj", ".ply", ".nii", ".nii.gz", ".mha"])
def test_our_parsers_answer_damage_with_a_result_or_a_message(tmp_path, suffix):
    write, thing = WRITERS[suffix]
    read = getattr(io, write.__name__.replace("write", "read"))
    path, random, refused = tmp_path / f"a{suffix}", np.random.default_rng(0), 0
    write(thing, path)
    whole = path.read_bytes()
    for _ in range(int(os.environ.get("GPMM_FUZZ_ROUNDS", 40))):
        raw = bytearray(whole)
        for at in random.integers(0, random.choice([100, 400, len(raw)]), random.integers(1, 4)):
            raw[at : at + random.choice([1, 1, 9])] = bytes([random.choice(list(b'\0\xff\n\r ,;."#-9e[{'))])
        path.write_bytes(raw)
        try:
            with warnings.catch_warnings(action="ignore"):
                read(path)
        except InputError as error:
            assert path.name in str(error)
            refused += 1
    assert refused
