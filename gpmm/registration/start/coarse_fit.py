"""A quick, coarse fit in one pose. It tells what the scans are to each other before the real fit is set up."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.procrustes import apply_pose, fit_pose
from gpmm.geometry.sampling import interpolate
from gpmm.models.build import build
from gpmm.models.priors.default import PATCH, default_detail, default_prior
from gpmm.registration.images.channels import ScanPair, overlapping
from gpmm.registration.images.contrast import ContrastCurve
from gpmm.registration.images.fitting import span
from gpmm.registration.images.one_way import ImageData, OneWayFit
from gpmm.registration.images.patches import Channel
from gpmm.registration.images.similarity import Correlation

ACROSS = (26, 40, 60)
"""The samples across each level."""
STEPS = 6
MIN_SUPPORT = 20


class SharedView:
    """What two scans share in a pose: a box of the fixed anatomy, and both scans without their small masks."""

    def __init__(self, scans: ScanPair, pose: np.ndarray) -> None:
        self.scans, self.pose = scans, pose
        self.box = overlapping(scans.box(), scans.box(side=1), np.linalg.inv(pose))
        self.channel = Channel(*scans.wide_overviews, Correlation)

    def voxel(self, across: float) -> float:
        """The spacing of so many samples across the box, or the finest that its voxels allow."""
        return max(span(self.box) / across, default_detail(self.box) / PATCH)

    @cached_property
    def curve(self) -> ContrastCurve:
        """With the correlation of the scans as they lie."""
        return ContrastCurve.fitted(
            self.channel, self.box, self.voxel(ACROSS[1]), lambda grid: apply_pose(self.pose, grid.points())
        )


class CoarseFit:
    """The default prior, fitted by correlation on a few coarse levels of a view."""

    def __init__(self, view: SharedView, multimodal: bool, pairs: LandmarkPairs | None = None) -> None:
        self.view, self.multimodal, finest = view, multimodal, view.voxel(ACROSS[-1])
        domain = view.box if pairs is None else view.box.holding(pairs.fixed)
        model = build(default_prior(domain, PATCH * finest), domain).with_pose(view.pose)
        if pairs is not None:
            model = model.posterior(pairs)
        self.fit = OneWayFit(model, ImageData([view.channel], multimodal), view.box, learns_amplitudes=False)
        self.fit.threads = 1
        agreements = []
        for across in ACROSS:
            level = self.fit.prepared(finest * ACROSS[-1] / across, complete=across == ACROSS[-1])
            self.fit.descend(level, STEPS, final=False)
            self.level, self.matches = level, level.matches()
            if self.matches.valid_fraction.sum() >= MIN_SUPPORT or across == ACROSS[-1]:
                agreements.append(self.matches.mean_agreement)
        self.support = float(self.matches.valid_fraction.sum())
        """The number of informative patches that both scans cover."""
        self.coarse_agreement, self.agreement = agreements[0], agreements[-1]
        """The mean over those patches, on the first level that has enough of them and on the last."""

    @cached_property
    def strain(self) -> float:
        """The median, over the patches, of the largest logarithm of a stretch or a squeeze, with the pose's own."""
        grid, d = self.level.centres, self.level.centres.dimension
        places = self.matches.places[self.matches.valid_fraction > 0.3]
        if min(grid.shape) < 2 or not len(places):
            return 0.0
        field = self.level.displacement(self.fit.active).reshape(d, *grid.shape)
        per_step = np.array(np.gradient(field, axis=tuple(range(1, d + 1)))).reshape(d, d, -1)[..., places].T
        jacobians = self.view.pose[:-1, :-1] @ (np.eye(d) + per_step @ np.linalg.inv(grid.steps))
        return float(np.median(np.abs(np.log(np.linalg.svd(jacobians, compute_uv=False) + 1e-9)).max(1)))

    def mapped(self, points: np.ndarray) -> np.ndarray:
        """Where the coarse fit takes fixed points (n, d). Beyond its box they move as the nearest patch does."""
        grid, field = self.level.centres, self.level.displacement(self.fit.active)
        return apply_pose(self.view.pose, points + np.transpose([_read(part, grid, points) for part in field]))

    def match_at(self, points: np.ndarray) -> np.ndarray:
        """The mean squared agreement of the patches round fixed points (n, d)."""
        return _read(self.level.local_match(1.0)[0], self.level.centres, points)

    def pose(self, kind: str, emphasis: np.ndarray | float = 1.0) -> np.ndarray:
        """The pose of this kind that is closest to the fit where it matches, and at the centres with `emphasis`."""
        grid, matches, pose = self.level.centres, self.matches, self.view.pose
        weights = (
            np.bincount(matches.places, matches.valid_fraction * np.clip(matches.agreement, 0, 1) ** 2, grid.count)
            * emphasis
        )
        if not weights.any():
            return pose
        points = grid.points()
        # A trace of weight everywhere settles what a few good patches leave open.
        return fitted_pose(points, self.mapped(points), kind, weights + 1e-3 * weights.mean(), pose)


def fitted_pose(
    fixed: np.ndarray, moving: np.ndarray, kind: str, weights: np.ndarray | None, like: np.ndarray
) -> np.ndarray:
    """As `fit_pose`, with a reflection if the pose `like` has one."""
    reflection = np.diag([np.sign(np.linalg.det(like))] + [1.0] * fixed.shape[1])
    return fit_pose(apply_pose(reflection, fixed), moving, kind, weights) @ reflection


def _read(values: np.ndarray, grid: Grid, points: np.ndarray) -> np.ndarray:
    return interpolate(np.ascontiguousarray(values).reshape(grid.shape), grid.to_index(points).T)
