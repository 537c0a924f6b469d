"""The cases of a cohort, from a folder, a table or a list of paths."""

from __future__ import annotations

import os
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from gpmm.errors import GPMMWarning, InputError
from gpmm.io import IMAGE_SUFFIXES, LANDMARK_SUFFIXES, SURFACE_SUFFIXES
from gpmm.io.numerals import MISSING
from gpmm.io.paths import PathLike, check_limit, reading, suffix_of
from gpmm.io.tables import read_table

MAX_CASES = 100_000
_SUFFIXES = (*SURFACE_SUFFIXES, *IMAGE_SUFFIXES, ".seg.nrrd")
_PATHS = ("path", "file", "filename", "file_name", "image", "surface", "mesh", "scan")
_LANDMARKS = ("landmarks", "landmark", "landmark_file", "landmarks_file", "landmark_path", "landmarks_path")
# A spreadsheet saves true and false in its own language.
_ANSWERS: dict[str, bool | str | None] = {
    **dict.fromkeys(("yes", "y", "true", "1", "wahr", "vrai"), True),
    **dict.fromkeys(("no", "n", "false", "0", "falsch", "faux"), False),
    **{"": None, "na": None, "auto": "auto"},
}


@dataclass(frozen=True)
class Case:
    name: str
    """Unique in its cohort, and fit to be a file's name."""
    path: Path
    landmarks: Path | None = None
    mirror: bool | str | None = None
    """None follows the cohort's setting."""


def find_cases(source: PathLike | Sequence[PathLike], pattern: str | None, meshes: bool | None) -> list[Case]:
    """`pattern` picks among a folder's files. A folder's `meshes` are taken if it has any, unless this is False."""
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
        raise InputError(
            f"{source or 'The list'} holds no cases{f' that match {pattern}' * bool(pattern)}. Give meshes or images."
        )
    check_limit("The cohort", len(cases), MAX_CASES, "cases", "Split it.")
    return _told_apart(cases)


def stem(path: Path) -> str:
    return path.name[: len(path.name) - len(suffix_of(path, _SUFFIXES) or "")]


def _files(folder: Path, pattern: str | None, meshes: bool | None) -> list[Path]:
    """Its meshes, or else its images, or else its folders, which may each hold a DICOM series."""
    found = [path for path in folder.iterdir() if fnmatchcase(path.name.lower(), (pattern or "*").lower())]
    found = sorted((path for path in found if not path.name.startswith(".")), key=_natural)
    kinds = [SURFACE_SUFFIXES] * (meshes is not False) + [
        (*set(IMAGE_SUFFIXES) - {".png", ".jpg", ".jpeg"},),
        IMAGE_SUFFIXES,
    ]
    for suffixes in kinds:
        if files := [path for path in found if suffix_of(path, suffixes) and path.is_file()]:
            return files
    return [path for path in found if path.is_dir() and not (path / "cohort.json").exists()]


def _natural(path: Path) -> list[int | str]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", path.name.casefold()))]


def _case(path: Path) -> Case:
    """With the landmarks that lie beside it under the same name."""
    beside = (path.with_name(stem(path) + own) for suffix in LANDMARK_SUFFIXES for own in (suffix, suffix.upper()))
    return Case(stem(path), path.resolve(), next((file.resolve() for file in beside if file.is_file()), None))


def _listed(path: Path) -> list[Case]:
    table = read_table(path, lambda keys: any(key in _PATHS for key in keys), most=MAX_CASES)
    if not table.header and len(table.rows[0]) > 1:
        raise InputError(f"{path} has several columns and none named path. Name them: path, name, landmarks, mirror.")
    columns = [
        table.column(*_PATHS) or 0,
        *(table.column(*names) for names in (("name", "id", "case"), _LANDMARKS, ("mirror", "mirrored"))),
    ]
    cases: list[Case] = []
    for line, row in zip(table.lines, table.rows):
        file, name, landmarks, mirror = ("" if column is None else row[column] for column in columns)
        landmarks = "" if landmarks.casefold() in MISSING else landmarks
        if not file or mirror.casefold() not in _ANSWERS:
            raise InputError(f"{path}, line {line}: a case needs a path, and mirror must be yes, no, auto or empty.")
        scan, points = (path.parent / Path(cell.replace("\\", "/")).expanduser() for cell in (file, landmarks))
        if not (table.header or cases or suffix_of(scan, _SUFFIXES) or scan.exists()):
            warnings.warn(f"{path}, line {line}: {file!r} is taken for a title.", GPMMWarning, stacklevel=2)
            continue
        beside = _case(scan).landmarks if columns[2] is None else points.resolve() if landmarks else None
        cases.append(Case(name or stem(scan), scan.resolve(), beside, _ANSWERS[mirror.casefold()]))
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
