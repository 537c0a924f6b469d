"""The flow of the bones as B-splines, which every program can read, differentiate and invert.

A few wide steps carry the limbs. They fade far outside the scans, and are easy to invert one by one. Before them, one
fine spline adds what they are too smooth for: the slide between the surfaces of a joint.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.kernels.regions import fade
from gpmm.mapping.chain import Chain
from gpmm.mapping.lattices import lattice
from gpmm.mapping.matrices import lengths
from gpmm.mapping.spline import Spline
from gpmm.registration.folds import unfolded
from gpmm.registration.joints.flow import STEPS_TOGETHER, Flow, RigidBody
from gpmm.registration.joints.relaxation import relaxed

WIDE_KNOTS, FINE_KNOTS = 40_000, 1_500_000
"""The most knots over the anatomy's sweep in a wide step, and over the bones in the fine spline."""
SLIDE_VOXELS = 1.5
"""The width over which bones that touch slide past each other."""
EXACT = 0.01
"""In voxels: what the fine spline may leave out."""


def blended(bodies: Sequence[RigidBody], anatomy: Grid, voxel: float) -> list[Spline]:
    """The splines that, applied in turn, move the bodies (the largest first) and the anatomy round them."""
    flow = Flow.of(bodies, SLIDE_VOXELS * voxel)
    points = anatomy.crop(*(slice(None, None, max(n // 8, 1)) for n in anatomy.shape)).points()
    tissue, wide = np.vstack([points, anatomy.corners()]).T, []
    for first in flow.steps[::STEPS_TOGETHER]:
        wide.append(_wide_step(flow, range(first, first + STEPS_TOGETHER), tissue.T, anatomy.direction, voxel))
        tissue = Chain(wide[-1:]).apply(tissue)
    fine = _slide(flow, wide, anatomy.direction, voxel)
    return [unfolded(relaxed(fine, Chain(wide), flow)).trimmed(), *wide]


def _wide_step(flow: Flow, steps: range, tissue: np.ndarray, direction: np.ndarray, voxel: float) -> Spline:
    """Some steps of the flow over the box round the tissue, fading beyond. Samples as coefficients do not overshoot."""
    extent = Grid.around(tissue, voxel, direction).extent + voxel
    spacing = max((extent.prod() / WIDE_KNOTS) ** (1 / len(extent)), 4 * voxel)
    knots = Grid.around(tissue, spacing, direction).pad(2)
    points = lattice(knots, np.float32)
    shifts = replace(flow, width=spacing).moved(points, steps) - points
    return unfolded(Spline(knots, shifts.reshape(-1, *knots.shape).astype(float)).faded())


def _slide(flow: Flow, wide: Sequence[Spline], direction: np.ndarray, voxel: float) -> Spline:
    """The spline after which the wide steps end where the flow does, near the bones.

    It is solved on every fourth knot, and then on finer ones only where the coarser ones do not predict it.
    """
    fade_width = 2.5 * wide[0].knots.spacing.max()
    corners = np.vstack([body.box.corners() for body in flow.bodies])
    extent = Grid.around(corners, voxel, direction).extent + 3 * fade_width
    spacing = max(voxel, (extent.prod() / FINE_KNOTS) ** (1 / len(extent)))
    grid = Grid.around(corners, 4 * spacing, direction).pad(int(np.ceil(1.5 * fade_width / (4 * spacing))))
    chain = Chain(wide)

    def solved(points: np.ndarray, guess: np.ndarray) -> np.ndarray:
        share = fade(flow.distance(points) / fade_width - 0.4)
        near, shifts = np.flatnonzero(share), np.zeros_like(points)
        start = points[:, near]
        sources = chain.refine(flow.moved(start, flow.steps), start + guess[:, near], EXACT * voxel / 2)
        shifts[:, near] = share[near] * (sources - start)
        return shifts

    points = lattice(grid, np.float32)
    shifts = solved(points, np.zeros_like(points)).reshape(-1, *grid.shape)
    doubted = np.abs(shifts).max(0) > EXACT * voxel
    for _ in range(2):
        coarse = Spline.through(shifts, grid)
        grid = Grid(tuple(2 * n - 1 for n in grid.shape), grid.origin, grid.steps / 2)
        shifts = coarse.on(grid, np.float32)
        chosen = _doubled(doubted)
        guess = shifts[:, chosen]
        shifts[:, chosen] = solved(grid.to_world(np.argwhere(chosen)).T.astype(np.float32), guess)
        doubted = np.zeros(grid.shape, bool)
        doubted[chosen] = lengths(shifts[:, chosen] - guess) > 10 * EXACT * voxel
    shifts[:, np.abs(shifts).max(0) < EXACT * voxel / 10] = 0
    return Spline(grid, shifts.astype(float))


def _doubled(chosen: np.ndarray) -> np.ndarray:
    """On the lattice with half the spacing, the points that are chosen or lie beside one that is."""
    for axis in range(chosen.ndim):
        along = np.moveaxis(chosen, axis, 0)
        finer = np.repeat(along, 2, axis=0)[:-1]
        finer[1::2] |= along[1:]
        chosen = np.moveaxis(finer, 0, axis)
    return chosen
