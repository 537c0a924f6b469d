"""cohort.csv as a sheet that users type in. Whatever differs from the cells that were last written was typed."""

from __future__ import annotations

import csv
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isclose
from pathlib import Path

from gpmm.errors import InputError
from gpmm.geometry.labels import label_key
from gpmm.io.files.paths import reading
from gpmm.io.files.text import read_text, split_lines
from gpmm.io.tables import key_of
from gpmm.io.tables.delimited import separator_of, split_records
from gpmm.workflows.cohort.cases import ANSWERS

STATUSES = ("ok", "doubtful", "failed")
STATUS_SET = "Its status was set in this table."


@dataclass(frozen=True)
class Written:
    """What gpmm itself has to say of a case."""

    cells: dict[str, str]
    """By column, without the notes."""
    notes: list[str]
    stamp: str | None
    """That of the files that were registered. None if there is no result."""


@dataclass(frozen=True)
class Sheet:
    """All cells of cohort.csv."""

    header: list[str]
    cases: dict[str, list[str]]
    """Each case's row, as wide as the header."""
    above: list[list[str]]
    """Titles."""
    below: list[list[str]]
    """The other rows that are no cases."""

    @classmethod
    def read(cls, path: Path, names: Collection[str]) -> Sheet:
        """`names` are those of the cases. Unlike a `Table`, a sheet keeps titles, comments and unnamed columns."""
        with reading(path, "a table") as file:
            text = read_text(file)
        try:
            records, _ = split_records(split_lines(text), separator_of(text[:100_000], _is_header, spaces=False))
        except csv.Error as error:
            raise InputError(f"{path} cannot be read as a table ({error}). Check its quotation marks.") from error
        top = next((number for number, (_, row) in enumerate(records) if _is_header(row)), None)
        if top is None:
            raise InputError(f"{path} needs the columns name and status. Restore their names.")
        width = max(len(row) for _, row in records[top:])
        header, *rows = (row + [""] * (width - len(row)) for _, row in records[top:])
        titles = [row for _, row in records[:top] if not row[0].startswith("sep=")]
        sheet = cls(header, {}, titles, [])
        by_key = {_name_key(name): name for name in names}
        name_column, status_column = sheet.column("name"), sheet.column("status")
        for (line, _), row in zip(records[top + 1 :], rows):
            name = row[name_column] if row[name_column] in names else by_key.get(_name_key(row[name_column]))
            if name is None:
                sheet.below.append(row)
            elif name in sheet.cases:
                raise InputError(f"{path}, line {line}: {name} has a row already. Keep one.")
            elif row[status_column].casefold() not in (*STATUSES, ""):
                raise InputError(f"{path}, line {line}: the status must be ok, doubtful or failed.")
            else:
                sheet.cases[name] = row
        return sheet

    def column(self, key: str) -> int:
        """The place of a column, by its name in lower case."""
        return [*map(key_of, self.header)].index(key)

    def merged(self, columns: Sequence[str], before: Mapping[str, Written], now: Mapping[str, Written]) -> Sheet:
        """The sheet with what gpmm says `now` in these columns, and with all that was typed since `before`."""
        absent = [key for key in columns if key not in map(key_of, self.header)]
        padding = [""] * len(absent)
        sheet = Sheet([*self.header, *absent], {}, self.above, [row + padding for row in self.below])
        places = {key: sheet.column(key) for key in columns}
        for name in {**now, **self.cases}:
            row = self.cases.get(name, [""] * len(self.header)) + padding
            cells = {key: row[place] for key, place in places.items()}
            for key, cell in _merged_cells(cells, before.get(name), now.get(name)).items():
                row[places[key]] = cell
            row[places["name"]] = name
            if name in now or sum(map(bool, row)) > 1:  # A case that has left the cohort stays for what was typed.
                sheet.cases[name] = row
        return sheet

    def rows(self) -> list[list[str]]:
        """From the top to the bottom."""
        return [*self.above, self.header, *self.cases.values(), *self.below]


def _merged_cells(cells: dict[str, str], before: Written | None, now: Written | None) -> dict[str, str]:
    """One case's cells in gpmm's own columns. A typed value belongs to one fit, and outlives it as a note."""
    before = before or Written({}, [], None)
    remark = cells["notes"]
    typed = {
        key: cell
        for key, cell in cells.items()
        if cell and key not in ("name", "notes") and not _same(cell, before.cells.get(key, ""))
    }
    if STATUS_SET in remark and cells["status"]:
        typed["status"] = cells["status"]
    for sentence in (*before.notes, STATUS_SET):
        remark = remark.replace(sentence.strip(), "", 1)
    merged = dict.fromkeys(cells, "")
    notes = []
    if now is not None:
        merged |= now.cells
        notes += now.notes
    if now is not None and now.stamp is not None and now.stamp == before.stamp:
        merged |= typed
        if "status" in typed:
            notes.append(STATUS_SET)
    else:
        remark = " ".join([remark.strip(), *(f'Its {key} was once set to "{cell}".' for key, cell in typed.items())])
    return merged | {"notes": " ".join([*notes, remark.strip()]).strip()}


def _same(cell: str, written: str) -> bool:
    """Whether a cell is still what was written, as a spreadsheet in any language saves that."""
    if written in ("True", "False"):
        return ANSWERS.get(cell.casefold()) is (written == "True")
    with suppress(ValueError):
        return isclose(float(cell.replace(",", ".")), float(written), rel_tol=5e-3)
    return cell.casefold() == written.casefold()


def _is_header(row: list[str]) -> bool:
    return {"name", "status"} <= set(map(key_of, row))


def _name_key(name: str) -> str:
    """A spreadsheet saves the name 007 as 7."""
    return str(int(name)) if name.isdecimal() else label_key(name)
