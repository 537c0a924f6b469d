"""Local normalised correlation, which ignores each patch's brightness and contrast."""

import numpy as np

from gpmm.registration.images.similarity.base import Similarity, dots, products

NOISE = 0.025
"""Contrast below this share of the intensity range is not amplified any further."""
STRENGTH = 7.0
MAX_CORRELATION = 0.8
"""A patch weighs `STRENGTH / (1 - correlation)`, so that poor matches count less. Beyond this, none gains more."""


class Correlation(Similarity):
    """With each patch centred and scaled to unit length, `|f - m|^2 / 2 = 1 - correlation`: a least-squares problem."""

    noise = NOISE

    def __init__(self, rows: np.ndarray, inside: np.ndarray | None) -> None:
        self.inside, self.ones = inside, np.ones(rows.shape[2], np.float32)
        self.count = np.float32(rows.shape[2]) if inside is None else inside @ self.ones
        rows -= ((rows @ self.ones if inside is None else dots(rows, inside)) / self.count)[..., None]
        if inside is not None:
            rows *= inside
        self.rows, moments = rows, products(rows)
        self.scale = 1 / np.sqrt(moments[0, 0] + self.count * self.noise**2)
        moments *= self.scale**2
        # The part of a derivative that only changes the patch's contrast says nothing about its shift.
        self.along, self.norm = moments[0, 1:], moments[0, 0]
        self.structure = moments[1:, 1:] - self.along[:, None] * self.along * (2 - self.norm)

    def compare(self, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if self.inside is not None:
            moving *= self.inside
        spread = dots(moving, moving) - (moving @ self.ones) ** 2 / self.count
        correlations = dots(self.rows, moving) * (self.scale / np.sqrt(np.abs(spread) + self.count * self.noise**2))
        match, with_slopes = correlations[0], correlations[1:]
        # Minus the gradient of half the squared distance between the two normalised patches.
        information = self.along * (1 + match - self.norm) - with_slopes
        return information, STRENGTH / (1 - np.minimum(match, MAX_CORRELATION)), match / np.maximum(self.norm, 1e-6)


class BlurTolerantCorrelation(Correlation):
    """For one person, in whom faint texture matches too, and a softer scan would otherwise make bone seem to grow."""

    ignores_sharpness = True
    noise = 0.014
    min_contrast = 0.009
