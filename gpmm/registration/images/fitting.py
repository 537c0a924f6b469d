"""The deformable fit, from coarse to fine, in one direction or in both."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose
from gpmm.models.model import Model
from gpmm.models.priors.default import PATCH, typical_size
from gpmm.parallel import cores, parallel_map, side_by_side, single_threaded_blas
from gpmm.progress import Progress, part, silent
from gpmm.registration.amplitudes import rescaled
from gpmm.registration.images.direction import Direction
from gpmm.registration.images.patches import Comparison
from gpmm.registration.images.sliding import keep_what_rests
from gpmm.registration.images.symmetry import inverse_of_other, meet_halfway
from gpmm.transforms.matrices import lengths

RATIO = 2**0.5
"""Of the voxel sizes of successive levels."""
COARSEST, COARSEST_ALIKE = 24, 50
"""The samples across the coarsest level, and the same for scans that already match well in their pose."""
MAX_STEPS = (4, 6, 8, 12, 16)
"""On the finest levels, the finest first. Coarser ones may take as many as the last."""
REST_ACROSS = 95
"""The fit from rest is made on the first level with this many samples across."""

Offsets = tuple[Grid, np.ndarray]
"""Displacements (d, n) on a lattice, in millimetres."""
Schedule = Sequence[tuple[float, int]]
"""The voxel size in millimetres and the most steps of each level, the coarsest first."""


@dataclass(frozen=True, eq=False)
class Fit:
    """A model's most probable coefficients, and what the patches of the last level said about them."""

    model: Model
    coefficients: np.ndarray
    amplitudes: np.ndarray
    """Of each of the model's terms, as a multiple of what the prior had."""
    box: Grid
    centres: Grid
    comparison: Comparison
    converged: bool
    rigid_bones: bool
    disagreement: Offsets | None
    """To the other direction's answer, before the two were last averaged."""
    ambiguity: Offsets | None
    """To the hypothesis, of motion or of rest, that lost."""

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
        return float(np.percentile(lengths(self.disagreement[1])[self.comparison.places], 95))

    @property
    def overlap(self) -> float:
        """The share of the fixed anatomy in the box for which the moving image has data."""
        return float(self.comparison.known.mean()) if len(self.comparison.known) else 0.0

    @property
    def agreement(self) -> float:
        """How well the patches match there: 1 is perfect."""
        return self.comparison.mean_agreement


def span(box: Grid) -> float:
    """The length by which levels are measured. The ends of a long bone can lie far from their partners."""
    return max(typical_size(box), box.extent.max() / 1.4)


def pyramid(size: float, detail: float, coarsest: int) -> Schedule:
    """Levels from about `coarsest` samples across `size` millimetres, down to patches of the size `detail`."""
    count = 1 + max(round(np.log(PATCH * size / (coarsest * detail)) / np.log(RATIO)), 2)
    return [(detail / PATCH * RATIO**k, MAX_STEPS[min(k, len(MAX_STEPS) - 1)]) for k in reversed(range(count))]


def fit(
    forward: Direction,
    backward: Direction | None,
    schedule: Schedule,
    size: float,
    rest: np.ndarray | None = None,
    growth: int = 0,
    progress: Progress = silent,
) -> Fit:
    """Fit the forward model. A backward one is fitted beside it, and the two are averaged after each level.

    `size` is the scans' `span`. `rest` is the pose in which what does not move would lie, if that is to be tried.
    With `growth`, a Newton basis gains up to that many functions where the images ask for them.
    """
    work = np.cumsum([0, *(steps / voxel**2 for voxel, steps in schedule)])
    rest_level = min(sum(size / voxel < REST_ACROSS for voxel, _ in schedule), len(schedule) - 2)
    directions = [forward] if backward is None else [forward, backward]
    for direction in directions:
        direction.threads = max(cores() // len(directions), 1)
    disagreement = ambiguity = None

    def advance(direction: Direction, number: int) -> bool:
        nonlocal ambiguity
        (voxel, steps), final = schedule[number], number == len(schedule) - 1
        level = direction.prepared(voxel, complete=final)
        if number and direction.level.informative and not level.informative:
            return False  # The images hold no finer detail.
        stage = part(progress, *work[number : number + 2] / work[-1]) if direction is forward else silent
        direction.descend(level, steps, final, stage)
        if number == rest_level and rest is not None:
            resting = rest if direction is forward else np.linalg.inv(rest)
            offsets = keep_what_rests(direction, _displacements_to(resting, direction))
            if direction is forward:
                ambiguity = level.centres, offsets
        return True

    with single_threaded_blas():
        for number in range(len(schedule)):
            remaining = len(schedule) - 1 - number
            if not side_by_side(partial(advance, number=number), directions)[0]:
                break
            if backward is not None:
                if forward.bones_let_go or backward.bones_let_go:
                    forward.free_bones()
                    backward.free_bones()
                disagreement = forward.level.centres, _averaged(forward, backward)
            if remaining and (share := growth // remaining):
                forward.grow(share)
                growth -= share
    amplitudes = forward.amplitudes.of_terms
    return Fit(
        rescaled(forward.model, amplitudes),
        forward.coefficients / np.repeat(amplitudes, [term.rank for term in forward.model.basis.terms]),
        amplitudes,
        forward.box,
        forward.level.centres,
        forward.level.comparison(),
        forward.converged,
        forward.has_rigid_bones,
        disagreement,
        ambiguity,
    )


def _averaged(forward: Direction, backward: Direction) -> np.ndarray:
    """Move both directions to their mean. Returns how far apart they were at the forward one's centres."""
    inverses = parallel_map(lambda pair: inverse_of_other(*pair), [(forward, backward), (backward, forward)])
    return parallel_map(lambda job: meet_halfway(job[0], *job[1]), zip((forward, backward), inverses))[0]


def _displacements_to(pose: np.ndarray, direction: Direction) -> np.ndarray | None:
    """Those that give another pose under the direction's own, (d, n), or None if its patches could not tell."""
    points = direction.level.centres.points()
    offsets = (apply_pose(np.linalg.inv(direction.pose) @ pose, points) - points).T
    return offsets if np.abs(offsets).max() > direction.level.voxel else None
