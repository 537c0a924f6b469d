"""Rough shapes found in a reference image, from which presets take their size and direction."""

from __future__ import annotations

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid

_VOXELS = 250_000


def overview(image: sitk.Image) -> tuple[np.ndarray, Grid]:
    """Every so many voxels, without outliers or a scanner's padding, scaled from 0 to 1."""
    if image.GetNumberOfComponentsPerPixel() > 1:
        image = sitk.VectorIndexSelectionCast(image, 0)
    grid = Grid.of(image)
    cell = (grid.count * grid.spacing.prod() / _VOXELS) ** (1 / grid.dimension)
    every = [slice(None, None, max(round(cell / spacing), 1)) for spacing in grid.spacing]
    values = sitk.GetArrayViewFromImage(image)[*every].astype(np.float32)
    known = values[np.isfinite(values)]
    low = max(known.min(initial=np.inf), -1000)
    if not (known > low).any():
        raise InputError(
            "The reference image is constant, so this preset finds no anatomy in it. Give the scan itself."
        )
    high = np.percentile(known[known > low], 99)
    return np.clip((np.nan_to_num(values, nan=low) - low) / (high - low), 0, 1), grid.crop(*every)


def bone_points(image: sitk.Image) -> np.ndarray:
    """Points of the largest connected bright structure."""
    values, grid = overview(image)
    body = values[values > 0.2]
    # Halfway from the body's typical value, which in a limb is soft tissue, to the brightest.
    bright = values >= (np.median(body) + 1) / 2 if np.median(body) < 0.8 else values > 0.5
    pieces = sitk.GetArrayFromImage(
        sitk.RelabelComponent(sitk.ConnectedComponent(grid.image(bright.view(np.uint8)), True))
    )
    largest = pieces == 1
    # A thin shaft falls apart on a coarse grid.
    return grid.to_world(np.argwhere(largest if 2 * largest.sum() > bright.sum() else bright))
