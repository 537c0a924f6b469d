"""An atlas's segments as masks, and as the few points that say where they land in a scan."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import bounding_box
from gpmm.registration.inputs import Side
from gpmm.workflows.segment.library import Entry

Outlines = Mapping[str, np.ndarray]
"""For each segment, points (n, d) of its surface."""

OUTLINE_POINTS = 500


def segment_mask(entry: Entry, atlas: Side, key: str) -> sitk.Image:
    """1 inside one segment of an atlas, in a box round it."""
    assert atlas.segments is not None
    inside = np.zeros(atlas.segments.grid.shape, bool)
    for segment in entry.segments[key]:
        inside |= sitk.GetArrayViewFromImage(atlas.segments.layers[segment.layer]) == segment.value
    box = bounding_box(inside, margin=0.01)
    return atlas.segments.grid.crop(*box).image(inside[box].astype(np.uint8))


def outlines_of(entry: Entry, atlas: Side) -> dict[str, np.ndarray]:
    """For each segment of an atlas, points (n, d) of its surface."""
    return {key: surface_points(segment_mask(entry, atlas, key)) for key in entry.segments}


def surface_points(mask: sitk.Image) -> np.ndarray:
    """Some points (n, d) all over a mask's surface, with its outermost ones."""
    inside = sitk.GetArrayViewFromImage(mask) != 0
    index = np.argwhere(inside & ~ndimage.binary_erosion(inside))
    picked = np.random.default_rng(0).choice(len(index), min(len(index), OUTLINE_POINTS), replace=False)
    return Grid.of(mask).to_world(index[np.r_[picked, index.argmin(0), index.argmax(0)]])
