"""The prior for images that come without one, with scales taken from the data."""

from dataclasses import replace

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.kernels import Affine, BSpline, Kernel, MultiScaleBSpline, WeightMap

PATCH = 4
"""Samples along each side of an image patch. The finest knots are one patch apart."""
SAMPLES = 5_000_000
"""About this many samples fill the anatomy's box at the finest level."""
OVERSAMPLING = 0.6
"""Samples are never closer than this share of the smallest voxel side."""
FINEST_SD = 0.12
"""The standard deviation of the finest level, as a share of its knot spacing."""
DECAY = 0.72
"""The ratio of each level's standard deviation to that of the level above."""
SLIDING = "sliding lungs"
"""The name of the term that acts in the lungs alone."""
SLIDING_SD = 0.07
"""Its standard deviation, as a share of its knot spacing."""
FINEST_SD_WHEN_SLIDING = 0.75
"""With that term, the finest level need not make the shear at the ribs, and keeps this share of its sd."""


def default_detail(domain: Grid) -> float:
    """The finest knot spacing for a box of voxels, in millimetres."""
    affordable = (domain.count * domain.spacing.prod() / SAMPLES) ** (1 / domain.dimension)
    return float(PATCH * max(OVERSAMPLING * domain.spacing.min(), affordable))


def typical_size(domain: Grid) -> float:
    """The length of a typical side of the box. A slab's thickness does not count."""
    sides = np.sort(domain.extent + domain.spacing)
    return float(max(sides.prod() ** (1 / len(sides)), sides[-2]))


def default_prior(domain: Grid, detail: float | None = None, lungs: WeightMap | None = None) -> Kernel:
    """Dyadic B-spline levels from about a third of the box down to `detail`, and a broad affine term.

    With `lungs`, on knots `detail` apart, one more wide level acts within them alone, so that they can slide.
    """
    detail = detail or default_detail(domain)
    size = typical_size(domain)
    halvings = max(round(np.log2(size / (2.5 * detail))), 1)
    levels = MultiScaleBSpline(detail * 2**halvings, halvings + 1, FINEST_SD * detail / DECAY**halvings, DECAY)
    affine = Affine(size / 30, 0.03)
    if lungs is None:
        return levels + affine
    origin, direction = lungs.grid.origin, lungs.grid.direction
    sliding = BSpline(levels.coarsest / 2, SLIDING_SD * levels.coarsest / 2, origin, direction).within(lungs)
    levels = replace(levels, decay=DECAY * FINEST_SD_WHEN_SLIDING ** (1 / halvings), origin=origin, direction=direction)
    return levels + sliding.named(SLIDING) + affine
