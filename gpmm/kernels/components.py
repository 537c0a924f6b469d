"""A mean and principal components, learned from examples that are no longer at hand."""

from __future__ import annotations

from dataclasses import field
from functools import cached_property

import numpy as np

from gpmm.geometry.procrustes import POSES
from gpmm.kernels.examples import SampleCovariance
from gpmm.kernels.node import node


@node
class PrincipalComponents(SampleCovariance):
    """A mean and orthogonal modes, as `gpmm.learn` finds them and Statismo files hold them.

    Parameters
    ----------
    places, extension, centres
        As for `SampleCovariance`.
    displacements
        (1 + modes, n, d), in millimetres: the mean, and then each mode at one standard deviation.
    count
        The number of examples, if it is known.
    pose
        What was removed from each example: "none", "rigid", "similarity" or "affine".
    fingerprints
        A 64-bit hash of each example that is known to be among them, so that an update counts none twice.

    Examples
    --------
    >>> mean, mode = [[0, 0], [1, 0]], [[0, 3], [0, 4]]
    >>> gpmm.kernels.PrincipalComponents([[0, 0], [10, 0]], [mean, mode]).variances
    array([25.])
    """

    count: int | None = None
    pose: str = "rigid"
    fingerprints: np.ndarray | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(self.count is None or (isinstance(self.count, int) and self.count > 1), "count must be 2 or more")
        self._require(self.pose in ("none", *POSES), f"pose must be none, {', '.join(POSES)}, not {self.pose!r}")
        if self.fingerprints is not None:
            self._require(self._freeze("fingerprints", None, np.int64).ndim == 1, "fingerprints must be a list")

    @property
    def variances(self) -> np.ndarray:
        """Of each mode, summed over the places, in square millimetres."""
        return np.einsum("kpi,kpi->k", self.displacements[1:], self.displacements[1:], dtype=float)

    @cached_property
    def _fields(self) -> np.ndarray:
        return np.ascontiguousarray(self.displacements.swapaxes(1, 2))
