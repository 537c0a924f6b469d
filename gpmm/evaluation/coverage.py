"""Where a scan holds data, and where in it the body is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import BODY, Window
from gpmm.mapping.lattices import thinning
from gpmm.registration.images.cuts import Cut, Cylinder
from gpmm.registration.scan import Source
from gpmm.transforms import warp_labels

Cuts = Sequence[Cut | Cylinder]
"""The boundaries beyond which a scan was blanked, such as the edge of a cone beam's field of view."""

_BODY_LATTICE_POINTS = 100_000
_MIN_PART_SHARE = 0.03
"""A separate part of the body, such as an arm, has at least this share of the largest part's volume."""


@dataclass(frozen=True, eq=False)
class Coverage:
    """A scan's grid, less the parts that were blanked."""

    grid: Grid
    cuts: Cuts = ()
    window: Window | None = None
    """None for an image that shows nothing, which can still serve as a grid."""

    @classmethod
    def of(cls, image: sitk.Image) -> "Coverage":
        try:
            source = Source(image, "An image")
        except InputError:
            return cls(Grid.of(image))
        return cls(Grid.of(image), source.cuts, source.window)

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Which points (n, d) lie where the scan holds data."""
        return self.grid.contains(points) & within_cuts(points, self.cuts)


@dataclass(frozen=True, eq=False)
class Body:
    """An even sample of the anatomy, with the lungs and gas that it encloses."""

    grid: Grid
    inside: np.ndarray

    @classmethod
    def of(cls, image: sitk.Image, coverage: Coverage, mask: sitk.Image | None) -> "Body":
        """The anatomy within the scan's coverage and the `mask`. A restriction that would leave nothing is skipped."""
        box = thinning(coverage.grid, _BODY_LATTICE_POINTS)
        grid = coverage.grid.crop(*box)
        restrictions = [coverage.contains(grid.points()).reshape(grid.shape)]
        if mask is not None:
            restrictions.append(mask_on(mask, grid))
        if coverage.window is not None:
            tissue = coverage.window.apply(sitk.GetArrayViewFromImage(image)[box]) > BODY
            restrictions.append(_filled_body(tissue))
        inside = np.ones(grid.shape, bool)
        for restriction in restrictions:
            if (inside & restriction).any():
                inside &= restriction
        return cls(grid, inside)

    @cached_property
    def points(self) -> np.ndarray:
        return self.grid.to_world(np.argwhere(self.inside))

    @cached_property
    def interior(self) -> np.ndarray:
        """Which of the points lie clear of the skin and of the scan's ends; all, if the body is too thin for that."""
        interior = ndimage.binary_erosion(self.inside, iterations=2)[self.inside]
        return interior if interior.any() else np.ones_like(interior)


def identity(dimension: int) -> sitk.Transform:
    return sitk.Transform(dimension, sitk.sitkIdentity)


def mask_on(mask: sitk.Image, grid: Grid) -> np.ndarray:
    """Which points of a grid lie in a mask."""
    return sitk.GetArrayFromImage(warp_labels(mask, identity(grid.dimension), grid)) != 0


def within_cuts(points: np.ndarray, cuts: Cuts) -> np.ndarray:
    """Which points (n, d) lie where a scan was not blanked."""
    inside = np.ones(points.shape[:-1], bool)
    for cut in cuts:
        inside &= cut.contains(points)
    return inside


def _filled_body(tissue: np.ndarray) -> np.ndarray:
    """The tissue with what it encloses in any slice, and without thin shells and small parts, such as a couch."""
    cores, _ = ndimage.label(ndimage.binary_erosion(tissue))
    core_sizes = np.bincount(cores[cores > 0], minlength=1)
    is_large = core_sizes > _MIN_PART_SHARE * core_sizes.max()
    thick_parts = ndimage.binary_dilation(is_large[cores], iterations=2) & tissue
    if 2 * np.count_nonzero(thick_parts) > np.count_nonzero(tissue):
        tissue = thick_parts
    if tissue.ndim == 2:
        return ndimage.binary_fill_holes(tissue)
    in_plane = ndimage.generate_binary_structure(2, 1)
    return np.any([ndimage.binary_fill_holes(tissue, np.expand_dims(in_plane, axis)) for axis in range(3)], axis=0)
