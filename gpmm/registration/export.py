"""A fit as one B-spline, which is the result: warps, the inverse and the Jacobian all come from it."""

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.models.export import as_spline
from gpmm.models.model import Model
from gpmm.models.priors.default import PATCH
from gpmm.registration.folds import unfolded
from gpmm.transforms import Spline

TOLERANCE = 0.05
"""In voxels, for models that are not nested B-splines."""


def to_spline(model: Model, coefficients: np.ndarray, box: Grid, detail: float, image: Grid) -> Spline:
    """The displacement over a box, without folds. Outside it fades to zero, so the mapping is continuous everywhere.

    Its knots follow the axes of the fixed `image` as that is stored, on which it is then quick to evaluate.
    """
    tolerance = TOLERANCE * max(box.spacing.min(), detail / PATCH)
    spline = unfolded(as_spline(model.basis, coefficients, model.prior_mean, box, detail, tolerance))
    components, knots = zip(*(spline.knots.reoriented(values, image.direction) for values in spline.coefficients))
    return Spline(knots[0], np.array(components))
