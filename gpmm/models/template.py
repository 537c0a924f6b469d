"""The image that a model was learned on, which lets the model segment a new scan by itself."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.segmentation import Segmentation


@dataclass(frozen=True, eq=False, repr=False)
class Template:
    """An image in a model's own space, with its segments and landmarks.

    A model file keeps the voxels, the geometry, the kind of values and the modality, and no other metadata.

    Attributes
    ----------
    image
        A 2D or 3D image, such as the mean of a cohort.
    segmentation
        Its named and coloured segments, on any grid, or None.
    landmarks
        Its named points, in LPS millimetres, or None.
    landmark_filters
        For each landmark, the atlases' mean patch round it and d filters that turn a scan's patch into a correction
        in millimetres: (landmarks, 1 + d, side, side, side), with one side fewer in 2D. Or None.
    landmark_filter_spacing
        Between the samples of those patches, in millimetres along the image's axes. None without filters.

    Examples
    --------
    >>> image = sitk.Image([20, 20], sitk.sitkFloat32)
    >>> gpmm.build(gpmm.kernels.Gaussian(10), image).with_template(gpmm.Template(image)).template
    <Template of 20 x 20 voxels, 0 segments and 0 landmarks>
    """

    image: sitk.Image
    segmentation: Segmentation | None = None
    landmarks: Landmarks | None = None
    landmark_filters: np.ndarray | None = None
    landmark_filter_spacing: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.image, sitk.Image):
            raise InputError(f"A template's image must be a SimpleITK image, not a {type(self.image).__name__}.")
        dimension = self.image.GetDimension()
        if self.segmentation is not None and self.segmentation.grid.dimension != dimension:
            raise InputError(f"The template's image is {dimension}D, and its segmentation is not.")
        if self.landmarks is not None and self.landmarks.points.shape != (len(self.landmarks.labels), dimension):
            raise InputError(f"The template's image is {dimension}D. Give {dimension}D landmarks, each with a label.")
        if self.landmark_filters is not None or self.landmark_filter_spacing is not None:
            self._check_filters()

    def _check_filters(self) -> None:
        filters, spacing, d = self.landmark_filters, self.landmark_filter_spacing, self.image.GetDimension()
        if filters is None or spacing is None or self.landmarks is None or not 0 < spacing < np.inf:
            raise InputError("A template's landmark filters need landmarks, and a positive spacing in millimetres.")
        shape = (len(self.landmarks), 1 + d, *filters.shape[-1:] * d)
        if filters.shape != shape or not np.isfinite(filters).all():
            raise InputError(f"The template's landmark filters must be finite and {shape}, not {filters.shape}.")

    @property
    def description(self) -> str:
        """A few words for a summary."""
        size = " x ".join(map(str, self.image.GetSize()))
        segments = 0 if self.segmentation is None else len(self.segmentation.segments)
        landmarks = 0 if self.landmarks is None else len(self.landmarks)
        return f"{size} voxels, {segments} segments and {landmarks} landmarks"

    def __repr__(self) -> str:
        return f"<Template of {self.description}>"

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook

        layers, segments = (self.segmentation.layers, self.segmentation.segments) if self.segmentation else ((), ())
        outlines = [notebook.Outlined(layers[s.layer], s.value, s.name, s.colour) for s in segments]
        return notebook.summary(f"Template of {self.description}", None, notebook.scan_picture(self.image, outlines))
