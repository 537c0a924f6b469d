"""Easing the fine spline round the joints, so that bone keeps its place and its volume, and nothing folds.

The flow crushes the tissue ahead of a bone's edge and tears it open behind, and a spline smears both into the bone.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpmm.geometry.bsplines import bspline_matrix
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import bounding_box
from gpmm.geometry.sampling import along_axes, smoothed
from gpmm.mapping.chain import Chain
from gpmm.mapping.lattices import lattice
from gpmm.mapping.matrices import cofactors, determinant
from gpmm.mapping.spline import Spline
from gpmm.models.priors.bones import components
from gpmm.registration.folds import unfolded
from gpmm.registration.joints.flow import Flow

STRAINED, NEAR_BONE = 0.6, 6
"""A knot is strained if it moves by this many knot spacings against the next, within so many knots of bone."""
MARGIN = 6
"""The knots round the strained ones that are taken along. The outer three hold still."""
PLACE, BONE_VOLUME, TISSUE_VOLUME, BENDING = 3.0, 10.0, 0.003, 0.01
"""The weights of the squared misses of bone (in knots), of the changes of volume, and of second differences."""
FLOOR, CRUSHING = 0.2, 500.0
"""The share of its volume below which tissue resists, and the weight of that."""
ITERATIONS = 40
MIN_VOLUME, BLURS = 0.02, 10
"""What differences between voxels must show in the end, and the most attempts at that."""


def relaxed(fine: Spline, wide: Chain, flow: Flow) -> Spline:
    """The fine spline, which the wide steps follow, changed only round the joints where it is strained."""
    knots, strained = fine.knots, _strained(fine)
    strained = strained[flow.distance(knots.to_world(strained).T.astype(np.float32)) < NEAR_BONE * knots.spacing[0]]
    marked = np.zeros(knots.shape, np.float32)
    marked[*strained.T] = 1
    near = [np.abs(np.arange(n)[:, None] - np.arange(n)) <= MARGIN for n in knots.shape]
    joints = components(along_axes(marked, [matrix.astype(np.float32) for matrix in near]) > 0)
    coefficients = fine.coefficients.copy()
    for joint in range(1, joints.max() + 1):
        box = bounding_box(joints == joint)
        strain = Strain(Spline(knots.crop(*box), coefficients[:, *box]), wide, flow)
        coefficients[:, *box] = strain.minimised()
    return Spline(knots, coefficients)


def unfolded_on(grid: Grid, tissue: Spline, fine: Spline, wide: Sequence[Spline]) -> Spline:
    """The fine spline, blurred wherever the whole mapping would seem to fold as a dense field on a scan's grid.

    The mapping itself has no folds. But differences between voxels can take the slide in a joint for one.
    """
    knots, d, coefficients = fine.knots, grid.dimension, fine.coefficients
    suspects = knots.to_world(_strained(fine))
    if grid.spacing.max() < knots.spacing[0] / 2:
        return fine
    for _ in range(BLURS):
        suspects = suspects[grid.contains(suspects)]
        if not len(suspects):
            break
        index, margin = grid.to_index(suspects), 5 * knots.spacing[0] / grid.spacing
        ends = np.maximum([index.min(0) - margin, index.max(0) + margin + 1], 0).astype(int)
        box = grid.crop(*map(slice, *ends))
        places = Chain([tissue, Spline(knots, coefficients), *wide]).on(box, np.float32).reshape(d, *box.shape)
        slopes = np.stack(np.gradient(places, axis=tuple(range(1, d + 1))), axis=1)
        suspects = box.to_world(np.argwhere(determinant(slopes) / np.linalg.det(box.steps) < MIN_VOLUME))
        index = np.rint(knots.to_index(suspects + tissue.at(suspects))).astype(int)
        marked = np.zeros(knots.shape, np.float32)
        marked[*np.clip(index, 0, np.array(knots.shape) - 1).T] = 1
        if marked.any():
            share = np.clip(smoothed(marked, 1.0, d) * 3**d - 0.02, 0, 1)
            coefficients = coefficients + share * (smoothed(coefficients, 0.7, d) - coefficients)
    return fine if coefficients is fine.coefficients else unfolded(Spline(knots, coefficients))


def _strained(fine: Spline) -> np.ndarray:
    """The indices (n, d) of the knots at which the spline is steep."""
    if min(fine.knots.shape) < 2:
        return np.empty((0, fine.knots.dimension), int)
    slopes = [np.abs(np.gradient(fine.coefficients, axis=1 + axis)).max(0) for axis in range(fine.knots.dimension)]
    return np.argwhere(np.max(slopes, axis=0) > STRAINED * fine.knots.spacing[0])


class _Samples:
    """Linear maps from a box of coefficients to values and derivatives on a lattice within it, and their adjoints."""

    def __init__(self, knots: Grid, offset: float, differences: bool) -> None:
        """With `differences`, the derivatives are central differences over two knots, as those of a dense field are."""
        places = [np.arange(2, n - 2 - offset) + offset for n in knots.shape]
        self.grid = Grid(tuple(map(len, places)), knots.to_world([2 + offset] * knots.dimension), knots.steps)
        self.values = [bspline_matrix(x, n).astype(np.float32) for x, n in zip(places, knots.shape)]
        if differences:
            slopes = [(bspline_matrix(x + 1, n) - bspline_matrix(x - 1, n)) / 2 for x, n in zip(places, knots.shape)]
        else:
            slopes = [bspline_matrix(x, n, derivative=True) for x, n in zip(places, knots.shape)]
        self.slopes = [
            [*self.values[:axis], slope.astype(np.float32), *self.values[axis + 1 :]]
            for axis, slope in enumerate(slopes)
        ]

    def jacobians(self, field: np.ndarray) -> np.ndarray:
        """Of `x + field`, (d, d, n), where the field is in steps of the lattice."""
        d = len(field)
        jacobians = np.stack([along_axes(field, matrices).reshape(d, -1) for matrices in self.slopes], axis=1)
        jacobians[range(d), range(d)] += 1
        return jacobians

    def adjoint(self, forces: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
        return along_axes(forces.reshape(-1, *self.grid.shape), [matrix.T for matrix in matrices])


class Strain:
    """The energy of a change to a box of the fine spline's coefficients, in steps of its knots.

    With `J` the determinant of the whole mapping's derivative, it is half the sum over the samples of::

        PLACE |miss of bone|^2 + stiffness (J - 1)^2 + CRUSHING min(J - FLOOR, 0)^2 + BENDING |second differences|^2

    `J` changes with the derivative by its cofactors (Jacobi's formula). The wide steps are so smooth that their own
    change of volume at each sample is taken to stay as it is.
    """

    def __init__(self, spline: Spline, wide: Chain, flow: Flow) -> None:
        self.knots = knots = spline.knots
        to_steps, spacing = np.linalg.inv(knots.steps), knots.spacing[0]
        self.start = np.tensordot(to_steps, spline.coefficients, 1).astype(np.float32)
        self.free = np.pad(np.ones([max(n - 6, 0) for n in knots.shape], np.float32), 3)
        self.lattices = [_Samples(knots, 0, differences=True), _Samples(knots, 0.5, differences=False)]
        self.wide_volumes, self.stiffnesses = [], []
        for samples in self.lattices:
            points = lattice(samples.grid, np.float32)
            depths = flow.distance(points) / -float(spacing)
            landings = points + spline.on(samples.grid, np.float32).reshape(len(points), -1)
            self.wide_volumes.append(determinant(wide.linearise(landings)[1]))
            self.stiffnesses.append(TISSUE_VOLUME + BONE_VOLUME * np.clip(depths + 0.7, 0, 1))
        # Bone is held in its place on the last lattice.
        self.holds = PLACE * np.clip(depths, 0, 1)
        bone, self.targets = np.flatnonzero(self.holds), np.zeros_like(points)
        sources = wide.refine(flow.rigidly_moved(points[:, bone]), landings[:, bone], spacing / 200)
        self.targets[:, bone] = to_steps @ (sources - points[:, bone])

    def minimised(self) -> np.ndarray:
        """The coefficients, in millimetres."""
        from scipy.optimize import minimize

        options = {"maxiter": ITERATIONS, "maxcor": 4}
        change = minimize(self, np.zeros(self.start.size), jac=True, method="L-BFGS-B", options=options).x
        return np.tensordot(self.knots.steps, self.start + change.reshape(self.start.shape), 1)

    def __call__(self, change: np.ndarray) -> tuple[float, np.ndarray]:
        """The energy and its gradient."""
        field = self.start + change.astype(np.float32).reshape(self.start.shape)
        gradient = np.zeros_like(field)
        total = self._place(field, gradient) + self._volume(field, gradient) + self._bending(field, gradient)
        return total, (gradient * self.free).ravel().astype(float)

    # Each term returns its energy, and adds its gradient to the one that it is given.

    def _place(self, field: np.ndarray, gradient: np.ndarray) -> float:
        samples = self.lattices[-1]
        misses = along_axes(field, samples.values).reshape(len(field), -1) - self.targets
        gradient += samples.adjoint(self.holds * misses, samples.values)
        return float(np.vdot(self.holds * misses, misses)) / 2

    def _volume(self, field: np.ndarray, gradient: np.ndarray) -> float:
        total = 0.0
        for samples, wide_volumes, stiffness in zip(self.lattices, self.wide_volumes, self.stiffnesses):
            jacobians = samples.jacobians(field)
            slopes = cofactors(jacobians)
            volumes = np.einsum("in,in->n", jacobians[0], slopes[0]) * wide_volumes
            growth, crushed = volumes - 1, np.minimum(volumes - FLOOR, 0)
            total += float(stiffness @ growth**2 + CRUSHING * crushed @ crushed) / 2
            slopes *= (stiffness * growth + CRUSHING * crushed) * wide_volumes
            for axis, matrices in enumerate(samples.slopes):
                gradient += samples.adjoint(slopes[:, axis], matrices)
        return total

    def _bending(self, field: np.ndarray, gradient: np.ndarray) -> float:
        total = 0.0
        for axis in range(1, field.ndim):
            bends, forces = np.diff(np.moveaxis(field, axis, 0), 2, axis=0), np.moveaxis(gradient, axis, 0)
            total += BENDING * float(np.vdot(bends, bends)) / 2
            forces[2:] += BENDING * bends
            forces[1:-1] -= 2 * BENDING * bends
            forces[:-2] += BENDING * bends
        return total
