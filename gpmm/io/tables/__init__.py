"""Tables with a header, read as people and spreadsheets save them."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from gpmm.errors import InputError
from gpmm.io.files.limits import MAX_CELLS, check_cells
from gpmm.io.files.paths import PathLike, check_limit, reading
from gpmm.io.files.text import count_lines, read_text, split_lines, write_text
from gpmm.io.tables.delimited import Record, format_rows, separator_of, split_records
from gpmm.io.tables.numerals import UnclearNumber, decimal_mark, is_number, parse_numbers

NAME_COLUMNS = ("specimen", "specimen_id", "name", "image", "file", "filename", "id")
"""What the column that names a table's specimens may be called, the likeliest first."""
_NAMES = (*NAME_COLUMNS, "subject", "subject_id", "patient_id")
_UNIT = re.compile(
    r"[-%°]|[(\[].*[)\]]|units?|[mcuµμ]?m|inch(es)?|px|(pi|vo)xels?|k?g|years?|months?|weeks?|days?", re.I
)


@dataclass(frozen=True)
class Table:
    """Stripped cells in rows of one length, without empty rows, comments or what stood above the header."""

    path: Path
    header: list[str]
    """Empty if the table has none."""
    rows: list[list[str]]
    lines: list[int]
    """Where each row is in the file."""
    preamble: str
    """The title and comment lines."""
    separator: str
    units: dict[int, str]
    """For each column, what a row of units under the header says."""

    @cached_property
    def keys(self) -> list[str]:
        """The `key_of` each column's name."""
        return [key_of(name) for name in self.header]

    def column(self, *names: str) -> int | None:
        """The column with the first of these names that the table has, whatever its case and punctuation."""
        for name in map(key_of, names):
            if self._counts[name] > 1:
                raise InputError(f"{self.path} has several columns named {name!r}. Rename all but one.")
            if self._counts[name]:
                return self.keys.index(name)
        return None

    def texts(self, column: int) -> list[str]:
        """The cells of one column."""
        return [row[column] for row in self.rows]

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """These columns as (rows, columns) floats, with NaN for empty cells and NA."""
        try:
            cells = [row[column] for row in self.rows for column in columns]
            values = parse_numbers(cells, lambda: self._usual_mark, self.separator == ",")
        except UnclearNumber as error:
            index, cause = error.args
            raise InputError(f"{self.path}, line {self.lines[index // len(columns)]}: {cause}") from None
        return values.reshape(len(self.rows), len(columns))

    def take(self, rows: Iterable[int]) -> "Table":
        """The table with only these rows."""
        rows = list(rows)
        return replace(self, rows=[self.rows[row] for row in rows], lines=[self.lines[row] for row in rows])

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(self.keys)

    @cached_property
    def _usual_mark(self) -> str:
        """The decimal mark of the whole table."""
        return decimal_mark(chain.from_iterable(self.rows)) or ("," if self.separator == ";" else ".")


def key_of(name: str) -> str:
    """A column's name in lower case, with one underscore between its words: "X (mm)" gives "x_mm"."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", name).casefold()))


def read_table(
    path: PathLike, is_header: Callable[[list[str]], bool] | None = None, spaces: bool = False, most: int = MAX_CELLS
) -> Table:
    """Read a table of at `most` so many lines, separated by commas, semicolons, tabs or bars, or also by `spaces`.

    The header is the first row whose `key_of` names `is_header` accepts, and there may be none. By default it is a
    row as wide as the table: the first that starts with a name like "id", or else the first.
    """
    with reading(path, "a table") as file:
        text = read_text(file).rstrip(" \t\r\n,;")  # A spreadsheet may end with a million empty rows.
    check_limit(path, count_lines(text), most, "lines", "Split it.")

    def accepts(names: list[str]) -> bool:
        return is_header([*map(key_of, names)]) if is_header else key_of(names[0]) in _NAMES

    try:
        separator = separator_of(text[:100_000], accepts, spaces)
        check_cells(file, text.count(separator))
        records, comments = split_records(split_lines(text), separator)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table ({error}). Check its quotation marks.") from error
    data = [record for record in records if record[0] not in comments]
    if not data:
        raise InputError(f"{path} holds no rows. Check that this is the right file.")
    widths = Counter(len(row) for _, row in data)
    usual_width = max(widths, key=lambda width: (widths[width], width))
    if is_header is None:
        wide = [record for record in data if len(record[1]) >= usual_width][:20]
        top: Record | None = next((record for record in wide if accepts(record[1])), wide[0])
    else:
        top = next((record for record in records[:1000] if accepts(_names(record[1], separator))), None)

    header, units = [], {}
    if top is None:
        data = _without_titles(data, usual_width)
    else:
        header_line, header_row = top
        header = _names(header_row, separator)
        data = [(line, row) for line, row in data if line > header_line and row != header_row]
        if data and _is_row_of_units(data[0][1]):
            units = dict(enumerate(data.pop(0)[1]))
        if separator in " \t" and text.startswith('"') and _has_row_names(header, data, text):
            header = ["", *header]

    width = len(header) or max(len(row) for _, row in data)
    for line, row in data:
        if len(row) > width:
            raise InputError(
                f"{path}, line {line}: {len(row)} cells stand under {width} column names. "
                "Name every column, and quote cells that hold the separator, such as numbers with decimal commas."
            )
    check_cells(file, width * len(data))
    above = [record[1] for record in records[:1000] if data and record[0] < data[0][0] and record is not top]
    rows = [row if len(row) == width else row + [""] * (width - len(row)) for _, row in data]
    return Table(file, header, rows, [line for line, _ in data], "\n".join(map(" ".join, above)), separator, units)


def write_table(header: Sequence[str], rows: Iterable[Sequence[object]], path: PathLike) -> None:
    """Write a CSV file. It has a byte-order mark if it needs one for Excel to show its text correctly."""
    text = format_rows([header, *rows])
    write_text(text if text.isascii() else "\ufeff" + text, path)


def _names(row: list[str], separator: str) -> list[str]:
    """A header's names, also if it is written as a comment."""
    return row[1:] if separator == " " and row[0] == "#" else [row[0].lstrip("# "), *row[1:]]


def _without_titles(data: list[Record], width: int) -> list[Record]:
    """The records of a table without a header, from the first that is as wide as usual or is several numbers."""
    for index, (_, row) in enumerate(data[:1000]):
        if len(row) >= width or (len(row) > 1 and all(map(is_number, row))):
            return data[index:]
    return data[1000:]


def _is_row_of_units(row: list[str]) -> bool:
    return len(row) > 1 and all(_UNIT.fullmatch(cell) for cell in row if cell)


def _has_row_names(header: list[str], data: list[Record], text: str) -> bool:
    """Whether each row starts with a quoted name that has no cell in the header, as R's write.table has it."""
    return all(len(row) == len(header) + 1 for _, row in data) and text.count('\n"') == len(data) > 0
