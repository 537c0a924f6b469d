"""The fractions of a treatment, from a list or a table."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from gpmm.errors import GPMMWarning, InputError
from gpmm.io import ImageLike, PathLike, TransformLike
from gpmm.io.tables import read_table

MAX_FRACTIONS = 1000
_SCAN_COLUMNS = ("scan", "image", "ct", "cbct")
_DOSE_COLUMNS = ("dose", "rtdose")


@dataclass(frozen=True, eq=False)
class Fraction:
    """One day's scan, and the dose on that scan.

    Parameters
    ----------
    scan, dose
        Images, files or DICOM folders. The dose is in Gy.
    weight
        What the dose is multiplied by: 1/25, if the file holds all 25 fractions of a plan.
    transform
        From planning points to this scan's, as an object or a file. It takes the place of a registration, and is
        taken as exact.
    name
        For the table and for messages; by default its number.

    Examples
    --------
    >>> monday = gpmm.Fraction("cbct_1", "dose_1.dcm", weight=1 / 25, transform="T.h5", name="Monday")
    >>> gpmm.accumulate("planning_ct", "RS.dcm", [monday]).fractions[0].name
    'Monday'
    """

    scan: ImageLike
    dose: ImageLike
    weight: float = 1.0
    transform: TransformLike | None = None
    name: str = ""


FractionsLike: TypeAlias = Iterable[Fraction | Sequence[ImageLike]] | PathLike


def as_fractions(source: FractionsLike, weight: float = 1.0) -> list[Fraction]:
    """Named fractions of a table, or of fractions and (scan, dose) pairs, with their weights times `weight`."""
    if isinstance(source, str | os.PathLike):
        source = _read_fractions(source)
    fractions = []
    for number, given in enumerate(source, 1):
        if isinstance(given, Fraction):
            fraction = given
        elif isinstance(given, tuple | list) and len(given) == 2:
            fraction = Fraction(given[0], given[1])
        else:
            raise InputError(f"Fraction {number} is not a scan and a dose. Give pairs, as in [(scan, dose), ...].")
        fraction = replace(fraction, weight=weight * fraction.weight, name=fraction.name or str(number))
        if not 0 < fraction.weight < np.inf:
            raise InputError(f"Fraction {number} has the weight {fraction.weight:g}. Give a positive number.")
        fractions.append(fraction)
    if not fractions:
        raise InputError("There are no fractions. Give a scan and a dose for each.")
    return fractions


def _read_fractions(path: PathLike) -> list[Fraction]:
    table = read_table(path, lambda keys: any(key in _DOSE_COLUMNS for key in keys), most=MAX_FRACTIONS)
    scan_column = table.column(*_SCAN_COLUMNS)
    dose_column = table.column(*_DOSE_COLUMNS)
    transform_column = table.column("transform", "registration")
    weight_column = table.column("weight")
    name_column = table.column("name", "fraction")
    if scan_column is None or dose_column is None:
        raise InputError(f"{path} needs the columns scan and dose. It may also have weight, transform and name.")
    used = (scan_column, dose_column, transform_column, name_column)
    unread = [name for column, name in enumerate(table.header) if column not in used and any(table.texts(column))]
    if weight_column is None and unread:
        message = f"{path} has no column called weight. Not read: {', '.join(unread)}."
        warnings.warn(message, GPMMWarning, stacklevel=4)

    def file(cell: str) -> Path:
        return table.path.parent / Path(cell.replace("\\", "/")).expanduser()

    weights = np.ones(len(table.rows)) if weight_column is None else table.numbers([weight_column])[:, 0]
    fractions = []
    for line, row, weight in zip(table.lines, table.rows, weights.tolist()):
        if not row[scan_column] or not row[dose_column] or np.isnan(weight):
            raise InputError(f"{path}, line {line}: a fraction needs a scan, a dose and, in that column, a weight.")
        transform = None
        if transform_column is not None and row[transform_column]:
            transform = file(row[transform_column])
        name = "" if name_column is None else row[name_column]
        fractions.append(Fraction(file(row[scan_column]), file(row[dose_column]), weight, transform, name))
    return fractions
