"""Planes beyond which a scan was blanked or padded. What lies there is unknown; it is not air."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import BODY
from gpmm.registration.outline import Outline, Plane

SIZEABLE = 0.25
"""A cut face has at least this share of the largest cross-section parallel to it."""
FLAT, FLAT_OPPOSITE = 0.36, 0.15
"""An oblique face must be truly flat over this share, which the side of a long bone is not. The other end of a slab
needs less."""
STICKING_OUT = 0.15
"""At most this share of the body lies beyond an oblique cut."""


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
    columns = body.sum(0, dtype=np.uint16)
    profiles = [np.array([np.count_nonzero(layer) for layer in body])]
    profiles += [columns.sum(1), columns.sum(0)] if grid.dimension == 3 else [columns]
    cuts = []
    for axis, areas in enumerate(profiles):
        normal = np.linalg.inv(grid.steps)[axis]  # a point's height is its index
        for sign in (1, -1):
            last = _last_before_drop(areas[::sign])
            if last is None:
                continue
            last = last if sign == 1 else len(areas) - 1 - last
            face = values.take(last - sign, axis)
            if _is_cut_open(face[face > BODY], values.take(last + 2 * sign, axis, mode="clip")):
                length = np.linalg.norm(normal)
                cuts.append(Cut(sign * normal / length, (sign * (normal @ grid.origin + last) + 0.5) / length))
    return cuts or _oblique_cuts(values, grid)


def _last_before_drop(areas: np.ndarray) -> int | None:
    """The last cross-section before the area collapses. Thin structures may stick out further."""
    sizeable = SIZEABLE * areas.max()
    for last in range(2, len(areas) - 1):
        area, after = areas[last], areas[last + 1 :]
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
    """The same for a scan that was resampled after it was cut: try the planes that hold most of the body's surface."""
    thinned = (slice(None, None, max(1, round((values.size / 400_000) ** (1 / grid.dimension)))),) * grid.dimension
    sample = values[thinned].copy()
    body = sample > BODY
    if min(sample.shape) < 8 or np.count_nonzero(sample == 0) < 0.25 * np.count_nonzero(~body):
        return []  # nothing is blank
    outline, voxel = Outline(body, grid.crop(*thinned)), float(grid.spacing.mean())

    found: list[Plane] = []
    for plane in outline.planes():
        if not _is_flat(plane, FLAT) or any(abs(plane.normal @ other.normal) > 0.9 for other in found):
            continue
        inner, beyond = (_nearest(values, grid, plane.points + side * 2 * voxel * plane.normal) for side in (-1, 1))
        if _is_cut_open(inner[inner > BODY], beyond):
            opposite = outline.facing(-plane.normal)
            found += [plane, opposite] if opposite and _is_flat(opposite, FLAT_OPPOSITE) else [plane]
    return [Cut(plane.normal, plane.offset - voxel) for plane in found]  # the last layer is blended with the blank


def _is_flat(plane: Plane, share: float) -> bool:
    return plane.share >= share and plane.sticking_out <= STICKING_OUT


def _nearest(values: np.ndarray, grid: Grid, points: np.ndarray) -> np.ndarray:
    return values.take(np.ravel_multi_index(np.rint(grid.to_index(points)).astype(int).T, grid.shape, mode="clip"))
