"""The frames in DICOM files. Those of a multi-frame file are treated like the files of a series."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.uid import UID

from gpmm.errors import InputError
from gpmm.io.files.limits import MAX_DICOM_FILES
from gpmm.io.files.paths import cause_of, check_limit

PIXEL_TAGS = (0x7FE00008, 0x7FE00009, 0x7FE00010)
_TEXTS = (
    *("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "SeriesNumber", "Modality", "StudyDate", "StudyTime"),
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "ImagerPixelSpacing", "SliceThickness"),
    *("SpacingBetweenSlices", "RescaleSlope", "RescaleIntercept", "DoseGridScaling", "DoseUnits", "NumberOfFrames"),
    *("ImageType", "ConcatenationUID", "FrameOfReferenceUID"),
)
_KEYWORDS = {int(Tag(keyword)): keyword for keyword in _TEXTS}
_POSITION_TAG = int(Tag("ImagePositionPatient"))
_UID_ROOT = b"1.2.840.10008."
_AXIAL = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
_LONGEST_VALUE = 256
"""Bytes. Longer values, such as the pixels, stay in the file until they are needed."""


@dataclass(frozen=True, eq=False)
class File:
    """A DICOM image file, without its pixels."""

    path: Path
    header: pydicom.Dataset
    shape: tuple[int, int, int]
    """Frames, rows and columns."""


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice: a whole file, or one frame of a multi-frame file."""

    file: File
    index: int
    values: dict[int, bytes]
    """Every short attribute as it is stored, by its tag. pydicom's conversions would take longer than the pixels."""
    tags: dict[str, str]
    """The attributes that place and name it, as text, by their keywords."""
    position: tuple[float, ...]
    plane: tuple[float, ...]
    """The directions along a row and down a column, then the steps down and along."""
    rescale: tuple[float, float]
    """The slope and intercept that give the scanner's units, such as Hounsfield's, or grays."""
    invented: tuple[str, ...]
    """What the file does not say, of what is needed to place the frame."""

    @property
    def placed(self) -> bool:
        """Whether the file gives a position."""
        return "ImagePositionPatient" in self.tags


def is_dicom(path: Path) -> bool:
    """Whether a file has DICOM's mark or, lacking the preamble, starts with the attributes that name its class."""
    with path.open("rb") as stream:
        start = stream.read(1024)
    return start[128:132] == b"DICM" or (start[:2] in (b"\2\0", b"\x08\0") and _UID_ROOT in start)


def files_in(top: Path, below: bool) -> list[Path]:
    """The files in a folder and, with `below`, in its subfolders, but for hidden ones."""
    paths: list[Path] = []
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = [name for name in subfolders if below and not name.startswith(".")]
        check_limit(top, len(paths) + len(names), MAX_DICOM_FILES, "files or more", "Give the folder of one series.")
        paths += [Path(folder, name) for name in names if not name.startswith(".")]
    return paths


def frames_in(paths: Iterable[Path]) -> list[Frame]:
    """The frames of the DICOM images among these files, each once. A damaged file is refused, lest it go unseen."""
    unique: dict[object, Frame] = {}
    for path in sorted(filter(Path.is_file, paths)):
        if path.suffix.lower() != ".dcm" and not is_dicom(path):
            continue
        try:
            frames = _frames(path)
        except MemoryError:
            raise
        except PermissionError as error:
            raise InputError(f"{path} cannot be opened: {error.strerror}. Give files that you may read.") from error
        except Exception as error:  # pydicom raises many kinds
            raise damaged(path, error) from error
        for frame in frames:
            instance = frame.tags.get("SOPInstanceUID") or path, frame.tags.get("SeriesInstanceUID")
            unique.setdefault((*instance, frame.index, frame.position), frame)
    return list(unique.values())


def damaged(path: Path, error: Exception) -> InputError:
    """The refusal of a file that a library failed to read."""
    return InputError(f"{path} is a damaged DICOM file ({cause_of(error)}). Copy it again.")


def _frames(path: Path) -> list[Frame]:
    """The frames of one file; none if it holds no image."""
    header = pydicom.dcmread(path, defer_size=_LONGEST_VALUE, force=True)
    shared = _values(header)
    tags = _texts(shared)
    if not any(tag in header for tag in PIXEL_TAGS):
        kind = UID(header.file_meta.get("MediaStorageSOPClassUID") or tags.get("SOPClassUID", ""))
        if not kind or "Image Storage" in kind.name:
            raise EOFError("it ends before its pixels do")
        return []
    int(tags.get("SeriesNumber", 0))  # Fails here, where the file is named.
    file = File(path, header, (max(int(tags.get("NumberOfFrames", 1)), 1), int(header.Rows), int(header.Columns)))
    for detector in header.get("DetectorInformationSequence", [])[:1]:  # Where SPECT keeps its position
        shared = _values(detector) | shared
    for groups in header.get("SharedFunctionalGroupsSequence") or ():
        shared |= _grouped_values(groups)
    per_frame = [shared | _grouped_values(groups) for groups in header.get("PerFrameFunctionalGroupsSequence") or ()]
    if len(per_frame) != file.shape[0]:
        per_frame = [shared] * file.shape[0]
    position = shared.get(_POSITION_TAG)
    share_position = len(per_frame) > 1 and all(values.get(_POSITION_TAG) is position for values in per_frame)
    offsets = _offsets(file, _texts(shared)) if share_position else np.zeros(len(per_frame))
    return [_frame(file, index, values, offsets) for index, values in enumerate(per_frame)]


def _offsets(file: File, tags: dict[str, str]) -> np.ndarray | None:
    """How far along the normal each frame lies from the one position that the file gives. None if it does not say."""
    if offsets := file.header.get("GridFrameOffsetVector"):
        offsets = np.array(offsets, float).reshape(file.shape[0])
        is_absolute = np.isclose(offsets[0], _numbers(tags, "ImagePositionPatient", (0, 0, 0))[2], atol=0.01)
        return offsets - offsets[0] if is_absolute else offsets
    step = slice_step(tags)
    return step * np.arange(file.shape[0]) if step else None


def slice_step(tags: dict[str, str]) -> float:
    """The distance between slices that a file states, or 0."""
    return _numbers(tags, "SpacingBetweenSlices", (0,))[0] or _numbers(tags, "SliceThickness", (0,))[0]


def _frame(file: File, index: int, values: dict[int, bytes], offsets: np.ndarray | None) -> Frame:
    tags = _texts(values)
    position = _numbers(tags, "ImagePositionPatient", (0.0, 0.0, 0.0))
    orientation = _numbers(tags, "ImageOrientationPatient", _AXIAL)
    spacing = _numbers(tags, "PixelSpacing", _numbers(tags, "ImagerPixelSpacing", (1.0, 1.0)))
    offset = index if offsets is None else offsets[index]
    if offset:
        position = tuple((position + offset * np.cross(orientation[:3], orientation[3:])).tolist())
    slope = _numbers(tags, "DoseGridScaling", _numbers(tags, "RescaleSlope", (1,)))[0] or 1
    is_picture = file.shape[0] == 1 and not {"ImagePositionPatient", "SliceThickness"} & tags.keys()
    stated = {
        "pixel spacing": "PixelSpacing" in tags or "ImagerPixelSpacing" in tags,
        "slice spacing": offsets is not None,
        "orientation": "ImageOrientationPatient" in tags or is_picture,
        "position": "ImagePositionPatient" in tags or is_picture,
    }
    rescale = slope, _numbers(tags, "RescaleIntercept", (0,))[0]
    invented = tuple(name for name, is_stated in stated.items() if not is_stated)
    return Frame(file, index, values, tags, position, orientation + spacing, rescale, invented)


def _values(dataset: pydicom.Dataset) -> dict[int, bytes]:
    return {int(item.tag): item.value for item in dataset.values() if isinstance(item, RawDataElement) and item.value}


def _grouped_values(groups: pydicom.Dataset) -> dict[int, bytes]:
    """The attributes of an enhanced file's functional groups, which are sequences of one item."""
    items = [item for group in groups if group.VR == "SQ" and not group.is_private for item in group.value]
    return {tag: value for item in items for tag, value in _values(item).items()}


def _texts(values: dict[int, bytes]) -> dict[str, str]:
    texts = {keyword: values.get(tag, b"").decode("latin-1").strip("\0 ") for tag, keyword in _KEYWORDS.items()}
    return {keyword: text for keyword, text in texts.items() if text}


def _numbers(tags: dict[str, str], keyword: str, default: tuple[float, ...]) -> tuple[float, ...]:
    if keyword not in tags:
        return default
    numbers = tuple(map(float, tags[keyword].replace(",", ".").split("\\")))
    if len(numbers) != len(default) or not all(abs(number) < 1e30 for number in numbers):
        raise ValueError(f"its {keyword} is malformed")
    return numbers
