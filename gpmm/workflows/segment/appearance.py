"""Correcting carried landmarks by what the scan looks like round them.

Registered atlases still disagree about a landmark, as a suture or a tip differs in ways that no smooth deformation
follows. Their patches show how. So each landmark's offset from the consensus is regressed on the patch round it, and
the scan's own patch then predicts its offset. This is joint label fusion (Wang et al. 2013, "Multi-atlas segmentation
with joint label fusion") written as a ridge regression.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpmm.geometry.landmarks import Landmarks
from gpmm.workflows.segment.fusion import FLAT_VARIANCE
from gpmm.workflows.segment.regions import Intensities

SIDE = 11
"""A patch's samples along each axis. Its Gaussian window has a standard deviation of a quarter of its width."""
RIDGE = 0.35
"""As a share of the variance of the atlases' patches."""
MIN_PATCH_VARIANCE = 0.01
"""It is added to that variance, so that patches that hardly differ predict nothing."""
MAX_CORRECTION = 2.0
"""In standard deviations of the landmark's position."""


@dataclass(frozen=True, eq=False)
class LandmarkFilters:
    """For each landmark, a linear map from a patch to an offset in millimetres."""

    values: np.ndarray
    """(landmarks, 1 + d, *patch): the atlases' mean patch, and then one filter for each world axis."""
    steps: np.ndarray
    """Column k is the step between a patch's samples along its axis k."""

    @classmethod
    def fitted(
        cls, atlas_patches: np.ndarray, offsets: np.ndarray, weights: np.ndarray, steps: np.ndarray
    ) -> LandmarkFilters:
        """From each atlas's patches (atlases, landmarks, *patch), offsets (atlases, landmarks, d) and weights."""
        atlases, count, *shape = atlas_patches.shape
        values = np.zeros((count, 1 + len(steps), *shape), np.float32)
        for row in np.flatnonzero(weights.any(0)):
            shares = weights[:, row] / weights[:, row].sum()
            flat = atlas_patches[:, row].reshape(atlases, -1)
            mean = shares @ flat
            # Weighted ridge regression in its dual form, as there are far fewer atlases than samples.
            features = np.sqrt(shares)[:, None] * (flat - mean)
            targets = np.sqrt(shares)[:, None] * (offsets[:, row] - shares @ offsets[:, row])
            gram = features @ features.T
            ridge = RIDGE * (gram.trace() + MIN_PATCH_VARIANCE) / np.count_nonzero(shares)
            filters = np.linalg.solve(gram + ridge * np.eye(atlases), targets).T @ features
            values[row] = np.vstack([mean, filters]).reshape(-1, *shape)
        return cls(values, steps)

    def points(self, landmarks: Landmarks) -> np.ndarray:
        """Where the patches are sampled."""
        return patch_points(landmarks, self.steps, self.values.shape[-1])

    def corrected(self, landmarks: Landmarks, scan_patches: np.ndarray) -> np.ndarray:
        """The landmarks' points (n, d), moved as the scan's patches at `points` ask, within their uncertainty."""
        flat = self.values.reshape(*self.values.shape[:2], -1)
        differences = scan_patches.reshape(len(flat), -1) - flat[:, 0]
        offsets = np.einsum("nip,np->ni", flat[:, 1:], differences)
        if landmarks.covariances is not None:
            limits = MAX_CORRECTION * np.sqrt(np.einsum("nii->n", landmarks.covariances))
            offsets *= np.fmin(limits / np.maximum(np.linalg.norm(offsets, axis=1), 1e-12), 1)[:, None]
        return landmarks.points + offsets


def patch_points(landmarks: Landmarks, steps: np.ndarray, side: int = SIDE) -> np.ndarray:
    """The samples (landmarks, *patch, d) round each landmark; round the origin for one that is unplaced."""
    d = len(steps)
    offsets = (np.moveaxis(np.indices((side,) * d), 0, -1) - side // 2) @ steps.T
    return np.nan_to_num(landmarks.points).reshape(-1, *[1] * d, d) + offsets


def patches(image: Intensities, points: np.ndarray) -> np.ndarray:
    """An image at samples (landmarks, *patch, d): each patch windowed, with a mean of 0 and a length of at most 1."""
    shape = points.shape[1:-1]
    radius = shape[0] // 2
    window = np.exp(-2 * np.square((np.indices(shape) - radius) / radius).sum(0)).ravel()
    values = image.at(points).reshape(len(points), -1)
    weights = np.where(np.isnan(values), 0, window / window.sum())
    values = np.nan_to_num(values)
    means = (weights * values).sum(1, keepdims=True) / np.maximum(weights.sum(1, keepdims=True), 1e-12)
    centred = np.sqrt(weights) * (values - means)
    return (centred / np.sqrt(np.square(centred).sum(1, keepdims=True) + FLAT_VARIANCE)).reshape(-1, *shape)
