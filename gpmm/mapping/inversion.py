"""The inverse of any transform: as a transform, or as the fixed points of a grid's voxels."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import SimpleITK as sitk
from numpy.typing import DTypeLike

from gpmm.errors import GPMMWarning
from gpmm.geometry.grid import Box, Grid
from gpmm.geometry.procrustes import homogeneous
from gpmm.mapping.chain import Chain, inverted
from gpmm.mapping.corrections import Inversion
from gpmm.mapping.determinants import jacobian_range
from gpmm.mapping.itk import Step, compose
from gpmm.mapping.lattices import displaced, lattice, moved, near, thinning
from gpmm.mapping.matrices import lengths
from gpmm.mapping.preimages import Preimages
from gpmm.mapping.spline import MAX_KNOTS, Spline
from gpmm.parallel import single_threaded_blas

TOLERANCE = 0.1
"""The longest round trip, in voxels."""
_COARSE_STEPS = 4

BoxMapper = Callable[[Box], Iterable[tuple[Box, np.ndarray]]]
"""Given a box of a grid, it gives each block of that box with the block's mapped points (d, n)."""


@dataclass(frozen=True, eq=False)
class Inverse:
    """The result of `invert`.

    Attributes
    ----------
    transform : SimpleITK.Transform
        From moving to fixed points: an affine, then several B-splines.
    residual : float
        The longest round trip that a search found, from either side, in millimetres. Single voxels can lie a little
        above it.

    Examples
    --------
    >>> gpmm.transforms.invert(sitk.TranslationTransform(3, (2, 0, 0)), sitk.Image([8, 8, 8], sitk.sitkUInt8))
    <Inverse: round trips of up to 0 mm>
    """

    transform: sitk.Transform
    residual: float

    def __repr__(self) -> str:
        return f"<Inverse: round trips of up to {self.residual:.2g} mm>"


def invert(transform: sitk.Transform, fixed: Grid | sitk.Image, moving: Grid | sitk.Image | None = None) -> Inverse:
    """The inverse, true over both grids to a tenth of their smallest voxel; a warning tells if it is not.

    Transforms that end at the fixed grid, as dense fields and Elastix's do, are inverted over that grid's image.
    """
    fixed = Grid.of(fixed)
    moving = None if moving is None else Grid.of(moving)
    chain = Chain.of(transform, fixed.dimension)
    if chain.affine is not None:
        return Inverse(compose([inverted(chain.affine)]), 0.0)
    tolerance = _tolerance(fixed, moving or fixed)
    if parts := _splines_and_pose(chain):
        steps, residual = _invert(*parts, [fixed, moving] if moving else [], tolerance)
    else:
        splines, pose, _ = _approximation(chain, fixed, tolerance / 5)
        steps, _ = _invert(splines, pose, [fixed], 0.8 * tolerance, MAX_KNOTS // 4)
        residual = _longest_round_trip(chain, Chain(steps), fixed)
    if residual > tolerance:
        _warn(f"The inverse is off by up to {residual:.2g} mm")
    return Inverse(compose(steps), residual)


def preimages(chain: Chain, fixed: Grid, moving: Grid, then: np.ndarray, dtype: DTypeLike) -> BoxMapper:
    """The mapper from the moving grid to the points that the chain takes there, followed by the affine `then`."""
    tolerance = _tolerance(fixed, moving)
    if parts := _splines_and_pose(chain):
        splines, pose = parts
        error = 0.0
    else:
        splines, pose, error = _approximation(chain, fixed, tolerance / 5)
    probes = fixed.crop(*thinning(fixed, 500_000 // len(splines)))
    if error > tolerance or jacobian_range(compose(splines), probes).folds or not _is_solvable(splines, fixed):
        _warn("The warp is wrong in places")
    solver = Preimages(splines, pose, fixed, moving, tolerance / 2)

    def mapper(box: Box) -> Iterator[tuple[Box, np.ndarray]]:
        for block, shifts in solver.shifts(box):
            yield block, displaced(solver.targets.crop(*block), shifts, then, dtype)

    return mapper


def _tolerance(fixed: Grid, moving: Grid) -> float:
    return TOLERANCE * min(fixed.spacing.min(), moving.spacing.min())


def _warn(fault: str) -> None:
    warnings.warn(
        f"{fault}, because the transform folds, tears or nearly collapses space. "
        "Check its Jacobian, or register the other way round.",
        GPMMWarning,
        stacklevel=3,
    )


def _splines_and_pose(chain: Chain) -> tuple[list[Spline], np.ndarray] | None:
    """The parts of a transform that is splines and then perhaps a pose, if it is smooth everywhere, as ours are."""
    steps = list(chain.steps)
    pose = steps.pop() if isinstance(steps[-1], np.ndarray) else None
    splines = [step for step in steps if isinstance(step, Spline) and not step.clipped]
    if len(splines) < len(steps):
        return None
    return splines, pose if isinstance(pose, np.ndarray) else np.eye(splines[0].knots.dimension + 1)


def _is_solvable(splines: list[Spline], fixed: Grid) -> bool:
    """Whether Newton's method leads back to some fixed voxels. A fold beyond the grid can lead it elsewhere."""
    chain = Chain(splines)
    voxel = fixed.spacing.min()
    points = lattice(fixed.crop(*thinning(fixed, 4000)), float)
    return bool(lengths(chain.solve(chain.apply(points), voxel / 1000) - points).max() < TOLERANCE * voxel)


def _invert(
    splines: list[Spline], pose: np.ndarray, grids: list[Grid], tolerance: float, first_knots: int | None = None
) -> tuple[list[Step], float]:
    """The steps that undo splines and a pose, from the last to the first, and their longest round trip.

    `grids` say where it matters: the fixed grid and then the moving one; without any, everywhere. The first
    corrections have each spline's own knots, thinned to `first_knots` if that is given.
    """
    undo_pose = inverted(pose)
    max_knots = max([3 * MAX_KNOTS, *(grid.count // 20 for grid in grids)])
    corrections: list[Spline] = []
    residual = 0.0
    for number, spline in reversed(list(enumerate(splines))):
        knots = spline.knots.crop(*thinning(spline.knots, first_knots or spline.knots.count))
        boxes = [_box_after(splines[:number], fixed) for fixed in grids[:1]]
        boxes += [moved(moving, undo_pose) for moving in grids[1:]]
        needed = partial(_is_needed, boxes, knots.spacing.max())
        with single_threaded_blas():
            inversion = Inversion(
                spline, knots, splines[number + 1 :], corrections, pose[:-1, :-1], needed, tolerance, max_knots
            )
        corrections = inversion.corrections
        residual = max(residual, inversion.residual)
    return [undo_pose, *corrections], residual


def _box_after(splines: list[Spline], grid: Grid) -> Grid:
    """A box round where the splines take a grid."""
    if not splines:
        return grid
    probes = grid.crop(*thinning(grid, 30_000))
    return Grid.around(Chain(splines).on(probes.pad(1)).T, grid.spacing, grid.direction)


def _is_needed(boxes: list[Grid], reach: float, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Which points start near the first box, or end near the second if there is one. Without boxes, all."""
    if not boxes:
        return np.ones(before.shape[1], bool)
    return np.any([near(box, points, reach) for box, points in zip(boxes, (before, after))], axis=0)


def _approximation(chain: Chain, fixed: Grid, tolerance: float) -> tuple[list[Spline], np.ndarray, float]:
    """Splines and a pose that follow any chain over the fixed grid and fade out beyond it, and their error.

    One spline does, unless its displacements are too long to fade without folding, as where a limb bends. Then
    coarse splines, whose margins are wide, each take over half of what is left.
    """
    probes = fixed.crop(*thinning(fixed, 100_000))
    points, mapped = probes.points(), chain.on(probes).T
    shifts = mapped - points
    gradient = np.linalg.lstsq(points - points.mean(0), shifts - shifts.mean(0), rcond=1e-9)[0].T
    pose = homogeneous(np.eye(fixed.dimension) + gradient, shifts.mean(0) - gradient @ points.mean(0))
    deformation = chain.then(inverted(pose))

    coarse: list[Spline] = []

    def remainder(grid: Grid) -> np.ndarray:
        """The displacements that come before the coarse splines."""
        places = Chain(coarse).solve(deformation.on(grid), tolerance / 10)
        return (places - lattice(grid, float)).astype(np.float32).reshape(-1, *grid.shape)

    fine, error = _following(remainder, fixed, probes, tolerance)
    if not _is_solvable([fine], fixed) and not jacobian_range(compose([fine]), probes).folds:
        knots = _lattice_over(fixed, fixed.extent.max() / 12)
        for _ in range(_COARSE_STEPS):
            coarse.insert(0, Spline(knots, remainder(knots) / 2).faded())
        fine, error = _following(remainder, fixed, probes, tolerance)
    return [fine, *coarse], pose, error


def _following(
    field: Callable[[Grid], np.ndarray], fixed: Grid, probes: Grid, tolerance: float
) -> tuple[Spline, float]:
    """A fading spline through a field that is known only on the fixed grid, and its error at the probes."""
    truth = field(probes)
    spacing = 8 * fixed.spacing.min()
    while True:
        grid = _lattice_over(fixed, spacing)
        spline = Spline.through(field(grid), grid)
        error = float(np.linalg.norm(spline.on(probes) - truth, axis=0).max())
        spacing /= 2
        if error <= tolerance or _lattice_over(fixed, spacing).count > MAX_KNOTS or grid.shape == fixed.shape:
            return spline.faded(), error


def _lattice_over(grid: Grid, spacing: float) -> Grid:
    """A lattice with the grid's corners and steps of at most `spacing`, but no finer than the grid.

    Along an axis where it would save little it takes every voxel, since a dense field is only linear between them.
    """
    voxel_steps = np.array(grid.shape) - 1
    intervals = np.where(spacing < 1.5 * grid.spacing, voxel_steps, np.ceil(grid.extent / spacing))
    stretch = np.maximum(voxel_steps, 1) / np.maximum(intervals, 1)
    return Grid(tuple(int(n) + 1 for n in intervals), grid.origin, grid.steps * stretch)


def _longest_round_trip(there: Chain, back: Chain, fixed: Grid) -> float:
    """The longest round trip of an even sample of the fixed voxels."""
    grid = fixed.crop(*thinning(fixed, 200_000))
    return float(lengths(back.apply(there.on(grid)) - lattice(grid, float)).max())
