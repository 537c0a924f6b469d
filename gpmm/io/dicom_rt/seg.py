"""DICOM Segmentations (section A.51): binary, fractional and label maps."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from gpmm.errors import InputError
from gpmm.geometry.grid import Box, Grid
from gpmm.geometry.segmentation import Segment, Segmentation, default_colour, layered
from gpmm.io.dicom_rt.datasets import get_decimals, plane_grid, reading_dataset
from gpmm.io.dicom_rt.slabs import LONE_SLICE, plane_heights, slice_step
from gpmm.io.files.limits import check_voxels
from gpmm.io.files.paths import PathLike

_D65_WHITE = np.array([0.95047, 1, 1.08883])
_XYZ_TO_RGB = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]])


def read_seg(path: PathLike) -> Segmentation:
    """Read a DICOM SEG, with its names and colours. A fractional one holds the voxels of a half or more.

    Parameters
    ----------
    path
        The file.

    Returns
    -------
    Segmentation
        On the grid of the file's frames.

    Examples
    --------
    >>> liver = gpmm.io.dicom_rt.read_seg("SEG.dcm").mask("Liver")
    """
    with reading_dataset(path, "SEG", "a DICOM segmentation") as dataset:
        frames = list(dataset.PerFrameFunctionalGroupsSequence)
        grid, slice_of = _grid(dataset, frames, path)
        check_voxels(Path(path), (max(grid.shape[0], len(frames)), *grid.shape[1:]))
        if "PixelData" not in dataset:
            raise EOFError("it ends before its pixels")
        try:
            pixels = dataset.pixel_array.reshape(len(frames), *grid.shape[1:])
        except (RuntimeError, NotImplementedError) as error:
            raise InputError(f"{path} is compressed in a way that cannot be read. Export it uncompressed.") from error
        # A label map may describe its background as segment 0.
        segments = [_segment(described) for described in dataset.SegmentSequence if described.SegmentNumber]
        masks = _masks(dataset, frames, pixels, slice_of, segments)
        return layered(segments, masks, grid, dataset.get("FrameOfReferenceUID"))


def _group(dataset: Dataset, frame: Dataset, keyword: str) -> Dataset:
    """A functional group of one frame, which may be shared by all."""
    return (frame.get(keyword) or dataset.SharedFunctionalGroupsSequence[0][keyword].value)[0]


def _grid(dataset: Dataset, frames: list[Dataset], path: PathLike) -> tuple[Grid, np.ndarray]:
    """The grid that holds all frames, and each one's slice in it. Empty slices are often left out of the file."""
    measures = _group(dataset, frames[0], "PixelMeasuresSequence")
    orientation = get_decimals(_group(dataset, frames[0], "PlaneOrientationSequence"), "ImageOrientationPatient")
    planes = [_group(dataset, frame, "PlanePositionSequence") for frame in frames]
    positions = np.array([get_decimals(plane, "ImagePositionPatient") for plane in planes])
    first = plane_grid((1, 1, 1), positions[0], orientation, (1, *get_decimals(measures, "PixelSpacing")))
    heights = first.to_index(positions)[:, 0]
    stated = [abs(float(measures.get(keyword) or 0)) for keyword in ("SpacingBetweenSlices", "SliceThickness")]
    measured = slice_step(plane_heights(heights), stated[1] or LONE_SLICE)
    for step in filter(None, (stated[0], measured, stated[1])):
        slice_of = np.rint((heights - heights.min()) / step).astype(int)
        origin, count = positions[heights.argmin()], int(slice_of.max())
        # The line through the frames' corners leans if the gantry was tilted.
        across = (positions[heights.argmax()] - origin) / count if count else first.steps[:, 0] * step
        grid = Grid((count + 1, dataset.Rows, dataset.Columns), origin, np.column_stack([across, first.steps[:, 1:]]))
        misses = grid.to_index(positions) - np.outer(slice_of, [1, 0, 0])
        if np.abs(misses).max() < 0.2:
            return grid, slice_of
    raise InputError(f"{path} has frames that do not lie on one even grid. Export it as an RTSTRUCT or a .seg.nrrd.")


def _masks(
    dataset: Dataset, frames: list[Dataset], pixels: np.ndarray, slice_of: np.ndarray, segments: list[Segment]
) -> Iterator[tuple[Box, np.ndarray]]:
    """Each segment's mask on the whole grid."""
    is_label_map = dataset.SegmentationType == "LABELMAP"
    half = dataset.MaximumFractionalValue / 2 if dataset.SegmentationType == "FRACTIONAL" else 0.5
    if not is_label_map:
        owners = [_group(dataset, frame, "SegmentIdentificationSequence").ReferencedSegmentNumber for frame in frames]
    for segment in segments:
        mask = np.zeros((slice_of.max() + 1, *pixels.shape[1:]), bool)
        for index, frame in enumerate(pixels):
            if is_label_map:
                mask[slice_of[index]] |= frame == segment.value
            elif owners[index] == segment.value:
                mask[slice_of[index]] |= frame >= half
        yield (), mask


def _segment(described: Dataset) -> Segment:
    number = int(described.SegmentNumber)
    lab = described.get("RecommendedDisplayCIELabValue")
    name = str(described.get("SegmentLabel") or f"Segment {number}")
    return Segment(name, number, _rgb(np.array(lab)) if lab else default_colour(number))


def _rgb(scaled_lab: np.ndarray) -> tuple[float, ...]:
    """sRGB of DICOM's 16-bit CIELab (section C.10.7.1.1), with the white of D65 as DCMTK's writers have long used."""
    lightness, a, b = scaled_lab / 65535 * [100, 255, 255] - [0, 128, 128]
    roots = (lightness + 16) / 116 + np.array([a / 500, 0, -b / 200])
    xyz = _D65_WHITE * np.where(roots > 6 / 29, roots**3, 3 * (6 / 29) ** 2 * (roots - 4 / 29))
    linear = np.clip(_XYZ_TO_RGB @ xyz, 0, 1)
    return tuple(np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear).round(3).tolist())
