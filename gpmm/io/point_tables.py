"""Landmarks as a table with one point a row."""

import re
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.io.paths import PathLike
from gpmm.io.tables import MISSING, Table, is_number, key_of, read_table, write_table

_MILLIMETRES = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 1e-3, "\N{GREEK SMALL LETTER MU}m": 1e-3}
_INDEX = {"index", "voxel", "voxels", "vox", "pixel", "pixels", "px"}
_SPACES = {"lps", "ras"}
_QUALIFIERS = {*_MILLIMETRES, *_INDEX, *_SPACES, "in", "pos", "position", "coord", "coordinate", "world"}
_LABELS = ("label", "name", "landmark", "landmark_name", "point", "id", "landmark_id", "point_id")


def read_point_table(path: Path) -> tuple[Landmarks, str | None]:
    """The table's points and the space that it states, if any: LPS, RAS or "index"."""
    table = read_table(path, lambda names: bool(_axes(names)), spaces=True)
    if not table.header:
        return _without_header(table), _space(table, set())
    keys = [key_of(name) for name in table.header]
    axes = _axes(keys)
    stems = [_stem(key) for key in keys]
    if repeated := [axis for axis in axes if stems.count(axis) > 1]:
        raise InputError(f"{path} has several {repeated[0]} columns. Keep one set of coordinates a file.")
    columns = [stems.index(axis) for axis in axes]
    words = {word for column in columns for word in keys[column].split("_")} | {axes}
    units = {_MILLIMETRES[word] for word in words & _MILLIMETRES.keys()} or {1.0}
    if len(units) > 1:
        raise InputError(f"{path} gives its coordinates in different units. Use millimetres for all.")
    if len(axes) == 2 and any(name.startswith("z") or not name for name in keys[columns[-1] + 1 :][:1]):
        raise InputError(f"{path}: the column after y is not named z. Name it z, or for 2D points something else.")
    points = _points(table, columns) * units.pop()
    if (defined := table.column("defined")) is not None:
        points[[text.casefold() in ("0", "false", "no") for text in table.texts(defined)]] = np.nan
    label = table.column(*_LABELS)
    if label is None:
        label = next((c for c in range(columns[0]) if len(set(table.texts(c)) - {""}) == len(points)), None)
    labels = ("",) * len(points) if label is None else tuple(table.texts(label))
    return Landmarks(points, labels, _covariances(table, stems, len(axes))), _space(table, words)


def write_point_table(landmarks: Landmarks, path: PathLike) -> None:
    axes = "xyz"[: landmarks.points.shape[1]]
    header, values = [f"{axis}_lps" for axis in axes], landmarks.points
    if landmarks.covariances is not None:
        header += [f"cov_{a}{b}" for a, b in combinations_with_replacement(axes, 2)]
        values = np.hstack([values, landmarks.covariances[:, *np.triu_indices(len(axes))]])
    rows = values.tolist()
    if any(landmarks.labels) or not landmarks.placed.all():  # An empty row would not keep an unplaced point's turn.
        header = ["label", *header]
        rows = [[label, *("NA" if v != v else v for v in row)] for label, row in zip(landmarks.labels, rows)]
    write_table(header, rows, path)


def _stem(key: str) -> str:
    """A column's name without its unit and space: "x_ras_mm" gives "x"."""
    return "_".join(word for word in key.split("_") if word not in _QUALIFIERS)


def _axes(keys: list[str]) -> str:
    """The coordinate columns among these names. Slicer's exported tables have l, p, s or r, a, s."""
    stems = set(map(_stem, keys))
    return next((axes for axes in ("xyz", "lps", "ras", "xy") if stems >= set(axes)), "")


def _space(table: Table, words: set[str]) -> str | None:
    spaces = words & _SPACES or set(key_of(table.preamble).split("_")) & _SPACES
    if len(spaces) > 1:
        raise InputError(f"{table.path} speaks of both LPS and RAS. Name the columns x_lps or x_ras, and so on.")
    return "index" if words & _INDEX else next(iter(spaces), None)


def _points(table: Table, columns: list[int]) -> np.ndarray:
    points = table.numbers(columns)
    missing = np.isnan(points)
    for row in np.flatnonzero(missing.any(axis=1) & ~missing.all(axis=1)):
        raise InputError(
            f"{table.path}, line {table.lines[row]}: a coordinate is missing. Give all of them, or none for a point "
            "that is not placed."
        )
    return points


def _without_header(table: Table) -> Landmarks:
    """Two or three coordinates, after a label if there is one."""
    columns = [column for column in range(len(table.rows[0])) if any(table.texts(column))]
    first = table.texts(columns[0])
    numeric = all(is_number(cell) or cell.casefold() in MISSING for cell in first)
    numbered = all(cell.isdecimal() for cell in first) and len(set(first)) == len(first)
    # One slip among the x of three columns must not turn them into labels and 2D points.
    labelled = (numbered or not numeric) if len(columns) == 4 else not any(map(is_number, first))
    counting = numbered and len(first) > 2 and int(first[0]) < 2 and set(np.diff([*map(int, first)])) == {1}
    if (
        len(columns) - labelled not in (2, 3)
        or not any(is_number(cell) or cell.casefold() in MISSING for cell in table.rows[0][columns[0] + 1 :])
        or (counting and len(columns) == 3)
    ):
        found = re.sub(r"\s+", " ", ", ".join(table.rows[0]))[:80]
        raise InputError(
            f"{table.path}: it is unclear which columns hold the coordinates (line {table.lines[0]} is {found!r}). "
            "Give the table one point a row, under a header such as label,x,y,z."
        )
    return Landmarks(_points(table, columns[labelled:]), tuple(first) if labelled else ("",) * len(first))


def _covariances(table: Table, stems: list[str], dimension: int) -> np.ndarray | None:
    """From one column sd, one sd_x for each axis, or cov_xx, cov_xy and so on."""
    stems = [re.sub(r"^(sigma|std|stddev)(?=_|$)", "sd", stem).removesuffix("_mm2") for stem in stems]
    axes = "xyz"[:dimension]
    entries = [f"cov_{a}{b}" for a, b in combinations_with_replacement(axes, 2)]
    for names in (entries, [f"sd_{axis}" for axis in axes], ["sd"] * dimension):
        if absent := [name for name in names if name not in stems]:
            if len(absent) < len(names):
                raise InputError(f"{table.path} gives uncertainties without the column {absent[0]}. Add it.")
            continue
        values = table.numbers([stems.index(name) for name in names])
        if names is not entries:
            return (values * np.abs(values))[:, :, None] * np.eye(dimension)  # A negative sd is refused later.
        covariances = np.empty((len(values), dimension, dimension))
        rows, columns = np.triu_indices(dimension)
        covariances[:, rows, columns] = covariances[:, columns, rows] = values
        return covariances
    return None
