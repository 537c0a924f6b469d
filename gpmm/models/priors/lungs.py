"""Finding the lungs in a CT, so that a prior can let them slide along the ribs."""

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import LUNG_BELOW, UNITS, Window
from gpmm.geometry.sampling import along_axes
from gpmm.geometry.smoothing import blurs
from gpmm.kernels import WeightMap

WALL = 1.2
"""The least tissue that encloses a lung, in knot spacings. The shell of a couch is thinner."""
LEAST = 0.08
"""The share of the body that must be lung. Sinuses, bowel gas and the tips of the lungs in a neck scan are less."""
EDGE = (0.25, 0.45)
"""A knot weighs from 0 to 1 between these shares of lung round it. That fills vessels, and puts the shear just
outside the lung."""


def lung_region(image: sitk.Image, box: Grid, spacing: float, units: str = "auto") -> WeightMap | None:
    """What is dark and enclosed within a box of the voxels, as a spline on knots `spacing` apart; None if little is."""
    voxels, whole = Grid.of(image).reoriented(sitk.GetArrayViewFromImage(image), box.direction)
    steps = np.maximum(np.round(spacing / 2 / box.spacing), 1).astype(int)
    first = np.rint(whole.to_index(box.origin)).astype(int)
    thinned = [slice(start, start + count, step) for start, count, step in zip(first, box.shape, steps)]
    values, grid = voxels[*thinned], whole.crop(*thinned)
    try:
        scale = UNITS[Window.of(values[*[slice(None, None, 2)] * values.ndim], "The image", units).units]
    except InputError:  # It is blank.
        return None
    if scale is None or not (dark := ~(values >= np.float32(scale.stored(LUNG_BELOW)))).any():
        return None
    walls = np.zeros(grid.shape, np.uint8)
    for axis, wall in enumerate(np.ceil(WALL * spacing / grid.spacing).astype(np.int16)):
        before = np.cumsum(~dark, axis, np.int16)
        walls += (before >= wall) & (before <= before.take([-1], axis) - wall)
    # Along one axis a lung may be open, where the scan ends.
    lung = dark & (walls >= 2)
    if np.count_nonzero(lung) <= LEAST * np.count_nonzero(lung | ~dark):
        return None
    knots = Grid(tuple(int(n) + 2 for n in box.extent / spacing), box.origin, box.direction * spacing).pad(1)
    shares = np.interp(along_axes(lung.astype(np.float32), blurs(grid, knots)), EDGE, (0, 1))
    return WeightMap(knots, shares, smooth=True) if shares.any() else None
