"""The columns of a table as what is known about specimens."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.labels import label_key, listing
from gpmm.geometry.specimens import Specimens
from gpmm.io.files.paths import PathLike
from gpmm.io.tables import NAME_COLUMNS, Table, key_of, read_table
from gpmm.io.tables.numerals import MISSING, is_number

_UNKNOWN = MISSING - {"none"}
_ENDING = re.compile(r"(\.[a-z][a-z0-9]{1,3}){1,2}$")


def covariates_of(table: Table, columns: Sequence[int]) -> dict[str, np.ndarray]:
    """The named ones of these columns: as numbers where they all are, and otherwise as text."""
    covariates = {}
    for column in columns:
        if name := table.header[column]:
            table.column(name)  # Refuses a repeated name.
            texts = ["" if text.casefold() in _UNKNOWN else text for text in table.texts(column)]
            numeric = all(map(is_number, filter(None, texts)))
            covariates[name] = table.numbers([column])[:, 0] if numeric else np.array(texts)
    return covariates


def with_covariates(specimens: Specimens, path: PathLike) -> Specimens:
    """Add the columns of a table whose rows name the specimens, or their subjects: z001 also names z001_left."""
    table = read_table(path)
    name_columns = [column for column in map(table.column, NAME_COLUMNS) if column is not None]
    subject_column = table.column("subject", "subject_id", "patient", "patient_id") or 0
    matches = {column: _rows(specimens.names, table.texts(column)) for column in [*name_columns, 0, subject_column]}
    key_column = max(matches, key=lambda column: (matches[column] >= 0).sum())
    rows = matches[key_column]
    counts = Counter(map(label_key, table.texts(key_column)))
    if (rows < 0).all():
        raise InputError(f"{path} names none of the specimens ({listing(specimens.names, 3)}). Add a column 'id'.")
    if repeated := [
        table.rows[row][key_column] for row in rows if row >= 0 and counts[label_key(table.rows[row][key_column])] > 1
    ]:
        raise InputError(f"{path} has several rows for {repeated[0]}. Keep one.")
    if absent := [name for name, row in zip(specimens.names, rows) if row < 0]:
        warnings.warn(f"{table.path.name} has no row for {listing(absent)}.", GPMMWarning, stacklevel=2)
    used = np.unique(rows[rows >= 0])  # Other rows, such as totals and notes, must not turn numbers into text.
    places = np.where(rows < 0, -1, np.searchsorted(used, rows))
    added = {}
    for name, values in covariates_of(table.take(used), range(len(table.header))).items():
        unknown = np.nan if values.dtype.kind == "f" else ""
        added[name] = np.append(values, unknown)[places]
    kept = {name: values for name, values in specimens.covariates.items() if key_of(name) not in table.keys}
    return replace(specimens, covariates=kept | added)


def _rows(names: Iterable[str], keys: Sequence[str]) -> np.ndarray:
    """For each name, the row of the longest key that is the name or its first words; -1 if there is none.

    Either may have a file's ending, and a key may lack the leading zeros that a spreadsheet has removed.
    """
    row_of = {label_key(key): row for row, key in enumerate(keys) if key}
    stems = Counter(_ENDING.sub("", key) for key in row_of)
    for key, row in list(row_of.items()):
        stem = _ENDING.sub("", key)
        if stems[stem] == 1:
            row_of[stem] = row
    rows = []
    for name in map(label_key, names):
        starts = [name[: cut.start()] for cut in re.finditer(r"[_ ]|$", name)][::-1]
        starts.insert(1, _ENDING.sub("", name))
        starts += [start.lstrip("0") or "0" for start in starts if start.isdecimal()]
        rows.append(next((row_of[start] for start in starts if start in row_of), -1))
    return np.array(rows)
