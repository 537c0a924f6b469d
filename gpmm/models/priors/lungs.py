"""Finding the lungs in a CT, so that a prior can let them slide along the ribs."""

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import LUNG_BELOW, UNITS, Window
from gpmm.geometry.sampling import along_axes, blurs
from gpmm.kernels import WeightMap

MIN_WALL = 1.2
"""The least tissue that encloses a lung, in knot spacings. The shell of a couch is thinner."""
MIN_LUNG_SHARE = 0.08
"""The share of the body that must be lung. Sinuses, bowel gas and the tips of the lungs in a neck scan are less."""
EDGE_SHARES = (0.25, 0.45)
"""A knot weighs from 0 to 1 between these shares of lung round it. That fills vessels, and puts the shear just
outside the lung."""


def lung_region(image: sitk.Image, box: Grid, spacing: float, units: str = "auto") -> WeightMap | None:
    """What is dark and enclosed within a box of the voxels, as a spline on knots `spacing` apart; None if little is."""
    values, grid = _thinned(image, box, spacing / 2)
    try:
        scale = UNITS[Window.of(values[*[slice(None, None, 2)] * values.ndim], "The image", units).units]
    except InputError:  # It is blank.
        return None
    if scale is None:
        return None
    dark = ~(values >= np.float32(scale.stored(LUNG_BELOW)))  # So that missing values are dark too.
    if not dark.any():
        return None
    # Along one axis a lung may be open, where the scan ends.
    lung = dark & (_enclosing_axes(~dark, MIN_WALL * spacing / grid.spacing) >= 2)
    if np.count_nonzero(lung) <= MIN_LUNG_SHARE * np.count_nonzero(lung | ~dark):
        return None
    knots = Grid(tuple(int(n) + 2 for n in box.extent / spacing), box.origin, box.direction * spacing).pad(1)
    weights = np.interp(along_axes(lung.astype(np.float32), blurs(grid, knots)), EDGE_SHARES, (0, 1))
    return WeightMap(knots, weights, smooth=True) if weights.any() else None


def _thinned(image: sitk.Image, box: Grid, spacing: float) -> tuple[np.ndarray, Grid]:
    """Voxels of a box that lie about `spacing` apart, and their grid."""
    voxels, whole = Grid.of(image).reoriented(sitk.GetArrayViewFromImage(image), box.direction)
    steps = np.maximum(np.round(spacing / box.spacing), 1).astype(int)
    first = np.rint(whole.to_index(box.origin)).astype(int)
    chosen = [slice(start, start + count, step) for start, count, step in zip(first, box.shape, steps)]
    return voxels[*chosen], whole.crop(*chosen)


def _enclosing_axes(tissue: np.ndarray, walls: np.ndarray) -> np.ndarray:
    """At each voxel, the number of axes along which it has at least that axis's wall of tissue voxels on both sides."""
    counts = np.zeros(tissue.shape, np.uint8)
    for axis, wall in enumerate(np.ceil(walls).astype(np.int16)):
        before = np.cumsum(tissue, axis, np.int16)
        after = before.take([-1], axis) - before
        counts += (before >= wall) & (after >= wall)
    return counts
