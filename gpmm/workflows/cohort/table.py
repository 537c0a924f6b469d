"""The table that ends a cohort, with the fits that stand out from the others flagged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpmm.errors import InputError
from gpmm.io.tables import read_table, write_table
from gpmm.workflows.cohort.folder import TABLE, Folder, Record

_COLUMNS = {
    True: ("distance_mm", "reference_matched", "target_matched", "flipped_triangles"),
    False: ("agreement", "overlap"),
}
_WORSE = {
    "distance_mm": (1, 0.25, "It lies {:.2g} mm from its target, against {:.2g} mm for a typical case."),
    "reference_matched": (-1, 0.03, "It shows {:.0%} of the reference, against {:.0%} in a typical case."),
    "target_matched": (-1, 0.03, "The fit explains {:.0%} of it, against {:.0%} of a typical case."),
    "agreement": (-1, 0.05, "Its agreement is {:.2f}, against {:.2f} for a typical case."),
}
"""The direction in which a figure is worse, the least spread to assume as a share of its median, and what to say."""
UNUSUAL = 3.5
"""In robust standard deviations."""


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """What `cohort` returns, and `learn` takes."""

    folder: Path
    rows: list[Record]
    """One for each case, with the columns of cohort.csv."""
    resumed: int = 0
    """How many cases an earlier run had finished."""

    def __repr__(self) -> str:
        return f"<Cohort: {', '.join(f'{len(self.named(own))} {own}' for own in ('ok', 'doubtful', 'failed'))}>"

    def __fspath__(self) -> str:
        return str(self.folder)

    def named(self, *statuses: str) -> list[str]:
        """The names of the cases that are "ok", "doubtful" or "failed"."""
        return [row["name"] for row in self.rows if row["status"] in statuses]

    @property
    def reference(self) -> Path:
        """The file of the reference, or of the template."""
        return Folder(self.folder).reference

    def result(self, name: str) -> Path:
        """The file of a case's fitted surface or transform."""
        return Folder(self.folder).result(name)

    @classmethod
    def read(cls, folder: Path) -> Cohort:
        """The names and statuses, which a user may have edited."""
        if not (folder / TABLE).exists():
            raise InputError(f"The cohort in {folder} is not finished. Run its command again to resume it.")
        table = read_table(folder / TABLE, lambda keys: "status" in keys)
        name, status = table.column("name"), table.column("status")
        if (
            name is None
            or status is None
            or any(row[status].casefold() not in ("ok", "doubtful", "failed") for row in table.rows)
        ):
            raise InputError(
                f"{table.path} needs the columns name and status, with ok, doubtful or failed in each row."
            )
        return cls(folder, [{"name": row[name], "status": row[status].casefold()} for row in table.rows])


def tabulated(folder: Folder, names: Sequence[str], resumed: int) -> Cohort:
    """Write the table."""
    rows = _rows(folder, names)
    cells = ([f"{cell:.4g}" if isinstance(cell, float) else cell for cell in row.values()] for row in rows)
    write_table(_header(folder), cells, folder.path / TABLE)
    return Cohort(folder.path, rows, resumed)


def keep_edits(folder: Folder) -> None:
    """Move the statuses that a user has changed in the table to their cases' records, before it is written anew."""
    if (folder.path / TABLE).exists():
        edited = {row["name"]: row["status"] for row in Cohort.read(folder.path).rows}
        for row in _rows(folder, [name for name in edited if folder.record(name)]):
            if (status := edited[row["name"]]) != row["status"] and folder.result(row["name"]).exists():
                folder.finish(row["name"], folder.record(row["name"]) | {"edited": status})


def _header(folder: Folder) -> list[str]:
    return ["name", "status", *_COLUMNS[folder.surfaces], "landmarks", "mirror", "seconds", "notes"]


def _rows(folder: Folder, names: Sequence[str]) -> list[Record]:
    header, records = _header(folder), [folder.record(name) | {"name": name} for name in names]
    rows: list[Record] = [{key: record.get(key) for key in header} for record in records]
    for key, (sign, least, text) in _WORSE.items():
        fitted = [row for row in rows if row.get(key) is not None]
        if len(fitted) >= 3:
            values = np.array([row[key] for row in fitted])
            typical = np.median(values)
            spread = max(1.4826 * np.median(np.abs(values - typical)), least * typical, 1e-3)
            for row in fitted:
                if sign * (row[key] - typical) > UNUSUAL * spread:
                    row |= {"status": "doubtful", "notes": [*row["notes"], text.format(row[key], typical)]}
    for row, record in zip(rows, records):
        if record.get("edited", row["status"]) != row["status"]:
            row |= {"status": record["edited"], "notes": [*row["notes"], "Its status was set in this table."]}
        row["notes"] = " ".join(row["notes"])
    return rows
