"""Any data that a transform can carry, read by its kind and checked against the transform's file."""

import os

import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.metadata import frame_of_reference, modality
from gpmm.geometry.segmentation import Segmentation
from gpmm.io.files.paths import PathLike, suffix_of
from gpmm.io.frames_of_reference import SeriesIdentity, SeriesPair, check_frame
from gpmm.io.images import GridLike, as_grid, read_with_fields
from gpmm.io.landmarks import LANDMARK_SUFFIXES, read_landmarks
from gpmm.io.segmentations import dicom_segmentation, segmentation_in
from gpmm.io.surfaces import is_surface_file, read_surface
from gpmm.io.transforms import TRANSFORM_SUFFIXES, read_with_scans
from gpmm.mapping.carrying import Warpable


def as_warpable(data: Warpable | PathLike, grid: GridLike | None = None) -> Warpable:
    """Take data of any kind, or its path.

    Parameters
    ----------
    data
        An object, which is returned as it is; or a mesh file, a point list, a .seg.nrrd, an RTSTRUCT, a DICOM SEG,
        an image file or a DICOM folder. A mesh or points that do not state their space are taken to be LPS.
    grid
        Where the data are to land. An RTSTRUCT is drawn on a fine grid that suits it.

    Returns
    -------
    SimpleITK.Image, Segmentation, Surface, Landmarks or array
        An image keeps all its channels.

    Examples
    --------
    >>> [type(gpmm.io.as_warpable(name)).__name__ for name in ("moving.nrrd", "M.seg.nrrd", "M.mrk.json")]
    ['Image', 'Segmentation', 'Landmarks']
    """
    if not isinstance(data, str | os.PathLike):
        return data
    if is_surface_file(data):
        return read_surface(data)
    if is_point_file(data):
        return read_landmarks(data)
    return read_voxels(data, None if grid is None else as_grid(grid))


def is_point_file(path: PathLike) -> bool:
    """Whether a file has the ending of a point list."""
    return suffix_of(path, (*LANDMARK_SUFFIXES, ".tsv")) is not None


def read_voxels(path: PathLike, grid: Grid | None, series: str | None = None) -> sitk.Image | Segmentation:
    """A segmentation if the file names its segments, and otherwise an image. `grid` is where it is to land."""
    if segmentation := dicom_segmentation(path, grid, fine=True):
        return segmentation
    image, fields = read_with_fields(path, series)
    return segmentation_in(image, fields, path) or image


def transform_for(
    data: sitk.Image | Segmentation,
    path: PathLike,
    target: sitk.Image | None,
    inverse: bool,
    name: PathLike = "the input",
    scan: sitk.Image | None = None,
) -> sitk.Transform:
    """Read the transform that is to carry data to a target, unless DICOM frames of reference show that it cannot.

    `name` is what messages call the data, and `scan` is the one that they belong to.
    """
    frame = data.frame_of_reference if isinstance(data, Segmentation) else frame_of_reference(data)
    if scan is not None:
        check_frame(name, frame, frame_of_reference(scan))
        frame = frame or frame_of_reference(scan)
    origin, destination = SeriesIdentity(frame), SeriesIdentity.of(target)
    given = SeriesPair(origin, destination) if inverse else SeriesPair(destination, origin)
    transform, joined = read_with_scans(path, given.moving.frame)
    # Another series of a session, such as its PET, may have got a frame of its own from an anonymiser.
    if isinstance(data, sitk.Image) and modality(data) != "RTDOSE" and suffix_of(path, TRANSFORM_SUFFIXES):
        return transform
    start, end = ("fixed", "moving") if inverse else ("moving", "fixed")
    if joined.reversed_by(given):
        raise InputError(f"{path} registers these scans the other way round. Carry {name} to the {start} side.")
    for subject, side in ((name, start), ("The reference", end)):
        if not getattr(joined, side).may_share_frame(getattr(given, side)):
            raise InputError(
                f"{subject} lies in another frame of reference than the {side} scan of {path}. "
                "Give the files that belong together."
            )
    return transform
