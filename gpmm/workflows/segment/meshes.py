"""A mesh, such as a fitted one, as a segmentation."""

from __future__ import annotations

import os

import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.geometry.voxelise import voxelised
from gpmm.io import ImageLike, SegmentationLike, SurfaceLike, as_image, as_surface
from gpmm.io.references import read_reference


def voxelise(
    surface: SurfaceLike, reference: ImageLike | SegmentationLike | None = None, name: str = "fit"
) -> Segmentation:
    """Turn a 3D mesh into one segment: the voxels whose centres it encloses. Openings are closed straight across.

    Parameters
    ----------
    surface
        A mesh in LPS millimetres, such as the `surface` of a fit, or its file.
    reference
        A scan or a segmentation that gives the voxels, as an object or a path. A segmentation's grid is grown to hold
        the mesh. By default, 250 voxels span the mesh's longest side.
    name
        The segment's name.

    Returns
    -------
    Segmentation
        With one segment, of the value 1.

    Examples
    --------
    >>> completed = gpmm.fit("femur.gpmm", "broken.seg.nrrd").surface
    >>> gpmm.io.write_segmentation(gpmm.voxelise(completed, "broken.seg.nrrd", "femur"), "completed.seg.nrrd")
    """
    return voxelised(as_surface(surface), None if reference is None else as_voxels(reference), name)


def as_voxels(source: ImageLike | SegmentationLike) -> sitk.Image | Segmentation:
    """A scan or a segmentation, or the one in a file."""
    content = read_reference(source) if isinstance(source, str | os.PathLike) else source
    if isinstance(content, Surface):
        raise InputError("A mesh has no voxels to lend. Give a scan or a segmentation.")
    return content if isinstance(content, Segmentation) else as_image(content)
