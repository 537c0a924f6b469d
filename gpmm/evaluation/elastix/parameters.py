"""Elastix's parameter files: lines of the form `(Name value value ...)`."""

import re
from collections.abc import Mapping

import numpy as np

from gpmm.errors import InputError
from gpmm.io.paths import PathLike, check_limit, reading
from gpmm.io.text import MAX_TEXT_BYTES

Parameters = dict[str, list[str]]
"""Values are kept as they are written, without quotes."""

_ENTRY = re.compile(r'\((\w+)\s((?:"[^"]*+"|[^"()]++)*)\)\s*(?://.*)?')
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def parameters(**values: object) -> Parameters:
    """Parameters from Python values, each one value or a sequence."""
    return {
        name: [str(item).lower() if isinstance(item, bool) else str(item) for item in np.ravel(value).tolist()]  # type: ignore[call-overload]
        for name, value in values.items()
    }


def read_parameters(path: PathLike) -> Parameters:
    with reading(path, "an Elastix parameter file") as file:
        check_limit(path, file.stat().st_size, MAX_TEXT_BYTES, "bytes of text", "Check that this is the right file.")
        # Published files have comments in other encodings.
        lines = file.read_text("utf-8-sig", errors="replace").splitlines()
    found = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if entry := _ENTRY.fullmatch(line):
            found[entry[1]] = [word.strip('"') for word in re.findall(r'"[^"]*"|[^\s"]+', entry[2])]
        elif line and not line.startswith("//"):
            raise InputError(f"{path}: line {number} is not of the form (Name value). Give an Elastix parameter file.")
    if not found.get("Transform"):
        raise InputError(f'{path} has no line such as (Transform "BSplineTransform"). Give an Elastix parameter file.')
    return found


def as_text(stage: Mapping[str, list[str]]) -> str:
    def word(value: str) -> str:
        return value if _NUMBER.fullmatch(value) else f'"{value}"'

    return "".join(f"({name} {' '.join(map(word, values))})\n" for name, values in stage.items())
