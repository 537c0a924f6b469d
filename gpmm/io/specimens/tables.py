"""Tables of many specimens: wide, with one specimen a row, or long, with one landmark a row."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.labels import label_key, listing
from gpmm.geometry.specimens import Specimens, chosen, numbered
from gpmm.io.files.limits import check_cells
from gpmm.io.frames_of_reference import lps_signs
from gpmm.io.specimens.covariates import covariates_of
from gpmm.io.tables import NAME_COLUMNS, Table, key_of, read_table
from gpmm.io.tables.coordinates import QUALIFIERS, axes_of, axis_columns, read_coordinates

_UNIT = rf"(?:_(?:{'|'.join(sorted(QUALIFIERS))}))*"
_NAMINGS = (
    re.compile(rf"(?:(?P<a>[xyz])_?(?P<n>\d{{1,9}})|(?P<label>.*?(?:\d|(?=_)))_?(?P<b>[xyz])){_UNIT}"),
    re.compile(rf"(?P<a>[xyz])_(?P<n>)(?P<label>.+?){_UNIT}"),
)
_SPECIMENS = (*NAME_COLUMNS, "subject", "subject_id", "individual", "ind", "sample", "patient", "shape")
_LANDMARKS = ("landmark", "label", "landmark_name", "landmark_id", "lm", "point", "point_id")
_REPEATS = ("replicate", "rep", "rater", "observer", "trial", "session", "visit", "time", "timepoint")


def read_specimen_table(path: Path, space: str | None, outlines: bool = False) -> Specimens:
    """The specimens of a table. `outlines` in a long table may differ in length, and are filled up with NaN."""
    table = read_table(path, lambda keys: len(_coordinate_columns(keys)) > 1 or bool(axes_of(keys)), spaces=True)
    if not table.header:
        raise InputError(f"{path} has no header like id,x1,y1,x2,y2 or specimen,landmark,x,y. Give it one.")
    if not table.rows:
        raise InputError(f"{path} has a header and no specimens. Check that this is the right file.")
    landmarks = _coordinate_columns(table.keys)
    if len(landmarks) > 1:
        specimens, stated = _wide(table, landmarks, space)
    else:
        specimens, stated = _long(table, outlines, space)
    signs = lps_signs(None if stated == "index" else stated, space, specimens.points.shape[2])
    return replace(specimens, points=specimens.points * signs)


def is_wide_table(path: Path) -> bool:
    """Whether a table has one specimen a row."""
    return bool(read_table(path, lambda keys: len(_coordinate_columns(keys)) > 1, spaces=True).header)


def wide_columns(names: Sequence[str], points: np.ndarray) -> dict[str, Sequence]:
    """The columns of a table that reads back as these names and points (count, n, d)."""
    header = [f"{axis}{number}" for number in numbered(points.shape[1]) for axis in "xyz"[: points.shape[2]]]
    return {"specimen": names, **dict(zip(header, points.reshape(len(points), -1).T))}


def _coordinate_columns(keys: Sequence[str]) -> dict[str, dict[str, list[int]]]:
    """For each landmark and axis, the columns named like x1, x_1, LM1x or nasion_x; or else like x_nasion."""
    for naming in _NAMINGS:
        landmarks: dict[str, dict[str, list[int]]] = {}
        for column, key in enumerate(keys):
            if len(key) < 200 and (match := naming.fullmatch(key)):
                label = str(int(match["n"])) if match["n"] else match["label"]
                landmarks.setdefault(label, {}).setdefault(match["a"] or match["b"], []).append(column)
        # A lone name that ends in x is a covariate.
        landmarks = {label: axes for label, axes in landmarks.items() if len(axes) > 1 or label[-1].isdecimal()}
        if len(landmarks) > 1:
            break
    if all(map(str.isdecimal, landmarks)):
        return {label: landmarks[label] for label in sorted(landmarks, key=int)}
    return landmarks


def _wide(table: Table, landmarks: dict[str, dict[str, list[int]]], space: str | None) -> tuple[Specimens, str | None]:
    """The specimens of a table with one in each row, and the space that it states."""
    axes = "xyz" if any("z" in by_axis for by_axis in landmarks.values()) else "xy"
    for label, by_axis in landmarks.items():
        if wrong := [axis for axis in axes if len(by_axis.get(axis, ())) != 1]:
            raise InputError(f"{table.path}: landmark {label} needs exactly one {wrong[0]} column. Correct the header.")
    columns = [by_axis[axis][0] for by_axis in landmarks.values() for axis in axes]
    coordinates = read_coordinates(table, columns, len(axes), space, list(landmarks))
    table = coordinates.table
    others = sorted(set(range(len(table.header))) - set(columns))
    name_column = table.column(*NAME_COLUMNS)
    if name_column is None and others[:1] == [0] and len(set(table.texts(0))) == len(table.rows):
        name_column = 0
    texts = numbered(len(table.rows)) if name_column is None else table.texts(name_column)
    for line, text in zip(table.lines, texts):
        if key_of(text) in ("total", "sum", "mean", "average"):
            raise InputError(f"{table.path}, line {line}: {text!r} looks like a summary, not a specimen. Delete it.")
    names = tuple(text or f"line {line}" for text, line in zip(texts, table.lines))
    kept = ~np.isnan(coordinates.points).all(axis=(1, 2))
    if not kept.any():
        raise InputError(f"{table.path} holds no coordinates. Check that this is the right file.")
    if not kept.all():
        message = f"{table.path.name}: rows without coordinates are left out ({listing(chosen(names, ~kept))})."
        warnings.warn(message, GPMMWarning, stacklevel=2)
    covariates = covariates_of(table.take(np.flatnonzero(kept)), others)
    return Specimens(coordinates.points[kept], chosen(names, kept), tuple(landmarks), covariates), coordinates.space


def _long(table: Table, outlines: bool, space: str | None) -> tuple[Specimens, str | None]:
    """The specimens of a table with one point a row, and the space that it states.

    Columns that are the same in all of a specimen's rows are its covariates.
    """
    columns = axis_columns(table)
    coordinates = read_coordinates(table, columns, len(columns), space)
    table = coordinates.table
    if table.column("specimen", "specimen_id") is None:
        label = table.column(*_LANDMARKS)
    else:  # The specimens have their column, so "name" is the landmark's.
        label = table.column(*_LANDMARKS, "name")
    names = _specimen_names(table)
    specimen, first = _numbered(names)
    if label is None:
        counts = np.bincount(specimen)
        if np.ptp(counts) and not outlines:
            raise InputError(
                f"{table.path}: {names[first[counts.argmin()]]} has {counts.min()} points and "
                f"{names[first[counts.argmax()]]} has {counts.max()}. Add a column named landmark that says which."
            )
        # Each row's number among the rows of its specimen
        point = np.argsort(np.argsort(specimen, kind="stable")) - (counts.cumsum() - counts)[specimen]
        labels = numbered(counts.max())
    else:
        point, labels = _landmarks(table, label)
    check_cells(table.path, len(first) * len(labels))
    first_mentions = np.unique(specimen * len(labels) + point, return_index=True)[1]
    if len(first_mentions) < len(names):
        row = np.setdiff1d(np.arange(len(names)), first_mentions)[0]
        raise InputError(
            f"{table.path}, line {table.lines[row]}: {names[row]} has landmark {labels[point[row]]} twice. "
            "Keep one, or tell them apart in a column named replicate."
        )
    points = np.full((len(first), len(labels), len(columns)), np.nan)
    points[specimen, point] = coordinates.points[:, 0]
    others = [column for column in range(len(table.header)) if column not in (*columns, label)]
    constant = [column for column in others if _is_covariate(table, column, specimen, first)]
    covariates = covariates_of(table.take(first), constant)
    return Specimens(points, tuple(names[row] for row in first), labels, covariates), coordinates.space


def _specimen_names(table: Table) -> list[str]:
    """Whose point each row holds. A repeated measurement, such as a second rater's, is a specimen of its own."""
    for column in map(table.column, _SPECIMENS):
        # A column of row numbers may be called id, too.
        if column is not None and len(set(table.texts(column))) < len(table.rows):
            names = table.texts(column)
            break
    else:
        raise InputError(
            f"{table.path} has one point a row, and no column that says whose it is. "
            "Add a column named specimen, or give the folder that holds one such file for each."
        )
    if "" in names:
        raise InputError(f"{table.path}, line {table.lines[names.index('')]} names no specimen. Name it in every row.")
    for column in map(table.column, _REPEATS):
        if column is not None and len(set(zip(names, table.texts(column)))) > len(set(names)):
            names = [f"{name}_{repeat}" for name, repeat in zip(names, table.texts(column))]
    return names


def _landmarks(table: Table, column: int) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's landmark, and their labels: in the order of the table or, if they are numbers, in theirs."""
    texts = table.texts(column)
    if "" in texts:
        raise InputError(f"{table.path}, line {table.lines[texts.index('')]} names no landmark. Name it in every row.")
    point, first = _numbered(texts)
    labels = [texts[row] for row in first]
    order = np.argsort([*map(float, labels)]) if all(map(str.isdecimal, labels)) else np.arange(len(labels))
    return np.argsort(order)[point], tuple(labels[k] for k in order)


def _is_covariate(table: Table, column: int, specimen: np.ndarray, first: np.ndarray) -> bool:
    """Whether a column has one value for each specimen. One that has for half of them or more may hold a typo."""
    numbers = _numbered(table.texts(column))[0]
    odd = np.flatnonzero(numbers != numbers[first][specimen])
    if table.header[column] and 0 < len(np.unique(specimen[odd])) <= len(first) / 2:
        warnings.warn(
            f"{table.path.name}: {table.header[column]} is left out of the covariates, since it differs between lines "
            f"{table.lines[first[specimen[odd[0]]]]} and {table.lines[odd[0]]}, which are of one specimen.",
            GPMMWarning,
            stacklevel=2,
        )
    return not len(odd)


def _numbered(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """A number for each text, counted as they first appear, and where each does."""
    keys: dict[str, int] = {}
    number_of = {text: keys.setdefault(label_key(text), len(keys)) for text in dict.fromkeys(texts)}
    numbers = np.array([number_of[text] for text in texts])
    return numbers, np.unique(numbers, return_index=True)[1]
