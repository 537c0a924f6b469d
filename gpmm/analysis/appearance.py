"""Appearance models (Cootes, Edwards and Taylor): shape and intensity varying together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.analysis.pca import Components, principal_components
from gpmm.analysis.textures import Coder, Coding, Picture, Pictures, Pixels, TextureFrame
from gpmm.geometry.procrustes import apply_pose, fit_pose, generalised_procrustes

SHARE = 0.98
"""Of the variance of shape, and of texture, that a model keeps."""


@dataclass(frozen=True, eq=False)
class AppearanceModel:
    frame: TextureFrame
    coding: Coding
    shape: Components
    """Of landmarks in the frame's pose and size."""
    texture: Components
    """Of coded intensities, in the images' own unit."""
    combined: Components
    """Of both sets of scores, each scaled to a total variance of 1."""

    @classmethod
    def of(cls, pictures: Pictures, shapes: np.ndarray, coder: Coder = Pixels) -> AppearanceModel:
        frame, rows = mean_frame(pictures, shapes)
        textures = np.array([frame.texture(*example) for example in zip(pictures, shapes)])
        coding = coder(frame, textures)
        codes = coding.encode(textures)
        shape, texture = principal_components(rows, share=SHARE), principal_components(codes, share=SHARE)
        scores = np.hstack([shape.scores(rows) / shape.total**0.5, texture.scores(codes) / texture.total**0.5])
        return cls(frame, coding, shape, texture, principal_components(scores))

    def instance(self, parameters: Sequence[float] | np.ndarray = ()) -> tuple[np.ndarray, np.ndarray]:
        """The landmarks and texture at these standard deviations of the first combined modes."""
        amounts = np.pad(np.asarray(parameters, float), (0, len(self.combined.modes) - len(parameters)))
        first, second = np.split(self.combined.rows(amounts * self.combined.variances**0.5), [len(self.shape.modes)])
        shape = self.shape.rows(first * self.shape.total**0.5).reshape(self.frame.shape.shape)
        return shape, self.coding.decode(self.texture.rows(second * self.texture.total**0.5)[None])[0]

    def synthesise(self, parameters: Sequence[float] | np.ndarray = (), outside: float | None = None) -> sitk.Image:
        """That instance as an image. Beyond its frame it is `outside`, by default as dark as the darkest pixel."""
        shape, texture = self.instance(parameters)
        return self.frame.image(texture, shape, float(texture.min()) if outside is None else outside)

    def errors(self, picture: Picture, shape: np.ndarray) -> tuple[float, float]:
        """How closely the model can rebuild an example: the mean landmark distance, and the RMS of intensity."""
        pose = fit_pose(self.frame.shape, shape, "similarity")
        row = apply_pose(np.linalg.inv(pose), shape).ravel()
        rebuilt = apply_pose(pose, self.shape.rows(self.shape.scores(row)).reshape(shape.shape))
        texture = self.frame.texture(picture, shape)[None]
        rest = self.coding.decode(self.texture.rows(self.texture.scores(self.coding.encode(texture)))) - texture
        return float(np.linalg.norm(rebuilt - shape, axis=1).mean()), float(np.sqrt(np.mean(rest**2)))


def mean_frame(pictures: Pictures, shapes: np.ndarray) -> tuple[TextureFrame, np.ndarray]:
    """The frame of the mean shape, in the first image's pose and at the mean size, and the shapes in it as rows."""
    found = generalised_procrustes(shapes)
    aligned = found.shapes / np.tensordot(found.shapes, found.mean)[:, None, None] * found.sizes.mean()
    aligned += shapes[0].mean(0)
    voxel = float(np.quantile([picture.grid.spacing.min() for picture in pictures], 0.5, method="lower"))
    return TextureFrame.of(aligned.mean(0), voxel), aligned.reshape(len(shapes), -1)
