"""One side of a registration, read and checked."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import bounding_box
from gpmm.geometry.landmarks import Landmarks, check_space
from gpmm.geometry.mesh import Mesh
from gpmm.geometry.segmentation import Segmentation
from gpmm.io import ImageLike, LandmarksLike, SegmentationLike, SurfaceLike, as_landmarks, as_segmentation, as_surface


@dataclass(frozen=True, eq=False)
class Side:
    """The fixed or the moving image, with what the user said about it."""

    role: str
    name: str
    """For messages only, since it may be a path."""
    image: sitk.Image
    landmarks: Landmarks | None
    mask: sitk.Image | None
    """Only what it covers is matched."""
    exclude: sitk.Image | None
    """What it covers is not matched."""
    segments: Segmentation | None
    surface: Mesh | None = None

    @classmethod
    def read(
        cls,
        role: str,
        source: ImageLike,
        image: sitk.Image,
        landmarks: LandmarksLike | None = None,
        mask: SegmentationLike | None = None,
        exclude: SegmentationLike | None = None,
        segments: SegmentationLike | None = None,
        surface: SurfaceLike | None = None,
    ) -> Side:
        """`source` is what `image` was read from. The others are objects, paths or None."""
        grid = Grid.of(image)
        if min(grid.shape) < 2:
            raise InputError(
                f"{_name(source, f'The {role} image')} is one voxel thick. Give a volume, or save the slice as 2D."
            )
        points = None if landmarks is None else as_landmarks(landmarks, reference=image)
        if points is not None:
            check_space(points.points, grid, _name(landmarks, f"The {role} landmarks"))
        kept = _segmentation(mask, image, f"The {role} mask")
        left_out = _segmentation(exclude, image, f"The {role} exclusion mask", may_be_empty=True)
        return cls(
            role,
            _name(source, f"The {role} image"),
            image,
            points,
            None if kept is None else kept.mask(),
            None if left_out is None else left_out.mask(),
            _segmentation(segments, image, f"The {role} segmentation"),
            None if surface is None else _mesh(surface, grid, f"The {role} surface"),
        )

    @cached_property
    def grid(self) -> Grid:
        return Grid.of(self.image)

    @property
    def masked(self) -> bool:
        return self.mask is not None or self.exclude is not None

    @cached_property
    def mask_box(self) -> Grid | None:
        """The voxels round what the mask covers."""
        if self.mask is None:
            return None
        return Grid.of(self.mask).crop(*bounding_box(sitk.GetArrayViewFromImage(self.mask), margin=0.05))

    @cached_property
    def matched(self) -> sitk.Image | None:
        """Both masks as one: 1 where the image takes part in the fit."""
        if self.exclude is None:
            return self.mask
        excluded = sitk.Resample(self.exclude, self.image, interpolator=sitk.sitkNearestNeighbor)
        if self.mask is None:
            return excluded == 0
        return sitk.Resample(self.mask, self.image, interpolator=sitk.sitkNearestNeighbor) > excluded


def check_dimensions(fixed: Side, moving: Side) -> None:
    if fixed.grid.dimension != moving.grid.dimension:
        raise InputError(
            f"{fixed.name} is {fixed.grid.dimension}D, but the moving image is {moving.grid.dimension}D. "
            "Give two volumes or two slices."
        )


def check_both(what: str, fixed: object, moving: object) -> None:
    """Refuse landmarks, segments or surfaces on one side only."""
    if (fixed is None) != (moving is None):
        given, side, other = (fixed, "fixed", "moving") if moving is None else (moving, "moving", "fixed")
        raise InputError(
            f"{_name(given, f'The {side} {what}')}: there are no {other} {what} to pair with. Give both, or neither."
        )


def _name(source: object, otherwise: str) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else otherwise


def _mesh(source: SurfaceLike, grid: Grid, role: str) -> Mesh:
    mesh, name = Mesh.of(as_surface(source)), _name(source, role)
    if mesh.points.shape[1] != grid.dimension:
        raise InputError(f"{name} is {mesh.points.shape[1]}D, but its image is {grid.dimension}D. Give the same.")
    check_space(mesh.points, grid, name)
    return mesh


def _segmentation(
    source: SegmentationLike | None, scan: sitk.Image, role: str, may_be_empty: bool = False
) -> Segmentation | None:
    if source is None:
        return None
    segmentation, name, image = as_segmentation(source, scan), _name(source, role), Grid.of(scan)
    if segmentation.grid.dimension != image.dimension:
        raise InputError(
            f"{name} is {segmentation.grid.dimension}D, but its image is {image.dimension}D. Give the same."
        )
    if not segmentation.segments or not any(sitk.GetArrayViewFromImage(layer).any() for layer in segmentation.layers):
        if may_be_empty:
            return None
        raise InputError(f"{name} is empty. Mark the region to match with values other than 0, or leave it out.")
    if lies_outside(segmentation, image):
        raise InputError(f"{name} lies outside its image. Check that the two files belong together.")
    return segmentation


def lies_outside(segmentation: Segmentation, grid: Grid) -> bool:
    """Whether a segmentation has voxels, and the box round them misses the grid."""
    layers = [layer for layer in map(sitk.GetArrayViewFromImage, segmentation.layers) if layer.any()]
    if not layers:
        return False
    reached = grid.to_index(np.vstack([segmentation.grid.crop(*bounding_box(layer)).corners() for layer in layers]))
    return bool((reached.max(0) < -0.5).any() or (reached.min(0) > np.array(grid.shape) - 0.5).any())
