"""A registration's resolved inputs, and its two steps: the alignment, and the deformable fit that starts from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs, pair
from gpmm.geometry.procrustes import apply_pose
from gpmm.kernels import Kernel, Rigid
from gpmm.models.default_prior import PATCH, typical_size
from gpmm.models.model import Model
from gpmm.models.observations import default_sd, joined, observed
from gpmm.progress import Progress
from gpmm.registration import checks
from gpmm.registration.channels import Scans
from gpmm.registration.export import to_spline
from gpmm.registration.fitting import Fit, fit, pyramid
from gpmm.registration.prior import built, fitted_box
from gpmm.registration.start import Start, find_start, given_pose, likeness, local_pose
from gpmm.transforms import map_points, to_itk

SMALL = 0.5
"""A region under this share of the anatomy's size is fitted at a finer scale than the whole."""
ALIKE = 0.7
"""Below this score of the pose, soft tissue differs enough to mislead the bones, so they are also matched alone."""
LEAST_VOXELS = 16
"""A region of fewer voxels across is fitted together with its surroundings, since it fills too few patches."""


@dataclass(frozen=True, eq=False)
class Task:
    scans: Scans
    prior: Model | Kernel | None
    pairs: LandmarkPairs | None
    """The model's landmarks and those given with the images, each with its covariance."""
    box: Grid
    """The voxels of the fixed image that are matched."""

    @classmethod
    def of(cls, scans: Scans, prior: Model | Kernel | None, sd: Any, covariance: Any) -> Task:
        (fixed, moving), box = scans.sides, fitted_box(prior, scans)
        own = prior.pairs if isinstance(prior, Model) else None
        if fixed.landmarks is None or moving.landmarks is None:
            if sd is not None or covariance is not None:
                raise InputError("A landmark uncertainty was given without landmarks. Add them, or leave it out.")
            return cls(scans, prior, own, box)
        given = pair(fixed.landmarks, moving.landmarks)
        if sd is None and covariance is None and given.covariances is None:
            sd = default_sd(scans.box(None))
        given = observed(given, None, sd, covariance, fixed.grid)
        return cls(scans, prior, given if own is None else joined(own, given), box)

    @property
    def domain(self) -> Grid:
        """The box, grown by whole voxels to hold the landmarks that lie on or near the image."""
        if self.pairs is None:
            return self.box
        box, image, points = self.box, self.scans.sides[0].grid, self.pairs.fixed
        index = box.to_index(np.vstack([box.corners(), points[image.contains(points, margin=min(image.shape) / 4)]]))
        low, high = np.floor(index.min(0) + 1e-3), np.ceil(index.max(0) - 1e-3)
        return Grid(tuple(int(n) for n in high - low + 1), box.to_world(low), box.steps)

    def align(self, alignment: Any, mirror: bool, final: bool) -> Start:
        """The pose, as given or as found. A `final` one is the result itself, and is found more precisely."""
        pose = given_pose(alignment, self.box.dimension)
        if pose is None and alignment == "auto" and isinstance(self.prior, Model):
            pose = self.prior.pose
        if pose is not None:
            if mirror and np.linalg.det(pose) > 0:
                raise InputError("Mirroring is part of the alignment. Leave that on, or give a mirroring pose.")
            return Start(pose, "given")
        if alignment == "auto":  # An affine pose would stretch what the prior says is rigid.
            kernel = self.prior.kernel if isinstance(self.prior, Model) else self.prior
            alignment = "rigid" if kernel and any(isinstance(term, Rigid) for term in kernel.terms()) else "affine"
        start = find_start(self.scans, alignment, self.pairs, mirror, precise=final)
        box = self.narrowed(start.pose).box
        if final or self.pairs is not None or typical_size(box) >= SMALL * typical_size(self.scans.box(None)):
            return start
        points = box.crop(*(slice(None, None, max(n // 6, 1)) for n in box.shape)).points()
        return replace(start, pose=local_pose(self.scans, start.pose, points))

    def narrowed(self, pose: np.ndarray) -> Task:
        """With only the part of the box that can reach a small moving mask."""
        mask = self.scans.sides[1].mask_box
        if mask is None:
            return self
        index = self.box.to_index(apply_pose(np.linalg.inv(pose), mask.corners()))
        low, high = index.min(0), index.max(0)
        margin = np.maximum(0.1 * (high - low), (LEAST_VOXELS - (high - low)) / 2)
        box = self.box.crop(*(slice(*ends) for ends in np.maximum([low - margin, high + margin + 2], 0).astype(int).T))
        return (
            replace(self, box=box)
            if min(box.shape) > 1 and typical_size(box) < SMALL * typical_size(self.box)
            else self
        )

    def deform(
        self, start: Start, detail: float, grow: int, progress: Progress
    ) -> tuple[Fit, sitk.Transform, list[str]]:
        """The fit, the whole mapping, and any doubts about them. Raises if the fit has clearly failed."""
        pairs, domain = self.pairs, self.domain
        model = built(self.prior, self.scans.sides[0].image, self.box, domain, detail).prior.with_pose(start.pose)
        if pairs is not None:
            checks.check_order(pairs, start.pose)
            model = model.posterior(pairs)
        if grow < 0 or (grow and not model.can_grow):
            raise InputError('Only a Newton basis can grow, by a positive count. Build it with method="newton".')
        checks.check_overlap(self.scans, start.pose)
        channels = self.scans.channels(self.box, start.pose, detail / PATCH)
        if self.scans.show_bone and likeness(start, self.scans) < ALIKE:
            channels = self.scans.with_bones(channels)
        found = fit(model, channels, self.box, pyramid(self.box, detail), grow, progress)
        doubts = checks.judged(found, start, self.scans)
        transform = to_itk(start.pose, to_spline(found.model, found.coefficients, domain, detail))
        if pairs is not None:
            doubts += checks.missed_landmarks(pairs, start.pose, map_points(transform, pairs.fixed))
        return found, transform, doubts
