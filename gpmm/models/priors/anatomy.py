"""What presets read from a reference: its size, its lungs, and the direction of its bone."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import BODY, Window, bounding_box
from gpmm.geometry.segmentation import Segmentation
from gpmm.kernels import WeightMap, principal_axes
from gpmm.kernels.shapes import Shape
from gpmm.models.priors.default import default_detail
from gpmm.models.priors.lungs import lung_region
from gpmm.models.reference import Reference

_VOXELS = 250_000


@dataclass(frozen=True, eq=False)
class Anatomy:
    """A reference as `gpmm.build` takes it. A registration also says which box it fits, and to what detail."""

    source: Any
    fitted: Grid | None = None
    detail: float | None = None

    @classmethod
    def of(cls, source: Any) -> Anatomy:
        return source if isinstance(source, Anatomy) else cls(source)

    @cached_property
    def reference(self) -> Reference:
        if self.source is None:
            raise InputError("Presets, the lungs and the long axis are found in a reference. Give an image or a mesh.")
        return Reference.of(self.source)

    @cached_property
    def box(self) -> Grid:
        """The voxels round an image's foreground, or all of the domain if nothing tells it apart."""
        grid = self.reference.grid
        if self.fitted is not None or self._overview is None:
            return self.fitted or grid
        values, steps = self._overview
        return grid.crop(
            *(slice(own.start * step, own.stop * step) for own, step in zip(bounding_box(values > BODY, 0.02), steps))
        )

    @cached_property
    def lungs(self) -> WeightMap | None:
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
        grid, typical = (
            self.reference.grid.crop(*(slice(None, None, s) for s in steps)),
            np.median(values[values > BODY]),
        )
        # Halfway from the body's typical value, which in a limb is soft tissue, to the brightest.
        bright = values > ((typical + 1) / 2 if typical < 0.8 else 0.5)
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
        cell = (grid.count * grid.spacing.prod() / _VOXELS) ** (1 / grid.dimension)
        steps = [max(round(cell / spacing), 1) for spacing in grid.spacing]
        voxels = sitk.GetArrayViewFromImage(self.source)[*(slice(None, None, step) for step in steps)]
        try:
            return Window.of(voxels, "The reference").apply(voxels), steps
        except InputError:  # A blank image is still a domain.
            return None
