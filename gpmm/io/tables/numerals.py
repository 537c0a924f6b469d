"""Numbers as people write them: with a decimal point or comma, and perhaps thousands separators."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"})
_MINUS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}", "--")
_OTHER = {".": ",", ",": "."}
_PLAIN = {mark: re.compile(rf"[-+]?(?:\d++(?:\{mark}\d*+)?|\{mark}\d++)(?:[eE][-+]?\d++)?").fullmatch for mark in ".,"}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}'\s\u2019])\d{{3}}(?:\1\d{{3}})*(?:\{mark}\d*+)?").fullmatch
    for mark, other in _OTHER.items()
}


class UnclearNumber(ValueError):
    """The index of a cell, and what to say about it."""


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return bool(_marks(cell))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first number that leaves no doubt. 1.234 does: it is a whole number in much of Europe."""
    for cell in cells:
        if "." in cell or "," in cell:
            marks = _marks(cell)
            if len(marks) == 1:
                return marks
    return None


def parse_numbers(cells: Sequence[str], usual_mark: Callable[[], str], commas_separate: bool) -> np.ndarray:
    """Floats, with NaN for what is `MISSING`. `usual_mark` gives the rest of the file's, for cells that leave doubt."""
    mark = decimal_mark(cells) or _likely_mark(cells, usual_mark, commas_separate)
    plain, other = _PLAIN[mark], _OTHER[mark]
    values = np.array([float(cell.replace(",", ".")) if plain(cell) else np.nan for cell in cells])
    doubtful = []  # Cells with the other mark, which is a thousands separator only if one of them shows that
    grouping = False
    for index in np.flatnonzero(np.isnan(values)).tolist():
        cell = cells[index].translate(_MINUS)
        if cell.casefold() in MISSING:
            continue
        if not (marks := _marks(cell)):
            raise UnclearNumber(index, f"{cell[:40]!r} is not a number. Correct or clear it.")
        if mark not in marks:
            raise _unclear(cells, index)
        if other in cell:
            grouping |= marks == mark
            doubtful.append(index)
        values[index] = float(re.sub(rf"[{other}'\s\u2019]", "", cell).replace(",", "."))
    if doubtful and not grouping:
        raise _unclear(cells, doubtful[0])
    return values


def _likely_mark(cells: Sequence[str], usual_mark: Callable[[], str], commas_separate: bool) -> str:
    """The decimal mark of cells that are all like 1.234 or have none, unless it may be a thousands separator."""
    first = next((k for k, cell in enumerate(cells) if ("." in cell or "," in cell) and is_number(cell)), None)
    if first is None:
        return "."
    mark = "," if "," in cells[first] else "."
    # With thousands separators, the smaller numbers are left without any mark.
    if (commas_separate and mark == ",") or (any(map(str.isdecimal, cells)) and mark != usual_mark()):
        raise _unclear(cells, first)
    return mark


def _marks(cell: str) -> str:
    """The decimal marks with which this is a number."""
    cell = cell if cell.isascii() else cell.translate(_MINUS)
    return "".join(mark for mark in ".," if _PLAIN[mark](cell) or _GROUPED[mark](cell))


def _unclear(cells: Sequence[str], index: int) -> UnclearNumber:
    return UnclearNumber(
        index,
        f"it is unclear whether {cells[index][:40]!r} has a decimal mark or a thousands separator. "
        "Save all numbers with one decimal mark and no thousands separators.",
    )
