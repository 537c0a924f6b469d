"""Any SimpleITK transform, applied to many points at once."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike, DTypeLike

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.mapping.itk import Step, decompose
from gpmm.mapping.lattices import displaced, lattice, moved
from gpmm.mapping.matrices import lengths, multiply, solve
from gpmm.mapping.spline import POINTS_PER_CALL, Spline
from gpmm.parallel import chunks, parallel_map

_MAX_NEWTON_STEPS = 60
_FIXED_POINT_STEPS = 30
_STUCK = 1e-3
"""A miss, in millimetres, that rounding does not explain."""
_DIFFERENCE = 1e-3
"""The step of finite differences, in millimetres, where derivatives are not known."""


def map_points(transform: sitk.Transform, points: ArrayLike, inverse: bool = False) -> np.ndarray:
    """Fixed points (n, d) as moving points or, with `inverse`, the other way round. Rows of NaN stay NaN.

    The inverse is solved for each point. If nothing maps to a point, as beside a tear, it is the nearest miss.
    """
    points = _coordinates(points)
    flat = points.reshape(-1, points.shape[-1])
    chain = Chain.of(transform, flat.shape[1])
    placed = np.isfinite(flat).all(1)
    mapping = chain.solve if inverse else chain.apply
    flat[placed] = mapping(flat[placed].T).T
    return flat.reshape(points.shape)


def _coordinates(points: ArrayLike) -> np.ndarray:
    with suppress(TypeError, ValueError):
        array = np.array(points, float)
        if array.shape[-1:] in ((2,), (3,)):
            return array
    given = f"an array of shape {points.shape}" if isinstance(points, np.ndarray) else type(points).__name__
    raise InputError(
        f"Expected points as an (n, 2) or (n, 3) array, not {given}. "
        "warp also takes images, segmentations, meshes, landmarks and their files."
    )


@dataclass(frozen=True, eq=False)
class Chain:
    """Steps applied from first to last. Points are (d, n) and derivatives (d, d, n), which keeps numpy's loops long."""

    steps: Sequence[Step]

    @classmethod
    def of(cls, transform: sitk.Transform, dimension: int) -> Chain:
        """The chain of a transform that is about to be applied to data of the given dimension."""
        if not isinstance(transform, sitk.Transform):
            raise InputError(
                f"Expected a SimpleITK transform, not {type(transform).__name__}. "
                "Give a result's .transform, or read a file with gpmm.io.read_transform."
            )
        if transform.GetDimension() != dimension:
            raise InputError(
                f"The transform is {transform.GetDimension()}D and the data are {dimension}D. "
                "Use the transform that was made for these data."
            )
        steps = decompose(transform)
        arrays = [step.coefficients if isinstance(step, Spline) else step for step in steps]
        if not all(np.isfinite(array).all() for array in arrays if isinstance(array, np.ndarray)):
            raise InputError("The transform holds values that are not numbers. Compute it again.")
        return cls(steps)

    @property
    def affine(self) -> np.ndarray | None:
        """The matrix of a chain that is no more than an affine."""
        first = self.steps[0]
        return first if len(self.steps) == 1 and isinstance(first, np.ndarray) else None

    def then(self, affine: np.ndarray) -> Chain:
        """This chain followed by an affine."""
        if isinstance(self.steps[-1], np.ndarray):
            return Chain([*self.steps[:-1], affine @ self.steps[-1]])
        return Chain([*self.steps, affine])

    def apply(self, points: np.ndarray) -> np.ndarray:
        """The mapped points."""
        if not points.size or not self.steps:
            return points

        def through(part: slice) -> np.ndarray:
            mapped = points[:, part]
            for step in self.steps:
                mapped = _apply(step, mapped)
            return mapped

        return np.hstack(parallel_map(through, chunks(points.shape[1], POINTS_PER_CALL)))

    def linearise(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mapped points, and the derivatives there."""
        points, derivatives = _linearise(self.steps[0], points)
        for step in self.steps[1:]:
            points, outer = _linearise(step, points)
            derivatives = multiply(outer, derivatives)
        return points, np.broadcast_to(derivatives, (len(points), *points.shape))

    def on(self, grid: Grid, dtype: DTypeLike = np.float64) -> np.ndarray:
        """The mapped points of a grid. Up to the first deformation they form a lattice, which is fast."""
        step, *rest = self.steps
        if isinstance(step, np.ndarray):
            return Chain(rest).on(moved(grid, step), dtype) if rest else lattice(moved(grid, step), dtype)
        if not isinstance(step, Spline):
            return Chain(rest).apply(lattice(grid, dtype, _itk_field(step, grid).astype(dtype)))
        if grid.axes_in(step.knots) is None:
            return self.apply(lattice(grid, dtype))
        if rest and isinstance(rest[0], np.ndarray):
            return Chain(rest[1:]).apply(displaced(grid, step.on(grid, dtype), rest[0], dtype))
        return Chain(rest).apply(lattice(grid, dtype, step.on(grid, dtype)))

    def slopes_on(self, grid: Grid, dtype: DTypeLike = np.float64) -> np.ndarray:
        """The derivatives at the points of a grid."""
        d = grid.dimension
        match self.steps:
            case [Spline() as spline]:
                derivatives = spline.gradient_on(grid, dtype).reshape(d, d, -1)
                derivatives[range(d), range(d)] += 1
                return derivatives
        return self.linearise(lattice(grid, dtype))[1]

    def solve(self, targets: np.ndarray, tolerance: float = 1e-9) -> np.ndarray:
        """The points that map to the targets, to `tolerance` millimetres."""
        for step in reversed(self.steps):
            if isinstance(step, np.ndarray):
                targets = _apply(inverted(step), targets)
            else:
                straight_back = 2 * targets - _apply(step, targets)
                targets = Chain([step]).refine(targets, straight_back, tolerance)
        return targets

    def refine(self, targets: np.ndarray, start: np.ndarray, tolerance: float) -> np.ndarray:
        """Move points from `start` until they map to within `tolerance` of the targets, or get no nearer."""
        parts = chunks(targets.shape[1], POINTS_PER_CALL) or [slice(0)]
        return np.hstack(parallel_map(lambda part: _solved(self, targets[:, part], start[:, part], tolerance), parts))


def inverted(affine: np.ndarray) -> np.ndarray:
    """The inverse of an affine, which is refused if that flattens space."""
    if np.linalg.cond(affine[:-1, :-1]) > 1e12:
        raise InputError("The transform flattens space and has no inverse. Register the other way round instead.")
    return np.linalg.inv(affine)


def _apply(step: Step, points: np.ndarray) -> np.ndarray:
    if isinstance(step, np.ndarray):
        affine = step.astype(points.dtype)
        return affine[:-1, :-1] @ points + affine[:-1, -1:]
    if isinstance(step, Spline):
        return points + step.sample(points)[:, 0]
    return np.array([step.TransformPoint(p) for p in points.T.tolist()], points.dtype).reshape(points.shape[::-1]).T


def _linearise(step: Step, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    identity = np.eye(len(points), dtype=points.dtype)[:, :, None]
    if isinstance(step, Spline):
        sample = step.sample(points, gradient=True)
        return points + sample[:, 0], sample[:, 1:] + identity
    mapped = _apply(step, points)
    if isinstance(step, np.ndarray):
        return mapped, step[:-1, :-1, None].astype(points.dtype)
    return mapped, np.stack([_apply(step, points + _DIFFERENCE * axis) - mapped for axis in identity], 1) / _DIFFERENCE


def _itk_field(transform: sitk.Transform, grid: Grid) -> np.ndarray:
    """The displacements (d, count) on a grid, by SimpleITK."""
    to_field = sitk.TransformToDisplacementFieldFilter()
    to_field.SetReferenceImage(grid.image(np.zeros(grid.shape, np.uint8)))
    return sitk.GetArrayFromImage(to_field.Execute(transform)).reshape(-1, grid.dimension).T.copy()


def _solved(chain: Chain, targets: np.ndarray, start: np.ndarray, tolerance: float) -> np.ndarray:
    """Newton's method stops at a fold, where the miss has a local minimum. Fixed-point steps lead across it."""
    points, misses = _newton(chain, targets, start, tolerance)
    stuck = np.flatnonzero(misses > max(tolerance, _STUCK))
    if len(stuck):
        restart = points[:, stuck]
        for _ in range(_FIXED_POINT_STEPS):
            restart += (targets[:, stuck] - chain.apply(restart)) / 2
        retried, new_misses = _newton(chain, targets[:, stuck], restart, tolerance)
        nearer = new_misses < misses[stuck]
        points[:, stuck[nearer]] = retried[:, nearer]
    return points


def _newton(chain: Chain, targets: np.ndarray, start: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """The points and their misses. A move that does not bring a point nearer is halved and tried again."""
    points = start.copy()
    moves = np.zeros_like(start)
    misses = np.full(start.shape[1], np.inf)
    active = np.arange(start.shape[1])
    for _ in range(_MAX_NEWTON_STEPS):
        if not len(active):
            break
        trial = points[:, active] + moves[:, active]
        mapped, derivatives = chain.linearise(trial)
        residuals = targets[:, active] - mapped
        distances = lengths(residuals)
        move = solve(derivatives, residuals)
        move *= np.minimum(1, 4 * distances / np.maximum(lengths(move), 1e-30))  # Flat places would throw it far.
        nearer = distances < misses[active]
        points[:, active[nearer]] = trial[:, nearer]
        misses[active[nearer]] = distances[nearer]
        move = np.where(nearer, move, moves[:, active] / 2)
        moves[:, active] = move
        active = active[(misses[active] > tolerance) & (lengths(move) > tolerance / 100)]
    return points, misses
