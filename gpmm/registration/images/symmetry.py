"""Making the fits from fixed to moving and from moving to fixed agree."""

from __future__ import annotations

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.sampling import interpolate
from gpmm.models.model import Model
from gpmm.parallel import parallel_map
from gpmm.registration.images import patches
from gpmm.registration.images.level import Level
from gpmm.registration.images.one_way import OneWayFit

PRECISION = 30.0
"""With which a fit follows the mean of the two, per squared sample."""
INVERSION_STEPS, INVERSION_GAIN = 5, 0.6
"""The other fit is inverted by damped fixed-point steps, which converge up to a stretch of 2 / gain."""


def average(forward: OneWayFit, backward: OneWayFit) -> np.ndarray:
    """Move each fit halfway to the other's inverse.

    Returns how far apart they were at the forward one's centres, (d, n), in millimetres.
    """

    def inverse_of_other(fit: OneWayFit) -> tuple[np.ndarray, np.ndarray]:
        other = backward if fit is forward else forward
        return _inverse(fit, other.level.centres, other.level.displacement(other.active))

    def meet_halfway(fit: OneWayFit, inverse: np.ndarray, covered: np.ndarray) -> np.ndarray:
        field = fit.level.displacement(fit.active)
        disagreement = (inverse - field) * covered
        fit.follow(field + disagreement / 2, PRECISION * (covered + 0.01), steps=1)
        return disagreement

    fits = (forward, backward)
    inverses = parallel_map(inverse_of_other, fits)
    return parallel_map(lambda k: meet_halfway(fits[k], *inverses[k]), range(2))[0]


def start_as_inverse(backward: OneWayFit, level: Level, forward_model: Model) -> None:
    """Where the forward model has a mean, as a learned one does, start the backward fit from its inverse."""
    lattice = patches.cells(forward_model.domain, level.voxel)
    mean = forward_model.prior_mean(lattice)
    if mean is None:
        return
    backward.enter(level)
    inverse, covered = _inverse(backward, lattice, mean.T.astype(np.float32))
    backward.follow(inverse, PRECISION * (covered + 0.01), steps=2)


def _inverse(fit: OneWayFit, lattice: Grid, other_field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The displacements (d, n) at a fit's centres that the other way's would undo, and which of them it covers.

    With `T(x) = A(x + u(x))` and `S(y) = inverse(A)(y + v(y))`, `S(T(x)) = x` asks for `u + inverse(A) v(T(x)) = 0`.
    `other_field` is `v` on its lattice.
    """
    linear = fit.pose[:-1, :-1]
    undoing = np.linalg.inv(linear).astype(np.float32) @ other_field
    to_index = (np.linalg.inv(lattice.steps) @ linear).astype(np.float32)
    posed = lattice.to_index(apply_pose(fit.pose, fit.level.centres.points())).T.astype(np.float32)
    field = fit.level.displacement(fit.active)
    for _ in range(INVERSION_STEPS):
        index = posed + to_index @ field
        round_trip = field + [interpolate(component.reshape(lattice.shape), index) for component in undoing]
        field -= np.float32(INVERSION_GAIN) * round_trip
    covered = np.all((index > -0.5) & (index < np.array(lattice.shape)[:, None] - 0.5), axis=0)
    return field, covered
