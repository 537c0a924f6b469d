"""The fractions of a treatment, from a list or a table."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.io.files.paths import PathLike
from gpmm.io.tables import read_table

MAX_FRACTIONS = 1000
_SCANS, _DOSES = ("scan", "image", "ct", "cbct"), ("dose", "rtdose")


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
    >>> Fraction("cbct_1", "dose_1.dcm", weight=1 / 25).weight
    0.04
    """

    scan: sitk.Image | PathLike
    dose: sitk.Image | PathLike
    weight: float = 1.0
    transform: sitk.Transform | PathLike | None = None
    name: str = ""


Fractions = Iterable[Fraction | Sequence[sitk.Image | PathLike]] | PathLike


def as_fractions(source: Fractions, weight: float = 1.0) -> list[Fraction]:
    """Named fractions of a table, or of fractions and (scan, dose) pairs, with their weights times `weight`."""
    fractions = []
    for number, given in enumerate(_listed(source) if isinstance(source, str | os.PathLike) else source, 1):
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


def _listed(path: PathLike) -> list[Fraction]:
    table = read_table(path, lambda keys: any(key in _DOSES for key in keys), most=MAX_FRACTIONS)
    scans, doses, transforms = table.column(*_SCANS), table.column(*_DOSES), table.column("transform", "registration")
    weights, names = table.column("weight"), table.column("name", "fraction")
    if scans is None or doses is None:
        raise InputError(f"{path} needs the columns scan and dose. It may also have weight, transform and name.")

    def file(cell: str) -> Path:
        return table.path.parent / Path(cell.replace("\\", "/")).expanduser()

    factors = np.ones(len(table.rows)) if weights is None else table.numbers([weights])[:, 0]
    fractions = []
    for line, row, weight in zip(table.lines, table.rows, factors.tolist()):
        if not (row[scans] and row[doses]) or np.isnan(weight):
            raise InputError(f"{path}, line {line}: a fraction needs a scan, a dose and, in that column, a weight.")
        transform = file(row[transforms]) if transforms is not None and row[transforms] else None
        fractions.append(
            Fraction(file(row[scans]), file(row[doses]), weight, transform, "" if names is None else row[names])
        )
    return fractions
