"""Giving back to the body wall what a sliding organ dragged along.

Coarse patches span an organ and the wall beside it, and follow the organ. Fine patches cannot find their way back. So
the fit is also started from rest on a fine level, and each place keeps the hypothesis under which it matches better.
"""

from __future__ import annotations

import numpy as np

from gpmm.registration.driver import GaussNewton
from gpmm.registration.images.one_way import ITERATIONS, MOMENTUM, OneWayFit

STEPS = 5
STIFFNESS = 3
"""The prior precision of the fit from rest, which is to find small motions only."""
NEIGHBOURHOOD = 0.8
"""Over which the hypotheses are compared, as a standard deviation in patches."""
MIN_GAIN, DECISIVE_GAIN = 0.02, 0.1
"""The gain in squared agreement at which a place changes its hypothesis, and at which it is sure of its choice."""
PRECISION = 10.0
"""With which the model follows the chosen hypothesis, per squared sample."""


def keep_what_rests(fit: OneWayFit, rest: np.ndarray | None) -> np.ndarray:
    """Fuse the fit with one from `rest`: displacements (d, n) at the level's centres, or None for the pose alone.

    Returns the ambiguity (d, n): the other hypothesis's offset in millimetres, times the root of its probability.
    """
    level, moving = fit.level, fit.active
    moving_match, moving_support = level.local_match(NEIGHBOURHOOD)
    fit.active = np.zeros_like(moving)
    if rest is not None:
        fit.follow(rest, np.full(level.centres.count, PRECISION), steps=1)
    resting = GaussNewton([level], fit.active, ITERATIONS, STIFFNESS, MOMENTUM).run(STEPS)
    resting_match, resting_support = level.local_match(NEIGHBOURHOOD)

    comparable = np.minimum(moving_support, resting_support) / (np.maximum(moving_support, resting_support) + 1e-6)
    gain = (resting_match - moving_match) * comparable
    confidence = np.minimum(np.abs(gain) / DECISIVE_GAIN, 1)
    moving_field, resting_field = level.displacement(moving), level.displacement(resting)
    fit.active = moving
    fit.follow(np.where(gain > MIN_GAIN, resting_field, moving_field), PRECISION * (confidence + 0.05), steps=3)
    return (resting_field - moving_field) * np.sqrt((1 - confidence) / 2 * np.minimum(moving_support, 1))
