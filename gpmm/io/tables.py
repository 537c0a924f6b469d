"""Delimited tables, read as people and spreadsheets save them, and written so that text stays text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpmm.errors import InputError
from gpmm.io.paths import PathLike, reading
from gpmm.io.text import read_text, write_text

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"})
_MINUS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(([.,'\s\u2019])\d{3})(\2\d{3})*((?!\2)[.,]\d*)?")
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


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

    def column(self, *names: str) -> int | None:
        """The column with the first of these names that the table has, whatever its case and punctuation."""
        keys = [key_of(name) for name in self.header]
        for name in map(key_of, names):
            if keys.count(name) > 1:
                raise InputError(f"{self.path} has several columns named {name!r}. Rename all but one.")
            if name in keys:
                return keys.index(name)
        return None

    def texts(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """These columns as (rows, columns) floats, with NaN for empty cells and NA."""
        cells = [(line, row[c].translate(_MINUS)) for line, row in zip(self.lines, self.rows) for c in columns]
        values = np.full(len(cells), np.nan)
        marks: dict[str, tuple[int, str]] = {}
        for index, (line, cell) in enumerate(cells):
            if cell.casefold() in MISSING:
                continue
            if not is_number(cell):
                raise InputError(f"{self.path}, line {line}: {cell[:40]!r} is not a number. Correct or clear it.")
            digits = cell if _NUMBER.fullmatch(cell) else cell.replace(re.findall(r"(?<=\d)\D", cell)[0], "")
            for mark in {".", ","} & set(digits):
                if mark not in marks or not _GROUPED.fullmatch(cell):
                    marks[mark] = line, cell
            values[index] = float(digits.replace(",", "."))
        if "," in marks and ("." in marks or (self.separator == "," and _GROUPED.fullmatch(marks[","][1]))):
            line, cell = max(marks.values(), key=lambda example: bool(_GROUPED.fullmatch(example[1])))
            raise InputError(
                f"{self.path}, line {line}: it is unclear whether {cell!r} has a decimal mark or a thousands "
                "separator. Save all numbers with one decimal mark and no thousands separators."
            )
        return values.reshape(len(self.rows), len(columns))


def key_of(name: str) -> str:
    """A column's name in lower case, with one underscore between its words: "X (mm)" gives "x_mm"."""
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


def is_number(cell: str) -> bool:
    cell = cell.translate(_MINUS)
    return bool(_NUMBER.fullmatch(cell) or _GROUPED.fullmatch(cell))


def read_table(path: PathLike, is_header: Callable[[list[str]], bool] | None = None, spaces: bool = False) -> Table:
    """Read a table separated by commas, semicolons, tabs or bars; with `spaces`, also by spaces.

    The header is the first row whose `key_of` names `is_header` accepts, and there may be none. By default it is the
    first row that is as wide as the table. Lines above it that start with # are comments, and so are later ones
    that hold no separator.
    """
    with reading(path, "a table") as file:
        text = read_text(file)
    separator = _separator(text[:100_000], spaces)
    try:
        records = _records(text, separator)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table ({error}). Check its quotation marks.") from error
    data = [(line, row) for line, row in records if not row[0].startswith("#") or _is_data(row, separator)]
    if not data:
        raise InputError(f"{path} holds no rows. Check that this is the right file.")
    header: list[str] = []
    width = max(Counter(len(row) for _, row in data).items(), key=lambda item: item[::-1])[0]
    for line, row in records:
        names = [row[0].lstrip("# "), *row[1:]]
        names = names[1:] if separator == " " and not names[0] else names
        if is_header([*map(key_of, names)]) if is_header else len(row) >= width and not row[0].startswith("# "):
            header, data = names, [record for record in data if record[0] > line and record[1] != row]
            break
    else:
        titles = [len(row) < width and not (len(row) > 1 and all(map(is_number, row))) for _, row in data]
        data = data[titles.index(False) :]
    width = len(header) or max(len(row) for _, row in data)
    for line, row in data:
        if len(row) > width:
            raise InputError(
                f"{path}, line {line}: {len(row)} cells stand under {width} column names. "
                "Name every column, and quote cells that hold the separator, such as numbers with decimal commas."
            )
    start = data[0][0] if data else np.inf
    preamble = "\n".join(" ".join(row) for line, row in records if line < start and row != header)
    rows = [row + [""] * (width - len(row)) for _, row in data]
    return Table(file, header, rows, [line for line, _ in data], preamble, separator)


def format_table(rows: Iterable[Sequence[object]]) -> str:
    """Rows as CSV. Text that a spreadsheet would run as a formula gets an apostrophe, which `read_table` removes."""
    text = io.StringIO()
    csv.writer(text).writerows([_harmless(cell) for cell in row] for row in rows)
    return text.getvalue()


def write_table(header: Sequence[str], rows: Iterable[Sequence[object]], path: PathLike) -> None:
    """Write a CSV file. It has a byte-order mark if it needs one for Excel to show its text correctly."""
    text = format_table([header, *rows])
    write_text(text if text.isascii() else "\ufeff" + text, path)


def restore(cell: str) -> str:
    """A cell without surrounding space or the apostrophe that kept it from being a formula."""
    cell = cell.replace("\0", "").strip()
    return cell[1:] if cell.startswith("'") and cell[1:].lstrip().startswith(_FORMULA) else cell


def _harmless(cell: object) -> object:
    if isinstance(cell, str):
        return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA) and not _NUMBER.fullmatch(cell) else cell
    return "" if cell != cell else cell


def _is_data(row: list[str], separator: str) -> bool:
    """Whether a row that starts with # is one like "#1,4,5,6", and no comment."""
    return len(row) > 1 and not row[0].startswith("# ") and (separator != " " or row[0] != "#")


def _records(text: str, separator: str, strict: bool = True) -> list[tuple[int, list[str]]]:
    """The rows that are not empty, with their line numbers and without empty cells at their ends."""
    stream = io.StringIO(text.replace("\t", " ") if separator == " " else text, newline=None)
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    records = []
    for cells in reader:
        row = [restore(cell) for cell in cells]
        while row and not row[-1]:
            row.pop()
        if strict and row and row[-1].count("\n") > 1 and row[-1].count(separator) > 2:
            raise csv.Error(f"a quoted cell that ends on line {reader.line_num} holds whole rows")
        if row:
            records.append((reader.line_num, row))
    return records


def _separator(sample: str, spaces: bool) -> str:
    """The separator that cuts the most rows to one width. On a tie the comma loses, as it may be a decimal mark."""
    if stated := re.match(r'"?sep=([,;\t|])', sample, re.IGNORECASE):
        return stated[1]

    def score(separator: str) -> int:
        widths = [len(row) for _, row in _records(sample, separator, strict=False) if not row[0].startswith("#")]
        cut = Counter(width for width in widths if width > 1)
        return max(cut.values()) if cut and (widths[-1] > 1 or 2 * cut.total() >= len(widths)) else 0

    scores = {separator: score(separator) for separator in "\t;|,"}
    best = max(scores, key=lambda separator: scores[separator])
    return best if scores[best] else " " if spaces else ","
