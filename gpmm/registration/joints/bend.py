"""The mapping that follows the bones, and what is left to fit once the moving scan is seen through it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.procrustes import apply_pose, fit_pose
from gpmm.geometry.rotations import rotation_to_vector
from gpmm.mapping.chain import Chain
from gpmm.mapping.itk import compose, decompose
from gpmm.mapping.lattices import lattice, moved
from gpmm.mapping.matrices import multiply
from gpmm.models.posterior.laplace import FittedModel
from gpmm.registration.images.channels import ScanPair
from gpmm.registration.images.fitting import ImageSolution
from gpmm.registration.images.uncertainty import Uncertainty
from gpmm.registration.inputs import Side
from gpmm.registration.joints.relaxation import unfolded_on
from gpmm.registration.joints.rigid import data_limits, within
from gpmm.registration.problem import Problem
from gpmm.registration.scan import Source
from gpmm.transforms import Spline, map_points, warp, warp_image, warp_labels


@dataclass(frozen=True, eq=False, repr=False)
class Bend:
    """The mapping `pose(B(x))`, where `B` is rigid on each bone. A registration ends as `pose(B(x + u(x)))`."""

    pose: np.ndarray
    splines: Sequence[Spline]
    """Applied in turn, they are `B`. There are none if all bones move with the pose."""
    bones: Sequence[tuple[str, np.ndarray]]
    """The name of each bone and some of its fixed points."""
    missing: Sequence[str]
    """The large bones of the prior that were not found in the moving scan."""
    voxel: float
    """The resolution at which the bones were matched, in millimetres."""

    @classmethod
    def of(cls, transform: sitk.Transform) -> Bend | None:
        """The bend in a saved whole mapping, which no longer knows its bones; None if it has none."""
        *steps, pose = decompose(transform)
        splines = [step for step in steps if isinstance(step, Spline) and not step.clipped]
        if len(splines) < max(len(steps), 3) or not isinstance(pose, np.ndarray):
            return None
        return cls(pose, splines[1:], bones=(), missing=(), voxel=float(splines[1].knots.spacing.min()))

    def __repr__(self) -> str:
        return f"<Bend of {len(self.bones)} bones>"

    def transform(self, tissue: Spline) -> sitk.Transform:
        """The whole mapping, for the displacement `u` of the soft tissue."""
        return compose([tissue, *self.splines, self.pose])

    def eased(self, tissue: Spline, grid: Grid) -> Bend:
        """This bend, such that the whole mapping shows no fold as a dense field on the fixed grid either."""
        if not self.splines:
            return self
        fine, *wide = self.splines
        return replace(self, splines=[unfolded_on(grid, tissue, fine, wide), *wide])

    def without(self, transform: sitk.Transform) -> sitk.Transform:
        """`pose(x + u(x))` of a whole mapping."""
        return compose([*decompose(transform)[: -1 - len(self.splines)], self.pose])

    def straightened(self, problem: Problem) -> Problem:
        """The problem with a moving side whose bones all lie where the pose alone takes the fixed ones."""
        if not self.splines:
            return problem
        (fixed, moving), sources = problem.scans.sides, problem.scans.sources
        box = problem.scans.box().pad(2)
        # One spline that follows the mapping over the box is far quicker to resample through.
        knots = Grid.around(box.corners(), np.maximum(box.spacing, self.voxel), box.direction)
        places = Chain([*self.splines, self.pose]).on(knots, np.float32)
        knots, grid = moved(knots, self.pose), moved(box, self.pose)
        shifts = (places - lattice(knots, np.float32)).reshape(-1, *knots.shape)
        to_moving = compose([Spline.through(shifts, knots)])
        unseen = knots.image(_unseen(sources[1], places).reshape(knots.shape).view(np.uint8))
        if moving.exclude is not None:
            unseen = sitk.Maximum(unseen, warp_labels(moving.exclude, to_moving, knots))
        side = Side(
            moving.role,
            moving.name,
            warp_image(moving.image, to_moving, grid, outside=sources[1].window.blank),
            landmarks=None,
            mask=None if moving.mask is None else warp_labels(moving.mask, to_moving, grid),
            exclude=unseen if sitk.GetArrayViewFromImage(unseen).any() else None,
            segments=None if moving.segments is None else warp(moving.segments, to_moving, grid),
            surface=None if moving.surface is None else moving.surface.moved(self._back(moving.surface.points)),
        )
        units = replace(problem.settings, fixed_units=sources[0].window.units, moving_units=sources[1].window.units)
        pairs = None if problem.pairs is None else replace(problem.pairs, moving=self._back(problem.pairs.moving))
        return replace(problem, scans=ScanPair(fixed, side, units, sources[0].grid.direction), pairs=pairs)

    def summary(self, transform: sitk.Transform) -> list[dict[str, Any]]:
        """How the whole mapping moves each bone, ready for JSON."""
        motions = [fit_pose(points, map_points(transform, points)) for _, points in self.bones]
        rows = []
        for (name, points), motion in zip(self.bones, motions):
            rotation, centre = np.degrees(rotation_to_vector(motion[:-1, :-1])), points.mean(0)
            against_first = rotation_to_vector(motions[0][:-1, :-1].T @ motion[:-1, :-1])
            rows.append(
                {
                    "name": name,
                    "centre_mm": centre.round(2).tolist(),
                    "shift_mm": (apply_pose(motion, centre) - centre).round(2).tolist(),
                    "rotation_vector_degrees": rotation.round(2).tolist(),
                    "rotation_degrees": round(float(np.linalg.norm(rotation)), 2),
                    "bend_degrees": round(float(np.degrees(np.linalg.norm(against_first))), 2),
                }
            )
        return rows

    def _back(self, points: np.ndarray) -> np.ndarray:
        """Moving points (n, d) on the straightened side."""
        return apply_pose(self.pose, Chain([*self.splines, self.pose]).solve(points.T).T)


class BentUncertainty(Uncertainty):
    """That of a fit to the straightened scan, carried to the real one by the derivatives of the bend."""

    def __init__(self, fit: ImageSolution, bend: Bend) -> None:
        super().__init__(fit)
        self.bend = bend

    @cached_property
    def model(self) -> FittedModel:
        return replace(super().model, bend=tuple(self.bend.splines))

    @cached_property
    def covariances(self) -> np.ndarray:
        d = self.centres.dimension
        places = lattice(self.centres, np.float32, self.fit.model.displacement(self.fit.coefficients, self.centres).T)
        slopes = Chain([*self.bend.splines, self.bend.pose]).linearise(places.astype(np.float32))[1]
        carried = multiply(multiply(slopes, self.model.laplace.covariances.reshape(d, d, -1)), slopes.swapaxes(0, 1))
        return np.ascontiguousarray(carried).reshape(d, d, *self.centres.shape)


def kept_pairs(given: LandmarkPairs | None, straightened: LandmarkPairs | None) -> LandmarkPairs | None:
    """Those of the given landmarks that a fit to the straightened scan has kept."""
    if given is None or straightened is None:
        return None
    return given.selected(np.flatnonzero((given.fixed[:, None] == straightened.fixed).all(2).any(1)))


def _unseen(source: Source, points: np.ndarray) -> np.ndarray:
    """At which points (d, n) a scan holds no data."""
    scan = source.overview
    index = scan.grid.to_index(points.T).T
    unseen = ~within(index, data_limits(scan))
    if scan.valid is not None:
        unseen |= scan.valid.take(np.ravel_multi_index(np.rint(index).astype(np.intp), scan.grid.shape, "clip")) < 0.5
    return unseen
