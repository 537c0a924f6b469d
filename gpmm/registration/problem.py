"""A registration's resolved inputs, and its two steps: the alignment, and the deformable fit that starts from it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs, pair
from gpmm.kernels import Kernel, Rigid
from gpmm.models.build import build
from gpmm.models.model import Model
from gpmm.models.posterior.observations import default_sd, joined, observed
from gpmm.models.priors.default import PATCH, default_detail, default_prior, typical_size
from gpmm.models.priors.lungs import lung_region
from gpmm.progress import Progress
from gpmm.registration import landmarks
from gpmm.registration.diagnostics import Diagnostic
from gpmm.registration.images.channels import ScanPair, overlapping
from gpmm.registration.images.fitting import ImageSolution, fit, pyramid, span
from gpmm.registration.images.one_way import ImageData, OneWayFit
from gpmm.registration.prior import PriorLike, chosen_detail, fitted_box, given_prior, is_preset
from gpmm.registration.settings import Settings
from gpmm.registration.start.candidates import MIN_OVERLAP
from gpmm.registration.start.choice import Start, find_start, given_pose, local_pose, polished
from gpmm.registration.start.coarse_fit import SharedView

SMALL_REGION = 0.5
"""A region under this share of the anatomy's size gets a pose of its own."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Two scans, and all that is known before they are compared."""

    scans: ScanPair
    prior: Model | Kernel | None
    """None for the default."""
    pairs: LandmarkPairs | None
    """The model's landmarks and those given with the images, each with its covariance."""
    settings: Settings
    adapts: bool
    """Whether the prior is the default or a preset, which the pair may adjust. A user's own is used as given."""

    @classmethod
    def of(
        cls,
        scans: ScanPair,
        model: PriorLike | None,
        settings: Settings,
        sd: ArrayLike | None = None,
        covariance: ArrayLike | None = None,
    ) -> Problem:
        """`sd` or `covariance` is the uncertainty of the sides' landmarks."""
        (fixed, moving), prior = scans.sides, given_prior(model, scans, settings.detail)
        pairs = prior.pairs if isinstance(prior, Model) else None
        if fixed.landmarks is not None and moving.landmarks is not None:
            given = pair(fixed.landmarks, moving.landmarks)
            if sd is None and covariance is None and given.covariances is None:
                sd = default_sd(scans.box())
            given = observed(given, None, sd, covariance, fixed.grid)
            pairs = given if pairs is None else joined(pairs, given)
        elif sd is not None or covariance is not None:
            raise InputError("A landmark uncertainty was given without landmarks. Add them, or leave it out.")
        fitted_box(prior, scans)  # A model of another reference is refused before any work.
        return cls(scans, prior, pairs, settings, adapts=prior is None or is_preset(model))

    def align(self) -> Start:
        """The pose, as given or as found."""
        settings, (fixed, moving) = self.settings, self.scans.sides
        pose = given_pose(settings.alignment, fixed.grid.dimension, fixed.image, moving.image)
        kind = str(settings.alignment) if pose is None else "auto"
        if pose is None and kind == "auto" and isinstance(self.prior, Model):
            pose = self.prior.pose
        if pose is not None and settings.mirror and np.linalg.det(pose) > 0:
            raise InputError("Mirroring is part of the alignment. Leave that on, or give a mirroring pose.")
        kernel = self.prior.kernel if isinstance(self.prior, Model) else self.prior
        if kind == "auto" and kernel is not None and any(isinstance(term, Rigid) for term in kernel.terms()):
            kind = "rigid"  # An affine pose would stretch what the prior says is rigid.
        start = find_start(self.scans, pose, kind, settings.subjects, self.pairs, settings.mirror)
        if pose is not None:
            return start
        if not settings.deformable:
            return replace(start, pose=polished(self.scans, start))
        box, _ = self.boxes(start.pose)
        is_masked = any(side.mask is not None for side in self.scans.sides)
        is_small = typical_size(box) < SMALL_REGION * typical_size(self.scans.box())
        if is_masked and is_small and self.pairs is None:
            points = box.crop(*(slice(None, None, max(n // 6, 1)) for n in box.shape)).points()
            return replace(start, pose=local_pose(self.scans, start, points))
        return start

    def boxes(self, pose: np.ndarray) -> tuple[Grid, Grid]:
        """The voxels of each side that are matched: its anatomy within its mask, as far as the other's reaches."""
        fixed, moving = fitted_box(self.prior, self.scans), self.scans.masked_box(1)
        return overlapping(fixed, moving, np.linalg.inv(pose)), overlapping(moving, fixed, pose)

    def resolved(self, start: Start) -> Problem:
        """With every choice made that the settings left open."""
        settings, (fixed, moving) = self.settings, self.boxes(start.pose)
        has_rigid_bones = self.adapts and start.subjects == "same" and self.scans.shows_skeleton
        automatic = {
            "subjects": start.subjects,
            "similarity": "multimodal" if start.multimodal else "correlation",
            "amplitudes": "learned" if self.adapts else "given",
            "bones": "rigid" if has_rigid_bones else "free",
            "directions": "both" if self.adapts else "forward",
            "fixed_units": self.scans.sources[0].window.units,
            "moving_units": self.scans.sources[1].window.units,
        }
        for name, value in automatic.items():
            if getattr(settings, name) == "auto":
                settings = replace(settings, **{name: value})  # type: ignore[arg-type]
        if start.origin not in ("given", "previous"):
            settings = replace(settings, alignment=start.kind)
        if settings.detail is None and settings.directions == "both":
            detail = float(np.sqrt(default_detail(fixed) * default_detail(moving)))
        else:
            detail = chosen_detail(settings.detail, fixed)
        return replace(self, settings=replace(settings, detail=detail))

    @property
    def detail(self) -> float:
        """Of a resolved problem, in millimetres."""
        assert self.settings.detail is not None
        return self.settings.detail

    def screened(self, start: Start) -> tuple[Problem, tuple[Diagnostic, ...]]:
        """Without the landmarks that the images contradict, and the finding about those."""
        if self.pairs is None:
            return self, ()
        landmarks.check_order(self.pairs, start.pose)
        pairs, diagnostics = landmarks.screened(self.pairs, SharedView(self.scans, start.pose), start.multimodal)
        return replace(self, pairs=pairs), diagnostics

    def deform(self, start: Start, may_free_bones: bool, progress: Progress) -> ImageSolution:
        """The deformable fit of a resolved problem. With `may_free_bones`, the images can overrule rigid bones."""
        settings, pose = self.settings, start.pose
        fixed_box, moving_box = self.boxes(pose)
        model = self.model(0, fixed_box, self.prior, pose, self.pairs)
        if settings.grow < 0 or (settings.grow and not model.can_grow):
            raise InputError('Only a Newton basis can grow, by a positive count. Build it with method="newton".')
        size = span(fixed_box)
        if settings.directions == "both":
            size = float(np.sqrt(size * span(moving_box)))
        data = replace(self.image_data(fixed_box, pose, size, start.similar), may_free_bones=may_free_bones)
        learns = settings.amplitudes == "learned"
        forward, backward = OneWayFit(model, data, fixed_box, learns), None
        if settings.directions == "both":
            pairs = None if self.pairs is None else self.pairs.exchanged(pose)
            model = self.model(1, moving_box, None, np.linalg.inv(pose), pairs)
            backward = OneWayFit(model, data.exchanged(), moving_box, learns)
        rest = None
        if settings.subjects == "same" and not start.multimodal:
            rest = np.eye(len(pose)) if start.origin == "stored" and not settings.mirror else pose
        return fit(forward, backward, pyramid(size, self.detail, start.similar), rest, settings.grow, progress)

    def image_data(self, box: Grid, pose: np.ndarray, size: float, similar: bool) -> ImageData:
        """What there is to match round a box of the fixed image, for a pyramid over `size` millimetres."""
        regions = self.scans.regions(box, pose, self.detail / PATCH)
        return self.scans.image_data(regions, pose, size, self.settings, similar)

    def model(
        self, side: int, box: Grid, prior: Model | Kernel | None, pose: np.ndarray, pairs: LandmarkPairs | None
    ) -> Model:
        """The prior over a box of one side, grown to hold the landmarks that lie on or near its image."""
        source, domain = self.scans.sources[side], box
        if pairs is not None:
            domain = box.holding(pairs.fixed[source.grid.contains(pairs.fixed, margin=min(source.grid.shape) / 4)])
        if prior is None:
            lungs = None
            if self.settings.lungs != "attached":
                lungs = lung_region(source.image, box, self.detail, source.window.units)
            prior = default_prior(domain, self.detail, lungs)
        model = (prior if isinstance(prior, Model) else build(prior, domain)).prior.with_pose(pose)
        return model if pairs is None else model.posterior(pairs)

    def check_overlap(self, solution: ImageSolution) -> tuple[Diagnostic, ...]:
        """Refuse masks that leave nothing to match, and say if the images do not overlap."""
        (fixed, moving), valid_fraction = self.scans.sides, solution.matches.valid_fraction
        if not len(valid_fraction):
            where, hint = ("within its mask", "Enlarge it") if fixed.masked else ("anywhere", "Try another detail")
            raise InputError(f"{fixed.name} has no contrast {where}, so there is nothing to match. {hint}.")
        if solution.overlap >= MIN_OVERLAP:
            return ()
        if not (fixed.masked or moving.masked):
            return (Diagnostic("no-overlap"),)
        if valid_fraction.max() >= 0.25:  # A thin moving mask rightly leaves few patches.
            return ()
        if fixed.masked and moving.masked:
            raise InputError("The masks do not overlap once the images are aligned. Mask the same anatomy in both.")
        raise InputError("The mask holds too little of what both images show. Enlarge it, or check the alignment.")
