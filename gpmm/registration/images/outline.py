"""The flat faces of a body, in any direction."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.rotations import principal_axes
from gpmm.geometry.sampling import along_axes, blurs

VOXELS, POINTS, SEEDS, PLANES = 150_000, 2000, 120, 6
MIN_FACE_POINTS = 20
"""Points on a face."""
NEAR, FACING = 0.7, np.cos(np.radians(15))
"""A point belongs to a plane within so many voxels of it, if the cosine between their normals is at least this."""


@dataclass(frozen=True, eq=False)
class Plane:
    """Surface points with `normal @ x = offset`. The normal points out of the body."""

    normal: np.ndarray
    offset: float
    points: np.ndarray
    share: float
    """Their area, over that of the body's largest cross-section parallel to them."""
    sticking_out: float
    """The share of the body that lies beyond."""


class Outline:
    """Seeded samples of a body's interior and of its surface, from a coarse copy with cubic voxels."""

    def __init__(self, body: np.ndarray, grid: Grid) -> None:
        d = grid.dimension
        self.voxel = max((grid.spacing.prod() * grid.count / VOXELS) ** (1 / d), grid.spacing.max())
        coarse = Grid.around(grid.corners(), self.voxel, grid.direction)
        filled = along_axes(body.astype(np.float32), blurs(grid, coarse))
        inside, self._volume = _sampled(filled > 0.5)
        self._interior = coarse.to_world(inside)
        # This band is about one voxel thick, so its count is an area.
        index, self._area = _sampled(((filled > 0.2) & (filled < 0.8))[(slice(1, -1),) * d])
        index += 1
        slopes = np.transpose([filled[*(index - unit).T] - filled[*(index + unit).T] for unit in np.eye(d, dtype=int)])
        steepness = np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-9
        self._normals = slopes @ coarse.direction.T / steepness
        depths = (filled[*index.T][:, None] - 0.5) / np.maximum(steepness / 2, 0.2)
        self._points = coarse.to_world(index) + self._normals * self.voxel * depths

    def planes(self) -> Iterator[Plane]:
        """The largest flat faces."""
        normals, points = self._normals[:SEEDS], self._points[:SEEDS]
        support = self._on(normals, np.vecdot(normals, points)[:, None])
        counts = support.sum(1)
        for _ in range(PLANES):
            if not counts.any():
                return
            seed = counts.argmax()
            level = np.abs((points - points[seed]) @ normals[seed]) < 3 * self.voxel
            counts[level & (normals @ normals[seed] > 0.9)] = counts[seed] = 0
            if plane := self._fitted(support[seed]):
                yield plane

    def facing(self, normal: np.ndarray) -> Plane | None:
        """The largest flat face with this normal."""
        offsets = self._points[self._normals @ normal > FACING][:SEEDS] @ normal
        support = self._on(normal, offsets[:, None])
        return self._plane(normal, support[support.sum(1).argmax()]) if len(offsets) else None

    def _fitted(self, face: np.ndarray) -> Plane | None:
        for _ in range(3):
            if face.sum() < MIN_FACE_POINTS:
                return None
            points = self._points[face]
            normal = principal_axes(points)[1][:, -1]
            normal *= np.sign(normal @ self._normals[face].sum(0))
            face = self._on(normal, normal @ points.mean(0))
        return self._plane(normal, face)

    def _plane(self, normal: np.ndarray, face: np.ndarray) -> Plane | None:
        points = self._points[face]
        if len(points) < MIN_FACE_POINTS:
            return None
        offset = float(np.median(points @ normal))
        depths = (offset - self._interior @ normal) / self.voxel
        section = self._volume * np.bincount((depths[depths > 0] / 2).astype(int), minlength=1).max() / 2
        share = self._area * len(points) / section if section else 0.0
        return Plane(normal, offset, points, share, np.count_nonzero(depths < 0) / max(len(depths), 1))

    def _on(self, normals: np.ndarray, offsets: np.ndarray | float) -> np.ndarray:
        """Which points lie in each plane and face its way."""
        near = np.abs(normals @ self._points.T - offsets) < NEAR * self.voxel
        return near & (normals @ self._normals.T > FACING)


def _sampled(chosen: np.ndarray) -> tuple[np.ndarray, float]:
    """The indices (n, d) of some true voxels in random order, and how many voxels each stands for."""
    cells = np.flatnonzero(chosen)
    some = np.random.default_rng(0).choice(cells, min(len(cells), POINTS), replace=False)
    return np.transpose(np.unravel_index(some, chosen.shape)), len(cells) / max(len(some), 1)
