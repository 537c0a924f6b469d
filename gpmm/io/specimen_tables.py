"""Tables with one specimen a row: coordinates x1, y1, ... beside covariates, or covariates alone."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.landmarks import listing
from gpmm.geometry.specimens import Specimens, chosen, numbered
from gpmm.io.paths import PathLike
from gpmm.io.tables import MISSING, Table, is_number, key_of, read_table

NAME_COLUMNS = ("specimen", "specimen_id", "name", "image", "file", "filename", "id")
_COORDINATE = re.compile(r"(?:(?P<a>[xyz])_?(?P<n>\d+)|(?P<label>.*?(?:\d|(?=_)))_?(?P<b>[xyz]))(?:_mm|_px)?")


def coordinate_columns(keys: Sequence[str]) -> dict[str, dict[str, list[int]]]:
    """For each landmark and axis, the columns named like x1, x_1, LM1x or nasion_x."""
    found: dict[str, dict[str, list[int]]] = {}
    for column, key in enumerate(keys):
        if match := _COORDINATE.fullmatch(key):
            label = str(int(match["n"])) if match["n"] else match["label"]
            found.setdefault(label, {}).setdefault(match["a"] or match["b"], []).append(column)
    # A lone name that ends in x is a covariate.
    found = {label: axes for label, axes in found.items() if len(axes) > 1 or label[-1].isdecimal()}
    return dict(sorted(found.items(), key=lambda item: int(item[0]))) if all(map(str.isdecimal, found)) else found


def wide_specimens(table: Table) -> Specimens:
    """The specimens of a table whose header has `coordinate_columns`."""
    landmarks = coordinate_columns([*map(key_of, table.header)])
    axes = "xyz" if any("z" in own for own in landmarks.values()) else "xy"
    for label, own in landmarks.items():
        if wrong := [axis for axis in axes if len(own.get(axis, ())) != 1]:
            raise InputError(f"{table.path}: landmark {label} needs exactly one {wrong[0]} column. Correct the header.")
    if not table.rows:
        raise InputError(f"{table.path} has a header and no specimens. Check that this is the right file.")
    columns = [own[axis][0] for own in landmarks.values() for axis in axes]
    points = table.numbers(columns).reshape(len(table.rows), -1, len(axes))
    for row, point in np.argwhere(np.isnan(points).any(2) & ~np.isnan(points).all(2)):
        raise InputError(
            f"{table.path}, line {table.lines[row]}: landmark {list(landmarks)[point]} lacks a coordinate. "
            "Give all of them, or none if it is missing."
        )
    others = sorted(set(range(len(table.header))) - set(columns))
    name = table.column(*NAME_COLUMNS)
    if name is None and others[:1] == [0] and len(set(table.texts(0))) == len(points):
        name = 0
    names = numbered(len(points)) if name is None else table.texts(name)
    for line, text in zip(table.lines, names):
        if key_of(text) in ("total", "sum", "mean", "average"):
            raise InputError(f"{table.path}, line {line}: {text!r} looks like a summary, not a specimen. Delete it.")
    names = [text or f"line {line}" for text, line in zip(names, table.lines)]
    found = Specimens(points, tuple(names), tuple(landmarks), covariates_of(table, others))
    if (empty := np.isnan(points).all(axis=(1, 2))).any():
        left_out = listing(chosen(found.names, empty))
        warnings.warn(f"{table.path}: rows without coordinates are left out ({left_out}).", GPMMWarning, stacklevel=2)
    return found.take(~empty)


def covariates_of(table: Table, columns: Sequence[int]) -> dict[str, np.ndarray]:
    """The named ones of these columns: as numbers where they all are, and otherwise as text."""
    found = {}
    for column in columns:
        if name := table.header[column]:
            table.column(name)  # Refuses a repeated name.
            texts = ["" if text.casefold() in MISSING - {"none"} else text for text in table.texts(column)]
            found[name] = np.array(texts)
            if all(map(is_number, filter(None, texts))):
                found[name] = table.numbers([column])[:, 0]
    return found


def with_covariates(specimens: Specimens, path: PathLike) -> Specimens:
    """Add the columns of a table whose rows name the specimens, or their subjects: z001 also names z001_left."""
    table = read_table(path)
    candidates = dict.fromkeys([*(c for name in NAME_COLUMNS if (c := table.column(name)) is not None), 0])
    matches = {column: _rows(specimens.names, table.texts(column)) for column in candidates}
    key = max(matches, key=lambda column: (matches[column] >= 0).sum())
    rows, counts = matches[key], Counter(text.casefold() for text in table.texts(key))
    if (rows < 0).all():
        raise InputError(f"{path} names none of the specimens ({listing(specimens.names, 3)}). Add a column 'id'.")
    if repeated := [table.rows[row][key] for row in rows if row >= 0 and counts[table.rows[row][key].casefold()] > 1]:
        raise InputError(f"{path} has several rows for {repeated[0]}. Keep one.")
    if absent := [name for name, row in zip(specimens.names, rows) if row < 0]:
        warnings.warn(f"{path} has no row for {listing(absent)}.", GPMMWarning, stacklevel=2)
    added = {
        name: np.append(values, np.nan if values.dtype.kind == "f" else "")[rows]
        for name, values in covariates_of(table, range(len(table.header))).items()
    }
    return replace(specimens, covariates={**specimens.covariates, **added})


def wide_columns(names: Sequence[str], points: np.ndarray) -> dict[str, Sequence]:
    """The columns of a table that reads back as these names and points (count, n, d)."""
    header = [f"{axis}{number}" for number in numbered(points.shape[1]) for axis in "xyz"[: points.shape[2]]]
    return {"specimen": names, **dict(zip(header, points.reshape(len(points), -1).T))}


def _rows(names: Sequence[str], keys: Sequence[str]) -> np.ndarray:
    """For each name, the row of the longest key that is the name or its first words; -1 if there is none."""
    row_of = {key.casefold(): row for row, key in enumerate(keys) if key}
    rows = []
    for name in map(str.casefold, names):
        starts = [name[: cut.start()] for cut in re.finditer(r"[_ ]|$", name)]
        rows.append(next((row_of[start] for start in reversed(starts) if start in row_of), -1))
    return np.array(rows)
