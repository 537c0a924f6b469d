"""LPS and RAS, which differ in the signs of x and y."""

import numpy as np

from gpmm.errors import InputError


def lps_signs(stated: str | None, given: str | None, dimension: int = 3) -> np.ndarray:
    """The factors that take a file's coordinates to LPS. What the file states outranks what the user gave."""
    for space in (stated, given):
        if space is not None and space.upper() not in ("LPS", "RAS"):
            raise InputError(f"Unknown coordinate system {space!r}. Use LPS or RAS.")
    return np.array([-1.0, -1.0, 1.0] if (stated or given or "").upper() == "RAS" else [1.0, 1.0, 1.0])[:dimension]
