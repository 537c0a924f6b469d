"""What the fit needs from a similarity measure."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np


class Similarity(ABC):
    """Some fixed patches, prepared for repeated comparison. Shifts are counted in samples along the patch's axes."""

    shared_units: ClassVar[bool] = False
    """Whether both images must be scaled alike."""
    min_contrast: ClassVar[float] = 0.015
    """Patches with a smaller standard deviation, as a share of the intensity range, are left out."""
    ignores_sharpness: ClassVar[bool] = False
    """Whether one image may be softer than the other without that counting as a shift."""

    structure: np.ndarray
    """(d, d, p): the precision of each patch's shift, before its weight."""

    @abstractmethod
    def __init__(self, rows: np.ndarray, inside: np.ndarray | None) -> None:
        """`rows` (1 + d, p, n) holds the fixed samples and their derivatives, and may be overwritten.

        Where `inside` (p, n) is 0, a sample does not count.
        """

    @abstractmethod
    def compare(self, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For the moving samples (p, n): `structure` times the shift asked for (d, p), the weight, and the agreement.

        The agreement is near 1 for a perfect match, and near 0 for unrelated patches.
        """


def dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Row by row, of arrays (..., p, n)."""
    return np.einsum("...pn,...pn->...p", first, second)


def products(rows: np.ndarray) -> np.ndarray:
    """All dot products of (k, p, n), as (k, k, p)."""
    result = np.empty((len(rows), *rows.shape[:2]), rows.dtype)
    for i in range(len(rows)):
        result[i, i:] = result[i:, i] = dots(rows[i:], rows[i])
    return result
