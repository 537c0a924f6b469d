"""Registering one atlas, and the little that is kept of it."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from gpmm.errors import GPMMWarning
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import bounding_box
from gpmm.geometry.segmentation import Marker
from gpmm.progress import Progress
from gpmm.registration.inputs import Side
from gpmm.registration.register import register
from gpmm.registration.result import Registration
from gpmm.transforms import map_points, probe, to_itk
from gpmm.transforms.chain import thinning
from gpmm.workflows.segment.fusion import local_correlation
from gpmm.workflows.segment.library import Entry
from gpmm.workflows.segment.regions import Intensities, SegmentBox

UNCERTAINTY_SAMPLES = 200_000
OUTLINE_POINTS = 500
"""So many points of a segment's surface are carried, to find its box in the scan."""
RANKING_ACROSS = 16
"""Aligned atlases are compared with the scan as if the fit's finest scale were the labels' extent over this."""


@dataclass(frozen=True, eq=False)
class AtlasFit:
    """A registered atlas, without any of its voxels."""

    entry: Entry
    transform: sitk.Transform
    multimodal: bool
    detail: float
    doubts: tuple[str, ...]
    uncertainty: sitk.Image
    """In millimetres, on a coarse grid over the scan."""
    outlines: dict[str, np.ndarray]
    """For each segment, points (n, d) of its surface in the scan's space."""
    landmarks: np.ndarray
    markers: tuple[Marker, ...]
    """These two are in the scan's space."""

    @classmethod
    def of(cls, entry: Entry, atlas: Side, result: Registration) -> AtlasFit:
        scan = result.fixed.grid
        coarse = scan.crop(*thinning(scan, UNCERTAINTY_SAMPLES)).pad(1)
        detail = result.settings.detail
        assert detail is not None
        if result.settings.deformable:
            uncertainty = result.uncertainty(coarse)
        else:
            uncertainty = coarse.image(np.full(coarse.shape, detail, np.float32))
        outlines = {key: result.to_fixed(_surface(segment_mask(entry, atlas, key))) for key in entry.segments}
        landmarks = np.empty((0, scan.dimension)) if entry.landmarks is None else result.warp(entry.landmarks).points
        markers = tuple(replace(marker, points=result.to_fixed(marker.points)) for marker in entry.markers)
        multimodal = result.settings.similarity == "multimodal"
        return cls(
            entry, result.transform, multimodal, detail, result.doubts, uncertainty, outlines, landmarks, markers
        )

    def uncertainty_on(self, grid: Grid) -> np.ndarray:
        return probe(self.uncertainty, to_itk(np.eye(grid.dimension + 1)), grid).astype(np.float32)


def fit_atlas(scan: sitk.Image, entry: Entry, options: dict[str, Any], progress: Progress) -> AtlasFit:
    """Register an atlas to the scan, or raise `RegistrationError`."""
    atlas = entry.read()
    return AtlasFit.of(entry, atlas, _register(scan, atlas, options | {"keep_failed": False, "progress": progress}))


def likeness(scan: Intensities, entry: Entry, options: dict[str, Any]) -> float:
    """The mean local correlation round an atlas's labels and landmarks, once it is aligned. It may be -inf."""
    atlas, grid = entry.read(), Grid.of(scan.image)
    result = _register(scan.image, atlas, options | {"deformable": False, "keep_failed": True})
    points = [] if atlas.segments is None else [_surface(atlas.segments.mask())]
    if atlas.landmarks is not None:
        points.append(atlas.landmarks.points[atlas.landmarks.placed])
    carried = map_points(result.transform, np.vstack(points), inverse=True)
    carried = carried[grid.contains(carried)]
    if not len(carried):
        return -np.inf
    region = SegmentBox.around(carried, grid, float(np.ptp(carried, axis=0).max()) / RANKING_ACROSS)
    warped = Intensities.of(atlas.image, atlas.name).warped(result.transform, region.grid)
    multimodal = result.settings.similarity == "multimodal"
    correlation = local_correlation(region, scan.within(region.box), warped, multimodal)
    return float(ndimage.map_coordinates(correlation, region.grid.to_index(carried).T, order=0, mode="nearest").mean())


def segment_mask(entry: Entry, atlas: Side, key: str) -> sitk.Image:
    """1 inside one segment of an atlas, in a box round it."""
    assert atlas.segments is not None
    inside = np.zeros(atlas.segments.grid.shape, bool)
    for segment in entry.segments[key]:
        inside |= sitk.GetArrayViewFromImage(atlas.segments.layers[segment.layer]) == segment.value
    box = bounding_box(inside, margin=0.01)
    return atlas.segments.grid.crop(*box).image(inside[box].astype(np.uint8))


def _surface(mask: sitk.Image) -> np.ndarray:
    """Some points (n, d) all over a mask's surface, with its outermost ones."""
    inside = sitk.GetArrayViewFromImage(mask) != 0
    index = np.argwhere(inside & ~ndimage.binary_erosion(inside))
    picked = np.random.default_rng(0).choice(len(index), min(len(index), OUTLINE_POINTS), replace=False)
    return Grid.of(mask).to_world(index[np.r_[picked, index.argmin(0), index.argmax(0)]])


def _register(scan: sitk.Image, atlas: Side, options: dict[str, Any]) -> Registration:
    """Its doubts are kept back, to be given with the atlas's name."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GPMMWarning)
        result = register(scan, atlas.image, **options)
    for warning in caught:
        if str(warning.message) not in result.doubts:
            warnings.warn(warning.message, stacklevel=2)
    return result
