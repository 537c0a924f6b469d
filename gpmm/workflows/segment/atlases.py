"""Atlases as they are given: in a list, a folder or a table."""

from __future__ import annotations

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.landmarks import Landmarks, listing
from gpmm.io import IMAGE_SUFFIXES, LANDMARK_SUFFIXES, ImageLike, LandmarksLike, SegmentationLike
from gpmm.io.files.paths import PathLike, check_limit, reading, suffix_of
from gpmm.io.frames_of_reference import DICOM_SUFFIX
from gpmm.io.segmentations import SEGMENTATION_SUFFIX
from gpmm.io.tables import read_table
from gpmm.io.tables.numerals import MISSING
from gpmm.workflows.cohort.cases import dicom_content, holds_landmarks, visible

MAX_ATLASES = 1000
_IMAGE_COLUMNS = ("image", "scan", "path", "file", "volume")
_LABEL_COLUMNS = ("labels", "label", "segmentation", "segments", "structures", "label_map", "labelmap", "seg", "mask")
_LANDMARK_COLUMNS = ("landmarks", "landmark", "points")
_LABEL_WORD = re.compile(r"(label|labelmap|seg|segmentation|mask|structure)s?(tr)?|gt|rs|rtstruct")
_OTHER_WORD = re.compile(r"(image|img|scan|volume|landmark)s?(tr)?|0000")
"""Folders such as imagesTr, and a channel's number 0000, are those of nnU-Net."""
_MODALITY_WORD = re.compile(r"ct|cbct|mri?")


@dataclass(frozen=True, eq=False)
class Atlas:
    """A scan with labels, landmarks or both. Each is an object or a path.

    Parameters
    ----------
    image
        A SimpleITK image, a file or a DICOM folder.
    labels
        A `Segmentation`, a label image, or a file: a label map, a .seg.nrrd, an RTSTRUCT or a DICOM SEG.
    landmarks
        Points in the image, in LPS millimetres.
    name
        For messages; by default the image's path, or its number.

    Examples
    --------
    >>> gpmm.Atlas("a.nii.gz", "a.seg.nrrd", landmarks="a.mrk.json").labels
    'a.seg.nrrd'
    """

    image: ImageLike
    labels: SegmentationLike | None = None
    landmarks: LandmarksLike | None = None
    name: str = ""


Atlases = Iterable[Atlas | Sequence[object]] | PathLike


def as_atlases(source: Atlases) -> list[Atlas]:
    """Named atlases of a folder, of a table, or of atlases and tuples (image, labels, landmarks)."""
    if isinstance(source, str | os.PathLike):
        with reading(source, "atlases") as path:
            source = _in_folder(path) if path.is_dir() else _in_table(path)
    atlases = []
    for number, given in enumerate([source] if isinstance(source, Atlas) else source, 1):
        atlas = given if isinstance(given, Atlas) else _from_parts(given, number)
        name = atlas.name or (os.fspath(atlas.image) if isinstance(atlas.image, str | os.PathLike) else str(number))
        if atlas.labels is None and atlas.landmarks is None:
            raise InputError(f"Atlas {name} has neither labels nor landmarks. Give either, or both.")
        atlases.append(replace(atlas, name=name))
    if not atlases:
        raise InputError("There are no atlases. Give an image and its labels for each.")
    check_limit("The list of atlases", len(atlases), MAX_ATLASES, "atlases", "Give fewer.")
    return atlases


def _from_parts(parts: object, number: int) -> Atlas:
    if not isinstance(parts, tuple | list) or len(parts) not in (2, 3):
        raise InputError(
            f"Atlas {number} needs an image and then its labels, its landmarks, or both. "
            "Give each atlas by itself, as with an --atlas of its own."
        )
    second = parts[1]
    is_points = suffix_of(second, LANDMARK_SUFFIXES) if isinstance(second, str | os.PathLike) else False
    if is_points or isinstance(second, Landmarks):
        return Atlas(parts[0], parts[2] if len(parts) == 3 else None, second)
    return Atlas(*parts)


def _in_table(path: Path) -> list[Atlas]:
    if suffix_of(path, (*IMAGE_SUFFIXES, DICOM_SUFFIX)):
        raise InputError(f"{path} is one image. Give it with its labels, or give a folder or a table of atlases.")
    if suffix_of(path, [".gpmm"]):
        raise InputError(f"{path} is a model, not a table of atlases. Give it as the model.")
    annotations = (*_LABEL_COLUMNS, *_LANDMARK_COLUMNS)
    table = read_table(path, lambda keys: any(key in annotations for key in keys), most=10 * MAX_ATLASES)
    columns = [table.column(*names) for names in (_IMAGE_COLUMNS, _LABEL_COLUMNS, _LANDMARK_COLUMNS)]
    if columns[0] is None:
        raise InputError(f"{path} needs the columns image and labels. It may also have landmarks and name.")
    names = table.column("name", "id", "atlas")

    def file(row: list[str], column: int | None) -> Path | None:
        if column is None or not row[column] or row[column].casefold() in MISSING:
            return None
        return table.path.parent / Path(row[column].replace("\\", "/")).expanduser()

    atlases = []
    for line, row in zip(table.lines, table.rows):
        image, labels, landmarks = (file(row, column) for column in columns)
        if image is None or (labels is None and landmarks is None):
            raise InputError(f"{path}, line {line}: an atlas needs an image, and labels or landmarks.")
        atlases.append(Atlas(image, labels, landmarks, "" if names is None else row[names]))
    return atlases


def _in_folder(folder: Path) -> list[Atlas]:
    """Files belong together if their paths differ only in words such as "image" and "labels"."""
    paths = []
    for entry in visible(folder):
        inside = visible(entry) if entry.is_dir() else []
        is_series = inside and all(path.is_file() and _role(path, folder) in (None, "dicom") for path in inside)
        paths += [entry] if is_series or not inside else inside
    images, annotations = [], []
    for path in paths:
        role = _role(path, folder)
        if role == "image":
            images.append(path)
        elif role is not None:
            annotations.append(("landmarks" if role == "landmarks" else "labels", path))
    parts: dict[Path, dict[str, Path]] = defaultdict(dict)
    for role, path in annotations:
        owners = _owners(path, images, folder)
        if not owners and role == "landmarks":
            if suffix_of(path, (".mrk.json", ".fcsv")):
                warnings.warn(f"{path} is named like no image, and is left out.", GPMMWarning, stacklevel=2)
            continue
        if role == "landmarks" and not suffix_of(path, (".mrk.json", ".fcsv")) and not holds_landmarks(path):
            continue
        if len(owners) != 1 or role in parts[owners[0]]:
            raise InputError(
                f"{path} does not hold the only {role} of one image in {folder}, to judge by its name. "
                "Name the files as in a.nrrd and a_labels.nrrd, or list them in a table."
            )
        parts[owners[0]][role] = path
    if not parts:
        raise InputError(
            f"{folder} holds no image with labels. Name the files as in a.nrrd and a_labels.nrrd, or list them in a "
            "table with the columns image and labels."
        )
    if alone := [image.relative_to(folder).as_posix() for image in images if image not in parts]:
        warnings.warn(f"Images without labels are no atlases: {listing(alone)}.", GPMMWarning, stacklevel=2)
    return [
        Atlas(image, parts[image].get("labels"), parts[image].get("landmarks")) for image in images if image in parts
    ]


def _role(path: Path, folder: Path) -> str | None:
    """One of "image", "labels" and "landmarks", or "dicom" for a single DICOM file."""
    if path.is_dir():
        return "image" if dicom_content(path) == "scan" else None
    if suffix_of(path, LANDMARK_SUFFIXES):
        return "landmarks"
    if suffix_of(path, [DICOM_SUFFIX]):
        return "dicom"
    if not suffix_of(path, IMAGE_SUFFIXES):
        return None
    is_labels = suffix_of(path, [SEGMENTATION_SUFFIX]) or any(map(_LABEL_WORD.fullmatch, _words(path, folder)))
    return "labels" if is_labels else "image"


def _owners(path: Path, images: list[Path], folder: Path) -> list[Path]:
    """The images that are named like a file; failing that, those that are so but for a modality, as in a_ct."""
    for ignored in ([_LABEL_WORD, _OTHER_WORD], [_LABEL_WORD, _OTHER_WORD, _MODALITY_WORD]):
        key = _key(path, folder, ignored)
        if owners := [image for image in images if _key(image, folder, ignored) == key]:
            return owners
    return []


def _key(path: Path, folder: Path, ignored: list[re.Pattern[str]]) -> list[str]:
    return [word for word in _words(path, folder) if not any(pattern.fullmatch(word) for pattern in ignored)]


def _words(path: Path, folder: Path) -> list[str]:
    """The runs of letters and of digits in a path below the folder, without its ending."""
    name = path.relative_to(folder).as_posix().casefold()
    ending = suffix_of(path, (*IMAGE_SUFFIXES, *LANDMARK_SUFFIXES, DICOM_SUFFIX)) or ""
    return re.findall(r"\d+|[^\W\d_]+", name.removesuffix(ending))
