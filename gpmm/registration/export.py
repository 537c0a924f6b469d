"""A fit as one B-spline, which is the result: warps, the inverse and the Jacobian all come from it."""

from functools import reduce

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.models.export import as_spline
from gpmm.models.model import Model
from gpmm.registration.folds import unfolded
from gpmm.transforms import Spline

TOLERANCE = 0.05
"""In voxels, for models that are not nested B-splines."""
MOST_MARGIN = 24
"""In knots."""


def to_spline(model: Model, coefficients: np.ndarray, box: Grid, detail: float) -> Spline:
    """The displacement over a box, without folds. Outside it fades to zero, so the mapping is continuous everywhere."""
    tolerance = TOLERANCE * max(box.spacing.min(), detail / 4)
    return unfolded(_faded(as_spline(model.basis, coefficients, model.prior_mean, box, detail, tolerance)))


def _faded(spline: Spline) -> Spline:
    """Continue the outermost coefficients, and bring them to zero gently enough not to fold."""
    coefficients, d = spline.coefficients, spline.knots.dimension
    widths, windows = [], []
    for axis, (direction, spacing) in enumerate(zip(spline.knots.direction.T, spline.knots.spacing)):
        faces = (np.tensordot(direction, coefficients.take(end, axis + 1), 1) for end in (0, -1))
        # Only a face that moves outwards squeezes the margin; the others shear or stretch it.
        outward = [
            max(sign * face.max(), sign * face.min(), 0.3 * np.abs(face).max()) for sign, face in zip((-1, 1), faces)
        ]
        before, after = (int(min(np.ceil(2.5 * reach / spacing) + 1, MOST_MARGIN)) for reach in outward)
        widths.append((before, after))
        ramps = [np.arange(1, n + 1) / (n + 1) for n in (before, after)]
        windows.append(np.concatenate([ramps[0], np.ones(spline.knots.shape[axis]), ramps[1][::-1]]))
    faded = np.pad(coefficients, [(0, 0), *widths], mode="edge") * reduce(np.multiply.outer, windows)
    origin = spline.knots.to_world([-widths[axis][0] for axis in range(d)])
    return Spline(Grid(faded.shape[1:], origin, spline.knots.steps), faded)
