"""Choosing a pose as a model is chosen: by how much anatomy it explains after a survey, times its prior."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gpmm.geometry.intensities import BODY
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.procrustes import apply_pose
from gpmm.models.priors.default import typical_size
from gpmm.parallel import parallel_map
from gpmm.registration.alignment import Alignment, align, pose_from_landmarks
from gpmm.registration.alignment.poses import homogeneous, orthogonal
from gpmm.registration.alignment.refine import Kind
from gpmm.registration.images.channels import Scans
from gpmm.registration.start.survey import Survey, View

NEAR = 0.12
"""Two poses are one within this share of the anatomy's size."""
MIN_OVERLAP = 0.02
"""The share of the fixed anatomy that a pose must bring into the moving scan."""
PRIORS = {"frame": 1.8, "stored": 1.4, "landmarks": 1.4, "centred": 1.3, "images": 1.0}
"""Factors on the merit, by where a pose comes from. "frame" is the stored pose within one DICOM frame of reference."""
TURN_DEGREES, TURNED = 30, 0.85
"""The factor for a pose that turns the patient further than this."""
LEEWAY, AGAINST_LANDMARKS = 0.2, 0.5
"""The factor for a pose that misses the landmarks by this share of the anatomy's size more than their own does."""
TRUSTED_SCORE = 0.3
"""From this score on, the search's pose is more exact than a known one, or one taken from its survey."""
SETTLED = 0.7
"""With this agreement, a pose is compared only with those that correlate at least half as well without a fit."""
PLAIN_SHARE = 0.5
"""Scans are of two modalities if their plain correlation is under this share of that with a contrast curve."""
PLAIN_CT = (0.9, 0.4)
"""A CT and a scan in other units are of one modality only from this share on, and from this plain correlation."""


@dataclass(frozen=True, eq=False)
class Candidate:
    contest: Contest
    pose: np.ndarray
    source: str
    """A key of `PRIORS`."""
    score: float = 0.0
    """That of the search, if it was refined there."""

    @cached_property
    def view(self) -> View:
        return View(self.contest.scans, self.pose)

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.view, self.contest.multimodal)

    @cached_property
    def overlap(self) -> float:
        """The share of the fixed anatomy that it brings into the box of the moving one."""
        return float(self.contest.scans.box(side=1).contains(apply_pose(self.pose, self.contest.anatomy)).mean())

    @cached_property
    def landing(self) -> np.ndarray:
        """Where its survey takes the points of the anatomy."""
        return self.survey.mapped(self.contest.anatomy)

    @property
    def turned(self) -> bool:
        rotation = orthogonal(self.pose[:-1, :-1]) @ self.contest.stored[:-1, :-1]
        return bool(rotation.trace() < len(rotation) - 2 + 2 * np.cos(np.radians(TURN_DEGREES)))

    @cached_property
    def prior(self) -> float:
        prior = PRIORS[self.source] * (TURNED if self.turned and self.source != "landmarks" else 1)
        return prior if self.contest.landmarks_allow(self.pose) else prior * AGAINST_LANDMARKS

    @property
    def merit(self) -> float:
        return self.evidence * self.prior

    @property
    def evidence(self) -> float:
        """Each patch tells `-log(1 - r^2)`, as a regression does. Few patches agree by chance, so `r` is cut by its
        standard error; and neighbouring patches tell much the same, so the overlap counts by its root."""
        agreement = np.clip(self.survey.agreement - 1 / np.sqrt(self.survey.support + 1), 0.01, 0.95)
        return float(-np.log(1 - agreement**2) * np.sqrt(self.overlap))


class Contest:
    """The poses that are known or were found for two scans, of which the fixed one is the smaller."""

    def __init__(self, scans: Scans, kind: Kind, pairs: LandmarkPairs | None, mirror: bool) -> None:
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
        found = self.search(multimodal=self.multimodal)
        self._add_found(found, 3)
        self._add(self.stored, "frame" if self.scans.share_frame else "stored")
        self._add(self._shifted(self.stored, self.scans.box().centre, self.scans.box(side=1).centre), "centred")
        if self.pairs is not None:
            self._add_landmarks(self.pairs, found.pose)
        if not self.candidates:
            self.candidates = [Candidate(self, found.pose, "images")]
        self.choose_similarity()
        leader = self.candidates[0]
        if leader.survey.agreement >= SETTLED and leader.prior >= TURNED:
            floor = 0.5 * self._correlation(leader)
            self.candidates[1:] = [other for other in self.candidates[1:] if self._correlation(other) > floor]
        elif self.scans.ct_count < 2 and self.scans.similarity == "auto":
            self._add_found(self.search(multimodal=True), 2)
            self.choose_similarity()
        merits = parallel_map(lambda candidate: candidate.merit, self.candidates)
        self.candidates = [self.candidates[k] for k in np.argsort(np.negative(merits), kind="stable")]
        # Poses that end in one place share their prior, so the one that leads there best takes the winner's source.
        winner = self.candidates[0]
        best = max((c for c in self.candidates if self.are_near(c.landing, winner.landing)), key=lambda c: c.evidence)
        if best.evidence > 1.1 * winner.evidence:
            self.candidates.remove(best)
            self.candidates[0] = Candidate(self, best.pose, winner.source, best.score)
        return found

    def choose_similarity(self) -> None:
        """Judge by the candidate under which one scan best predicts the other."""
        if self.scans.similarity != "auto" or self.scans.ct_count == 2:
            return
        predictions = parallel_map(lambda c: c.view.curve.correlation * np.sqrt(c.overlap) * c.prior, self.candidates)
        curve = self.candidates[int(np.argmax(predictions))].view.curve
        share, least = PLAIN_CT if self.scans.ct_count else (PLAIN_SHARE, 0)
        multimodal = curve.plain_correlation < max(share * curve.correlation, least)
        if multimodal != self.multimodal:
            self.multimodal = multimodal
            self.candidates = [Candidate(self, c.pose, c.source, c.score) for c in self.candidates]

    def distance(self, first: np.ndarray, second: np.ndarray) -> float:
        """Between two sets of places for the anatomy's points, in millimetres."""
        return float(np.linalg.norm(first - second, axis=1).mean())

    def are_near(self, first: np.ndarray, second: np.ndarray) -> bool:
        return self.distance(first, second) < NEAR * self.size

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

    def _add_found(self, found: Alignment, count: int) -> None:
        for alignment in (found, *found.runners_up)[:count]:
            self._add(alignment.pose, "images", alignment.score)

    def _add_landmarks(self, pairs: LandmarkPairs, found: np.ndarray) -> None:
        """Their own pose or, if they are too few to fix one, their shift in the stored and the found orientation."""
        if self.landmark_pose is not None:
            self._add(self.landmark_pose, "landmarks")
            return
        middles = np.median(pairs.fixed, axis=0), np.median(pairs.moving, axis=0)
        for orientation in (self.stored, found):
            self._add(self._shifted(orientation, *middles), "landmarks")

    def _add(self, pose: np.ndarray, source: str, score: float = 0.0) -> None:
        """A pose near an earlier one joins it. The better refined of the two stays, with the higher prior."""
        candidate = Candidate(self, pose, source, score)
        if candidate.overlap < MIN_OVERLAP:
            return
        for k, earlier in enumerate(self.candidates):
            if self.are_near(*(apply_pose(c.pose, self.anatomy) for c in (candidate, earlier))):
                source = max(earlier.source, source, key=PRIORS.__getitem__)
                # A search that scores low has wandered, and a known pose is then the better start.
                kept = candidate if 0 < earlier.score < TRUSTED_SCORE and not score else earlier
                self.candidates[k] = Candidate(self, kept.pose, source, kept.score)
                return
        self.candidates.append(candidate)

    @staticmethod
    def _shifted(pose: np.ndarray, point: np.ndarray, target: np.ndarray) -> np.ndarray:
        return homogeneous(pose[:-1, :-1], target - pose[:-1, :-1] @ point)
