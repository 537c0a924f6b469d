"""Planes beyond which a scan was blanked or padded. What lies there is unknown; it is not air."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import BODY


@dataclass(frozen=True, eq=False)
class Cut:
    """The image holds data where `normal @ x <= offset`."""

    normal: np.ndarray
    offset: float

    def keeps(self, grid: Grid) -> np.ndarray:
        """Which points of the grid hold data, as an array that broadcasts to its shape."""
        along = self.normal @ grid.steps
        axes = np.ogrid[tuple(map(slice, grid.shape))]
        heights = [(step * axis).astype(np.float32) for step, axis in zip(along, axes) if abs(step) > 1e-9]
        return sum(heights[1:], heights[0]) <= self.offset - self.normal @ grid.origin


def find_cuts(values: np.ndarray, grid: Grid) -> list[Cut]:
    """Find flat faces, along the grid or oblique, where the anatomy's inner structure ends abruptly in blank."""
    body = values > BODY
    cuts = []
    for axis in range(grid.dimension):
        others = tuple(k for k in range(grid.dimension) if k != axis)
        normal = np.linalg.inv(grid.steps)[axis]  # a point's height is its index
        areas = body.sum(others, dtype=np.int32)
        for sign in (1, -1):
            last = _last_before_drop(areas[::sign], reach=1)
            if last is None:
                continue
            last = last if sign == 1 else len(areas) - 1 - last
            face = values.take(last - sign, axis)
            if _is_cut_open(face[face > BODY], values.take(last + 2 * sign, axis, mode="clip")):
                length = np.linalg.norm(normal)
                cuts.append(Cut(sign * normal / length, (sign * (normal @ grid.origin + last) + 0.5) / length))
    return cuts or _oblique_cuts(values, grid)


def _last_before_drop(areas: np.ndarray, reach: int) -> int | None:
    """The last cross-section before the area collapses within `reach` steps. Thin structures may stick out further."""
    sizeable = 0.25 * areas.max()
    for last in range(2, len(areas) - reach):
        area, after = areas[last], areas[last + reach :]
        # A rounded end also loses its area quickly, but has been losing it before.
        steady = area > sizeable and 0.88 < area / max(areas[last - 2], 1) < 2
        if steady and after.max() < 0.72 * area and after[:7].min() < 0.3 * area:
            return last
    return None


def _is_cut_open(face: np.ndarray, beyond: np.ndarray) -> bool:
    """A natural flat surface is uniform and lies in noisy air; a cut shows inner structure, next to exact blank."""
    if not len(face):
        return False
    typical, brightest = np.percentile(face, [30, 99.7])
    return bool(brightest > 1.1 * typical and np.mean(beyond == np.median(beyond)) > 0.6)


def _oblique_cuts(values: np.ndarray, grid: Grid) -> list[Cut]:
    """The same for a scan that was resampled after it was cut: look along the most common surface normal."""
    step = max(1, round((values.size / 200_000) ** (1 / grid.dimension)))
    thinned = (slice(None, None, step),) * grid.dimension
    values, grid = values[thinned], grid.crop(*thinned)
    if min(grid.shape) < 8:
        return []
    body = values > BODY
    index = np.argwhere(body)
    if len(index) < 100:
        return []
    points, inner = grid.to_world(index), values[body]
    thickness = float(grid.spacing.mean())
    normal = _flattest_direction(body, index, grid, thickness)
    if normal is None:
        return []
    cuts = []
    for direction in (normal, -normal):
        heights = points @ direction
        layers = ((heights - heights.min()) / thickness).astype(int)
        areas = np.bincount(layers, minlength=layers.max() + 4)
        last = _last_before_drop(areas, reach=2)
        if last is not None:
            cut = Cut(direction, heights.min() + (last + 1) * thickness)
            beyond = values[~np.broadcast_to(cut.keeps(grid), grid.shape)]
            if len(beyond) and _is_cut_open(inner[layers == last - 1], beyond):
                cuts.append(cut)
    return cuts


def _flattest_direction(body: np.ndarray, index: np.ndarray, grid: Grid, thickness: float) -> np.ndarray | None:
    """The normal of the plane that holds most of the body's surface, by consensus over seeded samples."""
    dimension = grid.dimension
    inside = np.pad(body, 1, constant_values=True)
    exposed = np.zeros(len(index), bool)
    for offset in [*np.eye(dimension, dtype=int), *-np.eye(dimension, dtype=int)]:
        exposed |= ~inside[tuple((index + 1 + offset).T)]
    rng = np.random.default_rng(0)
    surface = grid.to_world(rng.permutation(index[exposed])[:1500]).astype(np.float32)
    if len(surface) < 50:
        return None
    # Each trial plane passes through one point and some of its neighbours.
    seeds = surface[:200]
    distances = (surface**2).sum(1) - 2 * seeds @ surface.T
    near = np.argpartition(distances, 40, axis=1)[:, :40]
    support = np.zeros(distances.shape, np.float32)
    np.put_along_axis(support, near, 1, axis=1)
    surface -= surface.mean(0)
    products = (surface[:, :, None] * surface[:, None]).reshape(len(surface), -1)
    for _ in range(4):
        support /= np.maximum(support.sum(1, keepdims=True), 1)
        centres = support @ surface
        scatter = (support @ products).reshape(-1, dimension, dimension) - centres[:, :, None] * centres[:, None]
        normals = np.linalg.eigh(scatter)[1][:, :, 0]
        support = (np.abs(normals @ surface.T - (normals * centres).sum(1)[:, None]) < 0.6 * thickness).astype("f4")
    return normals[support.sum(1).argmax()].astype(float)
