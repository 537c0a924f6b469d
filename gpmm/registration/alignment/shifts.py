"""Proposals that keep the orientation: the best of all shifts, by masked correlation in the Fourier domain.

See Padfield, "Masked object registration in the Fourier domain", IEEE Transactions on Image Processing 21(5), 2012.
"""

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import homogeneous
from gpmm.geometry.sampling import interpolate
from gpmm.registration.alignment.feature_image import FeatureImage
from gpmm.registration.alignment.poses import best_distinct, mapped

PEAKS = 3


def shifted_poses(small: FeatureImage, large: FeatureImage, pose: np.ndarray) -> np.ndarray:
    """The pose, shifted to each of the highest peaks of correlation."""
    d = small.grid.dimension
    grid = Grid.around(mapped(pose, small.grid.corners()), large.voxel, large.grid.direction)
    index = small.grid.to_index(mapped(np.linalg.inv(pose), grid.points())).T.reshape(d, *grid.shape)
    index = index.astype(np.float32)
    values, valid = interpolate(small.values, index), small.nearest(small.valid, index)
    shape = [-(-(m + n - 1) // 4) * 4 for m, n in zip(grid.shape, large.grid.shape)]
    axes = range(-d, 0)

    def spectra(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
        return np.fft.rfftn(np.stack([valid, valid * values, valid * values**2]), shape, axes)

    # Sums over the overlap of 1, s, s^2, t, t^2 and s t, with s from the small feature image and t from the large.
    products = spectra(np.flip(values), np.flip(valid))[[0, 1, 2, 0, 0, 1]]
    products *= spectra(large.values, large.valid)[[0, 0, 0, 1, 2, 1]]
    overlap, s, ss, t, tt, st = np.fft.irfftn(products, shape, axes).reshape(6, -1)
    overlap = np.maximum(overlap, 1)
    small_variance, large_variance = np.maximum(ss - s * s / overlap, 0), np.maximum(tt - t * t / overlap, 0)
    floor = 0.02 * small_variance.max() + 1e-9
    score = (st - s * t / overlap) / np.sqrt((small_variance + floor) * (large_variance + floor))
    score *= small_variance**0.15  # a sliver of overlap correlates by chance
    best = np.argpartition(-score, min(200, len(score) - 1))[:200]
    offsets = np.transpose(np.unravel_index(best, shape)) - np.array(grid.shape) + 1
    poses = homogeneous(np.eye(d), large.grid.to_world(offsets) - grid.origin) @ pose
    return poses[best_distinct(poses, score[best], np.zeros((1, d)), 2.5 * large.voxel, PEAKS)]
