"""DICOM series. Each slice's own position gives the geometry, so gantry tilt and uneven steps come out right."""

import warnings
from itertools import chain
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry import metadata
from gpmm.geometry.grid import Grid, new_image
from gpmm.io.dicom.frames import Frame, files_in, frames_in, is_dicom, slice_step
from gpmm.io.dicom.pixels import pixels_of
from gpmm.io.dicom.stacks import Stack, are_even, choose, grouped, heights_of, stacks_of
from gpmm.io.files.limits import check_voxels
from gpmm.io.images.voxels import warn_invented
from gpmm.parallel import parallel_map

__all__ = ["Frame", "is_dicom", "read_dicom", "series_frames"]


def read_dicom(path: Path, series: str | int | None = None) -> sitk.Image:
    """The chosen series in a folder and its subfolders, or the series that one file belongs to."""
    stack = series_frames(path, series)
    image = _volume(stack, path)
    tags = stack[0].tags
    if stack[0].invented:
        warn_invented(path, " or ".join(stack[0].invented), image)
    if tags.get("DoseUnits") == "RELATIVE":
        warnings.warn(f"{path.absolute().name} holds a relative dose, and not grays.", GPMMWarning, stacklevel=2)
    if modality := tags.get("Modality"):
        metadata.set_modality(image, modality)
    if modality == "SEG" or modality in metadata.QUANTITY_MODALITIES:
        metadata.set_value_kind(image, "labels" if modality == "SEG" else "quantity")
    if uid := tags.get("FrameOfReferenceUID"):
        metadata.set_frame_of_reference(image, metadata.frame_digest(uid))
    return image


def series_frames(path: Path, series: str | int | None = None) -> list[Frame]:
    """The frames that `read_dicom` would read, in no order and without their pixels."""
    if path.is_dir() or path.name.upper() == "DICOMDIR":
        folder = path if path.is_dir() else path.parent
        return choose(stacks_of(frames_in(files_in(folder, below=True))), series, path)
    if not (given := frames_in([path])):
        raise InputError(
            f"{path} is DICOM without an image: it holds structures, a registration, a plan or a report. "
            "Give the scan's folder."
        )
    first = given[0]
    if first.placed and (len(given) == 1 or "ConcatenationUID" in first.tags):
        stacks = _stacks_with(first, path)
    else:
        stacks = stacks_of(given)
    return choose(stacks, series if len(stacks) > 1 else None, path)


def _stacks_with(frame: Frame, path: Path) -> list[Stack]:
    """The stacks in a file's folder that hold this frame of it.

    A second copy may stand in for the file, so the frame is found by its UID, and by its path only if UIDs repeat.
    """

    def is_same(other: Frame) -> bool:
        return other.position == frame.position and other.tags.get("SOPInstanceUID") == frame.tags.get("SOPInstanceUID")

    neighbours = frames_in({path, *files_in(path.parent, below=False)})
    stacks = [stack for stack in stacks_of(neighbours) if any(map(is_same, stack))]
    return [stack for stack in stacks if any(other.file.path == path for other in stack)] or stacks


def _volume(stack: Stack, path: Path) -> sitk.Image:
    """Slices in order and at even steps along the line through their corners, which a tilted gantry shears."""
    check_voxels(path, (len(stack), *stack[0].file.shape[1:]))
    plane = np.array(stack[0].plane)
    normal = np.cross(plane[:3], plane[3:6])
    if not (np.linalg.norm(normal) > 0.5 and plane[6:].min() > 0):
        raise InputError(f"{path} has slices without a valid orientation or pixel spacing. Export the scan again.")
    stack = [stack[index] for index in np.argsort(heights_of(stack))]
    positions = np.array([frame.position for frame in stack])
    heights = heights_of(stack)
    heights -= heights[0]
    if len(stack) == 1:
        levels = heights
        step = normal * (abs(slice_step(stack[0].tags)) or 1)
    else:
        if np.diff(heights).min() < 1e-3:
            raise InputError(f"{path} has several slices at one position. Put each phase in a folder of its own.")
        line = (positions[-1] - positions[0]) / heights[-1]
        if np.abs(positions[0] + np.outer(heights, line) - positions).max() > plane[6:].min():
            raise InputError(f"{path} has slices that do not lie along one line. Put each scan in a folder of its own.")
        levels = heights if are_even(heights) else _even_levels(heights, stack, path)
        step = line * heights[-1] / (len(levels) - 1)
    files = grouped(stack, lambda frame: frame.file)
    pixels = dict(zip(chain(*files), chain(*parallel_map(pixels_of, files))))
    image = _stacked([pixels[frame] for frame in stack], np.interp(levels, heights, np.arange(len(stack))))
    steps = np.column_stack([step, plane[3:6] * plane[6], plane[:3] * plane[7]])
    return Grid(image.GetSize()[::-1], positions[0], steps).place(image)


def _even_levels(heights: np.ndarray, stack: Stack, path: Path) -> np.ndarray:
    """Evenly spaced heights for slices that are not, about as close as their smaller gaps. It warns."""
    gaps = np.diff(heights)
    count = round(heights[-1] / np.quantile(gaps, 0.25, method="nearest")) + 1
    check_voxels(path, (count, *stack[0].file.shape[1:]))
    doubt = " If the scan had even steps, files are missing." if stack[0].file.shape[0] == 1 else ""
    warnings.warn(
        f"{path.absolute().name} has slices from {gaps.min():.3g} to {gaps.max():.3g} mm apart, and was "
        f"resampled to {heights[-1] / (count - 1):.3g} mm.{doubt}",
        GPMMWarning,
        stacklevel=2,
    )
    return np.linspace(0, heights[-1], count)


def _stacked(slices: list[np.ndarray], places: np.ndarray) -> sitk.Image:
    """The image whose slices lie at these places among the given ones. Between two, they are blended unless labels."""
    if (places % 1).any() and metadata.looks_like_labels(_stacked(slices, np.arange(len(slices)))):
        places = np.rint(places)
    dtype = np.result_type(*{array.dtype for array in slices})
    image, voxels = new_image((*slices[0].shape[1::-1], len(places)), dtype, *slices[0].shape[2:])
    for out, place in zip(voxels, places):
        below, share = int(place), np.float32(place % 1)
        if share == 0:
            out[:] = slices[below]
        else:
            blend = slices[below] * (1 - share) + slices[below + 1] * share
            out[:] = blend if dtype.kind == "f" else np.rint(blend)
    return image
