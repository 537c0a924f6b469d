"""Files that may hold a mesh, a segmentation or an image: what priors are built on, and where they act."""

import SimpleITK as sitk

from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import PathLike, suffix_of
from gpmm.io.images import read_image
from gpmm.io.segmentations import SEGMENTATION_SUFFIX, dicom_segmentation, read_segmentation
from gpmm.io.surfaces import is_surface_file, read_surface


def read_reference(path: PathLike) -> Surface | Segmentation | sitk.Image:
    """A mesh, a segmentation or an image, by the ending of the file's name."""
    if is_surface_file(path):
        return read_surface(path)
    if suffix_of(path, [SEGMENTATION_SUFFIX]):
        return read_segmentation(path)
    return dicom_segmentation(path) or read_image(path)


def read_shape(path: PathLike) -> Surface | Segmentation:
    """A mesh or a segmentation, by the ending of the file's name."""
    return read_surface(path) if is_surface_file(path) else read_segmentation(path)
