"""One `warp` for every kind of data."""

from dataclasses import replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.transforms.chain import Chain, map_points
from gpmm.transforms.warping import warp_image, warp_labels


def warp(data: Any, transform: sitk.Transform, grid: Grid | sitk.Image | None = None, inverse: bool = False) -> Any:
    """Carry moving data to the fixed side or, with `inverse`, fixed data to the moving side.

    An image (interpolated linearly) or a `Segmentation` lands on `grid`, or on that image's. A `Surface`, `Landmarks`
    or an (n, d) array needs no grid. The result is of the same kind.
    """
    if isinstance(data, sitk.Image | Segmentation):
        if grid is None:
            raise InputError("Warping an image needs the grid on which it is to land. Give a reference image.")
        if isinstance(data, sitk.Image):
            return warp_image(data, transform, grid, inverse=inverse)
        return replace(data, layers=tuple(warp_labels(layer, transform, grid, inverse) for layer in data.layers))
    if isinstance(data, Surface):
        return data.moved(map_points(transform, data.points, not inverse))
    if not isinstance(data, Landmarks):
        return map_points(transform, data, not inverse)
    data = data.in_dimension(transform.GetDimension())
    points, covariances = map_points(transform, data.points, not inverse), data.covariances
    if covariances is not None:
        fixed = np.nan_to_num(data.points if inverse else points).T
        slopes = np.moveaxis(Chain.of(transform, len(fixed)).linearise(fixed)[1], -1, 0)
        slopes = slopes if inverse else np.linalg.pinv(slopes)
        covariances = slopes @ covariances @ slopes.transpose(0, 2, 1)
    return Landmarks(points, data.labels, covariances)
