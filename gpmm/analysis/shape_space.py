"""Specimens with their pose removed, as vectors for linear statistics."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpmm.analysis.covariates import require_one_unit
from gpmm.analysis.missing import complete
from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.landmarks import listing
from gpmm.geometry.procrustes import generalised_procrustes
from gpmm.geometry.specimens import Specimens, chosen

ALIGNMENTS = ("similarity", "rigid", "none")


@dataclass(frozen=True, eq=False)
class ShapeSpace:
    """Aligned shapes and their mean. The terms are those of Dryden and Mardia, "Statistical Shape Analysis", 2016."""

    specimens: Specimens
    """As they were given, apart from missing landmarks and mirroring."""
    mean: np.ndarray
    aligned: np.ndarray
    sizes: np.ndarray
    """Centroid sizes, in the specimens' unit."""
    scaled: bool
    """Whether size is removed. If so the mean has size 1; otherwise everything is in the specimens' unit."""

    @cached_property
    def tangent(self) -> np.ndarray:
        """(count, n d): partial tangent coordinates at the mean or, with size kept, differences from the mean."""
        rows = self.aligned.reshape(len(self.aligned), -1)
        pole = self.mean.ravel()
        if not self.scaled:
            return rows - pole
        along = np.outer(rows @ pole, pole)
        return np.subtract(rows, along, out=along)

    @property
    def full_fits(self) -> np.ndarray:
        """The shapes, each also scaled to lie closest to the mean, as R's Morpho and shapes leave them."""
        if not self.scaled:
            return self.aligned
        cosines = np.tensordot(self.aligned, self.mean) / np.sum(self.aligned**2, axis=(1, 2))
        fits = self.aligned * cosines[:, None, None]
        return fits / np.linalg.norm(fits.mean(0))

    @property
    def unit(self) -> float:
        """The factor that takes aligned coordinates to the specimens' unit, at their mean size."""
        return float(self.sizes.mean()) if self.scaled else 1.0

    def distances(self) -> np.ndarray:
        """From each aligned shape to the mean: with size removed, the partial Procrustes distance."""
        return np.array([np.linalg.norm(shape - self.mean) for shape in self.aligned])


def shape_space(
    specimens: Specimens, align: str = "similarity", missing: str = "refuse", mirror: bool = False, l1: bool = False
) -> ShapeSpace:
    """Align specimens by generalised Procrustes analysis: in least squares or, with `l1`, resisting outliers.

    Nothing is reflected unless `mirror`, which turns over the specimens that are mirror images of the majority.
    """
    if align not in ALIGNMENTS or (l1 and align != "similarity"):
        raise InputError(f"Choose an alignment from {', '.join(ALIGNMENTS)}; L1 alignment is by similarity.")
    if align != "similarity":
        require_one_unit(specimens)
    specimens = complete(specimens, missing)
    count, n, _ = specimens.points.shape
    if count < 2 or n < 3:
        raise InputError(f"Shape analysis takes at least 2 specimens of 3 points; there are {count} of {n}.")
    scaled = align == "similarity"
    procrustes = generalised_procrustes(specimens.points, scaled)
    if procrustes.mirrored.any():
        names = listing(chosen(specimens.names, procrustes.mirrored), 5)
        hint = "They were mirrored" if mirror else "They are left so; correct their landmarks' order, or use --mirror"
        warnings.warn(f"These specimens are mirror images of the rest: {names}. {hint}.", GPMMWarning, stacklevel=2)
        if mirror:
            specimens = replace(specimens, points=specimens.points.copy())
            specimens.points[procrustes.mirrored, :, 0] *= -1
            procrustes = generalised_procrustes(specimens.points, scaled)
    if l1:
        from gpmm.analysis.l1_procrustes import l1_procrustes  # scipy.optimize is slow to import.

        mean, aligned = l1_procrustes(specimens.points)
    elif align == "none":
        mean, aligned = specimens.points.mean(axis=0), specimens.points
    else:
        mean, aligned = procrustes.mean, procrustes.shapes
    return ShapeSpace(specimens, mean, aligned, procrustes.sizes, scaled)
