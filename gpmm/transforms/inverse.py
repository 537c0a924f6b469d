"""The inverse of a transform, as a transform."""

import warnings
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning
from gpmm.geometry.grid import Grid
from gpmm.geometry.procrustes import apply_pose
from gpmm.parallel import single_threaded_blas
from gpmm.transforms.chain import Chain, inverted, lattice, moved, thinning
from gpmm.transforms.corrections import Inversion
from gpmm.transforms.itk import Step, compose
from gpmm.transforms.matrices import lengths
from gpmm.transforms.spline import MAX_KNOTS, Spline

TOLERANCE = 0.1
"""The longest round trip, in voxels."""


@dataclass(frozen=True, eq=False)
class Inverse:
    transform: sitk.Transform
    """From moving to fixed points: an affine, then several B-splines."""
    residual: float
    """The longest round trip that was found, from either side, in millimetres."""


def invert(transform: sitk.Transform, fixed: Grid, moving: Grid | None = None) -> Inverse:
    """The inverse, true over both grids to a tenth of their smallest voxel; a warning tells if it is not.

    Transforms that end at the fixed grid, as dense fields and Elastix's do, are inverted over that grid's image.
    """
    chain, d = Chain.of(transform, fixed.dimension), fixed.dimension
    tolerance = TOLERANCE * min(fixed.spacing.min(), (moving or fixed).spacing.min())
    match chain.steps:
        case [np.ndarray() as pose]:
            return Inverse(compose([inverted(pose)]), 0.0)
        case [Spline(clipped=False) as spline] | [Spline(clipped=False) as spline, np.ndarray()]:
            pose = chain.steps[-1] if isinstance(chain.steps[-1], np.ndarray) else np.eye(d + 1)
            steps, residual = _invert(spline, spline.knots, pose, [fixed, moving] if moving else [], tolerance)
        case _:
            spline, pose = _stand_in(chain, fixed, tolerance / 5)
            knots = spline.knots.crop(*thinning(spline.knots, MAX_KNOTS // 4))
            steps, _ = _invert(spline, knots, pose, [fixed], 0.8 * tolerance)
            residual = _measure(chain, Chain(steps), fixed)
    if residual > tolerance:
        warnings.warn(
            f"The inverse is off by up to {residual:.2g} mm, because the transform folds, tears or nearly collapses "
            "space. Check its Jacobian, or register the other way round.",
            GPMMWarning,
            stacklevel=2,
        )
    return Inverse(compose(steps), residual)


def _invert(
    spline: Spline, knots: Grid, pose: np.ndarray, grids: list[Grid], tolerance: float
) -> tuple[list[Step], float]:
    """`grids` say where it matters: the fixed grid and then the moving one; without any, everywhere."""
    back, reach = inverted(pose), knots.spacing.max()
    boxes = grids[:1] + [moved(grid, back) for grid in grids[1:]]

    def needed(*sides: np.ndarray) -> np.ndarray:
        near = [_near(box, points, reach) for box, points in zip(boxes, sides)]
        return np.any(near, axis=0) if near else np.ones(sides[0].shape[1], bool)

    most_knots = max([2 * MAX_KNOTS, *(grid.count // 20 for grid in grids)])
    with single_threaded_blas():
        inversion = Inversion(spline, knots, pose[:-1, :-1], needed, tolerance, most_knots)
    return [back, *inversion.corrections], inversion.residual


def _near(grid: Grid, points: np.ndarray, reach: float) -> np.ndarray:
    """Which points (d, n) lie within `reach` millimetres of the grid's box."""
    to_index = np.linalg.inv(grid.steps).astype(points.dtype)
    halves = (np.array(grid.shape) - 1) / 2 + reach / grid.spacing
    offsets = to_index @ (points - grid.centre.astype(points.dtype)[:, None])
    return np.all(np.abs(offsets) <= halves[:, None], axis=0)


def _stand_in(chain: Chain, fixed: Grid, tolerance: float) -> tuple[Spline, np.ndarray]:
    """A spline and a pose that follow any chain over the fixed grid, and fade out smoothly beyond it."""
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
        spline = Spline.through((chain.on(grid) - lattice(grid, float)).reshape(d, *grid.shape), grid)
        error = lengths(Chain([spline]).on(probes) - unposed.T).max()
        spacing /= 2
        finer = np.minimum(fixed.extent / spacing + 1, fixed.shape).prod()
        if error <= tolerance or finer > MAX_KNOTS:
            return spline.faded(), pose


def _measure(there: Chain, back: Chain, fixed: Grid) -> float:
    """The longest round trip of an even sample of the fixed voxels."""
    grid = fixed.crop(*thinning(fixed, 500_000))
    return float(lengths(back.apply(there.on(grid)) - lattice(grid, float)).max())
