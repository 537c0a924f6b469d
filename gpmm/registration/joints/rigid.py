"""Many rigid motions at once: their small changes, and chamfer matching."""

from __future__ import annotations

from itertools import product

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import homogeneous
from gpmm.geometry.rotations import cross_matrix, rotation_from_vector
from gpmm.registration.scan import Scan


class BoneDistances:
    """The distance to the moving scan's bone, which draws a motion in from much further away than intensities do."""

    def __init__(self, scan: Scan, threshold: float) -> None:
        d = scan.grid.dimension
        bone = np.pad(scan.values > threshold, [(0, n % 2) for n in scan.grid.shape])
        halved = np.any([bone[*(slice(k, None, 2) for k in corner)] for corner in np.ndindex((2,) * d)], axis=0)
        self.grid = Grid(halved.shape, scan.grid.to_world([0.5] * d), 2 * scan.grid.steps)
        self.limits = data_limits(scan) / 2
        distances = np.zeros(halved.shape, np.float32)
        if halved.any() and not halved.all():
            image = sitk.SignedMaurerDistanceMap(self.grid.image(halved.view(np.uint8)), False, False, True)
            distances = np.maximum(sitk.GetArrayFromImage(image), 0)
        per_step = np.array(
            [np.gradient(distances, axis=k) if n > 1 else 0 * distances for k, n in enumerate(halved.shape)]
        )
        gradients = np.linalg.inv(self.grid.steps).T.astype(np.float32) @ per_step.reshape(d, -1)
        self.table = np.vstack([distances.reshape(1, -1), gradients])

    def attracted(self, points: np.ndarray, motions: np.ndarray, steps: int = 8) -> tuple[np.ndarray, np.ndarray]:
        """Motions that bring points (n, d) nearer to bone, and how far each point stays, from 0 to 1, (m, n).

        These are Gauss-Newton steps on the distances, with Geman-McClure weights whose scale shrinks.
        """
        middle, voxel = points.mean(0), float(self.grid.spacing[0])
        arms = (points - middle).T.astype(np.float32)
        reach = float(np.sqrt((arms**2).sum(0).mean())) + voxel
        for scale in (1.2 * voxel * 1.4 ** np.arange(steps)[::-1]).tolist():
            distances, gradients, inside = self._read(motions, middle, arms)
            gradients = np.einsum("mji,jmn->imn", motions[:, :-1, :-1].astype(np.float32), gradients)
            slopes = rigid_slopes(gradients, arms[:, None] / reach).swapaxes(0, 1)
            weighted = slopes * (inside / (1 + (distances / scale) ** 2) ** 2)[:, None]
            hessian = weighted @ slopes.mT + 0.005 * len(points) * np.eye(slopes.shape[1])
            changes = np.linalg.solve(hessian, -weighted @ distances[..., None])[..., 0]
            motions = motions @ small_motions(changes, middle, reach)
        distances, _, inside = self._read(motions, middle, arms)
        return motions, np.where(inside, distances / (distances + voxel), 0.4)

    def _read(self, motions: np.ndarray, middle: np.ndarray, arms: np.ndarray) -> tuple[np.ndarray, ...]:
        index = np.rint(moved_index(self.grid, motions, middle, arms)).astype(np.intp)
        inside = within(index, self.limits)
        values = self.table.take(np.ravel_multi_index(tuple(index), self.grid.shape, mode="clip"), axis=1)
        return values[0], values[1:], inside


def data_limits(scan: Scan) -> np.ndarray:
    """The least and the greatest index (d, 2) with data. Beyond a face that shows only background is more of that."""
    limits = np.array([(0.0, n - 1) for n in scan.grid.shape])
    for axis, end in product(range(scan.grid.dimension), (0, -1)):
        if scan.valid is None and np.mean(scan.values.take(end, axis) > 0.05) < 0.002:
            limits[axis, end] = np.inf if end else -np.inf
    return limits


def within(index: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Which indices (d, ...) lie within these limits."""
    return np.all([(along >= low) & (along <= high) for along, (low, high) in zip(index, limits.tolist())], axis=0)


def moved_index(grid: Grid, motions: np.ndarray, middle: np.ndarray, arms: np.ndarray) -> np.ndarray:
    """Where each motion takes the points `middle + arms` (d, n), as continuous indices (d, m, n) of a grid."""
    linear = (np.linalg.inv(grid.steps) @ motions[:, :-1, :-1]).astype(np.float32)
    offsets = grid.to_index(motions[:, :-1, :-1] @ middle + motions[:, :-1, -1]).astype(np.float32)
    return linear.swapaxes(0, 1) @ arms + offsets.T[..., None]


def rigid_slopes(gradients: np.ndarray, arms: np.ndarray) -> np.ndarray:
    """How values with these gradients (d, ...) change with each shift and turn, at arms (d, ...) from the centre."""
    turns = cross_matrix(np.eye(3 if len(arms) == 3 else 1)).astype(np.float32)
    moments = [(gradients * np.tensordot(turn, arms, 1)).sum(0) for turn in turns]
    return np.concatenate([gradients, moments])


def small_motions(changes: np.ndarray, middle: np.ndarray, reach: float) -> np.ndarray:
    """Motions from rows of shifts and then turns about the middle. A turn is given by how far it moves `reach`."""
    d = len(middle)
    rotations = rotation_from_vector(changes[:, d:] / reach)
    return homogeneous(rotations, changes[:, :d] + middle - rotations @ middle)
