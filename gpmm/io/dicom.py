"""DICOM series. Each slice's own position gives the geometry, so gantry tilt and uneven steps come out right."""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import SimpleITK as sitk

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.volumes import new_image, place
from gpmm.io.paths import cause_of, check_limit, reading
from gpmm.io.voxels import check_voxels
from gpmm.parallel import parallel_map

MAX_FILES = 50_000
_COMPRESSED = 0xFFFFFFFF
_PHASES = ("TemporalPositionIdentifier", "AcquisitionNumber", "EchoNumbers", "TriggerTime")
_TAGS = [
    *("SOPInstanceUID", "SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "Modality", "NumberOfFrames"),
    *("Rows", "Columns", "PixelSpacing", "ImagePositionPatient", "ImageOrientationPatient", "PixelData"),
    *("PerFrameFunctionalGroupsSequence", *_PHASES),
]


@dataclass(frozen=True, eq=False)
class _File:
    path: Path
    tags: pydicom.Dataset

    def numbers(self, keyword: str) -> tuple[float, ...]:
        return tuple(float(value) for value in self.tags.get(keyword) or ())

    @property
    def frames(self) -> int:
        return int(self.tags.get("NumberOfFrames") or 1)


def read_dicom(path: Path, series: str | int | None = None) -> sitk.Image:
    """The chosen series in a folder and its subfolders, or the series that one file belongs to."""
    if path.is_dir():
        paths = []
        for folder, _, names in os.walk(path):
            paths += [Path(folder, name) for name in names if not name.startswith(".")]
            check_limit(path, len(paths), MAX_FILES, "files or more", "Give the folder of one series.")
        return _volume(_choose(_stacks(_scan(paths)), series, path), path)
    if not (own := _scan([path])):
        raise InputError(
            f"{path} is not an image in a known format. Give NRRD, NIfTI, MetaImage, a picture or a DICOM folder; "
            "Slicer converts other formats, and RTSTRUCT."
        )
    stacks = [own] if own[0].frames > 1 else _stacks(_scan(path.parent.iterdir()))
    return _volume(next((stack for stack in stacks if any(file.path == path for file in stack)), own), path)


def _scan(paths: Iterable[Path]) -> list[_File]:
    """The DICOM images among these files, each once. A damaged one is refused, lest its slice go missing unseen."""
    files: dict[object, _File] = {}
    for path in sorted(filter(Path.is_file, paths)):
        if path.suffix.lower() != ".dcm" and not pydicom.misc.is_dicom(path):
            continue
        try:
            tags = pydicom.dcmread(path, defer_size=1024, force=True, specific_tags=_TAGS)
            if "PixelData" in tags:
                pixels: Any = dict(tags.items())[pydicom.tag.Tag("PixelData")]  # As found, without reading it
                if pixels.length != _COMPRESSED and pixels.value_tell + pixels.length > path.stat().st_size:
                    raise EOFError("its pixels end early")
                key = [str(tags.get(name)) for name in ("SeriesInstanceUID", "ImagePositionPatient")]
                files.setdefault((tags.get("SOPInstanceUID") or path, *key), _File(path, tags))
            elif not (kind := tags.file_meta.get("MediaStorageSOPClassUID")) or "Image Storage" in kind.name:
                raise EOFError("it ends before its pixels")
        except Exception as error:  # pydicom raises many kinds
            raise InputError(f"{path} is a damaged DICOM file ({cause_of(error)}). Copy it again.") from error
    return list(files.values())


def _group(files: list[_File], key: Callable[[_File], Hashable]) -> list[list[_File]]:
    groups = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return list(groups.values())


def _stacks(files: list[_File]) -> list[list[_File]]:
    """Files that make one volume each: a series, split by orientation and size, and by phase if positions repeat."""

    def distinct(stack: list[_File]) -> bool:
        return len({file.numbers("ImagePositionPatient") for file in stack}) == len(stack)

    def series(file: _File) -> Hashable:
        alone = file.frames > 1 or not file.numbers("ImagePositionPatient")
        return file.path if alone else (file.tags.get("SeriesInstanceUID"), file.tags.Rows, file.tags.Columns)

    stacks = []
    for rest in _group(files, series):
        while rest:
            planes = np.array([(*f.numbers("ImageOrientationPatient"), *f.numbers("PixelSpacing")) for f in rest])
            alike = np.isclose(planes, planes[0], atol=1e-3, equal_nan=True).all(axis=1)
            stack, rest = [f for f, own in zip(rest, alike) if own], [f for f, own in zip(rest, alike) if not own]
            splits = (_group(stack, lambda file, name=name: str(file.tags.get(name))) for name in _PHASES)  # type: ignore[misc]
            stacks += [stack] if distinct(stack) else next((s for s in splits if all(map(distinct, s))), [stack])
    return stacks


def _choose(stacks: list[list[_File]], series: str | int | None, folder: Path) -> list[_File]:
    """The stack asked for; by default the only one that is a volume, which passes over scouts and dose reports."""
    if not stacks:
        raise InputError(f"{folder} is a folder without DICOM images. Give a DICOM folder, or an image file.")
    named: dict[str, list[_File]] = {}
    for number in sorted({int(stack[0].tags.get("SeriesNumber") or 0) for stack in stacks}):
        own = [stack for stack in stacks if int(stack[0].tags.get("SeriesNumber") or 0) == number]
        named |= {f"{number}.{part}" if len(own) > 1 else str(number): stack for part, stack in enumerate(own, 1)}
    if series is None:
        chosen = [stack for stack in stacks if len(stack) > 1 or stack[0].frames > 1] or stacks
    elif str(series) in named:
        chosen = [named[str(series)]]
    else:
        names = ("SeriesInstanceUID", "SeriesDescription")
        chosen = [s for s in stacks if str(series).casefold() in [str(s[0].tags.get(n)).casefold() for n in names]]
    if len(chosen) == 1:
        return chosen[0]
    listing = "".join(
        f"\n  {name}: {stack[0].tags.get('Modality', '')} {stack[0].tags.get('SeriesDescription', '')}, "
        f"{len(stack) * stack[0].frames} slices"
        for name, stack in named.items()
    )
    problem = f"holds {len(named)} DICOM series" if series is None else f"has no single DICOM series {series!r}"
    raise InputError(f"{folder} {problem}. Choose one by its number, with the series option:{listing}")


def _decode(file: _File) -> sitk.Image:
    with reading(file.path, "a DICOM image"):
        return sitk.ReadImage(str(file.path), imageIO="GDCMImageIO")


def _volume(files: list[_File], path: Path) -> sitk.Image:
    first = files[0]
    check_voxels(path, (first.tags.Rows, first.tags.Columns, first.frames, len(files)))
    if len(files) > 1:
        positions = np.array([file.numbers("ImagePositionPatient") for file in files])
        images = parallel_map(lambda file: _narrow(_decode(file)), files)
        return _stack([sitk.GetArrayViewFromImage(image)[0] for image in images], positions, Grid.of(images[0]), path)
    image = _decode(first)
    frames = first.tags.get("PerFrameFunctionalGroupsSequence", [])
    if len(frames) < 2 or "PlanePositionSequence" not in frames[0]:
        return image
    positions = np.array([frame.PlanePositionSequence[0].ImagePositionPatient for frame in frames], float)
    return _stack(list(sitk.GetArrayViewFromImage(image)), positions, Grid.of(image), path)


def _narrow(image: sitk.Image) -> sitk.Image:
    """Rescaling to Hounsfield units widens the type; half of that is enough."""
    array = sitk.GetArrayViewFromImage(image)
    if array.dtype == np.int32 and array.min() >= -(2**15) and array.max() < 2**15:
        return sitk.Cast(image, sitk.sitkInt16)
    return sitk.Cast(image, sitk.sitkFloat32) if array.dtype == np.float64 else image


def _stack(slices: list[np.ndarray], positions: np.ndarray, plane: Grid, path: Path) -> sitk.Image:
    """Slices in order and at even steps along the line through their corners, which a tilted gantry shears."""
    heights = positions @ np.cross(plane.direction[:, 2], plane.direction[:, 1])
    order = np.argsort(heights)
    positions, heights, slices = positions[order], heights[order] - heights.min(), [slices[i] for i in order]
    gaps = np.diff(heights)
    if gaps.min() < 1e-4:
        raise InputError(f"{path} has several slices at one position. Put each phase or scan in a folder of its own.")
    line = (positions[-1] - positions[0]) / heights[-1]
    if np.abs(positions[0] + np.outer(heights, line) - positions).max() > plane.spacing[1:].min():
        raise InputError(f"{path} has slices that do not lie along one line. Put each scan in a folder of its own.")
    levels = heights
    if np.abs(heights - np.linspace(0, heights[-1], len(heights))).max() > 0.05 * gaps.mean():
        levels = np.linspace(0, heights[-1], round(heights[-1] / np.quantile(gaps, 0.25, method="nearest")) + 1)
        check_voxels(path, (len(levels), *slices[0].shape))
        warnings.warn(
            f"{path} has slices from {gaps.min():.3g} to {gaps.max():.3g} mm apart, and was resampled to "
            f"{levels[1]:.3g} mm. If the scan had even steps, files are missing.",
            GPMMWarning,
            stacklevel=2,
        )
    dtype = np.result_type(*{array.dtype for array in slices})
    image, voxels = new_image((*slices[0].shape[1::-1], len(levels)), dtype, *slices[0].shape[2:])
    for out, position in zip(voxels, np.interp(levels, heights, np.arange(len(slices)))):
        below, share = int(position), np.float32(position % 1)
        blend = slices[below] * (1 - share) + slices[below + 1] * share if share else slices[below]
        out[:] = np.rint(blend) if share and dtype.kind != "f" else blend
    steps = np.column_stack([line * heights[-1] / (len(levels) - 1), plane.steps[:, 1:]])
    return place(image, Grid(voxels.shape[:3], positions[0], steps))
