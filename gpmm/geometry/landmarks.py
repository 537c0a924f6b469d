"""Named points, and pairs of them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Points (n, d) with their labels. An unplaced point is a row of NaN."""

    points: np.ndarray
    labels: tuple[str, ...]
    covariances: np.ndarray | None = None
    """The uncertainty of each point, (n, d, d) in square millimetres, where it is known."""


@dataclass(frozen=True, eq=False)
class LandmarkPairs:
    """Row i of `fixed` corresponds to row i of `moving`; both are (n, d) and finite."""

    fixed: np.ndarray
    moving: np.ndarray
    labels: tuple[str, ...]
    covariances: np.ndarray | None = None
    """The uncertainty of each pair, (n, d, d) in square millimetres along the fixed image's world axes."""
