"""Appearance models: shape and intensity varying together (Cootes, Edwards and Taylor, IEEE PAMI 23(6), 2001)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.analysis.textures import Coder, Coding, ImagePyramid, ImagePyramids, Pixels, TextureFrame
from gpmm.geometry.procrustes import apply_pose, fit_pose, generalised_procrustes
from gpmm.models.learning.pca import PCA, principal_components

KEPT_VARIANCE = 0.98
"""The share of the variance of shape, and of texture, that a model keeps."""


@dataclass(frozen=True, eq=False)
class AppearanceModel:
    """The principal components of shape, of texture, and of both together."""

    frame: TextureFrame
    coding: Coding
    shape: PCA
    """The components of the landmarks, in the frame's pose and size."""
    texture: PCA
    """The components of the coded intensities, in the images' unit."""
    combined: PCA
    """The components of both sets of scores, each scaled to a total variance of 1."""

    @classmethod
    def of(cls, images: ImagePyramids, shapes: np.ndarray, coder: Coder = Pixels) -> AppearanceModel:
        frame, shape_rows = mean_frame(images, shapes)
        textures = frame.textures(images, shapes)
        coding = coder(frame, textures)
        codes = coding.encode(textures)
        shape = principal_components(shape_rows, share=KEPT_VARIANCE)
        texture = principal_components(codes, share=KEPT_VARIANCE)
        scores = np.hstack([shape.scores(shape_rows) / shape.total**0.5, texture.scores(codes) / texture.total**0.5])
        return cls(frame, coding, shape, texture, principal_components(scores))

    def instance(self, parameters: Sequence[float] | np.ndarray = ()) -> tuple[np.ndarray, np.ndarray]:
        """The landmarks and texture at these standard deviations of the first combined modes."""
        deviations = np.pad(np.asarray(parameters, float), (0, len(self.combined.modes) - len(parameters)))
        scores = self.combined.rows(deviations * self.combined.variances**0.5)
        shape_scores, texture_scores = np.split(scores, [len(self.shape.modes)])
        shape = self.shape.rows(shape_scores * self.shape.total**0.5).reshape(self.frame.shape.shape)
        code = self.texture.rows(texture_scores * self.texture.total**0.5)
        return shape, self.coding.decode(code[None])[0]

    def synthesise(self, parameters: Sequence[float] | np.ndarray = (), outside: float | None = None) -> sitk.Image:
        """That instance as an image. Beyond its frame it is `outside`, by default as dark as the darkest pixel."""
        shape, texture = self.instance(parameters)
        return self.frame.image(texture, shape, float(texture.min()) if outside is None else outside)

    def errors(self, image: ImagePyramid, shape: np.ndarray) -> tuple[float, float]:
        """How closely the model can rebuild an example: the mean landmark distance, and the RMS of intensity."""
        pose = fit_pose(self.frame.shape, shape, "similarity")
        shape_scores = self.shape.scores(apply_pose(np.linalg.inv(pose), shape).ravel())
        rebuilt_shape = apply_pose(pose, self.shape.rows(shape_scores).reshape(shape.shape))
        texture = self.frame.texture(image, shape)[None]
        rebuilt_texture = self.coding.decode(self.texture.rows(self.texture.scores(self.coding.encode(texture))))
        shape_error = np.linalg.norm(rebuilt_shape - shape, axis=1).mean()
        texture_error = np.sqrt(np.mean((rebuilt_texture - texture) ** 2))
        return float(shape_error), float(texture_error)


def mean_frame(images: ImagePyramids, shapes: np.ndarray) -> tuple[TextureFrame, np.ndarray]:
    """The frame of the mean shape, in the first image's pose and at the mean size, and the shapes in it as rows."""
    procrustes = generalised_procrustes(shapes)
    # Dividing by its cosine with the mean puts a shape into the tangent plane there.
    cosines = np.tensordot(procrustes.shapes, procrustes.mean)
    aligned = procrustes.shapes / cosines[:, None, None] * procrustes.sizes.mean() + shapes[0].mean(axis=0)
    voxel = float(np.quantile([image.grid.spacing.min() for image in images], 0.5, method="lower"))
    return TextureFrame.of(aligned.mean(axis=0), voxel), aligned.reshape(len(shapes), -1)
