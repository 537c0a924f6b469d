"""Small patches of one feature image, correlated with another under many poses at once."""

import numpy as np

from gpmm.geometry.procrustes import homogeneous
from gpmm.geometry.sampling import along_axes, interpolate
from gpmm.registration.alignment.feature_image import FeatureImage, gradient
from gpmm.registration.alignment.poses import index_to_world

SIDE, STRIDE = 4, 2
NOISE = 0.035
"""Contrast below this, in feature image values, counts as flat."""


class PosePatches:
    """Up to `count` informative patches of the small image.

    Poses here go from `frame` coordinates, the small feature image's voxels counted from the patches' middle, to
    indices of the large one.
    """

    def __init__(self, small: FeatureImage, large: FeatureImage, count: int) -> None:
        self.small, self.large = small, large
        d = small.grid.dimension
        # A rim of invalid voxels lets patches hang over the edge, and fit a slab thinner than they are.
        rim = [(1, max(1, SIDE - 1 - n)) for n in small.grid.shape]
        values, valid = np.pad(small.values, rim), np.pad(small.valid, rim)
        corners, self.weights = _informative(values, valid, count)
        members = (corners[:, None] + np.indices((SIDE,) * d).reshape(d, -1).T) @ (
            np.array(valid.strides) // valid.itemsize
        )

        share = valid.take(members) + 1e-9
        share /= share.sum(1, keepdims=True)
        centred = values.take(members)
        centred -= np.vecdot(share, centred)[:, None]
        variance = np.vecdot(share, centred**2)[:, None]
        spread = np.sqrt(variance + NOISE**2)
        # Correlation ignores offset and gain, so the slopes lose their parts along the constant and the patch itself.
        slopes = np.pad(gradient(small.values), [(0, 0), *rim]).reshape(d, -1).take(members, axis=1) / spread
        slopes -= np.vecdot(share, slopes)[..., None]
        slopes -= np.vecdot(share * centred, slopes)[..., None] * centred / (variance + 1e-12)
        self._probes = np.stack([share, share * centred / spread, *(share * slopes)], axis=1)
        self.precisions = self._probes[:, 2:] @ slopes.transpose(1, 2, 0)

        cells, inverse = np.unique(members, return_inverse=True)
        self._members = inverse.reshape(members.shape)
        points = np.transpose(np.unravel_index(cells, valid.shape)) - 1
        centres = (share[:, None] @ points[self._members])[:, 0]
        middle = centres.mean(0)
        self.places = small.grid.to_world(centres)
        self.frame = index_to_world(small.grid) @ homogeneous(np.eye(d), middle)
        self._points, self.centres = (np.c_[x - middle, np.ones(len(x))].astype(np.float32) for x in (points, centres))

    def compare(self, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The correlation (patches, poses), its slope in the patch's shift (patches, d, poses), and the overlap."""
        rows = np.ascontiguousarray(poses[:, :-1].transpose(1, 2, 0), np.float32)
        samples = interpolate(self.large.values, self._points @ rows).take(self._members, axis=0)
        sums = self._probes @ samples
        samples *= samples
        spread = np.sqrt(np.maximum((self._probes[:, :1] @ samples)[:, 0] - sums[:, 0] ** 2, 0) + NOISE**2)
        index = self.centres @ rows
        overlap = interpolate(self.large.valid, index) * self.large.inside(index)
        return sums[:, 1] / spread, sums[:, 2:] / spread[:, None], overlap


def _informative(values: np.ndarray, valid: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first corners (n, d) of a seeded sample of the patches that have contrast, and weights that sum to 1."""
    offsets = [np.arange(n) - np.arange(0, n - SIDE + 1, STRIDE)[:, None] for n in values.shape]
    boxes = [((offset >= 0) & (offset < SIDE)).astype(np.float32) for offset in offsets]
    total, first, second = along_axes(np.stack([valid, valid * values, valid * values**2]), boxes)
    variance = np.maximum(second - first**2 / (total + 1e-6), 0) / (total + 1e-6)
    weights = (total * variance / (variance + (3 * NOISE) ** 2)).ravel() + 1e-12
    chosen = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(weights >= 0.3 * weights.max()))[:count])
    return STRIDE * np.transpose(np.unravel_index(chosen, total.shape)), weights[chosen] / weights[chosen].sum()
