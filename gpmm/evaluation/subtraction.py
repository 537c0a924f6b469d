"""The subtraction image of two registered scans."""

import warnings

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import Window
from gpmm.geometry.metadata import set_value_kind
from gpmm.registration.scan import Source
from gpmm.transforms import warp_image

_MAX_INVALID_WEIGHT = 1e-3
"""An interpolated value counts as data if voxels without data have less weight in it than this."""


def subtraction_image(fixed: sitk.Image, moving: sitk.Image, transform: sitk.Transform) -> sitk.Image:
    """The warped moving scan minus the fixed one, as a quantity that is 0 where either has no data."""
    grid = Grid.of(fixed)
    fixed_source, moving_source = Source(fixed, "The fixed image"), Source(moving, "The moving image")
    if not on_one_scale(fixed_source.window, moving_source.window):
        warnings.warn(
            "The scans have different intensity scales, so their difference is not 0 where nothing changed.",
            GPMMWarning,
            stacklevel=3,
        )

    def warped(values: np.ndarray) -> np.ndarray:
        image = Grid.of(moving).image(values.astype(np.float32, copy=False))
        return sitk.GetArrayFromImage(warp_image(image, transform, grid, outside=np.nan))

    moving_valid = _holds_data(moving_source)
    difference = warped(np.where(moving_valid, sitk.GetArrayViewFromImage(moving), 0))
    valid = _holds_data(fixed_source) & np.isfinite(difference)
    if not moving_valid.all():
        valid &= warped(~moving_valid) < _MAX_INVALID_WEIGHT
    np.subtract(difference, sitk.GetArrayViewFromImage(fixed), out=difference, where=valid)
    difference[~valid] = 0
    return set_value_kind(grid.image(difference), "quantity")


def on_one_scale(fixed: Window, moving: Window) -> bool:
    """Whether equal values in two scans may mean the same. The top of the range may differ, as contrast makes it."""
    span = fixed.high - fixed.low
    return abs(fixed.low - moving.low) < 0.2 * span and abs(fixed.high - moving.high) < 0.5 * span


def _holds_data(source: Source) -> np.ndarray:
    """Which voxels are numbers, and neither padding nor blanked."""
    values = sitk.GetArrayViewFromImage(source.image)
    valid = (values >= np.float32(source.window.floor)) & np.isfinite(values)
    for cut in source.cuts:
        valid &= cut.keeps(Grid.of(source.image))
    return valid
