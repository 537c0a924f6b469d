"""Where a report cuts through the anatomy, and which outlines it shows there."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from gpmm.evaluation.quality import EvaluationCase
from gpmm.evaluation.report import slices
from gpmm.evaluation.report.slices import SliceView
from gpmm.geometry.contours import bone_threshold
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import Window
from gpmm.geometry.segmentation import Segment
from gpmm.transforms import warp_labels
from gpmm.transforms.chain import thinning

_BONE = 300.0


def choose_views(case: EvaluationCase, window: Window) -> list[SliceView]:
    """Planes that frame the anatomy and cut the most of the segments, or else of the strong edges."""
    grid = Grid.of(case.fixed)
    box = thinning(grid, 500_000)
    values, coarse = window.apply(sitk.GetArrayViewFromImage(case.fixed)[box]), grid.crop(*box)
    body = np.argwhere(values > 0.1 * values.max())
    low, high = np.percentile(body, [0.05, 99.95], axis=0)
    margin = 1 + 0.06 * (high - low)
    frame = coarse.crop(*(slice(max(int(a), 0), int(b) + 2) for a, b in zip(low - margin, high + margin)))
    points = case.segments.surface_points() if case.segments else np.empty((0, grid.dimension))
    if not len(points):
        strength = ndimage.morphological_gradient(values, 2) * values
        points = coarse.to_world(np.argwhere(strength >= np.percentile(strength[strength > 0], 80)))
    return slices.views(frame.corners(), np.array([_densest(axis) for axis in points.T]))


def _densest(values: np.ndarray) -> float:
    """The value in the most crowded stretch of the middle of their range."""
    values = np.sort(values)
    values = values[len(values) // 5 : len(values) - len(values) // 5]
    half = len(values) // 8
    widths = values[2 * half :] - values[: len(values) - 2 * half]
    narrowest = np.flatnonzero(widths <= widths.min() + 1e-6)
    return float(values[half + narrowest[len(narrowest) // 2]])


def outline_levels(image: sitk.Image, window: Window) -> list[float]:
    """The windowed intensities to outline: Otsu's threshold and, in CT, that of bone."""
    values = window.apply(sitk.GetArrayViewFromImage(image)[thinning(Grid.of(image), 200_000)])
    otsu = sitk.OtsuThresholdImageFilter()
    otsu.Execute(sitk.GetImageFromArray(values))
    levels = [otsu.GetThreshold()]
    if (stored := bone_threshold(window, _BONE)) is not None:
        bone = (stored - window.low) / (window.high - window.low)
        if levels[0] + 0.1 < bone < 1:
            levels.append(bone)
    return levels


def intensity_edges(values: np.ndarray, levels: list[float]) -> np.ndarray:
    smooth = ndimage.gaussian_filter(np.nan_to_num(values), 1)
    return slices.outline(np.digitize(smooth, levels), np.isfinite(values))


def segment_edges(
    view: SliceView, layers: Sequence[sitk.Image], segments: Sequence[Segment], transform: sitk.Transform
) -> np.ndarray:
    edges = np.zeros(view.shape, bool)
    for k, layer in enumerate(layers):
        labels = sitk.GetArrayFromImage(warp_labels(layer, transform, view.grid)).reshape(view.shape)
        edges |= slices.outline(labels * np.isin(labels, [s.value for s in segments if s.layer == k]))
    return edges
