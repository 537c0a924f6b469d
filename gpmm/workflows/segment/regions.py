"""A box of the scan in which one segment is decided, and the scan and an atlas as they are seen there."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import BODY, UNITS, Window
from gpmm.geometry.sampling import BandedAxes, gaussian, linear_weights
from gpmm.mapping.warping import values_at
from gpmm.registration.images.cuts import Cut, Cylinder
from gpmm.registration.scan import Source

MAX_SAMPLES = 2_000_000
"""A larger box is sampled at every second voxel, or third, along its finest axes."""
SAMPLES_IN_DETAIL = 2.5
"""A region's unit of length is no less than the registration's finest scale divided by this."""
MARGIN = 6
"""In units: how far a box reaches past the carried labels."""


@dataclass(frozen=True, eq=False)
class Intensities:
    """An image on a scale from 0 to 1, with NaN where it holds no data."""

    image: sitk.Image
    window: Window
    cuts: list[Cut | Cylinder]

    @classmethod
    def of(cls, image: sitk.Image, name: str) -> Intensities:
        source = Source(image, name)
        return cls(image, source.window, source.cuts)

    def within(self, box: tuple[slice, ...]) -> np.ndarray:
        """A box of the image's own voxels. Padding, and blank beyond a field of view, hold no data."""
        values, grid = self._scaled(sitk.GetArrayViewFromImage(self.image)[box]), Grid.of(self.image).crop(*box)
        for cut in self.cuts:
            values[~cut.keeps(grid) & (values <= BODY)] = np.nan
        return values

    def at(self, points: np.ndarray) -> np.ndarray:
        """The image at points (..., d)."""
        return self._scaled(values_at(self.image, points))

    def in_units_of(self, other: Window) -> tuple[sitk.Image, sitk.Image]:
        """All voxels as an image with that window would store them, or 0 without data; and 1 where there are data.

        Two CTs are matched by their Hounsfield units, and any other two by the ends of their windows.
        """
        units, other_units = UNITS[self.window.units], UNITS[other.units]
        if units is not None and other_units is not None:
            ends, other_ends = units.stored(np.array([0, 1000])), other_units.stored(np.array([0, 1000]))
        else:
            ends, other_ends = np.array([[self.window.low, self.window.high], [other.low, other.high]])
        grid = Grid.of(self.image)
        has_data = ~np.isnan(self.within((slice(None),) * grid.dimension))
        values = sitk.GetArrayFromImage(self.image).astype(np.float32, copy=False)
        values -= ends[0]
        values *= np.ptp(other_ends) / np.ptp(ends)
        values += other_ends[0]
        values[~has_data] = 0
        return grid.image(values), grid.image(has_data.astype(np.float32))

    def _scaled(self, stored: np.ndarray) -> np.ndarray:
        values = self.window.apply(stored)
        values[~np.isfinite(stored)] = np.nan
        if self.window.is_ct:
            values[stored < self.window.floor] = np.nan
        return values


@dataclass(frozen=True, eq=False)
class SegmentBox:
    """Some of the scan's voxels."""

    box: tuple[slice, ...]
    """With steps, if it would hold too many."""
    grid: Grid
    unit: float
    """The length in millimetres to which patches are scaled: about a voxel."""

    @classmethod
    def around(cls, points: np.ndarray, scan: Grid, detail: float) -> SegmentBox:
        """The voxels round points (n, d) that lie in the scan, for fits down to `detail` millimetres."""
        index, shape = scan.to_index(points), np.array(scan.shape)
        margin = MARGIN * max(_mean_spacing(scan), detail / SAMPLES_IN_DETAIL) / scan.spacing
        start = np.clip(np.floor(index.min(0) - margin), 0, shape - 1).astype(int)
        stop = np.clip(np.ceil(index.max(0) + margin) + 1, start + 1, shape).astype(int)
        steps = np.ones(scan.dimension, int)
        while np.prod(np.ceil((stop - start) / steps)) > MAX_SAMPLES:
            steps[np.argmin((steps + 1) * scan.spacing)] += 1
        box = tuple(slice(*part) for part in zip(start.tolist(), stop.tolist(), steps.tolist()))
        grid = scan.crop(*box)
        return cls(box, grid, max(_mean_spacing(grid), detail / SAMPLES_IN_DETAIL))

    @property
    def whole_box(self) -> tuple[slice, ...]:
        """Without the steps."""
        return tuple(slice(part.start, part.stop) for part in self.box)

    def blur(self, sd: float) -> BandedAxes:
        """The function that smooths an array on this grid, by `sd` millimetres."""
        matrices = []
        for length, spacing in zip(self.grid.shape, self.grid.spacing):
            weights = gaussian(np.arange(length), length, max(sd / spacing, 0.01))
            weights[weights < 1e-4] = 0
            matrices.append(weights / weights.sum(1, keepdims=True))
        return BandedAxes(matrices)

    def on_all_voxels(self, values: np.ndarray) -> np.ndarray:
        """An array on this grid, interpolated onto `whole_box`."""
        if all(part.step == 1 for part in self.box):
            return values
        positions = [np.arange(part.stop - part.start) / part.step for part in self.box]
        return BandedAxes(list(map(linear_weights, positions, self.grid.shape)))(values)


def _mean_spacing(grid: Grid) -> float:
    return float(grid.spacing.prod() ** (1 / grid.dimension))
