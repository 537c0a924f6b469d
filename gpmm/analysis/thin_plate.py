"""Thin-plate splines: the warp of least bending that takes some points to others."""

import numpy as np
from scipy.interpolate import RBFInterpolator

from gpmm.errors import InputError


def thin_plate(source: np.ndarray, target: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Where `points` go when the landmarks `source` go to `target` (Bookstein, IEEE PAMI 11(6), 1989)."""
    d = source.shape[1]
    if len(np.unique(source, axis=0)) < len(source) or _is_flat(source):
        raise InputError(
            f"A thin-plate spline needs at least {d + 1} landmarks, all different and not "
            f"{'on one line' if d == 2 else 'in one plane'}. Place more."
        )
    # Bending energy has the kernel r^2 log r in the plane, and -r in space.
    return RBFInterpolator(source, target, kernel="thin_plate_spline" if d == 2 else "linear", degree=1)(points)


def _is_flat(points: np.ndarray) -> bool:
    """Whether points fail to span their space."""
    if len(points) <= points.shape[1]:
        return True
    extents = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    return bool(extents[-1] <= 1e-3 * extents[0])
