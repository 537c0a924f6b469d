"""Giving back to the body wall what a sliding organ dragged along.

Coarse patches span an organ and the wall beside it, and follow the organ. Fine patches cannot find their way back. So
the fit is also started from rest on a fine level, and each place keeps the hypothesis under which it matches better.
"""

from __future__ import annotations

import numpy as np

from gpmm.models.posterior.solver import posterior_step
from gpmm.registration.images.direction import ITERATIONS, MOMENTUM, Direction

STEPS = 5
STIFFNESS = 3
"""The prior precision of the fit from rest, which is to find small motions only."""
NEIGHBOURHOOD = 0.8
"""Over which the hypotheses are compared, as a standard deviation in patches."""
MARGIN, DECISIVE = 0.02, 0.1
"""The gain in squared agreement at which a place changes its hypothesis, and at which it is sure of its choice."""
PRECISION = 10.0
"""With which the model follows the chosen hypothesis, per squared sample."""


def keep_what_rests(direction: Direction, rest: np.ndarray | None) -> np.ndarray:
    """Fuse the fit with one from `rest`: displacements (d, n) at the level's centres, or None for the pose alone.

    Returns the ambiguity (d, n): the other hypothesis's offset in millimetres, times the root of its probability.
    """
    level, fitted = direction.level, direction.active
    fitted_match, fitted_support = level.local_match(NEIGHBOURHOOD)
    direction.active = np.zeros_like(fitted)
    if rest is not None:
        direction.move_to(rest, np.full(level.centres.count, PRECISION), steps=1)
    resting, change = direction.active, np.float32(0)
    for _ in range(STEPS):
        change = posterior_step(level.observe(resting), resting, ITERATIONS, None, STIFFNESS) + MOMENTUM * change
        resting += change
    resting_match, resting_support = level.local_match(NEIGHBOURHOOD)

    comparable = np.minimum(fitted_support, resting_support) / (np.maximum(fitted_support, resting_support) + 1e-6)
    gain = (resting_match - fitted_match) * comparable
    fields = level.displacement(fitted), level.displacement(resting)
    sureness = np.minimum(np.abs(gain) / DECISIVE, 1)
    direction.active = fitted
    direction.move_to(np.where(gain > MARGIN, fields[1], fields[0]), PRECISION * (sureness + 0.05), steps=3)
    return (fields[1] - fields[0]) * np.sqrt((1 - sureness) / 2 * np.minimum(fitted_support, 1))
