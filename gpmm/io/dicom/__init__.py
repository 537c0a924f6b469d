"""DICOM series. Each slice's own position gives the geometry, so gantry tilt and uneven steps come out right."""

import os
import warnings
from itertools import chain
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry import metadata
from gpmm.geometry.grid import Grid
from gpmm.geometry.volumes import new_image
from gpmm.io.dicom.frames import Frame, frames_in, is_dicom, slice_step
from gpmm.io.dicom.pixels import pixels_of
from gpmm.io.dicom.stacks import Stack, are_even, grouped, heights_of, stacks_of
from gpmm.io.files.limits import MAX_DICOM_FILES, check_voxels
from gpmm.io.files.paths import check_limit
from gpmm.io.images.voxels import warn_invented
from gpmm.parallel import parallel_map

__all__ = ["Frame", "is_dicom", "read_dicom", "series_frames"]


def read_dicom(path: Path, series: str | int | None = None) -> sitk.Image:
    """The chosen series in a folder and its subfolders, or the series that one file belongs to."""
    stack = series_frames(path, series)
    image, tags = _volume(stack, path), stack[0].tags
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
        return _choose(stacks_of(frames_in(_files(path if path.is_dir() else path.parent, below=True))), series, path)
    if not (given := frames_in([path])):
        raise InputError(
            f"{path} is DICOM without an image: it holds structures, a registration, a plan or a report. "
            "Give the scan's folder."
        )
    first = given[0]
    if first.placed and (len(given) == 1 or "ConcatenationUID" in first.tags):
        # A second copy may stand in for this file, so it is found by its UID, and by its path if UIDs repeat.
        key = first.tags.get("SOPInstanceUID")
        stacks = [
            stack
            for stack in stacks_of(frames_in({path, *_files(path.parent, below=False)}))
            if any(frame.position == first.position and frame.tags.get("SOPInstanceUID") == key for frame in stack)
        ]
        stacks = [stack for stack in stacks if any(frame.file.path == path for frame in stack)] or stacks
    else:
        stacks = stacks_of(given)
    return _choose(stacks, series if len(stacks) > 1 else None, path)


def _files(top: Path, below: bool) -> list[Path]:
    paths: list[Path] = []
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = [name for name in subfolders if below and not name.startswith(".")]
        check_limit(top, len(paths) + len(names), MAX_DICOM_FILES, "files or more", "Give the folder of one series.")
        paths += [Path(folder, name) for name in names if not name.startswith(".")]
    return paths


def _is_scan(stack: Stack) -> bool:
    """Whether this is a scanned volume, and no scout, film of screens, segmentation or dose."""
    tags = stack[0].tags
    return (
        len(stack) > 1
        and stack[0].placed
        and tags.get("Modality") not in ("SEG", "RTDOSE")
        and "LOCALIZER" not in tags.get("ImageType", "")
    )


def _choose(stacks: list[Stack], series: str | int | None, folder: Path) -> Stack:
    """The stack asked for; by default the only scanned volume."""
    if not stacks:
        raise InputError(f"{folder} is a folder without DICOM images. Give a DICOM folder, or an image file.")
    named: dict[str, Stack] = {}
    for number in sorted({int(stack[0].tags.get("SeriesNumber", 0)) for stack in stacks}):
        parts = [stack for stack in stacks if int(stack[0].tags.get("SeriesNumber", 0)) == number]
        named |= {f"{number}.{part}" if len(parts) > 1 else str(number): stack for part, stack in enumerate(parts, 1)}
    if series is None:
        chosen = list(filter(_is_scan, stacks)) or [stack for stack in stacks if len(stack) > 1] or stacks
    elif str(series) in named:
        chosen = [named[str(series)]]
    else:
        asked = str(series).casefold()
        chosen = [s for s in stacks if asked in (s[0].tags.get("SeriesInstanceUID"), _description(s).casefold())]
    if len(chosen) == 1:
        return chosen[0]
    dates = {name: (s[0].tags.get("StudyDate", ""), s[0].tags.get("StudyTime", "")) for name, s in named.items()}
    studies = sorted(set(dates.values()))
    listing = "".join(
        f"\n  {name}: {stack[0].tags.get('Modality', '')} {_description(stack)}, {len(stack)} slices"
        + f", study {studies.index(dates[name]) + 1} of {len(studies)} by date" * (len(studies) > 1)
        for name, stack in named.items()
    )
    problem = f"holds {len(named)} DICOM series" if series is None else f"has no single DICOM series {series!r}"
    raise InputError(f"{folder} {problem}. Choose one by its number, with the series option:{listing}")


def _description(stack: Stack) -> str:
    return str(stack[0].file.header.get("SeriesDescription") or "")


def _volume(stack: Stack, path: Path) -> sitk.Image:
    """Slices in order and at even steps along the line through their corners, which a tilted gantry shears."""
    check_voxels(path, (len(stack), *stack[0].file.shape[1:]))
    plane = np.array(stack[0].plane)
    normal = np.cross(plane[:3], plane[3:6])
    if not (np.linalg.norm(normal) > 0.5 and plane[6:].min() > 0):
        raise InputError(f"{path} has slices without a valid orientation or pixel spacing. Export the scan again.")
    stack = [stack[index] for index in np.argsort(heights_of(stack))]
    positions, heights = np.array([frame.position for frame in stack]), heights_of(stack)
    heights -= heights[0]
    if len(stack) == 1:
        levels, step = heights, normal * (abs(slice_step(stack[0].tags)) or 1)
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
        blend = slices[below] * (1 - share) + slices[below + 1] * share if share else slices[below]
        out[:] = np.rint(blend) if share and dtype.kind != "f" else blend
    return image
