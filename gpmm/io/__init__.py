"""Files in and out. Readers give LPS millimetres or an InputError; writers leave a whole file or none."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from gpmm.io.files.atomic import Outputs
from gpmm.io.files.paths import PathLike
from gpmm.io.files.text import write_json
from gpmm.io.images import (
    IMAGE_SUFFIXES,
    VOLUME_SUFFIXES,
    GridLike,
    ImageLike,
    as_grid,
    as_image,
    as_images,
    read_image,
    write_image,
)
from gpmm.io.landmarks import LANDMARK_SUFFIXES, LandmarksLike, as_landmarks, read_landmarks, write_landmarks
from gpmm.io.segmentations import SegmentationLike, as_segmentation, read_segmentation, write_segmentation
from gpmm.io.surfaces import SURFACE_SUFFIXES, SurfaceLike, as_surface, read_surface, write_surface
from gpmm.io.transforms import TRANSFORM_SUFFIXES, TransformLike, as_transform, read_transform, write_transform
from gpmm.io.warpable import as_warpable
from gpmm.mapping.carrying import Warpable

__all__ = [
    "IMAGE_SUFFIXES",
    "LANDMARK_SUFFIXES",
    "SURFACE_SUFFIXES",
    "TRANSFORM_SUFFIXES",
    "VOLUME_SUFFIXES",
    "GridLike",
    "ImageLike",
    "LandmarksLike",
    "Outputs",
    "PathLike",
    "SegmentationLike",
    "SurfaceLike",
    "TransformLike",
    "Warpable",
    "as_grid",
    "as_image",
    "as_images",
    "as_landmarks",
    "as_segmentation",
    "as_surface",
    "as_transform",
    "as_warpable",
    "read_image",
    "read_landmarks",
    "read_segmentation",
    "read_surface",
    "read_transform",
    "write_image",
    "write_json",
    "write_landmarks",
    "write_segmentation",
    "write_surface",
    "write_transform",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> ModuleType:
        """`gpmm.io.dicom_rt` loads on first use, since it imports pydicom."""
        if name == "dicom_rt":
            return import_module("gpmm.io.dicom_rt")
        raise AttributeError(f"module 'gpmm.io' has no attribute {name!r}")
