"""The table that ends a cohort, with the fits that stand out from the others flagged."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.sizes import in_common_unit
from gpmm.io import Outputs, write_json
from gpmm.io.files.paths import reading
from gpmm.io.tables import write_table
from gpmm.workflows.cohort.folder import TABLE, UNFINISHED, WRITTEN, Folder, Record
from gpmm.workflows.cohort.sheet import STATUSES, Sheet, Written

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
        return f"<Cohort: {', '.join(f'{len(self.named(own))} {own}' for own in STATUSES)}>"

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
        if Folder(folder).manifest.get("kind") not in ("surfaces", "images"):
            raise InputError(f"{folder} holds a dose accumulation, not a cohort. Give the folder of gpmm cohort.")
        if (folder / UNFINISHED).exists() or not (folder / TABLE).exists():
            raise InputError(f"The cohort in {folder} is not finished. Run its command again to resume it.")
        sheet = Sheet.read(folder / TABLE, Folder(folder).recorded_names())
        name_column, status = sheet.column("name"), sheet.column("status")
        if unknown := [row[name_column] for row in sheet.below if row[status].casefold() in STATUSES]:
            raise InputError(f"{folder / TABLE} names no case of this cohort in its row {unknown[0]!r}. Correct it.")
        rows = [{"name": name, "status": row[status].casefold()} for name, row in sheet.cases.items() if row[status]]
        return cls(folder, rows)


def begin(folder: Folder) -> None:
    """Mark a cohort as unfinished. A table that could not be written anew is refused now, before the work."""
    Outputs((folder.path / TABLE, ()))
    written = _last_written(folder)
    _sheet(folder, written)
    _save_written(written, folder.path / WRITTEN)
    (folder.path / UNFINISHED).touch()


def tabulated(folder: Folder, names: Sequence[str], resumed: int) -> Cohort:
    """Write the table, with all that users have typed in it."""
    rows, before = _rows(folder, names), _last_written(folder)
    now = {row["name"]: _written(folder, row) for row in rows}
    sheet = _sheet(folder, before).merged(_header(folder), before, now)
    first, *others = sheet.rows()
    with Outputs((folder.path / WRITTEN, ()), (folder.path / TABLE, ())) as outputs:
        _save_written(now, outputs[folder.path / WRITTEN])
        write_table(first, others, outputs[folder.path / TABLE])
    (folder.path / UNFINISHED).unlink(missing_ok=True)
    status, notes = sheet.column("status"), sheet.column("notes")
    for row in rows:
        cells = sheet.cases[row["name"]]
        row |= {"status": cells[status].casefold(), "notes": cells[notes]}
    return Cohort(folder.path, rows, resumed)


def odd_sizes(folder: Folder, names: Sequence[str]) -> dict[str, float]:
    """The cases that seem to be in another unit than the rest, each with its size over a typical case's."""
    poses = {name: np.array(pose)[:-1, :-1] for name in names if (pose := folder.record(name).get("pose"))}
    # The reference comes first, and so it decides a tie.
    sizes = np.array([1, *(abs(np.linalg.det(linear)) ** (1 / len(linear)) for linear in poses.values())])
    common = in_common_unit(sizes)
    ratios = sizes / np.median(sizes[common])
    return {name: ratio for name, ratio, usual in zip(poses, ratios[1:], common[1:]) if not usual}


def _header(folder: Folder) -> list[str]:
    return ["name", "status", *_COLUMNS[folder.surfaces], "landmarks", "mirror", "seconds", "notes"]


def _sheet(folder: Folder, written: dict[str, Written]) -> Sheet:
    if not (folder.path / TABLE).exists():
        return Sheet(_header(folder), {}, [], [])
    return Sheet.read(folder.path / TABLE, {*written, *folder.recorded_names()})


def _last_written(folder: Folder) -> dict[str, Written]:
    if (folder.path / WRITTEN).exists():
        with reading(folder.path / WRITTEN, "a cohort's record") as file:
            return {name: Written(**case) for name, case in json.loads(file.read_bytes()).items()}
    # A folder of version 1 has no such file. Its table followed from the records, and did not compare sizes.
    rows = _rows(folder, [*_sheet(folder, {}).cases], compare_sizes=False)
    return {row["name"]: _written(folder, row) for row in rows}


def _save_written(written: dict[str, Written], path: Path) -> None:
    write_json({name: vars(case) for name, case in written.items()}, path)


def _written(folder: Folder, row: Record) -> Written:
    cells = {
        key: "" if cell is None else f"{cell:.4g}" if isinstance(cell, float) else str(cell)
        for key, cell in row.items()
        if key != "notes"
    }
    stamp = folder.record(row["name"]).get("stamp") if folder.result(row["name"]).exists() else None
    return Written(cells, row["notes"], stamp)


def _rows(folder: Folder, names: Sequence[str], compare_sizes: bool = True) -> list[Record]:
    """The cases' figures, statuses and lists of notes, as judged against each other."""
    header, records = _header(folder), (folder.record(name) | {"name": name} for name in names)
    rows: list[Record] = [{key: record.get(key) for key in header} for record in records]
    ratios = odd_sizes(folder, names) if compare_sizes else {}
    for row in rows:
        row["notes"] = row["notes"] or []
        if row["name"] in ratios:
            row["status"] = "doubtful"
            row["notes"].append(f"It is {ratios[row['name']]:.3g} times the size of a typical case. Check its unit.")
    for key, (sign, least, text) in _WORSE.items():
        fitted = [row for row in rows if row.get(key) is not None]
        if len(fitted) >= 3:
            values = np.array([row[key] for row in fitted])
            typical = np.median(values)
            spread = max(1.4826 * np.median(np.abs(values - typical)), least * typical, 1e-3)
            for row in fitted:
                if sign * (row[key] - typical) > UNUSUAL * spread:
                    row["status"] = "doubtful"
                    row["notes"].append(text.format(row[key], typical))
    return rows
