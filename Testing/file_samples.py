"""Something to write in each format, for the tests of faults."""

import os
from contextlib import contextmanager
from unittest.mock import patch

import bones
import numpy as np
import pytest
import SimpleITK as sitk

import gpmm
from gpmm import io
from gpmm.geometry.landmarks import Landmarks

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
SUFFIXES = (
    *io.IMAGE_SUFFIXES,
    ".seg.nrrd",
    *io.SURFACE_SUFFIXES,
    *io.LANDMARK_SUFFIXES,
    *(".h5", ".tfm", ".gpmm", ".model.h5", ".h5.json"),
)


def sample(suffix):
    """The writer, the reader and an object that takes more than 5 kB."""
    random = np.random.default_rng(0)
    if suffix in (".gpmm", ".model.h5", ".h5.json"):
        pytest.importorskip("h5py" if suffix == ".model.h5" else "json")
        return gpmm.write_model, gpmm.read_model, gpmm.learn([bones.bone(seed, 100) for seed in range(3)])
    if suffix in io.SURFACE_SUFFIXES:
        return io.write_surface, io.read_surface, bones.bone(0, 300)
    if suffix in io.LANDMARK_SUFFIXES:
        points = Landmarks(random.normal(size=(120, 3)), tuple(map(str, range(120))), np.tile(np.eye(3), (120, 1, 1)))
        return io.write_landmarks, io.read_landmarks, points
    if suffix in io.TRANSFORM_SUFFIXES:
        spline = sitk.BSplineTransformInitializer(sitk.Image([9] * 3, sitk.sitkUInt8), [2] * 3)
        spline.SetParameters(random.normal(size=375).tolist())
        return io.write_transform, io.read_transform, sitk.CompositeTransform([sitk.AffineTransform(3), spline])
    shape = (20, 20, 30) if suffix.endswith(io.VOLUME_SUFFIXES) else (100, 120)
    image = sitk.GetImageFromArray(random.integers(0, 30 if suffix == ".seg.nrrd" else 256, shape, np.uint8))
    if suffix == ".seg.nrrd":
        return io.write_segmentation, io.read_segmentation, image
    return io.write_image, io.read_image, image


def contents(folder):
    """Every file, with its bytes, and every hidden folder."""
    paths = [path for path in folder.rglob("*") if path.is_file() or path.name.startswith(".")]
    return {path.relative_to(folder).as_posix(): path.is_file() and path.read_bytes() for path in paths}


@contextmanager
def room_for(size):
    """As on a full disk, no file can grow past this size."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with patch("sys.dont_write_bytecode", True):  # Python would cache cut-off modules.
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
