"""Where a report cuts through the anatomy, and what it reads and outlines there."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from gpmm.evaluation.coverage import identity
from gpmm.evaluation.quality import EvaluationCase
from gpmm.geometry.contours import bone_threshold
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import Window
from gpmm.geometry.segmentation import Segment
from gpmm.mapping.lattices import thinning
from gpmm.pictures import slices
from gpmm.pictures.slices import SliceView
from gpmm.transforms import probe, warp_labels

_BONE_OUTLINE_HU = 300.0


def choose_views(case: EvaluationCase, window: Window, transform: sitk.Transform) -> list[SliceView]:
    """Planes that frame the anatomy and cut the most of the segments, or else of the strong edges, in both scans."""
    box = thinning(Grid.of(case.fixed), 500_000)
    coarse = Grid.of(case.fixed).crop(*box)
    values = window.apply(sitk.GetArrayViewFromImage(case.fixed)[box])
    low, high = np.percentile(np.argwhere(values > 0.1 * values.max()), [0.05, 99.95], axis=0)
    margin = 1 + 0.06 * (high - low)
    frame = coarse.crop(*(slice(max(int(start), 0), int(end) + 2) for start, end in zip(low - margin, high + margin)))

    points = np.empty((0, coarse.dimension))
    if case.segments:
        points = case.segments.surface_points()
        points = points[case.in_both_scans(transform, points)]
    if not len(points):
        edge_strength = ndimage.morphological_gradient(values, 2) * values
        is_strong = edge_strength >= np.percentile(edge_strength[edge_strength > 0], 80)
        points = coarse.to_world(np.argwhere(is_strong))
        if (in_both := case.in_both_scans(transform, points)).any():
            points = points[in_both]
    return slices.views(frame.corners(), np.array([_densest(coordinates) for coordinates in points.T]))


def _densest(values: np.ndarray) -> float:
    """The centre of the shortest interval that holds a quarter of the middle three fifths of the values."""
    fifth = len(values) // 5
    values = np.sort(values)[fifth : len(values) - fifth]
    half = len(values) // 8
    widths = values[2 * half :] - values[: len(values) - 2 * half]
    narrowest = np.flatnonzero(widths <= widths.min() + 1e-6)
    return float(values[half + narrowest[len(narrowest) // 2]])


def intensities(view: SliceView, image: sitk.Image, transform: sitk.Transform | None = None) -> np.ndarray:
    """An image in a view, and NaN outside it. Unlike the view's own method, this is quick for splines."""
    grid = Grid.of(view.reference)
    return probe(image, identity(grid.dimension) if transform is None else transform, grid).reshape(view.shape)


def outline_levels(image: sitk.Image, window: Window) -> list[float]:
    """The windowed intensities to outline: Otsu's threshold and, in CT, that of bone."""
    values = window.apply(sitk.GetArrayViewFromImage(image)[thinning(Grid.of(image), 200_000)])
    otsu = sitk.OtsuThresholdImageFilter()
    otsu.Execute(sitk.GetImageFromArray(values))
    levels = [otsu.GetThreshold()]
    stored_bone = bone_threshold(window, _BONE_OUTLINE_HU)
    if stored_bone is not None:
        bone = (stored_bone - window.low) / (window.high - window.low)
        if levels[0] + 0.1 < bone < 1:
            levels.append(bone)
    return levels


def intensity_edges(values: np.ndarray, levels: list[float]) -> np.ndarray:
    """The pixels at which a windowed slice crosses one of the levels."""
    smooth = ndimage.gaussian_filter(np.nan_to_num(values), 1)
    return slices.outline(np.digitize(smooth, levels), np.isfinite(values))


def segment_edges(
    view: SliceView, layers: Sequence[sitk.Image], segments: Sequence[Segment], transform: sitk.Transform
) -> np.ndarray:
    """The pixels on the outlines of these segments, seen through a transform."""
    edges = np.zeros(view.shape, bool)
    for index, layer in enumerate(layers):
        labels = sitk.GetArrayFromImage(warp_labels(layer, transform, Grid.of(view.reference))).reshape(view.shape)
        shown_values = [segment.value for segment in segments if segment.layer == index]
        edges |= slices.outline(np.where(np.isin(labels, shown_values), labels, 0))
    return edges
