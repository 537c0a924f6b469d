"""The coordinates in a table: their unit and space, missing points, and the totals and notes below them."""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.labels import listing
from gpmm.io.tables import Table, key_of
from gpmm.io.tables.numerals import is_number

_MISSING_CODES = (999, 9999)
"""What other programs write, with either sign, in every coordinate of a missing landmark."""
_MILLIMETRES = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 1e-3, "\N{GREEK SMALL LETTER MU}m": 1e-3}
_MILLIMETRES |= {"inch": 25.4, "inches": 25.4}
_INDEX = {"index", "voxel", "voxels", "vox", "pixel", "pixels", "px"}
_SPACES = {"lps", "ras"}
QUALIFIERS = {*_MILLIMETRES, *_INDEX, *_SPACES}
_FILLERS = {"in", "pos", "position", "coord", "coordinate", "world"}
_LANDMARK = re.compile(r"^[xyz]_[^\W\d_]+|.*[xyz]_?\d*(?=_|$)")
"""In a wide table's header, what stands before the unit."""
_TITLE_SPACE = re.compile(r"\b(RAS|ras)\b(?!-[a-z])|(?i:\b(in|from|to|space|system)\W+ras\b|\bras\W+(coord|space))")
_TITLE_UNIT = re.compile(
    r"(?i)(?<!\d\s)\b(cm|[µμ]m|inch(es)?|microns|(centi|micro)?met(re|er)s|voxels|voxel (ind|coord)\w*)\b"
    r"|(\bin |[(\[]|[:=] ?)u?m(?![\w.])"
)
_TITLE_SUBJECT = re.compile(r"(?i)coord|landmark|point|position|unit")
_SUMMARIES: dict[str, Callable] = {
    **dict.fromkeys(("total", "totals", "grand_total", "sum"), np.nansum),
    **dict.fromkeys(("mean", "average"), np.nanmean),
    **dict.fromkeys(("sd", "std", "stdev"), partial(np.nanstd, ddof=1)),
    **{"median": np.nanmedian, "min": np.nanmin, "max": np.nanmax},
}


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The points in a table."""

    table: Table
    """Without the rows that hold totals or notes."""
    points: np.ndarray
    """(rows, points in a row, d), in millimetres unless they are indices. A missing point is NaN."""
    space: str | None
    """What the table states, if anything: "lps", "ras" or "index"."""


def read_coordinates(
    table: Table, columns: Sequence[int], dimension: int, space: str | None, labels: Sequence[str] = ()
) -> Coordinates:
    """The points in these columns, each in `dimension` of them. `labels` name them if a row has several.

    `space` is the user's option, which settles what a title leaves in doubt.
    """
    table = _without_footer(table, columns)
    points = table.numbers(columns).reshape(len(table.rows), len(columns) // dimension, dimension)
    missing = np.isnan(points)
    incomplete = missing.any(2) & ~missing.all(2)
    if incomplete.any():
        row, point = np.argwhere(incomplete)[0]
        cause = f"landmark {labels[point]} lacks a coordinate" if labels else "a coordinate is missing"
        raise InputError(
            f"{table.path}, line {table.lines[row]}: {cause}. Give all of them, or none for a point that is not placed."
        )
    words = _words(table, columns)
    for name in ("unit", "units", "space", "coordinate_system"):
        if (column := table.column(name)) is not None:
            words |= set(map(key_of, set(table.texts(column))))
    spaces = words & _SPACES
    if len(spaces) > 1:
        raise InputError(f"{table.path} speaks of both LPS and RAS. Name the columns x_lps or x_ras, and so on.")
    units = words & (QUALIFIERS - _SPACES)
    stated = "index" if units & _INDEX else next(iter(spaces), None)
    _check_title(table, knows_unit=bool(units), knows_space=bool(stated or space))
    return Coordinates(table, without_codes(points) * _scale(table, units), stated)


def millimetres(table: Table, columns: Sequence[int]) -> float:
    """The length of these columns' unit."""
    return _scale(table, _words(table, columns))


def without_codes(points: np.ndarray) -> np.ndarray:
    """Points (..., d), with NaN for those that hold a code for "missing"."""
    missing = np.any([(np.abs(points) == code).all(-1) for code in _MISSING_CODES], axis=0)
    return np.where(missing[..., None], np.nan, points)


def stem(key: str) -> str:
    """A column's name without its unit and space: "x_ras_mm" gives "x"."""
    return "_".join(word for word in key.split("_") if word not in QUALIFIERS and word not in _FILLERS)


def axis_columns(table: Table) -> list[int]:
    """The columns of a table with one point a row, whose header has `axes_of`."""
    axes = axes_of(table.keys)
    stems = [stem(key) for key in table.keys]
    if repeated := [axis for axis in axes if stems.count(axis) > 1]:
        raise InputError(f"{table.path} has several {repeated[0]} columns. Keep one set of coordinates a file.")
    columns = [stems.index(axis) for axis in axes]
    following = table.keys[columns[-1] + 1 :]
    if len(axes) == 2 and following and (following[0] == "" or following[0].startswith("z")):
        raise InputError(f"{table.path}: the column after y is not named z. Name it z, or for 2D something else.")
    return columns


def axes_of(keys: Sequence[str]) -> str:
    """The coordinate columns among these names. Slicer's exported tables have l, p, s or r, a, s."""
    stems = set(map(stem, keys))
    return next((axes for axes in ("xyz", "lps", "ras", "xy") if stems >= set(axes)), "")


def _words(table: Table, columns: Sequence[int]) -> set[str]:
    """What the names and units of these columns say. Beside other landmarks, the cm of "cm_x" is a name."""
    if not table.header:
        return set()
    words = {"".join(stem(table.keys[column]) for column in columns[:3])}
    for column in columns:
        key = table.keys[column] if len(columns) <= 3 else _LANDMARK.sub("", table.keys[column], count=1)
        words.update(re.sub("_in$", "_inch", "_" + key_of(f"{key} {table.units.get(column, '')}")).split("_"))
    return words


def _check_title(table: Table, knows_unit: bool, knows_space: bool) -> None:
    """Refuse a table whose title mentions a space or a unit that nothing else settles.

    Prose changes no number, since "converted from RAS" and "in RAS" mean opposites.
    """
    if not knows_space and _TITLE_SPACE.search(table.preamble.replace("_", " ")):
        raise InputError(
            f"{table.path} mentions RAS above its table. Say which space the numbers are in: give the space option "
            "(LPS or RAS), or name the columns x_lps or x_ras, and so on."
        )
    if knows_unit:
        return
    for line in table.preamble.splitlines():
        unit = _TITLE_UNIT.search(line)
        if unit is None:
            continue
        is_measurement = re.match(r"\W*\d", line[unit.end() :]) and not _TITLE_SUBJECT.search(line)
        if not is_measurement:
            raise InputError(
                f"{table.path} mentions {unit[0].strip(' ([:=')!r} above its table. Say which unit the numbers are in: "
                "name the columns x_mm, x_cm, x_um or x_voxel, and so on, or add a column named unit."
            )


def _scale(table: Table, words: set[str]) -> float:
    """The millimetres in the one unit that these words name, or 1."""
    scales = {_MILLIMETRES[word] for word in words & _MILLIMETRES.keys()} or {1.0}
    if len(scales) > 1 or (words & _INDEX and words & _MILLIMETRES.keys()):
        raise InputError(f"{table.path} gives its coordinates in different units. Use millimetres for all.")
    return scales.pop()


def _without_footer(table: Table, columns: Sequence[int]) -> Table:
    """The table without last rows that sum up the others, and without lines of prose below a gap. It warns."""
    notes_start = _start_of_notes(table)
    summaries_start = notes_start
    while summaries_start > 2 and key_of(_first_cell(table, summaries_start - 1)) in _SUMMARIES:
        summaries_start -= 1
    left_out = list(range(notes_start, len(table.rows)))
    if summaries_start < notes_start:
        values = table.take(range(notes_start)).numbers(columns)
        for row in range(summaries_start, notes_start):  # "Max" may also be a landmark, so the numbers must agree.
            with warnings.catch_warnings(action="ignore"):  # Columns without any number
                summary = _SUMMARIES[key_of(_first_cell(table, row))](values[:summaries_start], axis=0)
            given = np.isfinite(values[row])
            is_unplaced = not given.any() and any(table.rows[row][column] for column in columns)
            if not is_unplaced and np.allclose(values[row, given], summary[given], rtol=0.005, atol=0.051):
                left_out.append(row)
    if not left_out:
        return table
    lines = listing([str(table.lines[row]) for row in sorted(left_out)])
    message = f"{table.path.name}: totals or notes below the table are left out (line {lines})."
    warnings.warn(message, GPMMWarning, stacklevel=2)
    return table.take(sorted(set(range(len(table.rows))) - set(left_out)))


def _start_of_notes(table: Table) -> int:
    """The first of the last rows that are one cell of text each, and follow a gap or a rule; else the table's end."""
    start = len(table.rows)
    for row in range(len(table.rows) - 1, 0, -1):
        text = _first_cell(table, row)
        if sum(map(bool, table.rows[row])) > 1 or is_number(text):
            break
        if table.lines[row] > table.lines[row - 1] + 1 or not key_of(text):
            start = row
    return start


def _first_cell(table: Table, row: int) -> str:
    return next(cell for cell in table.rows[row] if cell)
