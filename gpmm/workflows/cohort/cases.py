"""The cases of a cohort, from a folder, a table or a list of paths."""

from __future__ import annotations

import os
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.labels import label_key
from gpmm.io import IMAGE_SUFFIXES, SURFACE_SUFFIXES, read_landmarks
from gpmm.io.files.paths import PathLike, check_limit, natural_key, reading, suffix_of
from gpmm.io.surfaces import is_surface_file
from gpmm.io.tables import read_table
from gpmm.io.tables.numerals import MISSING
from gpmm.workflows.cohort.folder import MANIFEST

MAX_CASES = 100_000
_READ_ONLY_IMAGES = (".hdr", ".hdr.gz", ".mnc", ".mnc2", ".mrc", ".gipl", ".gipl.gz")
_SUFFIXES = (*SURFACE_SUFFIXES, *IMAGE_SUFFIXES, *_READ_ONLY_IMAGES, ".seg.nrrd")
_PATHS = ("path", "file", "filename", "file_name", "image", "surface", "mesh", "scan")
_LANDMARKS = ("landmarks", "landmark", "landmark_file", "landmarks_file", "landmark_path", "landmarks_path")
_NOT_SCANS = ("RTSTRUCT", "RTPLAN", "RTDOSE", "RTRECORD", "REG", "FID", "SEG", "SR", "PR", "KO", "DOC", "RWV")
"""The DICOM modalities that are derived from a scan, and are often exported in folders beside it."""
# A spreadsheet saves true and false in its own language.
ANSWERS: dict[str, bool | str | None] = {
    **dict.fromkeys(("yes", "y", "true", "1", "wahr", "vrai"), True),
    **dict.fromkeys(("no", "n", "false", "0", "falsch", "faux"), False),
    **{"": None, "na": None, "auto": "auto"},
}


@dataclass(frozen=True)
class Case:
    """One image or mesh of a cohort."""

    name: str
    """Unique in its cohort, and fit to be a file's name."""
    path: Path
    landmarks: Path | None = None
    mirror: bool | str | None = None
    """None follows the cohort's setting."""


def find_cases(source: PathLike | Sequence[PathLike], pattern: str | None, meshes: bool | None) -> list[Case]:
    """The cases of a folder, a table or a list.

    `pattern` picks among a folder's files. Its meshes are taken if it has any, unless `meshes` is False.
    """
    if not isinstance(source, str | os.PathLike):
        cases = [_case(Path(path).expanduser()) for path in source]
    else:
        with reading(source, "a cohort") as path:
            if pattern and not path.is_dir():
                raise InputError(f"A pattern picks files from a folder, and {source} is none. Leave it out.")
            if not path.is_dir() and suffix_of(path, _SUFFIXES):
                raise InputError(f"{source} is one case. Give a folder of cases, or a CSV table that lists them.")
            cases = [*map(_case, _files(path, pattern, meshes))] if path.is_dir() else _listed(path)
    if not cases:
        matching = f" that match {pattern}" if pattern else ""
        raise InputError(f"{source or 'The list'} holds no cases{matching}. Give meshes or images.")
    check_limit("The cohort", len(cases), MAX_CASES, "cases", "Split it.")
    return _told_apart(cases)


def stem(path: Path) -> str:
    """A file's name without the ending of an image or a mesh."""
    return path.name[: len(path.name) - len(suffix_of(path, _SUFFIXES) or "")]


def _files(folder: Path, pattern: str | None, meshes: bool | None) -> list[Path]:
    """A folder's files and DICOM folders. Without any such files, each folder in it is a case, or holds one."""
    pattern = label_key(pattern or "*").replace("\\", "/")
    paths = visible(folder, pattern.count("/"))
    paths = [path for path in paths if fnmatchcase(label_key(path.relative_to(folder).as_posix()), pattern)]
    files = _of_one_kind(paths, meshes)
    taken = {stem(file) for file in files}
    folders = [path for path in paths if path.is_dir() and path.name not in taken and not (path / MANIFEST).exists()]
    if files and (_is_mesh(files[0]) or suffix_of(files[0], (".seg.nrrd",))):
        return files
    cases = list(files)
    for subfolder in folders:
        dicom = dicom_content(subfolder)
        if dicom == "scan":
            cases.append(subfolder)
        elif not files:
            if len(inside := _of_one_kind(visible(subfolder), meshes)) > 1:
                raise InputError(
                    f'{subfolder} holds several files. Pick the case with a pattern, as in "*/{inside[0].name}".'
                )
            if inside or dicom is None:
                cases += inside or [subfolder]
    return sorted(cases, key=natural_key)


def visible(folder: Path, depth: int = 0) -> list[Path]:
    """What lies in a folder, or so many levels below it."""
    paths = sorted((path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))), key=natural_key)
    if not depth:
        return paths
    return [inner for path in paths if path.is_dir() for inner in visible(path, depth - 1)]


def _of_one_kind(paths: list[Path], meshes: bool | None) -> list[Path]:
    """The files of the first kind that there is. A scan's segmentation or screenshot may lie beside it."""

    def kind_of(path: Path, suffix: str) -> str:
        if suffix == ".seg.nrrd":
            return "segmentation"
        if _is_mesh(path):
            return "mesh"
        return "picture" if suffix in (".png", ".jpg", ".jpeg") else "image"

    preference = {
        True: ("mesh", "segmentation", "image", "picture"),
        None: ("mesh", "image", "segmentation", "picture"),
        False: ("image", "segmentation", "picture"),
    }
    by_kind = defaultdict(list)
    for path in paths:
        suffix = suffix_of(path, _SUFFIXES)
        if suffix and path.is_file():
            by_kind[kind_of(path, suffix)].append(path)
    return next((by_kind[kind] for kind in preference[meshes] if by_kind[kind]), [])


def _is_mesh(path: Path) -> bool:
    try:
        return is_surface_file(path)
    except InputError:  # A damaged .vtk file, whose case is to fail with its cause.
        return True


def dicom_content(folder: Path) -> Literal["scan", "derived"] | None:
    """Whether a folder holds a DICOM scan, only other DICOM objects, or no DICOM among its first 200 files."""
    content: Literal["derived"] | None = None
    for number, path in enumerate(filter(Path.is_file, folder.rglob("*"))):
        if number >= 200 and content is None:
            break
        modality = None if path.name.upper() == "DICOMDIR" or path.name.startswith(".") else _modality(path)
        if modality in _NOT_SCANS:
            content = "derived"
        elif modality is not None:
            return "scan"
    return content


def _modality(path: Path) -> str | None:
    """None for a file that is not DICOM, and empty for a damaged one, whose case is to fail with its cause."""
    import pydicom

    from gpmm.io.dicom import is_dicom

    try:
        if not is_dicom(path):
            return None
    except OSError:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return str(pydicom.dcmread(path, stop_before_pixels=True, force=True).get("Modality") or "")
    except Exception:  # pydicom's failures have no common class.
        return ""


def _case(path: Path) -> Case:
    """The case of a file, with the landmarks that lie beside it under the same name."""
    for suffix in (".mrk.json", ".fcsv", ".csv", ".json", ".txt"):
        for file in (path.with_name(stem(path) + ending) for ending in (suffix, suffix.upper())):
            if file.is_file() and (suffix not in (".json", ".txt") or holds_landmarks(file)):
                return Case(stem(path), path.resolve(), file.resolve())
    return Case(stem(path), path.resolve())


def holds_landmarks(path: Path) -> bool:
    """Whether a file holds landmarks, and not notes or a scan's BIDS description, which have the same endings."""
    try:
        with warnings.catch_warnings(action="ignore"):
            read_landmarks(path)
    except InputError as error:
        return "voxel indices" in str(error)  # These fail only for want of their image.
    return True


def _listed(path: Path) -> list[Case]:
    """The cases of a table."""
    table = read_table(path, lambda keys: any(key in _PATHS for key in keys), most=MAX_CASES)
    if not table.header and len(table.rows[0]) > 1:
        raise InputError(f"{path} has several columns and none named path. Name them: path, name, landmarks, mirror.")
    landmark_column = table.column(*_LANDMARKS)
    columns = [
        table.column(*_PATHS) or 0,
        table.column("name", "id", "case"),
        landmark_column,
        table.column("mirror", "mirrored"),
    ]
    cases: list[Case] = []
    for line, row in zip(table.lines, table.rows):
        file, name, landmarks, mirror = ("" if column is None else row[column] for column in columns)
        landmarks = "" if landmarks.casefold() in MISSING else landmarks
        if not file or mirror.casefold() not in ANSWERS:
            raise InputError(f"{path}, line {line}: a case needs a path, and mirror must be yes, no, auto or empty.")
        scan, points = (path.parent / Path(cell.replace("\\", "/")).expanduser() for cell in (file, landmarks))
        if not (table.header or cases or suffix_of(scan, _SUFFIXES) or scan.exists()):
            warnings.warn(f"{path}, line {line}: {file!r} is taken for a title.", GPMMWarning, stacklevel=2)
            continue
        if landmark_column is None:
            landmark_file = _case(scan).landmarks
        else:
            landmark_file = points.resolve() if landmarks else None
        cases.append(Case(name or stem(scan), scan.resolve(), landmark_file, ANSWERS[mirror.casefold()]))
    return cases


def _told_apart(cases: list[Case]) -> list[Case]:
    """Names that every file system takes. Equal ones, as in `a/ct.nii` and `b/ct.nii`, gain their folder's."""
    counts = Counter(case.name.casefold() for case in cases)
    named: dict[str, Case] = {}
    for case in cases:
        name = f"{case.path.parent.name}_{case.name}" if counts[case.name.casefold()] > 1 else case.name
        name = re.sub(r"[^\w .+-]", "_", unicodedata.normalize("NFC", name))[:60].strip(". ")
        name = re.sub(r"(?i)^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", r"\1_", name)
        if not name or name.casefold() in named:
            raise InputError(
                f"{case.path} needs a name of its own. List the cases once each, in a table with a name column."
            )
        named[name.casefold()] = Case(name, case.path, case.landmarks, case.mirror)
    return list(named.values())
