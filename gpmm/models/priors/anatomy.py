"""What presets read from a reference: its size, its lungs, and the direction of its bone."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import BODY, Window, bounding_box
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.kernels import WeightMap, principal_axes
from gpmm.kernels.shapes import Shape
from gpmm.models.priors.default import default_detail
from gpmm.models.priors.lungs import lung_region
from gpmm.models.reference import Reference

ReferenceData: TypeAlias = sitk.Image | Segmentation | Surface | Grid | np.ndarray

_OVERVIEW_VOXELS = 250_000
_BOX_MARGIN = 0.02


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A reference as `gpmm.build` takes it. A registration also says which box it fits, and to what detail."""

    source: ReferenceData | None
    fitted: Grid | None = None
    detail: float | None = None

    @classmethod
    def of(cls, source: ReferenceLike | None) -> Anatomy:
        """An anatomy as it is, or that of an object or a file."""
        if isinstance(source, str | os.PathLike):
            from gpmm.io.references import read_reference

            source = read_reference(source)
        return source if isinstance(source, Anatomy) else cls(source)

    @cached_property
    def reference(self) -> Reference:
        if self.source is None:
            raise InputError("Presets, the lungs and the long axis are found in a reference. Give an image or a mesh.")
        return Reference.of(self.source)

    @cached_property
    def box(self) -> Grid:
        """The voxels round an image's foreground, or all of the domain if nothing tells it apart."""
        if self.fitted is not None:
            return self.fitted
        if self._overview is None:
            return self.reference.grid
        values, steps = self._overview
        foreground = bounding_box(values > BODY, _BOX_MARGIN)
        in_voxels = [slice(span.start * step, span.stop * step) for span, step in zip(foreground, steps)]
        return self.reference.grid.crop(*in_voxels)

    @cached_property
    def lungs(self) -> WeightMap | None:
        """The weights of the lungs, if the reference is a CT that shows them."""
        if self.reference.surface is not None or self._overview is None:
            return None
        return lung_region(self.source, self.box, self.detail or default_detail(self.box))

    @cached_property
    def bone_axes(self) -> np.ndarray:
        """The principal axes of `bone` as rows, the longest first."""
        return principal_axes(self.bone())

    def bone(self) -> np.ndarray:
        """Points of a surface, of all segments, or of an image's largest connected bright structure."""
        if isinstance(self.source, Segmentation):
            return Shape.of(self.source).points()
        if self._overview is None:
            return self.reference.points
        values, steps = self._overview
        grid = self.reference.grid.crop(*(slice(None, None, step) for step in steps))
        # Halfway from the body's typical value, which in a limb is soft tissue, to the brightest.
        typical = np.median(values[values > BODY])
        threshold = (typical + 1) / 2 if typical < 0.8 else 0.5  # In the second case, all of the body is bone.
        bright = values > threshold
        pieces = sitk.RelabelComponent(sitk.ConnectedComponent(grid.image(bright.view(np.uint8)), True))
        largest = sitk.GetArrayFromImage(pieces) == 1
        # A thin shaft falls apart on a coarse grid.
        return grid.to_world(np.argwhere(largest if 2 * largest.sum() > bright.sum() else bright))

    @cached_property
    def _overview(self) -> tuple[np.ndarray, list[int]] | None:
        """Every so many voxels of an image, from 0 to 1, and those steps. None unless they show something."""
        if not isinstance(self.source, sitk.Image) or self.source.GetNumberOfComponentsPerPixel() > 1:
            return None
        grid = self.reference.grid
        cell = (grid.count * grid.spacing.prod() / _OVERVIEW_VOXELS) ** (1 / grid.dimension)
        steps = [max(round(cell / spacing), 1) for spacing in grid.spacing]
        voxels = sitk.GetArrayViewFromImage(self.source)[*(slice(None, None, step) for step in steps)]
        try:
            return Window.of(voxels, "The reference").apply(voxels), steps
        except InputError:  # A blank image is still a domain.
            return None


ReferenceLike: TypeAlias = ReferenceData | Anatomy | str | os.PathLike[str]
