"""Elastix's parameter files: lines of the form `(Name value value ...)`."""

import re
from collections.abc import Mapping

import numpy as np

from gpmm.io.transforms.elastix import Parameters, read_parameters

__all__ = ["Parameters", "as_text", "parameters", "read_parameters"]

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def parameters(**values: object) -> Parameters:
    """Parameters from Python values, each one value or a sequence."""
    return {
        name: [str(item).lower() if isinstance(item, bool) else str(item) for item in np.ravel(value).tolist()]  # type: ignore[call-overload]
        for name, value in values.items()
    }


def as_text(stage: Mapping[str, list[str]]) -> str:
    def word(value: str) -> str:
        return value if _NUMBER.fullmatch(value) else f'"{value}"'

    return "".join(f"({name} {' '.join(map(word, values))})\n" for name, values in stage.items())
