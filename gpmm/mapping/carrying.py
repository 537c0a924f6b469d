"""One `warp` for every kind of data."""

from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.metadata import ValueKind, set_value_kind, stated_kind, value_kind
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.mapping.chain import Chain, map_points
from gpmm.mapping.outside import outside_values
from gpmm.mapping.warping import resample_linear, resample_nearest, warp_labels

Warpable: TypeAlias = sitk.Image | Segmentation | Surface | Landmarks | ArrayLike
"""An image, a segmentation, a mesh, landmarks, or points (n, d) in LPS millimetres."""
Interpolation: TypeAlias = Literal["nearest", "linear"]

NO_OVERLAP = (
    "Nothing of it lands on the reference. Check that it belongs to the scan that it is carried from, "
    "and that the transform is that of these two scans."
)


def warp(
    data: Warpable,
    transform: sitk.Transform,
    grid: Grid | sitk.Image | None = None,
    inverse: bool = False,
    *,
    values: ValueKind | None = None,
    interpolation: Interpolation | None = None,
) -> Warpable:
    """Carry moving data to the fixed side or, with `inverse`, the other way round. The result is of the same type."""
    if isinstance(data, sitk.Image | Segmentation):
        if grid is None:
            raise InputError("Warping an image needs the grid on which it is to land. Give a reference image.")
        if isinstance(data, sitk.Image):
            return _warp_by_kind(data, transform, Grid.of(grid), inverse, values, interpolation)
        layers = tuple(warp_labels(layer, transform, grid, inverse) for layer in data.layers)
        markers = [replace(marker, points=map_points(transform, marker.points, not inverse)) for marker in data.markers]
        return replace(data, layers=layers, markers=tuple(markers))
    if isinstance(data, Surface):
        return data.moved(map_points(transform, data.points, not inverse))
    if not isinstance(data, Landmarks):
        return map_points(transform, data, not inverse)
    data = data.in_dimension(transform.GetDimension())
    points = map_points(transform, data.points, not inverse)
    if data.covariances is None:
        return Landmarks(points, data.labels)
    # To first order, a mapping with the derivative D takes a covariance C to D C D'.
    fixed_points = np.nan_to_num(data.points if inverse else points).T
    derivatives = np.moveaxis(Chain.of(transform, len(fixed_points)).linearise(fixed_points)[1], -1, 0)
    if not inverse:
        derivatives = np.linalg.pinv(derivatives)
    return Landmarks(points, data.labels, derivatives @ data.covariances @ derivatives.mT)


def _warp_by_kind(
    image: sitk.Image,
    transform: sitk.Transform,
    grid: Grid,
    inverse: bool,
    values: ValueKind | None,
    interpolation: str | None,
) -> sitk.Image:
    if interpolation not in (None, "nearest", "linear"):
        raise InputError(f"{interpolation!r} is no interpolation. Choose nearest or linear.")
    is_labels = (values or value_kind(image)) == "labels"
    is_nearest = interpolation == "nearest" if interpolation else is_labels
    resample = resample_nearest if is_nearest else resample_linear
    fills = outside_values(image, "labels" if is_labels and is_nearest else values)
    warped, overlaps = resample(image, transform, grid, fills, inverse)
    if not overlaps:
        raise InputError(NO_OVERLAP)
    kind = values or stated_kind(image)
    are_blended_labels = is_labels and not is_nearest
    return set_value_kind(warped, kind) if kind and not are_blended_labels else warped
