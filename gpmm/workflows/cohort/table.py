"""The table that ends a cohort, with the fits that stand out from the others flagged."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpmm.errors import InputError
from gpmm.geometry.specimens import in_common_unit
from gpmm.io import Outputs, write_json
from gpmm.io.files.paths import PathLike, expanded, reading
from gpmm.io.tables import write_table
from gpmm.workflows.cohort.folder import TABLE, UNFINISHED, WRITTEN, Folder, Record
from gpmm.workflows.cohort.sheet import STATUSES, Sheet, Written

_SURFACE_COLUMNS = ("distance_mm", "reference_matched", "target_matched", "flipped_triangles")
_IMAGE_COLUMNS = ("agreement", "overlap")
OUTLIER_SDS = 3.5
"""A case is doubtful if a figure is this many robust standard deviations worse than the median."""
_SD_PER_MAD = 1.4826
"""A normal distribution's standard deviation over its median absolute deviation."""


class _Figure(NamedTuple):
    """How the cases are compared in one column."""

    higher_is_worse: bool
    min_spread: float
    """As a share of the median."""
    note: str


_FIGURES = {
    "distance_mm": _Figure(True, 0.25, "It lies {:.2g} mm from its target, against {:.2g} mm for a typical case."),
    "reference_matched": _Figure(False, 0.03, "It shows {:.0%} of the reference, against {:.0%} in a typical case."),
    "target_matched": _Figure(False, 0.03, "The fit explains {:.0%} of it, against {:.0%} of a typical case."),
    "agreement": _Figure(False, 0.05, "Its agreement is {:.2f}, against {:.2f} for a typical case."),
}


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """The results of `gpmm.cohort`, which `gpmm.learn` takes. It also serves as the path of its folder.

    Attributes
    ----------
    folder
        Where the results are.
    rows
        For each case, a dict with the columns of cohort.csv: its name, its status, its figures and its notes.
    resumed
        How many cases an earlier run had finished.

    Examples
    --------
    >>> _ = gpmm.cohort(["target.stl"], "results", reference="reference.ply")
    >>> results = gpmm.Cohort.read("results")
    >>> [results.result(name).name for name in results.named("ok")]
    ['target.ply']
    """

    folder: Path
    rows: list[dict[str, str | float | bool | None]]
    resumed: int = 0

    def __repr__(self) -> str:
        return f"<Cohort: {self._counts}>"

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook
        from gpmm.pictures.tables import TextTable, cell_text

        header = list(self.rows[0]) if self.rows else []
        cells = [["" if row[key] is None else cell_text(row[key]) for key in header] for row in self.rows]
        return notebook.summary(f"Cohort: {self._counts}", None, TextTable(header, cells))

    def __fspath__(self) -> str:
        return str(self.folder)

    def named(self, *statuses: str) -> list[str]:
        """The cases with some statuses.

        Parameters
        ----------
        *statuses
            Any of "ok", "doubtful" and "failed".

        Returns
        -------
        list of str
            Their names, in the table's order.
        """
        return [str(row["name"]) for row in self.rows if row["status"] in statuses]

    @property
    def reference(self) -> Path:
        """The file of the reference, or of the template."""
        return Folder(self.folder).reference

    def result(self, name: str) -> Path:
        """Where one case's result is.

        Parameters
        ----------
        name
            The case's name.

        Returns
        -------
        Path
            The file of its fitted surface, or of the transform from the reference to it.
        """
        return Folder(self.folder).result(name)

    @property
    def _counts(self) -> str:
        return ", ".join(f"{len(self.named(status))} {status}" for status in STATUSES)

    @classmethod
    def read(cls, folder: PathLike) -> Cohort:
        """Open a finished cohort.

        Parameters
        ----------
        folder
            The output of `gpmm.cohort`.

        Returns
        -------
        Cohort
            Its rows hold the names and the statuses alone, as a user may have edited them.
        """
        folder = expanded(folder)
        if Folder(folder).manifest.get("kind") not in ("surfaces", "images"):
            raise InputError(f"{folder} holds a dose accumulation, not a cohort. Give the folder of gpmm cohort.")
        if (folder / UNFINISHED).exists() or not (folder / TABLE).exists():
            raise InputError(f"The cohort in {folder} is not finished. Run its command again to resume it.")
        sheet = Sheet.read(folder / TABLE, Folder(folder).recorded_names())
        name_column, status = sheet.column("name"), sheet.column("status")
        if unknown := [row[name_column] for row in sheet.below if row[status].casefold() in STATUSES]:
            raise InputError(f"{folder / TABLE} names no case of this cohort in its row {unknown[0]!r}. Correct it.")
        statuses = {name: row[status].casefold() for name, row in sheet.cases.items() if row[status]}
        return cls(folder, [{"name": name, "status": word} for name, word in statuses.items()])


def begin(folder: Folder) -> None:
    """Mark a cohort as unfinished. A table that could not be written anew is refused now, before the work."""
    Outputs((folder.path / TABLE, ()))
    written = _last_written(folder)
    _sheet(folder, written)
    _save_written(written, folder.path / WRITTEN)
    (folder.path / UNFINISHED).touch()


def tabulated(folder: Folder, names: Sequence[str], resumed: int) -> Cohort:
    """Write the table, with all that users have typed in it."""
    rows = _rows(folder, names)
    before = _last_written(folder)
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
    figures = _SURFACE_COLUMNS if folder.surfaces else _IMAGE_COLUMNS
    return ["name", "status", *figures, "landmarks", "mirror", "seconds", "notes"]


def _sheet(folder: Folder, written: dict[str, Written]) -> Sheet:
    if not (folder.path / TABLE).exists():
        return Sheet(_header(folder), {}, [], [])
    return Sheet.read(folder.path / TABLE, {*written, *folder.recorded_names()})


def _last_written(folder: Folder) -> dict[str, Written]:
    """Each case's cells before anybody typed in them."""
    if (folder.path / WRITTEN).exists():
        with reading(folder.path / WRITTEN, "a cohort's record") as file:
            return {name: Written(**case) for name, case in json.loads(file.read_bytes()).items()}
    # A folder of version 1 has no such file. Its table followed from the records, and did not compare sizes.
    rows = _rows(folder, [*_sheet(folder, {}).cases], compare_sizes=False)
    return {row["name"]: _written(folder, row) for row in rows}


def _save_written(written: dict[str, Written], path: Path) -> None:
    write_json({name: vars(case) for name, case in written.items()}, path)


def _written(folder: Folder, row: Record) -> Written:
    cells = {key: _cell(value) for key, value in row.items() if key != "notes"}
    stamp = folder.record(row["name"]).get("stamp") if folder.result(row["name"]).exists() else None
    return Written(cells, row["notes"], stamp)


def _cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _rows(folder: Folder, names: Sequence[str], compare_sizes: bool = True) -> list[Record]:
    """The cases' figures, statuses and lists of notes, as judged against each other."""
    header = _header(folder)
    records = (folder.record(name) | {"name": name} for name in names)
    rows: list[Record] = [{key: record.get(key) for key in header} for record in records]
    ratios = odd_sizes(folder, names) if compare_sizes else {}
    for row in rows:
        row["notes"] = row["notes"] or []
        if row["name"] in ratios:
            row["status"] = "doubtful"
            row["notes"].append(f"It is {ratios[row['name']]:.3g} times the size of a typical case. Check its unit.")
    for key, figure in _FIGURES.items():
        _flag_outliers([row for row in rows if row.get(key) is not None], key, figure)
    return rows


def _flag_outliers(rows: list[Record], key: str, figure: _Figure) -> None:
    """Make those rows doubtful whose value in a column is far worse than the others'."""
    if len(rows) < 3:
        return
    values = np.array([row[key] for row in rows])
    typical = np.median(values)
    spread = max(_SD_PER_MAD * np.median(np.abs(values - typical)), figure.min_spread * typical, 1e-3)
    for row in rows:
        excess = row[key] - typical if figure.higher_is_worse else typical - row[key]
        if excess > OUTLIER_SDS * spread:
            row["status"] = "doubtful"
            row["notes"].append(figure.note.format(row[key], typical))
