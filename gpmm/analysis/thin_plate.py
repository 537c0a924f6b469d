"""Thin-plate splines: the warp of least bending that takes some points to others."""

import numpy as np
from scipy.interpolate import RBFInterpolator

from gpmm.errors import InputError


def thin_plate(source: np.ndarray, target: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Where `points` go when the landmarks `source` go to `target`."""
    d = source.shape[1]
    spread = np.linalg.svd(source - source.mean(0), compute_uv=False) if len(source) > d else np.zeros(1)
    if spread[-1] <= 1e-3 * spread[0] or len(np.unique(source, axis=0)) < len(source):
        raise InputError(
            f"A thin-plate spline needs at least {d + 1} landmarks, all different and not "
            f"{'on one line' if d == 2 else 'in one plane'}. Place more."
        )
    # Bending energy has the kernel r^2 log r in the plane, and -r in space.
    return RBFInterpolator(source, target, kernel="thin_plate_spline" if d == 2 else "linear", degree=1)(points)
