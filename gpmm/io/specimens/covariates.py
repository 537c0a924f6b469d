"""The columns of a table as what is known about specimens."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.labels import label_key
from gpmm.geometry.landmarks import listing
from gpmm.geometry.specimens import Specimens
from gpmm.io.files.paths import PathLike
from gpmm.io.tables import NAME_COLUMNS, Table, key_of, read_table
from gpmm.io.tables.numerals import MISSING, is_number

_UNKNOWN = MISSING - {"none"}
_ENDING = re.compile(r"(\.[a-z][a-z0-9]{1,3}){1,2}$")


def covariates_of(table: Table, columns: Sequence[int]) -> dict[str, np.ndarray]:
    """The named ones of these columns: as numbers where they all are, and otherwise as text."""

    found = {}
    for column in columns:
        if name := table.header[column]:
            table.column(name)  # Refuses a repeated name.
            texts = ["" if text.casefold() in _UNKNOWN else text for text in table.texts(column)]
            numeric = all(map(is_number, filter(None, texts)))
            found[name] = table.numbers([column])[:, 0] if numeric else np.array(texts)
    return found


def with_covariates(specimens: Specimens, path: PathLike) -> Specimens:
    """Add the columns of a table whose rows name the specimens, or their subjects: z001 also names z001_left."""
    table = read_table(path)
    candidates = dict.fromkeys([*(c for name in NAME_COLUMNS if (c := table.column(name)) is not None), 0])
    candidates |= dict.fromkeys([table.column("subject", "subject_id", "patient", "patient_id") or 0])
    matches = {column: _rows(specimens.names, table.texts(column)) for column in candidates}
    key = max(matches, key=lambda column: (matches[column] >= 0).sum())
    rows, counts = matches[key], Counter(map(label_key, table.texts(key)))
    if (rows < 0).all():
        raise InputError(f"{path} names none of the specimens ({listing(specimens.names, 3)}). Add a column 'id'.")
    if repeated := [table.rows[row][key] for row in rows if row >= 0 and counts[label_key(table.rows[row][key])] > 1]:
        raise InputError(f"{path} has several rows for {repeated[0]}. Keep one.")
    if absent := [name for name, row in zip(specimens.names, rows) if row < 0]:
        warnings.warn(f"{table.path.name} has no row for {listing(absent)}.", GPMMWarning, stacklevel=2)
    used = np.unique(rows[rows >= 0])  # Other rows, such as totals and notes, must not turn numbers into text.
    places = np.where(rows < 0, -1, np.searchsorted(used, rows))
    added = {
        name: np.append(values, np.nan if values.dtype.kind == "f" else "")[places]
        for name, values in covariates_of(table.take(used), range(len(table.header))).items()
    }
    kept = {name: values for name, values in specimens.covariates.items() if key_of(name) not in table.keys}
    return replace(specimens, covariates=kept | added)


def _rows(names: Iterable[str], keys: Sequence[str]) -> np.ndarray:
    """For each name, the row of the longest key that is the name or its first words; -1 if there is none.

    Either may have a file's ending, and a key may lack the leading zeros that a spreadsheet has removed.
    """
    row_of = {label_key(key): row for row, key in enumerate(keys) if key}
    stems = Counter(_ENDING.sub("", key) for key in row_of)
    row_of |= {stem: row for key, row in row_of.items() if stems[stem := _ENDING.sub("", key)] == 1}
    rows = []
    for name in map(label_key, names):
        starts = [name[: cut.start()] for cut in re.finditer(r"[_ ]|$", name)][::-1]
        starts.insert(1, _ENDING.sub("", name))
        starts += [start.lstrip("0") or "0" for start in starts if start.isdecimal()]
        rows.append(next((row_of[start] for start in starts if start in row_of), -1))
    return np.array(rows)
