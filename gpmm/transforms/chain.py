"""Any SimpleITK transform, applied to many points at once."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike, DTypeLike

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.parallel import chunks, parallel_map
from gpmm.transforms.itk import Step, decompose
from gpmm.transforms.matrices import lengths, multiply, solve
from gpmm.transforms.spline import Spline

_BLOCK, _ROW = 2**18, 200
_DIFFERENCE = 1e-3
"""The step of finite differences, in millimetres, where derivatives are not known."""


def map_points(transform: sitk.Transform, points: ArrayLike, inverse: bool = False) -> np.ndarray:
    """Fixed points (n, d) as moving points or, with `inverse`, the other way round. Rows of NaN stay NaN.

    The inverse is solved for each point. If nothing maps to a point, as beside a tear, it is the nearest miss.
    """
    points = _coordinates(points)
    flat = points.reshape(-1, points.shape[-1])
    chain, placed = Chain.of(transform, flat.shape[1]), np.isfinite(flat).all(1)
    flat[placed] = (chain.solve if inverse else chain.apply)(flat[placed].T).T
    return flat.reshape(points.shape)


def _coordinates(points: ArrayLike) -> np.ndarray:
    with suppress(TypeError, ValueError):
        array = np.array(points, float)
        if array.shape[-1:] in ((2,), (3,)):
            return array
    given = f"an array of shape {points.shape}" if isinstance(points, np.ndarray) else type(points).__name__
    raise InputError(
        f"Expected points as an (n, 2) or (n, 3) array, not {given}. Read files with gpmm.io; "
        "warp takes the images, segmentations, meshes and landmarks that it gives."
    )


def blocks(shape: Sequence[int]) -> list[tuple[slice, ...]]:
    """Cut an array into boxes that stay in cache. They are compact, to touch few knots, but keep their rows long."""
    row = min(shape[-1], _ROW)
    layers = min(shape[0], round((_BLOCK / row) ** 0.5)) if len(shape) == 3 else 1
    sizes = (layers, _BLOCK // (row * layers), row)[-len(shape) :]
    return list(product(*map(chunks, shape, sizes)))


def thinning(grid: Grid, most: int) -> tuple[slice, ...]:
    """The slices that take every k-th voxel along each axis, and at most `most` in all."""
    step = 1
    while np.prod([-(-n // step) for n in grid.shape]) > most:
        step += 1
    return tuple(slice((n - 1) % step // 2, None, step) for n in grid.shape)


def lattice(grid: Grid, dtype: DTypeLike, plus: np.ndarray | None = None) -> np.ndarray:
    """The grid's points as (d, count), added in place to `plus` if that is given."""
    d = grid.dimension
    rows = grid.crop(*[slice(None)] * (d - 1), slice(1)).points().T.astype(dtype)[:, :, None]
    along = (grid.steps[:, -1:] * np.arange(grid.shape[-1])).astype(dtype)[:, None, :]
    if plus is None:
        return (rows + along).reshape(d, -1)
    plus = plus.reshape(d, -1, grid.shape[-1])
    plus += along
    plus += rows
    return plus.reshape(d, -1)


def moved(grid: Grid, affine: np.ndarray) -> Grid:
    """The grid's points under an affine."""
    return Grid(grid.shape, affine[:-1, :-1] @ grid.origin + affine[:-1, -1], affine[:-1, :-1] @ grid.steps)


def displaced(grid: Grid, shifts: np.ndarray, affine: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """The grid's points plus shifts (d, *grid.shape), under an affine, as (d, count)."""
    return lattice(moved(grid, affine), dtype, affine[:-1, :-1].astype(dtype) @ shifts.reshape(grid.dimension, -1))


def precision_for(grid: Grid, tolerance: float) -> DTypeLike:
    """Single precision, which is twice as fast, if it places the grid's points well within the tolerance."""
    return np.float32 if np.abs(grid.corners()).max() < 2e5 * tolerance else np.float64


def near(grid: Grid, points: np.ndarray, reach: float) -> np.ndarray:
    """Which points (d, n) lie within `reach` millimetres of the grid's box."""
    to_index = np.linalg.inv(grid.steps).astype(points.dtype)
    halves = (np.array(grid.shape) - 1) / 2 + reach / grid.spacing
    offsets = to_index @ (points - grid.centre.astype(points.dtype)[:, None])
    return np.all(np.abs(offsets) <= halves[:, None], axis=0)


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

    def then(self, affine: np.ndarray) -> Chain:
        """This chain followed by an affine."""
        if isinstance(self.steps[-1], np.ndarray):
            return Chain([*self.steps[:-1], affine @ self.steps[-1]])
        return Chain([*self.steps, affine])

    def apply(self, points: np.ndarray) -> np.ndarray:
        def through(part: slice) -> np.ndarray:
            return reduce(lambda mapped, step: _apply(step, mapped), self.steps, points[:, part])

        parts = chunks(points.shape[1], 8192)
        return np.hstack(parallel_map(through, parts)) if parts and self.steps else points

    def linearise(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mapped points, and the derivatives there."""
        points, slopes = _linearise(self.steps[0], points)
        for step in self.steps[1:]:
            points, outer = _linearise(step, points)
            slopes = multiply(outer, slopes)
        return points, np.broadcast_to(slopes, (len(points), *points.shape))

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
                slopes = spline.gradient_on(grid, dtype).reshape(d, d, -1)
                slopes[range(d), range(d)] += 1
                return slopes
        return self.linearise(lattice(grid, dtype))[1]

    def solve(self, targets: np.ndarray) -> np.ndarray:
        """The points that map to the targets."""
        for step in reversed(self.steps):
            if isinstance(step, np.ndarray):
                targets = _apply(inverted(step), targets)
            else:
                start = 2 * targets - _apply(step, targets)
                targets = Chain([step]).refine(targets, start, 1e-9)
        return targets

    def refine(self, targets: np.ndarray, start: np.ndarray, tolerance: float) -> np.ndarray:
        """Move points from `start` until they map to within `tolerance` of the targets, or get no nearer."""
        parts = chunks(targets.shape[1], 8192) or [slice(0)]
        return np.hstack(parallel_map(lambda part: _newton(self, targets[:, part], start[:, part], tolerance), parts))


def inverted(affine: np.ndarray) -> np.ndarray:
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
    reference = sitk.TransformToDisplacementFieldFilter()
    reference.SetReferenceImage(grid.image(np.zeros(grid.shape, np.uint8)))
    return sitk.GetArrayFromImage(reference.Execute(transform)).reshape(-1, grid.dimension).T.copy()


def _newton(chain: Chain, targets: np.ndarray, start: np.ndarray, tolerance: float) -> np.ndarray:
    """Damped Newton: a move that does not bring a point nearer is halved and tried again."""
    best, moves = start.copy(), np.zeros_like(start)
    miss, active = np.full(start.shape[1], np.inf), np.arange(start.shape[1])
    for _ in range(60):
        if not len(active):
            break
        trial = best[:, active] + moves[:, active]
        mapped, slopes = chain.linearise(trial)
        residual = targets[:, active] - mapped
        distance, move = lengths(residual), solve(slopes, residual)
        move *= np.minimum(1, 4 * distance / np.maximum(lengths(move), 1e-30))  # Flat places would throw it far.
        nearer = distance < miss[active]
        best[:, active[nearer]], miss[active[nearer]] = trial[:, nearer], distance[nearer]
        moves[:, active] = move = np.where(nearer, move, moves[:, active] / 2)
        active = active[(miss[active] > tolerance) & (lengths(move) > tolerance / 100)]
    return best
