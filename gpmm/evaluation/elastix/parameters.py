"""Writing Elastix's parameter files: lines of the form `(Name value value ...)`. `gpmm.io` reads them."""

import re
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from gpmm.io.transforms.elastix import Parameters

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def parameters(**values: ArrayLike) -> Parameters:
    """Parameters from Python values, each one value or a sequence."""

    def word(item: object) -> str:
        return str(item).lower() if isinstance(item, bool) else str(item)

    return {name: [word(item) for item in np.ravel(value).tolist()] for name, value in values.items()}


def as_text(stage: Mapping[str, list[str]]) -> str:
    """The content of a parameter file."""

    def quoted(value: str) -> str:
        return value if _NUMBER.fullmatch(value) else f'"{value}"'

    return "".join(f"({name} {' '.join(map(quoted, values))})\n" for name, values in stage.items())
