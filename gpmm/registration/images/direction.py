"""The fit of one model from one scan to the other: observe, step towards the posterior, and repeat."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose
from gpmm.models.model import Model
from gpmm.models.posterior.solver import Linearised, Observations, posterior_step
from gpmm.models.priors.default import PATCH, typical_size
from gpmm.progress import Progress, silent
from gpmm.registration.amplitudes import Amplitudes
from gpmm.registration.folds import barrier
from gpmm.registration.images.contrast import ContrastCurve
from gpmm.registration.images.level import Level
from gpmm.registration.images.patches import Channel
from gpmm.registration.images.rigidity import Struts
from gpmm.registration.scan import Scan

ITERATIONS = 5
"""Of conjugate gradients, in each step."""
MOMENTUM = 0.3
"""The share of each step that is added to the next."""
CONVERGED = 0.09
"""A level ends when its last two steps have moved the patches by less than this share of a sample each. Their mean is
taken, in which the jitter of reading the nearest sample cancels."""
SETTLING = 2
"""The very last steps interpolate the moving image, where all others read its nearest sample."""
FIRST_UPDATE = 3
"""The amplitudes are updated after so many steps of a level, and at its end."""
CURVE_ACROSS = 120
"""The contrast curve is fitted anew on levels with up to this many samples across."""
STRUTS_ACROSS = 80
"""Bones are rigid on levels with at least this many samples across. Coarser patches span several bones."""
DEFORMED_BONE = 2.5
"""Bones are let go if keeping them rigid multiplies the misfit of most of their patches by more than this."""
MISFIT_FLOOR = 0.005


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a fit is told about two scans."""

    channels: Sequence[Channel]
    multimodal: bool = False
    """Whether the first channel needs a contrast curve."""
    bones: tuple[Scan | None, Scan | None] = (None, None)
    """On each side that shows them, the bones that keep their shape."""
    may_free_bones: bool = False
    """Whether bones that clearly match better when they deform are let go."""

    def exchanged(self) -> Evidence:
        """For the fit from moving to fixed."""
        return replace(self, channels=[channel.exchanged() for channel in self.channels], bones=self.bones[::-1])


class Direction:
    """A fit under way, of a model under its pose and landmarks, within a box of its fixed scan."""

    level: Level

    def __init__(self, model: Model, evidence: Evidence, box: Grid, learns_amplitudes: bool) -> None:
        self.model, self.evidence, self.box, self.learns_amplitudes = model, evidence, box, learns_amplitudes
        self.pose = np.eye(box.dimension + 1) if model.pose is None else model.pose
        self.coefficients = model.mean_coefficients.astype(np.float32)
        self.amplitudes = Amplitudes(model.basis)
        self.threads: int | None = None
        self.curve: ContrastCurve | None = None
        self.converged = self.has_rigid_bones = self.bones_let_go = False

    def mapped(self, grid: Grid) -> np.ndarray:
        """Where the fit so far takes a grid's points, (n, d)."""
        field, mean = self.model.basis.at(grid, np.float32).apply(self.coefficients).T, self.model.prior_mean(grid)
        return apply_pose(self.pose, grid.points() + (field if mean is None else field + mean))

    def prepared(self, voxel: float, complete: bool) -> Level:
        """The level with samples `voxel` millimetres apart. A `complete` one has all terms of the model."""
        first, *others = (channel for channel in self.evidence.channels if voxel >= channel.finest)
        if self.evidence.multimodal:
            if self.curve is None or typical_size(self.box) / voxel <= CURVE_ACROSS:
                self.curve = ContrastCurve.fitted(first, self.box, voxel, self.mapped)
            first = self.curve.applied(first, voxel)
        return Level(self.model, [first, *others], self.box, voxel, complete, self.threads)

    def descend(self, level: Level, max_steps: int, final: bool, progress: Progress = silent) -> None:
        """Take Gauss-Newton steps on a level until they have become short."""
        learns = self.learns_amplitudes and hasattr(self, "level")  # The first level only finds the way.
        self.level = level
        self.amplitudes.start(level.term_numbers)
        self.coefficients[~level.active] = 0
        struts = self._struts(final)
        if struts and self.evidence.may_free_bones and not self.has_rigid_bones:
            struts = self._tried(struts, max_steps, learns, progress)
        else:
            self._converge(struts, max_steps, learns, progress)
        self.has_rigid_bones = bool(struts)
        for _ in range(SETTLING if final else 0):  # Without momentum, which would carry the fit past its landmarks.
            change = self._step(level.observe(self.active, exact=True), struts)
            self.active += change
        if final:
            self.converged = level.movement(change) < CONVERGED

    def move_to(self, displacements: np.ndarray, precision: np.ndarray, steps: int) -> None:
        """Follow displacements (d, n) at the level's centres, each known to a precision (n,) per squared sample."""
        level, d = self.level, self.box.dimension
        precision = (precision / level.voxel**2).astype(np.float32)
        blocks = np.eye(d, dtype=np.float32)[..., None] * precision
        for _ in range(steps):
            field = level.displacement(self.active)
            information = precision * (displacements - field).astype(np.float32)
            self.active += self._step(
                [Observations(level.operator, blocks, information, barrier(field, level.centres))], None, 8
            )

    def free_bones(self) -> None:
        self.bones_let_go, self.has_rigid_bones = True, False

    def grow(self, count: int) -> None:
        """Give a Newton basis more functions where the patches still ask for a shift (the thesis's Algorithm 4)."""
        seen, d = self.level.comparison(), self.box.dimension
        precision = seen.precision.transpose(2, 0, 1) + np.eye(d) * np.median(seen.precision.trace()) / d
        shifts = np.linalg.solve(precision, seen.information.T[..., None])[..., 0]
        grown = self.model.grow(self.level.centres.points()[seen.places], shifts, count)
        self.coefficients = grown.adopt(self.model, self.coefficients).astype(np.float32)
        self.model, self.amplitudes = grown, Amplitudes(grown.basis)

    @property
    def active(self) -> np.ndarray:
        """The coefficients of the current level's terms."""
        return self.coefficients[self.level.active]

    @active.setter
    def active(self, values: np.ndarray) -> None:
        self.coefficients[self.level.active] = values

    def _converge(self, struts: Struts | None, max_steps: int, learns: bool, progress: Progress = silent) -> None:
        change = np.zeros_like(self.active)
        for step in range(1, max_steps + 1):
            progress((step - 1) / max_steps, "Fitting")
            seen = self.level.observe(self.active)
            previous, change = change, self._step(seen, struts) + MOMENTUM * change
            self.active += change
            self.converged = step >= 2 and self.level.movement((previous + change) / 2) < CONVERGED
            if learns and (self.converged or step in (FIRST_UPDATE, max_steps)):
                self._update_amplitudes(seen)
            if self.converged:
                return

    def _tried(self, struts: Struts, max_steps: int, learns: bool, progress: Progress = silent) -> Struts | None:
        """Converge without the struts and then with them. If the bones have really deformed, go back and drop them."""
        self._converge(None, max_steps, learns, progress)
        free, free_misfits = self.active, struts.misfits(self.active)
        self._converge(struts, max_steps, learns=False)
        ratios = (struts.misfits(self.active) + MISFIT_FLOOR) / (free_misfits + MISFIT_FLOOR)
        ratios = ratios[np.isfinite(ratios)]
        if not len(ratios) or np.median(ratios) <= DEFORMED_BONE:
            return struts
        self.active = free
        self.free_bones()
        self.level.observe(free)
        return None

    def _step(self, seen: Sequence[Linearised], struts: Struts | None, iterations: int = ITERATIONS) -> np.ndarray:
        coefficients, level = self.active, self.level
        if struts:
            seen = [*seen, struts.observe(coefficients)]
        return posterior_step(
            seen, coefficients, iterations, level.landmark_term, self.amplitudes.precision[level.active]
        )

    def _update_amplitudes(self, seen: Sequence[Observations]) -> None:
        information, diagonal = np.zeros((2, self.model.rank), np.float32)
        information[self.level.active] = reduce(np.add, (part.operator.adjoint(part.information) for part in seen))
        diagonal[self.level.active] = reduce(np.add, (part.operator.hessian_diagonal(part.precision) for part in seen))
        self.amplitudes.update(self.coefficients, information, diagonal)

    def _struts(self, final: bool) -> Struts | None:
        """Bone is what both scans call bone, so contrast agent and a cone beam's bright rim stay soft."""
        (fixed, moving), level = self.evidence.bones, self.level
        is_fine = final or typical_size(self.box) / level.voxel >= STRUTS_ACROSS
        if (fixed is None and moving is None) or self.bones_let_go or not is_fine:
            return None
        shares = []
        if fixed is not None:
            shares.append(replace(fixed, valid=None).on(level.centres, PATCH * level.voxel).values.ravel())
        if moving is not None:
            share, has_data = moving.read(self.mapped(level.centres), PATCH * level.voxel)
            shares.append(np.where(has_data, share, 0 if fixed is None else 1))
        return Struts(level, np.min(shares, axis=0))
