"""The inverse of a transform, as a transform."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.transforms.chain import Chain, inverted, lattice
from gpmm.transforms.itk import compose, from_itk
from gpmm.transforms.spline import Spline


@dataclass(frozen=True, eq=False)
class Inverse:
    transform: sitk.Transform
    """From moving to fixed points."""
    residual: float
    """The largest round-trip error found, in either direction, in millimetres."""


def invert(transform: sitk.Transform, fixed: Grid, moving: Grid | None = None) -> Inverse:
    """The inverse, true to a tenth of the smallest voxel of either grid."""
    pose, spline = from_itk(transform)
    if spline is None:
        return Inverse(compose([inverted(pose)]), 0.0)
    voxel = min(fixed.spacing.min(), (moving or fixed).spacing.min())

    def field(grid: Grid) -> np.ndarray:
        points = lattice(grid, np.float32)
        return Chain([spline]).solve(points, voxel / 200) - points

    back, error = Spline.fit(field, spline.knots.pad(2), spline.knots.spacing, voxel / 20)
    return Inverse(compose([inverted(pose), back]), error)
