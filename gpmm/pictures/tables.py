"""A table of text, which the terminal, pages, notebooks and Slicer all show."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from html import escape

import numpy as np


@dataclass(frozen=True)
class TextTable:
    """Cells of plain text. `str` lays them out for a terminal, and `html` for a page."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    """A row of one cell is a heading."""
    labels: int = 1
    """How many columns, from the left, hold words. The rest hold numbers, and are aligned to the right."""
    alarming: Sequence[str] = ()
    """The texts of the cells that a page makes stand out."""

    @classmethod
    def of_columns(cls, columns: Mapping[str, Iterable[object]]) -> TextTable:
        """The table of named columns of values, with five significant digits."""
        return cls(list(columns), [[cell_text(value) for value in row] for row in zip(*columns.values())])

    def head(self, count: int) -> TextTable:
        """The first `count` rows, and a line that says how many are left out."""
        if len(self.rows) <= count + 1:
            return self
        return replace(self, rows=[*self.rows[:count], [f"and {len(self.rows) - count:,} more rows"]])

    def __str__(self) -> str:
        rows = [self.header, *self.rows]
        columns = zip(*(row for row in rows if len(row) > 1))
        widths = [max(map(len, column)) for column in columns]
        lines = []
        for row in rows:
            if len(row) == 1:
                lines.append(row[0])
                continue
            line = ""
            for column, (cell, width) in enumerate(zip(row, widths)):
                line += "  " + (cell.ljust(width) if column < self.labels else cell.rjust(width))
            lines.append(line.rstrip())
        return "\n".join(lines)

    def html(self) -> str:
        """A table element, with every cell escaped."""
        head = f"<thead>{self._html_row(self.header, 'th')}</thead>" if any(self.header) else ""
        body = "".join(self._html_row(row, "td") for row in self.rows)
        return f"<table>{head}{body}</table>"

    def _html_row(self, row: Sequence[str], tag: str) -> str:
        if len(row) == 1:
            return f'<tr><th class="text" colspan="{len(self.header)}">{escape(row[0])}</th></tr>'
        cells = ""
        for column, cell in enumerate(row):
            alignment = ' class="text"' if column < self.labels else ""
            content = f"<mark>{escape(cell)}</mark>" if cell in self.alarming else escape(cell)
            cells += f"<{tag}{alignment}>{content}</{tag}>"
        return f"<tr>{cells}</tr>"


def cell_text(value: object) -> str:
    """A value as a table shows it."""
    return f"{value:.5g}" if isinstance(value, float | np.floating) else str(value)
