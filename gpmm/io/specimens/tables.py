"""Tables of many specimens: wide, with one specimen a row, or long, with one landmark a row."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.labels import label_key
from gpmm.geometry.landmarks import listing
from gpmm.geometry.specimens import Specimens, chosen, numbered
from gpmm.io.files.limits import check_cells
from gpmm.io.space import lps_signs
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
    found, stated = _wide(table, landmarks, space) if len(landmarks) > 1 else _long(table, outlines, space)
    signs = lps_signs(None if stated == "index" else stated, space, found.points.shape[2])
    return replace(found, points=found.points * signs)


def is_wide_table(path: Path) -> bool:
    return bool(read_table(path, lambda keys: len(_coordinate_columns(keys)) > 1, spaces=True).header)


def wide_columns(names: Sequence[str], points: np.ndarray) -> dict[str, Sequence]:
    """The columns of a table that reads back as these names and points (count, n, d)."""
    header = [f"{axis}{number}" for number in numbered(points.shape[1]) for axis in "xyz"[: points.shape[2]]]
    return {"specimen": names, **dict(zip(header, points.reshape(len(points), -1).T))}


def _coordinate_columns(keys: Sequence[str]) -> dict[str, dict[str, list[int]]]:
    """For each landmark and axis, the columns named like x1, x_1, LM1x or nasion_x; or else like x_nasion."""
    for naming in _NAMINGS:
        found: dict[str, dict[str, list[int]]] = {}
        for column, key in enumerate(keys):
            if len(key) < 200 and (match := naming.fullmatch(key)):
                label = str(int(match["n"])) if match["n"] else match["label"]
                found.setdefault(label, {}).setdefault(match["a"] or match["b"], []).append(column)
        # A lone name that ends in x is a covariate.
        found = {label: axes for label, axes in found.items() if len(axes) > 1 or label[-1].isdecimal()}
        if len(found) > 1:
            break
    return dict(sorted(found.items(), key=lambda item: int(item[0]))) if all(map(str.isdecimal, found)) else found


def _wide(table: Table, landmarks: dict[str, dict[str, list[int]]], space: str | None) -> tuple[Specimens, str | None]:
    axes = "xyz" if any("z" in own for own in landmarks.values()) else "xy"
    for label, own in landmarks.items():
        if wrong := [axis for axis in axes if len(own.get(axis, ())) != 1]:
            raise InputError(f"{table.path}: landmark {label} needs exactly one {wrong[0]} column. Correct the header.")
    columns = [own[axis][0] for own in landmarks.values() for axis in axes]
    found = read_coordinates(table, columns, len(axes), space, list(landmarks))
    table, others = found.table, sorted(set(range(len(table.header))) - set(columns))
    name = table.column(*NAME_COLUMNS)
    if name is None and others[:1] == [0] and len(set(table.texts(0))) == len(table.rows):
        name = 0
    texts = numbered(len(table.rows)) if name is None else table.texts(name)
    for line, text in zip(table.lines, texts):
        if key_of(text) in ("total", "sum", "mean", "average"):
            raise InputError(f"{table.path}, line {line}: {text!r} looks like a summary, not a specimen. Delete it.")
    names = tuple(text or f"line {line}" for text, line in zip(texts, table.lines))
    if not (kept := ~np.isnan(found.points).all(axis=(1, 2))).any():
        raise InputError(f"{table.path} holds no coordinates. Check that this is the right file.")
    if not kept.all():
        message = f"{table.path.name}: rows without coordinates are left out ({listing(chosen(names, ~kept))})."
        warnings.warn(message, GPMMWarning, stacklevel=2)
    covariates = covariates_of(table.take(np.flatnonzero(kept)), others)
    return Specimens(found.points[kept], chosen(names, kept), tuple(landmarks), covariates), found.space


def _long(table: Table, outlines: bool, space: str | None) -> tuple[Specimens, str | None]:
    """Columns that are the same in all of a specimen's rows are its covariates."""
    columns = axis_columns(table)
    found = read_coordinates(table, columns, len(columns), space)
    table = found.table
    label = table.column(*_LANDMARKS, *["name"] * (table.column(*_SPECIMENS[:2]) is not None))
    # A column of row numbers may be called id, too.
    named = (column for name in _SPECIMENS if (column := table.column(name)) is not None)
    name = next((column for column in named if len(set(table.texts(column))) < len(table.rows)), None)
    if name is None:
        raise InputError(
            f"{table.path} has one point a row, and no column that says whose it is. "
            "Add a column named specimen, or give the folder that holds one such file for each."
        )
    names = table.texts(name)
    if "" in names:
        raise InputError(f"{table.path}, line {table.lines[names.index('')]} names no specimen. Name it in every row.")
    for column in (column for key in _REPEATS if (column := table.column(key)) is not None):
        if len(set(zip(names, table.texts(column)))) > len(set(names)):
            names = [f"{own}_{repeat}" for own, repeat in zip(names, table.texts(column))]
    specimen, first = _numbered(names)
    if label is None:
        counts = np.bincount(specimen)
        if np.ptp(counts) and not outlines:
            raise InputError(
                f"{table.path}: {names[first[counts.argmin()]]} has {counts.min()} points and "
                f"{names[first[counts.argmax()]]} has {counts.max()}. Add a column named landmark that says which."
            )
        point = np.argsort(np.argsort(specimen, kind="stable")) - (counts.cumsum() - counts)[specimen]
        labels = numbered(counts.max())
    else:
        point, labels = _landmarks(table, label)
    check_cells(table.path, len(first) * len(labels))
    for row in np.setdiff1d(np.arange(len(names)), np.unique(specimen * len(labels) + point, return_index=True)[1])[:1]:
        raise InputError(
            f"{table.path}, line {table.lines[row]}: {names[row]} has landmark {labels[point[row]]} twice. "
            "Keep one, or tell them apart in a column named replicate."
        )
    points = np.full((len(first), len(labels), len(columns)), np.nan)
    points[specimen, point] = found.points[:, 0]
    others = [column for column in range(len(table.header)) if column not in (*columns, label)]
    constant = [column for column in others if _is_covariate(table, column, specimen, first)]
    covariates = covariates_of(table.take(first), constant)
    return Specimens(points, tuple(names[row] for row in first), labels, covariates), found.space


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
