"""Proposals from principal axes. They suit whole objects, and bring the scale that a long bone needs."""

from itertools import product

import numpy as np

from gpmm.geometry.procrustes import homogeneous
from gpmm.registration.alignment.feature_image import FeatureImage, moments

MAX_SCALE = 1.5
"""A larger ratio of lengths is put down to different fields of view."""


def principal_poses(small: FeatureImage, large: FeatureImage, scale: bool, mirror: bool) -> np.ndarray:
    """The poses that lay the principal axes of one feature image on those of the other, in each direction."""
    (source, source_spread), (target, target_spread) = moments(small), moments(large)
    (source_variances, source_axes), (target_variances, target_axes) = map(
        np.linalg.eigh, (source_spread, target_spread)
    )
    signs = np.array(list(product([1, -1], repeat=len(source))))
    linear = (target_axes * signs[:, None]) @ source_axes.T
    linear = linear[(np.linalg.det(linear) < 0) == mirror]
    ratio = np.sqrt(target_variances[-1] / source_variances[-1])
    if scale and 1 / MAX_SCALE < ratio < MAX_SCALE:
        linear *= ratio
    return homogeneous(linear, target - linear @ source)


def reflections(image: FeatureImage) -> np.ndarray:
    """The reflection in each principal plane."""
    centre, spread = moments(image)
    normals = np.linalg.eigh(spread)[1].T
    linear = np.eye(len(centre)) - 2 * normals[:, :, None] * normals[:, None]
    return homogeneous(linear, centre - linear @ centre)
