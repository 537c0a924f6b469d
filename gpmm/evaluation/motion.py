"""How a transform moves the body: its rigid part, and how well a second registration takes it back."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.procrustes import apply_pose, fit_pose
from gpmm.transforms import map_points


@dataclass(frozen=True)
class RigidPart:
    """The rotation and shift that come closest to a transform over the body, from fixed to moving points, in LPS.

    Attributes
    ----------
    centre_mm
        The middle of the body in the fixed image, about which it turns.
    shift_mm
        How far that point moves.
    rotation_degrees
        Right-handed angles about x, y and z, applied as by ITK's Euler transform: y, then x, then z. In 2D, one angle.
    mirrored
        Whether left and right are exchanged before the rotation.
    """

    centre_mm: list[float]
    shift_mm: list[float]
    rotation_degrees: list[float]
    mirrored: bool

    @classmethod
    def of(cls, pose: np.ndarray, centre: np.ndarray) -> "RigidPart":
        mirrored = bool(np.linalg.det(pose) < 0)
        unmirrored = pose @ _mirror(len(centre)) if mirrored else pose
        angles = _euler_angles(unmirrored[:-1, :-1])
        shift = apply_pose(pose, centre) - centre
        return cls(centre.tolist(), shift.tolist(), np.degrees(angles).tolist(), mirrored)


@dataclass(frozen=True)
class InverseConsistency:
    """How far points of the body land from where they began, after one registration there and another back."""

    mean_mm: float
    percentile_95_mm: float
    maximum_mm: float

    @classmethod
    def of(cls, errors: np.ndarray) -> "InverseConsistency | None":
        """The statistics of the errors that are not NaN, or None if there are none."""
        errors = errors[np.isfinite(errors)]
        if not len(errors):
            return None
        return cls(float(errors.mean()), float(np.percentile(errors, 95)), float(errors.max()))


def closest_rigid_pose(transform: sitk.Transform, points: np.ndarray) -> np.ndarray:
    """The rigid pose, mirrored if that fits better, that is closest to a transform at the points (n, d)."""
    mapped = map_points(transform, points)
    mirror = _mirror(points.shape[1])
    plain = fit_pose(points, mapped)
    mirrored = fit_pose(apply_pose(mirror, points), mapped) @ mirror
    plain_error = np.linalg.norm(apply_pose(plain, points) - mapped)
    mirrored_error = np.linalg.norm(apply_pose(mirrored, points) - mapped)
    # The margin is for points in one plane, which fit both equally well.
    return mirrored if mirrored_error < 0.99 * plain_error - 1e-6 else plain


def _euler_angles(rotation: np.ndarray) -> list[float]:
    """The angles about x, y and z of `Rz Rx Ry`, whose last row is `(-cos x sin y, sin x, cos x cos y)`."""
    if len(rotation) == 2:
        return [np.arctan2(rotation[1, 0], rotation[0, 0])]
    about_x = np.arctan2(rotation[2, 1], np.hypot(rotation[2, 0], rotation[2, 2]))
    about_y = np.arctan2(-rotation[2, 0], rotation[2, 2])
    # This is the first column of Rz, which stays well defined when Rx turns y onto z.
    turned_x = rotation @ [np.cos(about_y), 0, np.sin(about_y)]
    return [about_x, about_y, np.arctan2(turned_x[1], turned_x[0])]


def _mirror(dimension: int) -> np.ndarray:
    return np.diag([-1.0] + [1.0] * dimension)
