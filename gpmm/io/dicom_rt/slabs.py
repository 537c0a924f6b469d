"""Planar contours as voxels. Each contour is (n, 3) in millimetres, and stands for the slab of its slice."""

from collections.abc import Iterator, Sequence

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Box, Grid
from gpmm.io.dicom_rt.polygons import fill
from gpmm.mapping.warping import warp_labels

SAME_PLANE = 0.02
"""Millimetres. Files round their coordinates."""
THICKEST_SLICE = 10.5
LONE_SLICE = 2.0
"""The thickness in millimetres, where neither a second plane nor a scan tells it."""
MAX_VOXELS = 48_000_000
MAX_SIDE = 1000
"""The limits of a grid that is made for the contours."""


def plane_heights(heights: np.ndarray) -> np.ndarray:
    """The distinct heights, in ascending order."""
    heights = np.sort(heights)
    return heights[np.diff(heights, prepend=-np.inf) > SAME_PLANE]


def slice_step(planes: np.ndarray, default: float) -> float:
    """The distance between the slices on which these planes lie, some of which may be left out."""
    gaps = np.diff(planes)
    if not (gaps < THICKEST_SLICE).any():
        return default
    usual = np.quantile(gaps[gaps < THICKEST_SLICE], 0.25, method="lower")
    usual = gaps[np.abs(gaps - usual) < 0.2 * usual].mean()  # Averages the rounding out.
    return float(np.ptp(planes) / np.round(gaps / usual).sum())


def grid_for(contours: Sequence[np.ndarray], like: Grid | None = None) -> Grid:
    """A fine grid round the contours, with a slice through each if they are evenly spaced.

    If they lie in slices parallel to those of `like`, its pixel centres are among the grid's.
    """
    points = np.vstack(contours)
    if like is not None and not _parallel(contours, like):
        like = None
    direction = _plane_axes(contours) if like is None else like.direction
    local = points @ np.linalg.inv(direction).T
    planes = plane_heights(_heights(contours, direction))
    step = slice_step(planes, LONE_SLICE if like is None else like.spacing[0])
    slices = round(np.ptp(planes) / step) + 1
    extent = np.ptp(local[:, 1:], axis=0)
    finest = max(np.sqrt(extent.prod() * slices / MAX_VOXELS), extent.max() / MAX_SIDE, 0.01)
    pixel, anchor = np.full(2, finest), np.zeros(2)
    if like is not None:
        odd_parts = np.maximum((like.spacing[1:] / finest - 1) // 2, 0) * 2 + 1  # An odd number keeps the centres.
        pixel = like.spacing[1:] / odd_parts
        anchor = np.linalg.solve(direction, like.origin)[1:]
    corner = anchor + np.floor((local[:, 1:].min(0) - anchor) / pixel - 1) * pixel
    rows, columns = (np.ceil(extent / pixel) + 4).astype(int).tolist()
    return Grid((slices, rows, columns), direction @ [planes[0], *corner], direction * [step, *pixel]).pad(1)


def draw(regions: Sequence[Sequence[np.ndarray]], grid: Grid) -> Iterator[tuple[Box, np.ndarray]]:
    """For each region's contours, a box of the grid and the mask within it."""
    in_slices = [_parallel(contours, grid) for contours in regions]
    parallel = [contour for contours, flat in zip(regions, in_slices) if flat for contour in contours]
    all_planes = plane_heights(_heights(parallel, grid.direction))
    for contours, flat in zip(regions, in_slices):
        if flat:
            yield _draw_parallel(contours, grid, all_planes)
            continue
        fine = grid_for(contours)
        box, mask = _draw_parallel(contours, fine, np.empty(0))
        image = warp_labels(fine.crop(*box).image(mask.view(np.uint8)), sitk.Transform(), grid)
        yield (), sitk.GetArrayFromImage(image).view(bool)


def _draw_parallel(contours: Sequence[np.ndarray], grid: Grid, all_planes: np.ndarray) -> tuple[Box, np.ndarray]:
    """A box and its mask, for contours in the grid's slices. `all_planes` are the heights of every region's."""
    if not contours:
        return (slice(0),) * 3, np.zeros((0, 0, 0), bool)
    heights = _heights(contours, grid.direction)
    planes = plane_heights(heights)
    plane_of = np.searchsorted(planes, heights, side="right") - 1
    bottoms, tops = _slabs(planes, all_planes, grid.spacing[0])
    levels = _heights([grid.origin[None]], grid.direction) + grid.spacing[0] * np.arange(grid.shape[0])
    first_slices, end_slices = np.searchsorted(levels, [bottoms, tops])
    polygons = [grid.to_index(contour)[:, 1:] for contour in contours]
    vertices = np.vstack(polygons)
    low, high = np.clip([np.floor(vertices.min(0)), np.ceil(vertices.max(0)) + 1], 0, grid.shape[1:]).astype(int)
    mask = np.zeros((end_slices[-1] - first_slices[0], *(high - low)), bool)
    for plane, (first, end) in enumerate(zip(first_slices - first_slices[0], end_slices - first_slices[0])):
        if end > first:
            mask[first:end] = fill([polygons[k] - low for k in np.flatnonzero(plane_of == plane)], mask.shape[1:])
    return (slice(first_slices[0], end_slices[-1]), *map(slice, low, high)), mask


def _slabs(planes: np.ndarray, all_planes: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """The heights at which each plane's slab starts and ends.

    A slab is as thick as the grid's slices, or as the scan's where evenly spaced planes show those to be thicker.
    So a region has no stripes on a finer grid, and the gap between two of its parts stays open.
    """
    thickness = np.full(len(planes), step)
    for heights in (planes, all_planes):
        gaps = np.diff(heights)
        for k in range(len(gaps) - 2):
            run = gaps[k : k + 3]
            if run.max() < min(1.2 * run.min(), THICKEST_SLICE):
                within = (planes > heights[k] - SAME_PLANE) & (planes < heights[k + 3] + SAME_PLANE)
                thickness[within] = np.maximum(thickness[within], run.mean())
    bottoms, tops = planes - thickness / 2, planes + thickness / 2
    touching = np.diff(planes) < 1.3 * (thickness[1:] + thickness[:-1]) / 2
    tops[:-1][touching] = bottoms[1:][touching] = (planes[1:] + planes[:-1])[touching] / 2
    return bottoms, tops


def _heights(contours: Sequence[np.ndarray], direction: np.ndarray) -> np.ndarray:
    """Where each contour lies along the first of these directions."""
    across = np.linalg.inv(direction)[0]
    return np.array([contour.mean(0) @ across for contour in contours])


def _parallel(contours: Sequence[np.ndarray], grid: Grid) -> bool:
    """Whether every contour keeps within a quarter of a slice of the grid."""
    across = np.linalg.inv(grid.steps)[0]
    return all(np.ptp(contour @ across) < 0.25 for contour in contours)


def _plane_axes(contours: Sequence[np.ndarray]) -> np.ndarray:
    """The directions across the planes, down their columns and along their rows, as columns."""
    # Half the sum of these cross products is a polygon's area times its normal.
    areas = np.array(
        [np.cross(contour - contour[0], np.roll(contour, -1, 0) - contour[0]).sum(0) for contour in contours]
    )
    normal = np.linalg.eigh(areas.T @ areas)[1][:, -1]
    normal *= np.sign(normal[np.abs(normal).argmax()])
    along = np.array([0.0, 1, 0] if abs(normal[0]) > 0.7 else [1.0, 0, 0])
    along -= normal * (along @ normal)
    along /= np.linalg.norm(along)
    return np.column_stack([normal, np.cross(normal, along), along])
