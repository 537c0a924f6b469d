"""Damaged files give a result or a message, and files past a limit are refused from their headers."""

import gzip
import json
import os
import re
import struct
import warnings
import zipfile

import numpy as np
import pytest
import SimpleITK as sitk
from file_samples import SUFFIXES, sample

import gpmm
from gpmm.errors import InputError
from gpmm.io.files import limits

ROUNDS = int(os.environ.get("GPMM_FUZZ_ROUNDS", 30))
NUMBERS = [b"0", b"-1", b"7", b"99999", b"4294967296", b"1e308", b"nan", b""]
VALUES = [None, 0, -1, 1e300, 1e-300, 10**30, "x", [], {}, [[]], [1, 2]]


def damaged(whole, random):
    raw, numbers = bytearray(whole), list(re.finditer(rb"\d+", whole[:600]))
    if (kind := random.integers(8)) == 0:
        return raw[: random.integers(1, len(raw))]
    if kind < 3 and numbers:
        raw[slice(*numbers[random.integers(len(numbers))].span())] = NUMBERS[random.integers(len(NUMBERS))]
        return raw
    for at in random.integers(0, random.choice([100, 400, len(raw), len(raw)]), random.integers(1, 4)):
        raw[at : at + random.choice([1, 1, 1, 9])] = bytes([random.choice(list(b'\0\x7f\xff\n\r ,;."#-9e[{'))])
    return raw


def refuses(read, path):
    try:
        with warnings.catch_warnings(action="ignore"):
            read(path)
    except InputError as error:
        assert path.name in str(error)
        return True
    return False


@pytest.mark.parametrize("suffix", [suffix for suffix in SUFFIXES if suffix not in (".h5", ".vtk")])
def test_damage_gives_a_result_or_a_message(tmp_path, suffix, capfd):
    """HDF5 and VTK's legacy reader may crash on changed bytes. Other tests cut their files off."""
    write, read, thing = sample(suffix)
    write(thing, path := tmp_path / f"a{suffix}")
    whole, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(ROUNDS):
        path.write_bytes(damaged(whole, random))
        refused += refuses(read, path)
    assert refused and "HDF5" not in capfd.readouterr().err


def test_a_models_description_may_hold_anything(tmp_path):
    kernel = gpmm.kernels.Matern(30) + gpmm.kernels.BSpline(40, 1)
    gpmm.write_model(gpmm.build(kernel, sitk.Image([20, 20], sitk.sitkUInt8), 0.2), path := tmp_path / "a.gpmm")
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}

    def slots(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield from [(node, key), *slots(node[key])]

    random, refused = np.random.default_rng(0), 0
    for _ in range(2 * ROUNDS):
        found = list(slots(description := json.loads(entries["model.json"])))
        node, key = found[random.integers(len(found))]
        node[key] = VALUES[random.integers(len(VALUES))]
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in (entries | {"model.json": json.dumps(description)}).items():
                archive.writestr(name, content)
        refused += refuses(gpmm.read_model, path)
    assert refused > ROUNDS


def nifti(side):
    return struct.pack("<i36x4h22xhh34xf", 348, 3, side, side, side, 4, 16, 352).ljust(400, b"\0")


def headers(side):
    """Files that claim side ** 3 voxels, and hold none."""
    size = f"{side} {side} {side}"
    return {
        "a.nrrd": f"NRRD0004\ntype: short\ndimension: 3\nsizes: {size}\nencoding: gzip\nendian: little\n\n",
        "a.mha": f"NDims = 3\nDimSize = {size}\nElementType = MET_SHORT\nElementDataFile = LOCAL\n",
        "a.nii": nifti(side),
        "a.nii.gz": gzip.compress(nifti(side)),
    }


@pytest.mark.parametrize("name", headers(1))
@pytest.mark.parametrize(("side", "cause"), [(9000, "above the limit"), (600, "incomplete")])
def test_a_header_that_claims_too_much_is_refused(tmp_path, name, side, cause):
    content = headers(side)[name]
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=cause):
        sample(name[1:])[1](tmp_path / name)


@pytest.mark.parametrize(("suffix", "kind"), [(".ply", "mesh"), (".tfm", "transform"), (".csv", "text")])
def test_a_file_that_is_too_long_is_refused(tmp_path, monkeypatch, suffix, kind):
    write, read, thing = sample(suffix)
    write(thing, path := tmp_path / f"a{suffix}")
    monkeypatch.setitem(limits.MAX_BYTES, kind, 5000)
    with pytest.raises(InputError, match="above the limit of 5,000"):
        read(path)


def test_statismo_files_are_measured_before_they_are_read(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("model/pcaBasis", (10**6, 2000), "f4", chunks=True)
    with pytest.raises(InputError, match="bytes when unpacked, above the limit"):
        gpmm.read_model(tmp_path / "a.h5")
