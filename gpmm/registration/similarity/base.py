"""What the fit needs from a similarity measure."""

from abc import ABC, abstractmethod
from functools import cache, reduce
from typing import ClassVar

import numpy as np

from gpmm.models.default_prior import PATCH

NOISE = 0.015
"""Contrast below this share of the intensity range is taken for noise."""


class Similarity(ABC):
    """Some fixed patches, prepared for repeated comparison. Shifts are counted in samples along the patch's axes."""

    shared_units: ClassVar[bool] = False
    """Whether both images must be scaled alike."""
    multimodal: ClassVar[bool] = False
    """Whether bright in one image may be dark in the other."""

    structure: np.ndarray
    """(d, d, p): the precision of each patch's shift, before its weight."""

    @abstractmethod
    def __init__(self, fixed: np.ndarray, inside: np.ndarray | None, dimension: int) -> None:
        """`fixed` is (p, n) and may be overwritten. Where `inside` (p, n) is 0, a sample does not count."""

    @abstractmethod
    def compare(self, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For the moving samples (p, n): `structure` times the wanted shift (d, p), the weight, and the agreement.

        The agreement is near 1 for a perfect match, and near 0 for unrelated patches.
        """


@cache
def derivatives(dimension: int) -> np.ndarray:
    """The matrices (d, n, n) that take a patch, as a row, to its derivatives along each axis."""
    along, same = np.gradient(np.eye(PATCH), axis=0).T, np.eye(PATCH)
    axes = range(dimension)
    return np.array([reduce(np.kron, [along if k == axis else same for k in axes]) for axis in axes], np.float32)


def dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Row by row, of arrays (..., p, n)."""
    return np.einsum("...pn,...pn->...p", first, second)


def products(rows: np.ndarray) -> np.ndarray:
    """All dot products of (k, p, n), as (k, k, p)."""
    result = np.empty((len(rows), *rows.shape[:2]), rows.dtype)
    for i in range(len(rows)):
        result[i, i:] = result[i:, i] = dots(rows[i:], rows[i])
    return result
