"""Squared differences under a Cauchy loss, for images in the same units."""

import numpy as np

from gpmm.registration.images.similarity.base import Similarity, dots, products


class SquaredDifference(Similarity):
    shared_units = True
    tolerance = 0.05
    """The root-mean-square difference, as a share of the intensity range, at which a patch's weight is halved."""
    strength = 6.0

    def __init__(self, rows: np.ndarray, inside: np.ndarray | None) -> None:
        self.fixed, self.slopes, self.inside, self.variance = rows[0], rows[1:], inside, rows[0].var(1)
        if inside is not None:
            self.slopes *= inside
        self.structure = products(self.slopes)

    def compare(self, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        difference = np.subtract(self.fixed, moving, out=moving)
        if self.inside is not None:
            difference *= self.inside
        count = difference.shape[1]
        error = dots(difference, difference) / count
        weight = self.strength / count / (self.tolerance**2 + 0.1 * self.variance + error)
        return dots(self.slopes, difference), weight, np.maximum(1 - error / (2 * self.variance), 0)


class Brightness(SquaredDifference):
    """For unlike scans, on coarse levels: organs of one kind are about equally bright, however far apart they lie."""

    tolerance = 0.1


class Overlap(SquaredDifference):
    """For the indicators of segments. They are trusted, however far apart they lie."""

    tolerance = 0.3
    strength = 100.0
