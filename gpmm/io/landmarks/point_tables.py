"""Landmarks as a table with one point a row."""

import re
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.io.files.paths import PathLike
from gpmm.io.tables import Table, read_table, write_table
from gpmm.io.tables.coordinates import axes_of, axis_columns, millimetres, read_coordinates, stem
from gpmm.io.tables.numerals import MISSING, is_number

_LABELS = ("label", "name", "landmark", "landmark_name", "point", "id", "landmark_id", "point_id")


def read_point_table(path: Path, space: str | None) -> tuple[Landmarks, str | None]:
    """The table's points and the space that it states, if any: LPS, RAS or "index". `space` is the user's option."""
    table = read_table(path, lambda keys: bool(axes_of(keys)), spaces=True)
    if table.header:
        label, columns = table.column(*_LABELS), axis_columns(table)
    else:
        label, columns = _without_header(table)
    coordinates = read_coordinates(table, columns, len(columns), space)
    table, points = coordinates.table, coordinates.points[:, 0]
    if (defined := table.column("defined")) is not None:
        points[[text.casefold() in ("0", "false", "no") for text in table.texts(defined)]] = np.nan
    if label is None:  # A column before the coordinates may name every point differently.
        label = next((c for c in range(columns[0]) if len(set(table.texts(c)) - {""}) == len(points)), None)
    labels = ("",) * len(points) if label is None else tuple(table.texts(label))
    return Landmarks(points, labels, _covariances(table, len(columns))), coordinates.space


def write_point_table(landmarks: Landmarks, path: PathLike) -> None:
    """Write a table that states its space, with the labels and the covariances if there are any."""
    axes = "xyz"[: landmarks.points.shape[1]]
    header = [f"{axis}_lps" for axis in axes]
    values = landmarks.points
    if landmarks.covariances is not None:
        header += [f"cov_{a}{b}" for a, b in combinations_with_replacement(axes, 2)]
        values = np.hstack([values, landmarks.covariances[:, *np.triu_indices(len(axes))]])
    rows = values.tolist()
    if any(landmarks.labels) or not landmarks.placed.all():  # An empty row would not keep an unplaced point's turn.
        header = ["label", *header]
        rows = [[label, *("NA" if np.isnan(v) else v for v in row)] for label, row in zip(landmarks.labels, rows)]
    write_table(header, rows, path)


def _without_header(table: Table) -> tuple[int | None, list[int]]:
    """The column of the labels, if there is one, and the two or three of the coordinates."""
    columns = [column for column in range(len(table.rows[0])) if any(table.texts(column))]
    first = table.texts(columns[0])
    numeric = all(is_number(cell) or cell.casefold() in MISSING for cell in first)
    numbered = all(cell.isdecimal() and len(cell) < 19 for cell in first) and len(set(first)) == len(first)
    # One slip among the x of three columns must not turn them into labels and 2D points.
    labelled = (numbered or not numeric) if len(columns) == 4 else not any(map(is_number, first))
    counting = numbered and len(first) > 2 and int(first[0]) < 2 and set(np.diff([*map(int, first)])) == {1}
    coordinates = columns[1:] if labelled else columns
    has_numbers = any(is_number(cell) or cell.casefold() in MISSING for cell in table.rows[0][columns[0] + 1 :])
    may_be_numbered_2d = counting and len(columns) == 3
    if len(coordinates) not in (2, 3) or not has_numbers or may_be_numbered_2d:
        first_row = re.sub(r"\s+", " ", ", ".join(table.rows[0]))[:80]
        raise InputError(
            f"{table.path}: it is unclear which columns hold the coordinates (line {table.lines[0]} is {first_row!r}). "
            "Give the table one point a row, under a header such as label,x,y,z."
        )
    return columns[0] if labelled else None, coordinates


def _covariances(table: Table, dimension: int) -> np.ndarray | None:
    """The points' covariances: from one column sd, one sd_x for each axis, or cov_xx, cov_xy and so on."""
    stems = [re.sub(r"^(sigma|std|stddev)(?=_|$)", "sd", stem(key)).removesuffix("_mm2") for key in table.keys]
    axes = "xyz"[:dimension]
    entries = [f"cov_{a}{b}" for a, b in combinations_with_replacement(axes, 2)]
    for names in (entries, [f"sd_{axis}" for axis in axes], ["sd"] * dimension):
        if absent := [name for name in names if name not in stems]:
            if len(absent) < len(names):
                raise InputError(f"{table.path} gives uncertainties without the column {absent[0]}. Add it.")
            continue
        columns = [stems.index(name) for name in names]
        values = table.numbers(columns)
        if names is not entries:
            values *= millimetres(table, columns)
            return (values * np.abs(values))[:, :, None] * np.eye(dimension)  # A negative sd is refused later.
        covariances = np.empty((len(values), dimension, dimension))
        upper, lower = np.triu_indices(dimension)
        covariances[:, upper, lower] = covariances[:, lower, upper] = values
        return covariances
    return None
