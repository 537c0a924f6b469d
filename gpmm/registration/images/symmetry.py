"""Making the fits from fixed to moving and from moving to fixed agree."""

from __future__ import annotations

import numpy as np

from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.sampling import interpolate
from gpmm.registration.images.direction import Direction

PRECISION = 30.0
"""With which a direction follows the mean of the two, per squared sample."""
INVERSION_STEPS, INVERSION_GAIN = 5, 0.6
"""The other direction is inverted by damped fixed-point steps, which converge up to a stretch of 2 / gain."""


def inverse_of_other(direction: Direction, other: Direction) -> tuple[np.ndarray, np.ndarray]:
    """The displacements (d, n) that `other` would undo at this direction's centres, and which of them it covers.

    With `T(x) = A(x + u(x))` and `S(y) = inverse(A)(y + v(y))`, `S(T(x)) = x` asks for `u + inverse(A) v(T(x)) = 0`.
    """
    centres, lattice = direction.level.centres, other.level.centres
    linear = direction.pose[:-1, :-1]
    undoing = np.linalg.inv(linear).astype(np.float32) @ other.level.displacement(other.active)
    to_index = (np.linalg.inv(lattice.steps) @ linear).astype(np.float32)
    posed = lattice.to_index(apply_pose(direction.pose, centres.points())).T.astype(np.float32)
    field = direction.level.displacement(direction.active)
    for _ in range(INVERSION_STEPS):
        index = posed + to_index @ field
        round_trip = field + [interpolate(component.reshape(lattice.shape), index) for component in undoing]
        field -= np.float32(INVERSION_GAIN) * round_trip
    covered = np.all((index > -0.5) & (index < np.array(lattice.shape)[:, None] - 0.5), axis=0)
    return field, covered


def meet_halfway(direction: Direction, wanted: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Move a direction halfway to the other's inverse. Returns how far apart they were, (d, n), in millimetres."""
    field = direction.level.displacement(direction.active)
    disagreement = (wanted - field) * covered
    direction.move_to(field + disagreement / 2, PRECISION * (covered + 0.01), steps=1)
    return disagreement
