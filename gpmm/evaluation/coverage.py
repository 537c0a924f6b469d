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
from gpmm.registration.images.cuts import Cut, Cylinder
from gpmm.registration.scan import Source
from gpmm.transforms import warp_labels
from gpmm.transforms.chain import thinning

_BODY_LATTICE_POINTS = 100_000
_SMALLEST_PART = 0.03
"""A separate part of the body, such as an arm, has at least this share of the largest part's volume."""


@dataclass(frozen=True, eq=False)
class Coverage:
    """A scan's grid, less the parts that were blanked."""

    grid: Grid
    cuts: Sequence[Cut | Cylinder] = ()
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
        """Within the `mask`, if there is one. A step that would leave nothing is left out."""
        box = thinning(coverage.grid, _BODY_LATTICE_POINTS)
        grid = coverage.grid.crop(*box)
        regions = [coverage.contains(grid.points()).reshape(grid.shape)]
        if mask is not None:
            identity = sitk.Transform(grid.dimension, sitk.sitkIdentity)
            regions.append(sitk.GetArrayFromImage(warp_labels(mask, identity, grid)) != 0)
        if coverage.window is not None:
            regions.append(_solid(coverage.window.apply(sitk.GetArrayViewFromImage(image)[box]) > BODY))
        inside = np.ones(grid.shape, bool)
        for region in regions:
            if (inside & region).any():
                inside &= region
        return cls(grid, inside)

    @cached_property
    def points(self) -> np.ndarray:
        return self.grid.to_world(np.argwhere(self.inside))

    @cached_property
    def interior(self) -> np.ndarray:
        """Which of the points lie clear of the skin and of the scan's ends; all, if the body is too thin for that."""
        interior = ndimage.binary_erosion(self.inside, iterations=2)[self.inside]
        return interior if interior.any() else ~interior


def within_cuts(points: np.ndarray, cuts: Sequence[Cut | Cylinder]) -> np.ndarray:
    """Which points (n, d) lie where a scan was not blanked."""
    return np.all([cut.contains(points) for cut in cuts], axis=0)


def _solid(tissue: np.ndarray) -> np.ndarray:
    """The tissue with what it encloses in any slice, and without thin shells and small parts, such as a couch."""
    cores, _ = ndimage.label(ndimage.binary_erosion(tissue))
    sizes = np.bincount(cores[cores > 0], minlength=1)
    thick = ndimage.binary_dilation((sizes > _SMALLEST_PART * sizes.max())[cores], iterations=2) & tissue
    if 2 * np.count_nonzero(thick) > np.count_nonzero(tissue):
        tissue = thick
    if tissue.ndim == 2:
        return ndimage.binary_fill_holes(tissue)
    in_plane = ndimage.generate_binary_structure(2, 1)
    return np.any([ndimage.binary_fill_holes(tissue, np.expand_dims(in_plane, axis)) for axis in range(3)], axis=0)
