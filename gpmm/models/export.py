"""A model's displacement as one cubic B-spline."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.kernels import Affine, Constant, Rigid
from gpmm.models.basis import Basis
from gpmm.models.features import FeatureBasis
from gpmm.models.separable import SplineBasis
from gpmm.models.wrappers import TransformedBasis, WeightedBasis
from gpmm.transforms import Spline


def as_spline(
    field: Callable[[Grid], np.ndarray], terms: Sequence[Basis], box: Grid, detail: float, tolerance: float
) -> Spline:
    """The spline that follows a field of these bases, which gives (n, d) on a grid, over a box.

    Nested B-spline levels and affine terms collapse exactly. For other terms the knots start `detail` or more apart,
    and are halved until the error is under the tolerance.
    """

    def samples(grid: Grid) -> np.ndarray:
        return field(grid).T.reshape(box.dimension, *grid.shape)

    spacing = max(min(term.scale for term in terms), detail)
    levels = [
        basis for term in terms if isinstance(basis := _under(term, TransformedBasis | WeightedBasis), SplineBasis)
    ]
    if not levels:
        return Spline.fit(samples, box, spacing, tolerance)[0]
    # Only knots that include the finest level's own can follow it closely.
    frame = min(levels, key=lambda level: level.scale).frame
    index = frame.to_index(box.corners())
    low, high = np.floor(index.min(0) + 1e-6), np.ceil(index.max(0) - 1e-6)
    cells = Grid(tuple(int(n) for n in high - low + 1), frame.to_world(low), frame.steps)
    if all(_nested(term, frame) for term in terms):
        # The interpolation's guess at the ends is wrong, and its effect falls fourfold with each knot.
        wide = Spline.through(samples(cells.pad(4)), cells.pad(4))
        return Spline(cells.pad(2), wide.coefficients[:, *[slice(3, -3)] * box.dimension])
    halvings = max(int(np.log2(frame.spacing.min() / spacing)), 0)
    return Spline.fit(samples, cells, frame.spacing / 2**halvings, tolerance)[0]


def _nested(term: Basis, frame: Grid) -> bool:
    """Whether splines on these knots can hold the term exactly."""
    basis = _under(term, TransformedBasis)
    if not isinstance(basis, SplineBasis):
        return isinstance(basis, FeatureBasis) and isinstance(basis.kernel, Affine | Rigid | Constant)
    knots = frame.to_index(basis.frame.to_world(np.tri(frame.dimension + 1, frame.dimension, -1)))
    return basis.frame.axes_in(frame) is not None and np.allclose(knots, np.round(knots), atol=1e-4)


def _under(basis: Basis, wrappers: Any) -> Basis:
    return _under(basis.inner, wrappers) if isinstance(basis, wrappers) else basis
