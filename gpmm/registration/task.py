"""A registration's resolved inputs, and its two steps: the alignment, and the deformable fit that starts from it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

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
from gpmm.registration.images.channels import Scans, overlapping
from gpmm.registration.images.direction import Direction
from gpmm.registration.images.fitting import COARSEST, COARSEST_ALIKE, Fit, fit, pyramid, span
from gpmm.registration.prior import chosen_detail, fitted_box
from gpmm.registration.settings import Settings
from gpmm.registration.start.choice import Start, find_start, given_pose, local_pose, polished
from gpmm.registration.start.survey import View

SMALL = 0.5
"""A region under this share of the anatomy's size gets a pose of its own."""
MIN_OVERLAP = 0.02


@dataclass(frozen=True, eq=False)
class Task:
    scans: Scans
    prior: Model | Kernel | None
    pairs: LandmarkPairs | None
    """The model's landmarks and those given with the images, each with its covariance."""
    settings: Settings

    @classmethod
    def of(cls, scans: Scans, prior: Model | Kernel | None, settings: Settings, sd: Any, covariance: Any) -> Task:
        fixed, moving = scans.sides
        of_model = prior.pairs if isinstance(prior, Model) else None
        if fixed.landmarks is None or moving.landmarks is None:
            if sd is not None or covariance is not None:
                raise InputError("A landmark uncertainty was given without landmarks. Add them, or leave it out.")
            return cls(scans, prior, of_model, settings)
        given = pair(fixed.landmarks, moving.landmarks)
        if sd is None and covariance is None and given.covariances is None:
            sd = default_sd(scans.box())
        given = observed(given, None, sd, covariance, fixed.grid)
        return cls(scans, prior, given if of_model is None else joined(of_model, given), settings)

    def align(self) -> Start:
        """The pose, as given or as found."""
        settings, whole = self.settings, fitted_box(self.prior, self.scans)
        pose = given_pose(settings.alignment, whole.dimension)
        kind = str(settings.alignment) if pose is None else "auto"
        if pose is None and kind == "auto" and isinstance(self.prior, Model):
            pose = self.prior.pose
        if pose is not None and settings.mirror and np.linalg.det(pose) > 0:
            raise InputError("Mirroring is part of the alignment. Leave that on, or give a mirroring pose.")
        kernel = self.prior.kernel if isinstance(self.prior, Model) else self.prior
        if kind == "auto" and kernel and any(isinstance(term, Rigid) for term in kernel.terms()):
            kind = "rigid"  # An affine pose would stretch what the prior says is rigid.
        start = find_start(self.scans, pose, kind, settings.subjects, self.pairs, settings.mirror)
        if pose is not None:
            return start
        if not settings.deformable:
            return replace(start, pose=polished(self.scans, start))
        box = self.boxes(start.pose)[0]
        masked = any(side.mask is not None for side in self.scans.sides)
        if not masked or self.pairs is not None or typical_size(box) >= SMALL * typical_size(self.scans.box()):
            return start
        points = box.crop(*(slice(None, None, max(n // 6, 1)) for n in box.shape)).points()
        return replace(start, pose=local_pose(self.scans, start, points))

    def boxes(self, pose: np.ndarray) -> tuple[Grid, Grid]:
        """The voxels of each side that are matched: its anatomy within its mask, as far as the other's reaches."""
        fixed, moving = fitted_box(self.prior, self.scans), self.scans.masked_box(1)
        return overlapping(fixed, moving, np.linalg.inv(pose)), overlapping(moving, fixed, pose)

    def resolved(self, start: Start) -> Task:
        """With every choice made that the settings left open."""
        settings, is_default = self.settings, self.prior is None
        fixed, moving = self.boxes(start.pose)
        both = settings.directions == "both" or (settings.directions == "auto" and is_default)
        detail = settings.detail
        if detail is None:
            detail = float(np.sqrt(default_detail(fixed) * default_detail(moving))) if both else default_detail(fixed)
        rigid_bones = is_default and start.subjects == "same" and self.scans.shows_skeleton
        automatic = {
            "subjects": start.subjects,
            "similarity": "multimodal" if start.multimodal else "correlation",
            "amplitudes": "learned" if is_default else "given",
            "bones": "rigid" if rigid_bones else "free",
            "directions": "both" if both else "forward",
            "fixed_units": self.scans.sources[0].window.units,
            "moving_units": self.scans.sources[1].window.units,
        }
        chosen: Any = {name: value for name, value in automatic.items() if getattr(settings, name) == "auto"}
        if start.origin != "given":
            chosen["alignment"] = start.kind
        if settings.detail is not None:
            detail = chosen_detail(detail, fixed)
        return replace(self, settings=replace(settings, detail=detail, **chosen))

    def screened(self, start: Start) -> tuple[Task, tuple[Diagnostic, ...]]:
        """Without the landmarks that the images contradict, and the finding about those."""
        if self.pairs is None:
            return self, ()
        landmarks.check_order(self.pairs, start.pose)
        pairs, diagnostics = landmarks.screened(self.pairs, View(self.scans, start.pose), start.multimodal)
        return replace(self, pairs=pairs), diagnostics

    def deform(self, start: Start, may_free_bones: bool, progress: Progress) -> Fit:
        """The deformable fit under resolved settings. With `may_free_bones`, the images can overrule rigid bones."""
        settings, scans, pose = self.settings, self.scans, start.pose
        assert settings.detail is not None
        boxes = self.boxes(pose)
        model = self._model(0, boxes[0], self.prior, pose, self.pairs)
        if settings.grow < 0 or (settings.grow and not model.can_grow):
            raise InputError('Only a Newton basis can grow, by a positive count. Build it with method="newton".')
        size = float(np.sqrt(span(boxes[0]) * span(boxes[1]))) if settings.directions == "both" else span(boxes[0])
        evidence = scans.evidence(scans.regions(boxes[0], pose, settings.detail / PATCH), size, settings, start.alike)
        evidence = replace(evidence, may_free_bones=may_free_bones)
        learns = settings.amplitudes == "learned"
        forward, backward = Direction(model, evidence, boxes[0], learns), None
        if settings.directions == "both":
            model = self._model(1, boxes[1], None, np.linalg.inv(pose), self.pairs and self.pairs.exchanged(pose))
            backward = Direction(model, evidence.exchanged(), boxes[1], learns)
        schedule = pyramid(size, settings.detail, COARSEST_ALIKE if start.alike else COARSEST)
        rest = None
        if settings.subjects == "same" and not start.multimodal:
            rest = np.eye(len(pose)) if start.origin == "stored" and not settings.mirror else pose
        return fit(forward, backward, schedule, size, rest, settings.grow, progress)

    def check(self, result: Fit) -> tuple[Diagnostic, ...]:
        """Refuse masks that leave nothing to match, and say if the images do not overlap."""
        (fixed, moving), known = self.scans.sides, result.comparison.known
        if not len(known):
            where, hint = ("within its mask", "Enlarge it") if fixed.masked else ("anywhere", "Try another detail")
            raise InputError(f"{fixed.name} has no contrast {where}, so there is nothing to match. {hint}.")
        if result.overlap >= MIN_OVERLAP:
            return ()
        if not (fixed.masked or moving.masked):
            return (Diagnostic("no-overlap"),)
        if known.max() >= 0.25:  # A thin moving mask rightly leaves few patches.
            return ()
        if fixed.masked and moving.masked:
            raise InputError("The masks do not overlap once the images are aligned. Mask the same anatomy in both.")
        raise InputError("The mask holds too little of what both images show. Enlarge it, or check the alignment.")

    def _model(
        self, side: int, box: Grid, prior: Model | Kernel | None, pose: np.ndarray, pairs: LandmarkPairs | None
    ) -> Model:
        """The prior over a box of one side, grown to hold the landmarks that lie on or near its image."""
        source, domain, detail = self.scans.sources[side], box, self.settings.detail
        assert detail is not None
        if pairs is not None:
            domain = box.holding(pairs.fixed[source.grid.contains(pairs.fixed, margin=min(source.grid.shape) / 4)])
        if prior is None:
            slides = self.settings.lungs != "attached"
            lungs = lung_region(source.image, box, detail, source.window.units) if slides else None
            prior = default_prior(domain, detail, lungs)
        model = (prior if isinstance(prior, Model) else build(prior, domain)).prior.with_pose(pose)
        return model if pairs is None else model.posterior(pairs)
