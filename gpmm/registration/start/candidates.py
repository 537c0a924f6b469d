"""Choosing a pose as a model is chosen: by how much anatomy it explains after a coarse fit, times its prior."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gpmm.geometry.intensities import BODY
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.procrustes import apply_pose, homogeneous
from gpmm.geometry.rotations import nearest_rotation
from gpmm.models.priors.default import typical_size
from gpmm.parallel import parallel_map
from gpmm.registration.alignment import Alignment, align, pose_from_landmarks
from gpmm.registration.alignment.refine import Kind
from gpmm.registration.images.channels import ScanPair
from gpmm.registration.start.coarse_fit import CoarseFit, SharedView

SAME_POSE = 0.12
"""Two poses are one within this share of the anatomy's size."""
MIN_OVERLAP = 0.02
"""The share of the fixed anatomy that a pose must bring into the moving scan."""
PRIORS = {"frame": 1.8, "stored": 1.4, "landmarks": 1.4, "centred": 1.3, "images": 1.0}
"""Factors on the merit, by where a pose comes from. "frame" is the stored pose within one DICOM frame of reference."""
TURN_DEGREES, ROTATION_PRIOR = 30, 0.85
"""The factor for a pose that turns the patient further than this."""
LEEWAY, LANDMARK_PRIOR = 0.2, 0.5
"""The factor for a pose that misses the landmarks by this share of the anatomy's size more than their own does."""
TRUSTED_SCORE = 0.3
"""From this score on, the search's pose is more exact than a known one, or one taken from its coarse fit."""
SETTLED_AGREEMENT = 0.7
"""With this agreement, a pose is compared only with those that correlate at least half as well without a fit."""
PLAIN_SHARE = 0.5
"""Scans are of two modalities if their plain correlation is under this share of that with a contrast curve."""
PLAIN_CT = (0.9, 0.4)
"""A CT and a scan in other units are of one modality only from this share on, and from this plain correlation."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """One pose, and what a coarse fit from it says."""

    multi_start: MultiStart
    pose: np.ndarray
    source: str
    """A key of `PRIORS`."""
    score: float = 0.0
    """That of the search, if it was refined there."""

    @cached_property
    def view(self) -> SharedView:
        return SharedView(self.multi_start.scans, self.pose)

    @cached_property
    def coarse_fit(self) -> CoarseFit:
        return CoarseFit(self.view, self.multi_start.multimodal)

    @cached_property
    def overlap(self) -> float:
        """The share of the fixed anatomy that it brings into the box of the moving one."""
        return float(
            self.multi_start.scans.box(side=1).contains(apply_pose(self.pose, self.multi_start.anatomy)).mean()
        )

    @cached_property
    def mapped_anatomy(self) -> np.ndarray:
        """Where its coarse fit takes the points of the anatomy."""
        return self.coarse_fit.mapped(self.multi_start.anatomy)

    @property
    def turned(self) -> bool:
        rotation = nearest_rotation(self.pose[:-1, :-1], reflections=True) @ self.multi_start.stored[:-1, :-1]
        return bool(rotation.trace() < len(rotation) - 2 + 2 * np.cos(np.radians(TURN_DEGREES)))

    @cached_property
    def prior(self) -> float:
        prior = PRIORS[self.source]
        if self.turned and self.source != "landmarks":
            prior *= ROTATION_PRIOR
        if not self.multi_start.landmarks_allow(self.pose):
            prior *= LANDMARK_PRIOR
        return prior

    @property
    def merit(self) -> float:
        return self.evidence * self.prior

    @property
    def evidence(self) -> float:
        """Each patch tells `-log(1 - r^2)`, as a regression does. Few patches agree by chance, so `r` is cut by its
        standard error; and neighbouring patches tell much the same, so the overlap counts by its root."""
        agreement = np.clip(self.coarse_fit.agreement - 1 / np.sqrt(self.coarse_fit.support + 1), 0.01, 0.95)
        return float(-np.log(1 - agreement**2) * np.sqrt(self.overlap))


class MultiStart:
    """The poses that are known or were found for two scans, of which the fixed one is the smaller."""

    def __init__(self, scans: ScanPair, kind: Kind, pairs: LandmarkPairs | None, mirror: bool) -> None:
        self.scans, self.pairs, self.mirror = scans, pairs, mirror
        overview = scans.wide_overviews[0]
        d, self.size = overview.grid.dimension, typical_size(overview.grid)
        thinned = overview.crop(tuple(slice(n // 32, None, max(n // 16, 1)) for n in overview.grid.shape))
        body = thinned.values > min(BODY, 0.5 * thinned.values.max())
        self.anatomy = thinned.grid.points()[body.ravel() if body.any() else slice(None)]
        self.stored = np.diag([-1.0 if mirror else 1.0] + [1.0] * d)
        self.search = partial(align, *scans.overviews, kind, mirror=mirror)
        self.landmark_pose = None if pairs is None else pose_from_landmarks(pairs, mirror)
        self.multimodal = scans.similarity == "multimodal"
        self.candidates: list[Candidate] = []

    def run(self) -> Alignment:
        """Gather the candidates and sort them, the best first. Returns what the search of intensities found."""
        alignment = self.search(multimodal=self.multimodal)
        self._add_searched(alignment, 3)
        self._add(self.stored, "frame" if self.scans.share_frame else "stored")
        self._add(self._shifted(self.stored, self.scans.box().centre, self.scans.box(side=1).centre), "centred")
        if self.pairs is not None:
            self._add_landmarks(self.pairs, alignment.pose)
        if not self.candidates:
            self.candidates = [Candidate(self, alignment.pose, "images")]
        self.choose_similarity()
        leader = self.candidates[0]
        if leader.coarse_fit.agreement >= SETTLED_AGREEMENT and leader.prior >= ROTATION_PRIOR:
            floor = 0.5 * self._correlation(leader)
            self.candidates[1:] = [other for other in self.candidates[1:] if self._correlation(other) > floor]
        elif self.scans.ct_count < 2 and self.scans.similarity == "auto":
            self._add_searched(self.search(multimodal=True), 2)
            self.choose_similarity()
        merits = parallel_map(lambda candidate: candidate.merit, self.candidates)
        self.candidates = [self.candidates[k] for k in np.argsort(np.negative(merits), kind="stable")]
        # Poses that end in one place share their prior, so the one that leads there best takes the winner's source.
        winner = self.candidates[0]
        best = max(
            (other for other in self.candidates if self.are_near(other.mapped_anatomy, winner.mapped_anatomy)),
            key=lambda other: other.evidence,
        )
        if best.evidence > 1.1 * winner.evidence:
            self.candidates.remove(best)
            self.candidates[0] = Candidate(self, best.pose, winner.source, best.score)
        return alignment

    def choose_similarity(self) -> None:
        """Judge by the candidate under which one scan best predicts the other."""
        if self.scans.similarity != "auto" or self.scans.ct_count == 2:
            return
        predictions = parallel_map(
            lambda other: other.view.curve.correlation * np.sqrt(other.overlap) * other.prior, self.candidates
        )
        curve = self.candidates[int(np.argmax(predictions))].view.curve
        share, floor = PLAIN_CT if self.scans.ct_count else (PLAIN_SHARE, 0)
        multimodal = curve.plain_correlation < max(share * curve.correlation, floor)
        if multimodal != self.multimodal:
            self.multimodal = multimodal
            self.candidates = [Candidate(self, other.pose, other.source, other.score) for other in self.candidates]

    def distance(self, first: np.ndarray, second: np.ndarray) -> float:
        """Between two sets of places for the anatomy's points, in millimetres."""
        return float(np.linalg.norm(first - second, axis=1).mean())

    def are_near(self, first: np.ndarray, second: np.ndarray) -> bool:
        return self.distance(first, second) < SAME_POSE * self.size

    def landmarks_allow(self, pose: np.ndarray) -> bool:
        if self.pairs is None:
            return True
        least_miss = 0 if self.landmark_pose is None else self._landmark_miss(self.landmark_pose)
        return self._landmark_miss(pose) <= least_miss + LEEWAY * self.size

    def _landmark_miss(self, pose: np.ndarray) -> float:
        assert self.pairs is not None
        return float(np.median(np.linalg.norm(apply_pose(pose, self.pairs.fixed) - self.pairs.moving, axis=1)))

    def _correlation(self, candidate: Candidate) -> float:
        curve = candidate.view.curve
        return curve.correlation if self.multimodal else curve.plain_correlation

    def _add_searched(self, best: Alignment, count: int) -> None:
        for alignment in (best, *best.runners_up)[:count]:
            self._add(alignment.pose, "images", alignment.score)

    def _add_landmarks(self, pairs: LandmarkPairs, searched: np.ndarray) -> None:
        """Their own pose or, if they are too few to fix one, their shift in the stored and the found orientation."""
        if self.landmark_pose is not None:
            self._add(self.landmark_pose, "landmarks")
            return
        middles = np.median(pairs.fixed, axis=0), np.median(pairs.moving, axis=0)
        for orientation in (self.stored, searched):
            self._add(self._shifted(orientation, *middles), "landmarks")

    def _add(self, pose: np.ndarray, source: str, score: float = 0.0) -> None:
        """A pose near an earlier one joins it. The better refined of the two stays, with the higher prior."""
        candidate = Candidate(self, pose, source, score)
        if candidate.overlap < MIN_OVERLAP:
            return
        for k, earlier in enumerate(self.candidates):
            if self.are_near(*(apply_pose(other.pose, self.anatomy) for other in (candidate, earlier))):
                source = max(earlier.source, source, key=PRIORS.__getitem__)
                # A search that scores low has wandered, and a known pose is then the better start.
                kept = candidate if 0 < earlier.score < TRUSTED_SCORE and not score else earlier
                self.candidates[k] = Candidate(self, kept.pose, source, kept.score)
                return
        self.candidates.append(candidate)

    @staticmethod
    def _shifted(pose: np.ndarray, point: np.ndarray, target: np.ndarray) -> np.ndarray:
        return homogeneous(pose[:-1, :-1], target - pose[:-1, :-1] @ point)
