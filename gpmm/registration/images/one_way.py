"""The fit of one model from one scan to the other, a level at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.mesh import Mesh
from gpmm.geometry.procrustes import apply_pose
from gpmm.models.model import Model
from gpmm.models.posterior.solver import Linearised, Observations
from gpmm.models.priors.default import PATCH, typical_size
from gpmm.progress import Progress, silent
from gpmm.registration.amplitudes import Amplitudes
from gpmm.registration.driver import CallableTerm, DataTerm, GaussNewton
from gpmm.registration.folds import barrier
from gpmm.registration.images.contrast import ContrastCurve
from gpmm.registration.images.level import Level
from gpmm.registration.images.patches import Channel
from gpmm.registration.images.rigidity import RigidityTerm
from gpmm.registration.scan import Scan
from gpmm.registration.surfaces.matching import ClosestPointTerm

ITERATIONS = 5
"""Of conjugate gradients, in each step."""
FOLLOWING_ITERATIONS = 8
"""The same, when the fit follows given displacements."""
MOMENTUM = 0.3
"""The share of each step that is added to the next."""
CONVERGED = 0.09
"""A level ends when its last two steps have moved the patches by less than this share of a sample each. Their mean is
taken, in which the jitter of reading the nearest sample cancels."""
SETTLING_STEPS = 2
"""The very last steps interpolate the moving image, where all others read its nearest sample. They have no momentum,
which would carry the fit past its landmarks."""
FIRST_UPDATE = 3
"""The amplitudes are updated after so many steps of a level, and at its end."""
CURVE_ACROSS = 120
"""The contrast curve is fitted anew on levels with up to this many samples across."""
RIGIDITY_ACROSS = 80
"""Bones are rigid on levels with at least this many samples across. Coarser patches span several bones."""
DEFORMED_BONE = 2.5
"""Bones are freed if keeping them rigid multiplies the misfit of most of their patches by more than this."""
CLOSE_MISFIT, PARTLY_DEFORMED_BONE = 0.06, 2.0
"""Where free bones match this closely, they are also freed if the mean misfit grows by this factor: a shaft that is too
long still matches everywhere but at its ends. In a poorer match, a deposit of contrast agent can do as much."""
MISFIT_FLOOR = 0.005


@dataclass(frozen=True, eq=False)
class ImageData:
    """What a fit is told about two scans."""

    channels: Sequence[Channel]
    multimodal: bool = False
    """Whether the first channel needs a contrast curve."""
    bones: tuple[Scan | None, Scan | None] = (None, None)
    """On each side that shows them, the bones that keep their shape."""
    may_free_bones: bool = False
    """Whether bones that clearly match better when they deform are freed."""
    surfaces: tuple[Mesh, Mesh] | None = None
    """A fixed and a moving surface, which should come to lie on each other."""

    def exchanged(self) -> ImageData:
        """For the fit from moving to fixed."""
        return replace(
            self,
            channels=[channel.exchanged() for channel in self.channels],
            bones=self.bones[::-1],
            surfaces=None if self.surfaces is None else self.surfaces[::-1],
        )

    def channels_at(self, voxel: float) -> list[Channel]:
        """Those that take part on a level with samples so many millimetres apart."""
        return [channel for channel in self.channels if voxel >= channel.min_voxel]


def converge(
    search: GaussNewton,
    max_steps: int,
    movement: Callable[[np.ndarray], float],
    update_prior: Callable[[GaussNewton], None] | None,
    progress: Progress = silent,
) -> bool:
    """Step until the steps have become short, and return whether they have.

    `movement` gives the length of a change of coefficients, in samples. `update_prior` learns the amplitudes.
    """
    for step in range(1, max_steps + 1):
        progress((step - 1) / max_steps, "Fitting")
        previous = search.change
        search.step()
        converged = step >= 2 and movement((previous + search.change) / 2) < CONVERGED
        if update_prior is not None and (converged or step in (FIRST_UPDATE, max_steps)):
            update_prior(search)
        if converged:
            return True
    return False


class OneWayFit:
    """A fit under way, of a model under its pose and landmarks, within a box of its fixed scan."""

    level: Level

    def __init__(self, model: Model, data: ImageData, box: Grid, learns_amplitudes: bool) -> None:
        self.model, self.data, self.box, self.learns_amplitudes = model, data, box, learns_amplitudes
        self.pose = np.eye(box.dimension + 1) if model.pose is None else model.pose
        self.coefficients = model.mean_coefficients.astype(np.float32)
        self.amplitudes = Amplitudes(model.basis)
        self.threads: int | None = None
        self.curve: ContrastCurve | None = None
        self.converged = False
        self.has_rigid_bones = False
        self.has_freed_bones = False

    @property
    def active(self) -> np.ndarray:
        """The coefficients of the current level's terms."""
        return self.coefficients[self.level.terms.columns]

    @active.setter
    def active(self, values: np.ndarray) -> None:
        self.coefficients[self.level.terms.columns] = values

    def mapped(self, grid: Grid) -> np.ndarray:
        """Where the fit so far takes a grid's points, (n, d)."""
        field = self.model.basis.at(grid, np.float32, approximate=True).apply(self.coefficients).T
        mean = self.model.prior_mean(grid)
        return apply_pose(self.pose, grid.points() + (field if mean is None else field + mean))

    def prepared(self, voxel: float, complete: bool) -> Level:
        """The level with samples `voxel` millimetres apart. A `complete` one has all terms of the model."""
        first, *others = self.data.channels_at(voxel)
        if self.data.multimodal:
            if self.curve is None or typical_size(self.box) / voxel <= CURVE_ACROSS:
                self.curve = ContrastCurve.fitted(first, self.box, voxel, self.mapped)
            first = self.curve.applied(first, voxel)
        return Level(self.model, [first, *others], self.box, voxel, complete, self.threads)

    def enter(self, level: Level) -> None:
        """Make a level the current one."""
        self.level = level
        self.amplitudes.start(level.terms.numbers)
        self.coefficients[~level.terms.columns] = 0

    def descend(self, level: Level, max_steps: int, final: bool, progress: Progress = silent) -> None:
        """Take Gauss-Newton steps on a level until they have become short."""
        learns = self.learns_amplitudes and hasattr(self, "level")  # The first level only finds the way.
        self.enter(level)
        rigidity = self.rigidity_term(final)
        if rigidity is not None and self.data.may_free_bones and not self.has_rigid_bones:
            rigidity = self._try_rigid_bones(rigidity, max_steps, learns, progress)
        else:
            self._converge(rigidity, max_steps, learns, progress)
        self.has_rigid_bones = rigidity is not None
        if final:
            search = self._search([CallableTerm(level.observe_exactly), rigidity, self._surface_term()])
            self.active = search.run(SETTLING_STEPS)
            self.converged = level.movement(search.change) < CONVERGED

    def follow(self, displacements: np.ndarray, precision: np.ndarray, steps: int) -> None:
        """Move to displacements (d, n) at the level's centres, each known to a precision (n,) per squared sample."""
        level = self.level
        precision = (precision / level.voxel**2).astype(np.float32)
        blocks = np.eye(self.box.dimension, dtype=np.float32)[..., None] * precision

        def observe(coefficients: np.ndarray) -> list[Linearised]:
            field = level.displacement(coefficients)
            information = precision * (displacements - field).astype(np.float32)
            return [Observations(level.operator, blocks, information, barrier(field, level.centres))]

        self.active = self._search([CallableTerm(observe)], FOLLOWING_ITERATIONS).run(steps)

    def free_bones(self) -> None:
        self.has_freed_bones, self.has_rigid_bones = True, False

    def grow(self, count: int) -> None:
        """Give a Newton basis more functions where the patches still ask for a shift (the thesis's Algorithm 4)."""
        matches, d = self.level.matches(), self.box.dimension
        damping = np.eye(d) * np.median(matches.precision.trace()) / d
        shifts = np.linalg.solve(matches.precision.transpose(2, 0, 1) + damping, matches.information.T[..., None])
        grown = self.model.grow(self.level.centres.points()[matches.places], shifts[..., 0], count)
        self.coefficients = grown.adopt(self.model, self.coefficients).astype(np.float32)
        self.model, self.amplitudes = grown, Amplitudes(grown.basis)

    def rigidity_term(self, final: bool) -> RigidityTerm | None:
        """For the current level. Bone is what both scans call bone, so contrast agent and a bright rim stay soft."""
        (fixed, moving), level = self.data.bones, self.level
        is_fine = final or typical_size(self.box) / level.voxel >= RIGIDITY_ACROSS
        if (fixed is None and moving is None) or self.has_freed_bones or not is_fine:
            return None
        bone_shares = []
        if fixed is not None:
            bone_shares.append(replace(fixed, valid=None).on(level.centres, PATCH * level.voxel).values.ravel())
        if moving is not None:
            share, has_data = moving.read(self.mapped(level.centres), PATCH * level.voxel)
            bone_shares.append(np.where(has_data, share, 0 if fixed is None else 1))
        term = RigidityTerm(level, np.min(bone_shares, axis=0))
        return term if term.strut_count else None

    def _surface_term(self) -> ClosestPointTerm | None:
        if self.data.surfaces is None:
            return None
        return ClosestPointTerm.beside_images(*self.data.surfaces, self.model, self.level.terms.basis, self.level.voxel)

    def _search(
        self, terms: Sequence[DataTerm | None], iterations: int = ITERATIONS, momentum: float = 0
    ) -> GaussNewton:
        """From the current coefficients, under these terms and the landmarks."""
        precision = self.amplitudes.precision[self.level.terms.columns]
        return GaussNewton([*terms, self.level.landmark_term], self.active, iterations, precision, momentum)

    def _converge(
        self, rigidity: RigidityTerm | None, max_steps: int, learns: bool, progress: Progress = silent
    ) -> None:
        search = self._search([self.level, rigidity, self._surface_term()], momentum=MOMENTUM)
        update_prior = self._update_amplitudes if learns else None
        self.converged = converge(search, max_steps, self.level.movement, update_prior, progress)
        self.active = search.coefficients

    def _try_rigid_bones(
        self, rigidity: RigidityTerm, max_steps: int, learns: bool, progress: Progress
    ) -> RigidityTerm | None:
        """Converge with free bones and then with rigid ones. If they have really deformed, go back and return None."""
        self._converge(None, max_steps, learns, progress)
        free_coefficients, free_misfits = self.active, rigidity.misfits(self.active)
        self._converge(rigidity, max_steps, learns=False)
        if not _has_deformed(free_misfits, rigidity.misfits(self.active)):
            return rigidity
        self.active = free_coefficients
        self.free_bones()
        self.level.observe(free_coefficients)
        return None

    def _update_amplitudes(self, search: GaussNewton) -> None:
        """From what the patches alone saw, without the barrier against folds."""
        columns = self.level.terms.columns
        slabs = [replace(part, constraints=None) for part in search.observations[0] if isinstance(part, Observations)]
        informations, diagonals = zip(*(slab.information_and_diagonal() for slab in slabs))
        information, diagonal = np.zeros((2, self.model.rank), np.float32)
        information[columns], diagonal[columns] = reduce(np.add, informations), reduce(np.add, diagonals)
        self.active = search.coefficients
        self.amplitudes.update(self.coefficients, information, diagonal)
        search.prior_precision = self.amplitudes.precision[columns]


def _has_deformed(free_misfits: np.ndarray, rigid_misfits: np.ndarray) -> bool:
    """From the misfits of the patches in bone, with free bones and with rigid ones."""
    compared = np.isfinite(free_misfits + rigid_misfits)
    if not compared.any():
        return False
    free, rigid = free_misfits[compared] + MISFIT_FLOOR, rigid_misfits[compared] + MISFIT_FLOOR
    if np.median(rigid / free) > DEFORMED_BONE:
        return True
    return bool(free.mean() < CLOSE_MISFIT and rigid.mean() > PARTLY_DEFORMED_BONE * free.mean())
