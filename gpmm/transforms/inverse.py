"""The inverse of a transform, as a transform."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import DTypeLike

from gpmm.errors import GPMMWarning
from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose
from gpmm.parallel import single_threaded_blas
from gpmm.transforms.chain import Chain, displaced, inverted, lattice, moved, near, thinning
from gpmm.transforms.corrections import Inversion
from gpmm.transforms.itk import Step, compose
from gpmm.transforms.jacobian import jacobian_range
from gpmm.transforms.matrices import lengths
from gpmm.transforms.preimages import Box, Preimages
from gpmm.transforms.spline import MAX_KNOTS, Spline

TOLERANCE = 0.1
"""The longest round trip, in voxels."""


@dataclass(frozen=True, eq=False)
class Inverse:
    transform: sitk.Transform
    """From moving to fixed points: an affine, then several B-splines."""
    residual: float
    """The longest round trip that was found, from either side, in millimetres."""


def invert(transform: sitk.Transform, fixed: Grid | sitk.Image, moving: Grid | sitk.Image | None = None) -> Inverse:
    """The inverse, true over both grids to a tenth of their smallest voxel; a warning tells if it is not.

    Transforms that end at the fixed grid, as dense fields and Elastix's do, are inverted over that grid's image.
    """
    fixed, moving = Grid.of(fixed), None if moving is None else Grid.of(moving)
    chain, tolerance = Chain.of(transform, fixed.dimension), _tolerance(fixed, moving or fixed)
    match chain.steps:
        case [np.ndarray() as pose]:
            return Inverse(compose([inverted(pose)]), 0.0)
    if own := _spline_and_pose(chain):
        spline, pose = own
        steps, residual = _invert(spline, spline.knots, pose, [fixed, moving] if moving else [], tolerance)
    else:
        spline, pose, _ = _stand_in(chain, fixed, tolerance / 5)
        knots = spline.knots.crop(*thinning(spline.knots, MAX_KNOTS // 4))
        steps, _ = _invert(spline, knots, pose, [fixed], 0.8 * tolerance)
        residual = _measure(chain, Chain(steps), fixed)
    if residual > tolerance:
        _warn(f"The inverse is off by up to {residual:.2g} mm")
    return Inverse(compose(steps), residual)


def preimages(
    transform: sitk.Transform, fixed: Grid, moving: Grid, then: np.ndarray, dtype: DTypeLike
) -> Callable[[Box], np.ndarray]:
    """The function that gives the fixed points (d, n) of a box of the moving grid, under the affine `then`."""
    chain, tolerance = Chain.of(transform, fixed.dimension), _tolerance(fixed, moving)
    match chain.steps:
        case [np.ndarray() as pose]:
            back = Chain([then @ inverted(pose)])
            return lambda box: back.on(moving.crop(*box), dtype)
    own = _spline_and_pose(chain)
    spline, pose, error = (*own, 0.0) if own else _stand_in(chain, fixed, tolerance / 5)
    if error > tolerance or jacobian_range(compose([spline]), fixed.crop(*thinning(fixed, 500_000))).folds:
        _warn("The warp is wrong in places")
    solved = Preimages(spline, pose, fixed, moving, tolerance / 2)
    return lambda box: displaced(solved.targets.crop(*box), solved.shifts(box), then, dtype)


def _tolerance(fixed: Grid, moving: Grid) -> float:
    return TOLERANCE * min(fixed.spacing.min(), moving.spacing.min())


def _warn(fault: str) -> None:
    warnings.warn(
        f"{fault}, because the transform folds, tears or nearly collapses space. "
        "Check its Jacobian, or register the other way round.",
        GPMMWarning,
        stacklevel=3,
    )


def _spline_and_pose(chain: Chain) -> tuple[Spline, np.ndarray] | None:
    """The parts of a transform of our own form, which is smooth everywhere."""
    match chain.steps:
        case [Spline(clipped=False) as spline]:
            return spline, np.eye(spline.knots.dimension + 1)
        case [Spline(clipped=False) as spline, np.ndarray() as pose]:
            return spline, pose
    return None


def _invert(
    spline: Spline, knots: Grid, pose: np.ndarray, grids: list[Grid], tolerance: float
) -> tuple[list[Step], float]:
    """`grids` say where it matters: the fixed grid and then the moving one; without any, everywhere."""
    back, reach = inverted(pose), knots.spacing.max()
    boxes = grids[:1] + [moved(grid, back) for grid in grids[1:]]

    def needed(*sides: np.ndarray) -> np.ndarray:
        within = [near(box, points, reach) for box, points in zip(boxes, sides)]
        return np.any(within, axis=0) if within else np.ones(sides[0].shape[1], bool)

    most_knots = max([2 * MAX_KNOTS, *(grid.count // 20 for grid in grids)])
    with single_threaded_blas():
        inversion = Inversion(spline, knots, pose[:-1, :-1], needed, tolerance, most_knots)
    return [back, *inversion.corrections], inversion.residual


def _stand_in(chain: Chain, fixed: Grid, tolerance: float) -> tuple[Spline, np.ndarray, float]:
    """A spline and a pose that follow any chain over the fixed grid and fade out beyond it, and their error."""
    d, probes = fixed.dimension, fixed.crop(*thinning(fixed, 100_000))
    points, mapped = probes.points(), chain.on(probes).T
    shifts = mapped - points
    slopes = np.linalg.lstsq(points - points.mean(0), shifts - shifts.mean(0), rcond=1e-9)[0].T
    pose = np.eye(d + 1)
    pose[:d, :d] += slopes
    pose[:d, d] = shifts.mean(0) - slopes @ points.mean(0)
    chain, unposed = chain.then(inverted(pose)), apply_pose(inverted(pose), mapped)
    spacing = 8 * fixed.spacing.min()
    while True:
        intervals = np.clip(np.ceil(fixed.extent / spacing), 0, np.array(fixed.shape) - 1)
        stretch = np.maximum(np.array(fixed.shape) - 1, 1) / np.maximum(intervals, 1)
        grid = Grid(tuple(int(n) + 1 for n in intervals), fixed.origin, fixed.steps * stretch)
        samples = (chain.on(grid) - lattice(grid, float)).astype(np.float32)
        spline = Spline.through(samples.reshape(d, *grid.shape), grid)
        error = lengths(Chain([spline]).on(probes) - unposed.T).max()
        spacing /= 2
        finer = np.minimum(fixed.extent / spacing + 1, fixed.shape).prod()
        if error <= tolerance or finer > MAX_KNOTS:
            return spline.faded(), pose, error


def _measure(there: Chain, back: Chain, fixed: Grid) -> float:
    """The longest round trip of an even sample of the fixed voxels."""
    grid = fixed.crop(*thinning(fixed, 200_000))
    return float(lengths(back.apply(there.on(grid)) - lattice(grid, float)).max())
