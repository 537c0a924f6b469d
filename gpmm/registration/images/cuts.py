"""Where a scan holds data: within the scanner's field of view, and between the planes at which it was blanked.

What lies beyond is unknown; it is not air.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import BODY
from gpmm.registration.images.outline import Outline, Plane

MIN_FACE_SHARE = 0.25
"""A cut face has at least this share of the largest cross-section parallel to it."""
FLAT, FLAT_OPPOSITE = 0.36, 0.15
"""An oblique face must be truly flat over this share, which the side of a long bone is not. The other end of a slab
needs less."""
MAX_STICKING_OUT = 0.15
"""At most this share of the body lies beyond an oblique cut."""
UNBLENDED = 0.95
"""A last section with less than this share of the area or brightness of the one before was blended with the blank."""
MIN_ARC = 0.4
"""The body follows the rim of a field of view over this share of it, or more if that spans few voxels.
The sides of an oval trunk touch the circle round it for less."""
MIN_CUT_ARC = 0.1
"""Where the air shows the circle, the body need only cover this share of it. A couch covers less."""


@dataclass(frozen=True, eq=False)
class Cut:
    """The image holds data where `normal @ x <= offset`."""

    normal: np.ndarray
    offset: float

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Which points (n, d) hold data."""
        return points @ self.normal <= self.offset

    def keeps(self, grid: Grid) -> np.ndarray:
        """Which points of the grid hold data, as an array that broadcasts to its shape."""
        along = self.normal @ grid.steps
        axes = np.ogrid[tuple(map(slice, grid.shape))]
        heights = [(step * axis).astype(np.float32) for step, axis in zip(along, axes) if abs(step) > 1e-9]
        return sum(heights[1:], heights[0]) <= self.offset - self.normal @ grid.origin

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """The points of the face that are closest to these, (n, d)."""
        return points - np.outer(points @ self.normal - self.offset, self.normal)


@dataclass(frozen=True, eq=False)
class Cylinder:
    """The image holds data within `radius` of the line through `centre` along `axis`, which is 0 in the plane."""

    centre: np.ndarray
    axis: np.ndarray
    radius: float

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Which points (n, d) hold data."""
        offsets = points - self.centre
        return np.vecdot(offsets, offsets) - (offsets @ self.axis) ** 2 <= self.radius**2

    def keeps(self, grid: Grid) -> np.ndarray:
        """Which points of a grid along the cylinder hold data, as an array that broadcasts to its shape."""
        section = grid.crop(*(slice(1 if abs(cosine) > 0.999 else None) for cosine in self.axis @ grid.direction))
        return self.contains(section.points()).reshape(section.shape)

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """The points of the rim that are closest to these, (n, d)."""
        offsets = points - self.centre
        radial = offsets - np.outer(offsets @ self.axis, self.axis)
        return points - radial * (1 - self.radius / np.linalg.norm(radial, axis=1, keepdims=True))


def continued(values: np.ndarray, grid: Grid, cuts: Sequence[Cut | Cylinder]) -> np.ndarray:
    """A copy in which the blank beyond each cut has the values at that cut.

    Otherwise the step to the blank, which every blur spreads into the data, would be matched to skin or diaphragm.
    """
    values = values.copy()
    for cut in cuts:
        keeps = cut.keeps(grid)
        section, blank = grid.crop(*map(slice, keeps.shape)), np.argwhere(~keeps)
        nearest = np.rint(section.to_index(cut.nearest(section.to_world(blank)))).astype(int)
        nearest = np.clip(nearest, 0, np.array(keeps.shape) - 1)
        targets, sources = (
            tuple(along if length > 1 else slice(None) for along, length in zip(index.T, keeps.shape))
            for index in (blank, nearest)
        )
        if len(blank):
            values[targets] = values[sources]
    return values


def find_field_of_view(values: np.ndarray, grid: Grid) -> Cylinder | None:
    """The cylinder, along one of a volume's axes, at which the body ends in blank.

    In cone-beam CT the body shows that circle itself. In a CT that only cuts off the flanks or the shoulders, the noise
    of the air shows the rest of it.
    """
    if grid.dimension == 2:
        return None
    for axis in range(3):
        brightest = values.max(axis)
        shows_body, shows_noise = brightest > BODY, brightest > values.min(axis)
        for shadow, min_cut_arc in ((shows_body, 0.75 * MIN_ARC), (shows_noise, MIN_CUT_ARC)):
            cylinder = _cylinder_round(shadow, grid, axis)
            if cylinder is not None and _cuts_body(cylinder, values, grid, axis, min_cut_arc):
                return replace(cylinder, radius=cylinder.radius - 1.5 * np.delete(grid.spacing, axis).max())
    return None


def _cylinder_round(shadow: np.ndarray, grid: Grid, axis: int) -> Cylinder | None:
    """The one whose rim a shadow, cast along an axis of the grid, follows."""
    inner = shadow[1:-1, 1:-1] & shadow[2:, 1:-1] & shadow[:-2, 1:-1] & shadow[1:-1, 2:] & shadow[1:-1, :-2]
    outline = np.argwhere(shadow[1:-1, 1:-1] & ~inner) + 1
    spacing = np.delete(grid.spacing, axis)
    circle = _enclosing_circle(outline * spacing, spacing.max())
    if circle is None:
        return None
    centre, radius = circle
    return Cylinder(grid.to_world(np.insert(centre / spacing, axis, 0)), grid.direction[:, axis], radius)


def _cuts_body(cylinder: Cylinder, values: np.ndarray, grid: Grid, axis: int, min_arc: float) -> bool:
    """Whether the body lies open along this share of the rim in most slices. A ball has a round shadow too."""
    voxel = np.delete(grid.spacing, axis).max()

    def within(radius: float) -> np.ndarray:
        return replace(cylinder, radius=radius).keeps(grid).squeeze(axis)

    inside = cylinder.radius - 1.5 * voxel
    slices = np.moveaxis(values, axis, 0)
    slices = slices[slices.max((1, 2)) > BODY]
    face, beyond = slices[:, within(inside) & ~within(0.9 * inside)], slices[::4, ~within(cylinder.radius + 2 * voxel)]
    return np.mean((face > BODY).mean(1) > min_arc) > 0.6 and _is_cut_open(face[face > BODY], beyond)


def _enclosing_circle(outline: np.ndarray, voxel: float) -> tuple[np.ndarray, float] | None:
    """The centre and radius of a circle that holds all points (n, 2) and that they follow over a long arc."""
    if len(outline) < 100:
        return None
    # |x - c|^2 = r^2 is linear in c and r^2 - |c|^2. Three points at a time propose a circle, and the others vote.
    rows, squares = np.c_[2 * outline, np.ones(len(outline))], np.vecdot(outline, outline)
    triples = np.random.default_rng(0).integers(len(outline), size=(200, 3))
    solutions = (np.linalg.pinv(rows[triples]) @ squares[triples, None])[..., 0]
    distances = np.linalg.norm(outline - solutions[:, None, :2], axis=-1)
    radii = np.sqrt(np.abs(solutions[:, 2] + np.vecdot(solutions[:, :2], solutions[:, :2])))
    arc = np.abs(distances - radii[:, None]) < voxel
    arc = arc[arc.sum(1).argmax()]
    centre = np.linalg.lstsq(rows[arc], squares[arc])[0][:2]
    offsets = outline - centre
    distances = np.linalg.norm(offsets, axis=1)
    radius = float(np.median(distances[arc])) if arc.any() else 0.0
    if radius < 20 * voxel or distances.max() > radius + 1.5 * voxel:
        return None
    touching = offsets[distances > radius - 0.75 * voxel]
    sectors = np.unique(np.floor(np.arctan2(*touching.T) * 30 / np.pi))
    return (centre, radius) if len(sectors) / 60 >= MIN_ARC + 4 * voxel / radius else None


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
            if not _is_cut_open(face[face > BODY], values.take(last + 2 * sign, axis, mode="clip")):
                continue
            if values.take(last, axis).sum() < UNBLENDED * face.sum():
                last -= sign
            length = np.linalg.norm(normal)
            cuts.append(Cut(sign * normal / length, (sign * (normal @ grid.origin + last) + 0.5) / length))
    return cuts or _oblique_cuts(values, grid)


def _last_before_drop(areas: np.ndarray) -> int | None:
    """The last cross-section before the area collapses. Thin structures may stick out further.

    In a scan that was resampled, one section between may be partly blank.
    """
    sizeable = MIN_FACE_SHARE * areas.max()
    for last in range(2, len(areas) - 1):
        area, after = areas[last], areas[last + 1 :]
        # A rounded end also loses its area quickly, but has been losing it before.
        steady = area > sizeable and 0.88 < area / max(areas[last - 2], 1) < 2
        collapses = after.max() < 0.72 * area and after[:7].min() < 0.3 * area
        is_blended = len(after) > 1 and after[0] < UNBLENDED * area and after[1:].max() < 0.2 * area
        if steady and (collapses or is_blended):
            return last
    return None


def _is_cut_open(face: np.ndarray, beyond: np.ndarray) -> bool:
    """A natural flat surface is uniform and lies in noisy air; a cut shows inner structure, next to exact blank."""
    if not len(face) or not beyond.size:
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

    faces: list[Plane] = []
    for plane in outline.planes():
        if not _is_flat(plane, FLAT) or any(abs(plane.normal @ other.normal) > 0.9 for other in faces):
            continue
        inner, beyond = (_nearest(values, grid, plane.points + side * 2 * voxel * plane.normal) for side in (-1, 1))
        if _is_cut_open(inner[inner > BODY], beyond):
            opposite = outline.facing(-plane.normal)
            faces.append(plane)
            if opposite is not None and _is_flat(opposite, FLAT_OPPOSITE):
                faces.append(opposite)
    return [Cut(plane.normal, plane.offset - voxel) for plane in faces]  # the last layer is blended with the blank


def _is_flat(plane: Plane, share: float) -> bool:
    return plane.share >= share and plane.sticking_out <= MAX_STICKING_OUT


def _nearest(values: np.ndarray, grid: Grid, points: np.ndarray) -> np.ndarray:
    return values.take(np.ravel_multi_index(np.rint(grid.to_index(points)).astype(int).T, grid.shape, mode="clip"))
