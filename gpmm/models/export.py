"""An instance of a model as a SimpleITK transform."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.models.basis import SumBasis
from gpmm.models.separable import SplineBasis
from gpmm.transforms import Spline, to_itk


def to_transform(
    field: Callable[[Grid], np.ndarray], basis: SumBasis, domain: Grid, pose: np.ndarray | None
) -> sitk.Transform:
    """`pose(x + u(x))` over the domain, for a field that gives `u` on a grid as (n, d)."""
    finest = min(basis.terms, key=lambda term: term.scale)
    if isinstance(finest, SplineBasis):
        box, spacing = finest.frame.pad(3), finest.scale  # On the model's own knots, its splines need no finer ones.
    else:
        box, spacing = domain, max(finest.scale, domain.spacing.min())
    spline, _ = Spline.fit(lambda grid: field(grid).T, box, spacing, domain.spacing.min() / 20)
    return to_itk(np.eye(domain.dimension + 1) if pose is None else pose, spline)
