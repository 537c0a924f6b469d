"""The deformable fit, from coarse to fine, in one direction or in both."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose
from gpmm.mapping.matrices import lengths
from gpmm.models.model import Model
from gpmm.models.priors.default import PATCH, typical_size
from gpmm.parallel import cores, side_by_side, single_threaded_blas
from gpmm.progress import Progress, part, silent
from gpmm.registration.amplitudes import rescaled
from gpmm.registration.images.one_way import OneWayFit
from gpmm.registration.images.patches import PatchMatches
from gpmm.registration.images.sliding import keep_what_rests
from gpmm.registration.images.symmetry import average, start_as_inverse

LEVEL_RATIO = 2**0.5
"""Of the voxel sizes of successive levels."""
COARSEST_ACROSS, COARSEST_ACROSS_IF_SIMILAR = 24, 50
"""The samples across the coarsest level, and the same for scans that already match well in their pose."""
MAX_STEPS = (4, 6, 8, 12, 16)
"""On the finest levels, the finest first. Coarser ones may take as many as the last."""
REST_ACROSS = 95
"""The fit from rest is made on the first level with this many samples across."""

Offsets = tuple[Grid, np.ndarray]
"""Displacements (d, n) on a lattice, in millimetres."""


@dataclass(frozen=True)
class Resolution:
    """One level of the pyramid."""

    voxel: float
    """The distance between samples, in millimetres."""
    max_steps: int
    is_first: bool
    is_final: bool
    tries_rest: bool
    """Whether the fit is also started from rest here."""
    work: tuple[float, float]
    """The shares of the whole fit that are done before it and after it."""


@dataclass(frozen=True, eq=False)
class ImageSolution:
    """A model's most probable coefficients, and what the patches of the last level said about them."""

    model: Model
    coefficients: np.ndarray
    amplitudes: np.ndarray
    """Of each of the model's terms, as a multiple of what the prior had."""
    box: Grid
    centres: Grid
    matches: PatchMatches
    converged: bool
    rigid_bones: bool
    disagreement: Offsets | None = None
    """To the other direction's answer, before the two were last averaged."""
    ambiguity: Offsets | None = None
    """To the hypothesis, of motion or of rest, that lost."""

    @classmethod
    def of(cls, fit: OneWayFit, disagreement: Offsets | None = None, ambiguity: Offsets | None = None) -> ImageSolution:
        """A fit as it stands, with the amplitudes that it has learned put into its model."""
        amplitudes = fit.amplitudes.of_terms
        coefficients = fit.coefficients / np.repeat(amplitudes, [term.rank for term in fit.model.basis.terms])
        return cls(
            rescaled(fit.model, amplitudes),
            coefficients,
            amplitudes,
            fit.box,
            fit.level.centres,
            fit.level.matches(),
            fit.converged,
            fit.has_rigid_bones,
            disagreement,
            ambiguity,
        )

    @property
    def domain(self) -> Grid:
        """The box, grown to hold the landmarks at which the model is defined."""
        pairs = self.model.pairs
        return self.box if pairs is None else self.box.holding(pairs.fixed[self.model.domain.contains(pairs.fixed)])

    @property
    def typical_disagreement(self) -> float | None:
        """Between the two directions before their last averaging: the 95th percentile over the patches, in mm."""
        if self.disagreement is None or not self.overlap:
            return None
        return float(np.percentile(lengths(self.disagreement[1])[self.matches.places], 95))

    @property
    def overlap(self) -> float:
        """The share of the fixed anatomy in the box for which the moving image has data."""
        valid_fraction = self.matches.valid_fraction
        return float(valid_fraction.mean()) if len(valid_fraction) else 0.0

    @property
    def agreement(self) -> float:
        """How well the patches match there: 1 is perfect."""
        return self.matches.mean_agreement


def span(box: Grid) -> float:
    """The length by which levels are measured. The ends of a long bone can lie far from their partners."""
    return max(typical_size(box), box.extent.max() / 1.4)


def pyramid(size: float, detail: float, similar: bool) -> list[Resolution]:
    """The levels for scans with a `span` of `size` millimetres, down to patches of the size `detail`.

    Scans that are `similar` in their pose skip the coarsest ones.
    """
    coarsest = size / (COARSEST_ACROSS_IF_SIMILAR if similar else COARSEST_ACROSS)
    count = 1 + max(round(np.log(PATCH * coarsest / detail) / np.log(LEVEL_RATIO)), 2)
    voxels = [detail / PATCH * LEVEL_RATIO**height for height in reversed(range(count))]
    steps = [MAX_STEPS[min(height, len(MAX_STEPS) - 1)] for height in reversed(range(count))]
    work = np.cumsum([0, *np.divide(steps, np.square(voxels))])
    work /= work[-1]
    rest_level = min(sum(size / voxel < REST_ACROSS for voxel in voxels), count - 2)
    return [
        Resolution(voxels[k], steps[k], k == 0, k == count - 1, k == rest_level, (work[k], work[k + 1]))
        for k in range(count)
    ]


def fit(
    forward: OneWayFit,
    backward: OneWayFit | None,
    resolutions: Sequence[Resolution],
    rest: np.ndarray | None = None,
    growth: int = 0,
    progress: Progress = silent,
) -> ImageSolution:
    """Fit the forward model. A backward one is fitted beside it, and the two are averaged after each level.

    `rest` is the pose in which what does not move would lie, if that is to be tried. With `growth`, a Newton basis
    gains up to that many functions where the images ask for them.
    """
    fits = [forward] if backward is None else [forward, backward]
    for one_way in fits:
        one_way.threads = max(cores() // len(fits), 1)
    disagreement = ambiguity = None

    def advance(one_way: OneWayFit, resolution: Resolution) -> bool:
        """Fit one level, and return whether the images hold detail that fine."""
        nonlocal ambiguity
        level = one_way.prepared(resolution.voxel, complete=resolution.is_final)
        if not resolution.is_first and one_way.level.informative and not level.informative:
            return False
        if resolution.is_first and one_way is backward:
            start_as_inverse(one_way, level, forward.model)
        level_progress = part(progress, *resolution.work) if one_way is forward else silent
        one_way.descend(level, resolution.max_steps, resolution.is_final, level_progress)
        if resolution.tries_rest and rest is not None:
            if one_way is forward:
                ambiguity = level.centres, keep_what_rests(one_way, _displacements_to(rest, one_way))
            else:
                keep_what_rests(one_way, _displacements_to(np.linalg.inv(rest), one_way))
        return True

    with single_threaded_blas():
        for number, resolution in enumerate(resolutions):
            has_detail, *_ = side_by_side(partial(advance, resolution=resolution), fits)
            if not has_detail:
                break
            if backward is not None:
                if forward.has_freed_bones or backward.has_freed_bones:
                    forward.free_bones()
                    backward.free_bones()
                disagreement = forward.level.centres, average(forward, backward)
            levels_left = len(resolutions) - 1 - number
            if 0 < levels_left <= growth:
                forward.grow(growth // levels_left)
                growth -= growth // levels_left
    return ImageSolution.of(forward, disagreement, ambiguity)


def _displacements_to(pose: np.ndarray, fit: OneWayFit) -> np.ndarray | None:
    """Those that give another pose under the fit's own, (d, n), or None if its patches could not tell."""
    points = fit.level.centres.points()
    offsets = (apply_pose(np.linalg.inv(fit.pose) @ pose, points) - points).T
    return offsets if np.abs(offsets).max() > fit.level.voxel else None
