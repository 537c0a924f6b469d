"""Delimited text as rows of cells, and rows as CSV in which text stays text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from gpmm.io.tables.numerals import is_number

Record = tuple[int, list[str]]
"""A line's number and its cells."""

# A spreadsheet that expects semicolons or tabs starts a new cell after each, and perhaps after a line break.
_FORMULA = r"(?=[\s'\"]{0,20}+(?:[-+=@]|#\s))"
_TO_GUARD = re.compile(rf"(^|[;\t\r\n]){_FORMULA}")
_GUARDED = re.compile(rf"(^|[;\t\r\n])'{_FORMULA}")
_TO_RESTORE = re.compile("['\0\N{NO-BREAK SPACE}]")


def format_rows(rows: Iterable[Sequence[object]]) -> str:
    """Rows as CSV. Text that a spreadsheet would run as a formula gets an apostrophe, which `restore` removes."""
    text = io.StringIO()
    csv.writer(text).writerows([harmless(cell) for cell in row] for row in rows)
    return text.getvalue()


def restore(cell: str) -> str:
    """A cell without padding, or the apostrophes that kept it from being a formula."""
    return _GUARDED.sub(r"\1", cell.replace("\N{NO-BREAK SPACE}", " ").strip().strip("\0").strip())


def split_records(lines: list[str], separator: str) -> tuple[list[Record], set[int]]:
    """The rows that are not empty, without empty cells at their ends; and the lines of those that are comments."""
    lines = [(line.replace("\t", " ") if separator == " " else line) + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records = []
    comments = set()
    start = 0  # The number of lines before the row
    for cells in reader:
        if reader.line_num > start + 1:  # A stray quotation mark would swallow the rows up to the next one.
            try:
                list(csv.reader(lines[start : reader.line_num], reader.dialect, strict=True))
            except csv.Error:
                raise csv.Error(f"a quoted cell that starts on line {start + 1} is not closed") from None
        plain = reader.line_num == start + 1 and not _TO_RESTORE.search(lines[start])
        row = [*map(str.strip if plain else restore, cells)]
        while row and not row[-1]:
            row.pop()
        if row:
            records.append((start + 1, row))
            if cells[0].lstrip().startswith("#") and (len(row) == 1 or (row[0] + separator).startswith("# ")):
                comments.add(start + 1)
        start = reader.line_num
    return records, comments


def separator_of(sample: str, is_header: Callable[[list[str]], bool], spaces: bool) -> str:
    """The separator that shows a header, and cuts the most rows to one width. On a tie the comma loses."""
    if stated := re.match(r'"?sep=([,;\t|])', sample, re.IGNORECASE):
        return stated[1]

    def score(separator: str) -> tuple[bool, int]:
        """Whether the separator shows a header, and how many rows it cuts to one width."""
        rows = csv.reader(io.StringIO(sample, newline=None), delimiter=separator, skipinitialspace=True)
        filled = [row for row in rows if any(row) and not row[0].startswith("#")]
        widths = [max(k for k, cell in enumerate(row, 1) if cell) for row in filled[:200]]
        cut = Counter(width for width in widths if width > 1)
        headed = any(len(row) > 1 and is_header(row) for row in filled[:20])
        if cut and (headed or widths[-1] > 1 or 2 * cut.total() >= len(widths)):
            return headed, max(cut.values())
        return False, 0

    scores = {separator: score(separator) for separator in "\t;|," if separator in sample}
    best = max(scores, key=lambda separator: scores[separator], default=",")
    shows_header, row_count = scores.get(best, (False, 0))
    if spaces and not shows_header and score(" ") > (True, 1):
        return " "
    if row_count == 0:
        return " " if spaces else ","
    if spaces and best == "," and _has_decimal_commas(sample):
        return " "
    return best


def _has_decimal_commas(sample: str) -> bool:
    """Whether every comma stands within a number, in rows such as "1,5 2,5 3"."""
    rows = [line.split() for line in sample.splitlines()[:200] if "," in line and not line.startswith("#")]
    words = [word for row in rows for word in row if "," in word]
    return len(words) > len(rows) and all(is_number(word) and word[0] != "," != word[-1] for word in words)


def harmless(cell: object) -> object:
    """A cell that no spreadsheet runs as a formula. NaN is left empty."""
    if isinstance(cell, str):
        cell = cell.replace("\0", "").strip()
        return cell if re.fullmatch(r"-\d+(\.\d+)?(e[-+]\d+)?", cell) else _TO_GUARD.sub(r"\1'", cell)
    is_nan = cell != cell
    return "" if is_nan else cell
