"""Rohlf's TPS files, as tpsDig, geomorph and Momocs write them."""

import re
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import numpy as np

from gpmm.errors import InputError
from gpmm.io.files.text import read_text
from gpmm.io.tables.coordinates import without_codes
from gpmm.io.tables.numerals import MISSING

_FIELD = re.compile(r"([a-z]\w*)\s*=\s*(.*)", re.IGNORECASE)


@dataclass
class TpsSpecimen:
    """One record of a TPS file."""

    blocks: list[np.ndarray] = field(default_factory=list)
    """The landmarks, then each curve or outline, multiplied by the scale if there is one."""
    fields: dict[str, str] = field(default_factory=dict)
    """ID, IMAGE, SCALE and so on, by their names in lower case."""

    @property
    def name(self) -> str:
        """The ID, unless it is just tpsDig's running number and there is an image."""
        identifier = self.fields.get("id", "")
        image = PureWindowsPath(self.fields.get("image", "")).stem
        if not identifier or (image and identifier.isdecimal()):
            return image
        return identifier


def read_tps(path: Path) -> list[TpsSpecimen]:
    """Every specimen. A point with NA, -1 or a code such as -999 in every coordinate is missing."""
    text = read_text(path)
    numbered = enumerate(map(str.strip, text.splitlines()), 1)
    lines = ((number, line) for number, line in numbered if line and not line.startswith("#"))
    specimens: list[TpsSpecimen] = []
    dimension = 2
    for number, line in lines:
        entry = _FIELD.fullmatch(line)
        key, value = (entry[1].lower(), entry[2]) if entry else ("", "")
        if key in ("lm", "lm3"):
            specimens.append(TpsSpecimen())
            dimension = 3 if key == "lm3" else 2
        elif not specimens and not re.match(r"[-+.\d]+[\s,;]+[-+.\d]", line):
            continue  # A title
        elif not specimens or not entry:
            raise InputError(f"{path}, line {number}: {line[:40]!r} is not counted by an LM= above it. Correct that.")
        if key in ("lm", "lm3", "points"):
            if not value.isdecimal() or len(value) > 6:
                raise InputError(f"{path}, line {number}: {line[:40]!r} gives no count of points. Correct it.")
            rows = [_numbers(*row, dimension, path) for _, row in zip(range(int(value)), lines)]
            if len(rows) < int(value):
                raise InputError(f"{path} ends within the {value} points of line {number}. Copy the whole file again.")
            points = without_codes(np.reshape(rows, (-1, dimension)))
            points[(points == -1).all(1)] = np.nan
            if not ((np.abs(points) <= 1e12).all(1) | np.isnan(points).all(1)).all():
                raise InputError(f"{path}: a coordinate under line {number} is missing or too large. Correct it.")
            specimens[-1].blocks.append(points)
        elif key == "scale":
            (scale,) = _numbers(number, value, 1, path)
            if not 0 < scale < 1e12 or key in specimens[-1].fields:
                raise InputError(f"{path}, line {number}: a specimen needs one positive SCALE, or none. Correct it.")
            specimens[-1].fields[key] = str(scale)
        else:
            specimens[-1].fields[key] = value
    if not specimens:
        raise InputError(f"{path} has no LM= line, so it is no TPS file of landmarks. Check that it is the right file.")
    for specimen in specimens:
        specimen.blocks = [block * float(specimen.fields.get("scale", 1)) for block in specimen.blocks]
    return specimens


def _numbers(number: int, line: str, count: int, path: Path) -> list[float]:
    """Numbers between spaces, perhaps with the decimal commas that tpsDig writes in much of Europe."""
    words = line.replace(";", " ").replace("\N{MINUS SIGN}", "-").split()
    if len(words) != count:
        words = line.split(",")
    try:
        values = [np.nan if word.lower() in MISSING else float(word.rstrip(",").replace(",", ".")) for word in words]
    except ValueError:
        values = []
    if len(values) != count:
        raise InputError(
            f"{path}, line {number}: {count} numbers are expected, not {line[:40]!r}. "
            "Check the line and the count above it; 3D landmarks start with LM3=."
        )
    return values
