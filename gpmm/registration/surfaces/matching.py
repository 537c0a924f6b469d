"""Closest points in both directions, less their outliers, as a data term."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpmm.geometry.mesh import Mesh, dot, lengths, unit
from gpmm.geometry.procrustes import apply_pose
from gpmm.geometry.rotations import nearest_rotation
from gpmm.models.bases.base import SumBasis
from gpmm.models.model import Model
from gpmm.models.posterior.solver import Observations
from gpmm.models.priors.default import PATCH
from gpmm.parallel import chunks, cores, parallel_map
from gpmm.registration.driver import fitting_operator
from gpmm.registration.surfaces.samples import Samples, offset_metric, squared_length

MIN_COSINE = 0.5
"""Between the normals of a match."""
OUTLIER = 4
"""A match counts about half at this many times the median distance, or at the stage's reach if that is more."""
NOISE = 1.5
"""No match counts as better than this many times the median distance."""
MIN_PIECE = 2500
"""The samples are shared among the cores in pieces of at least this many."""
SD_BESIDE_IMAGES, REACH_BESIDE_IMAGES = 0.05, 3
"""Of one sample, as a share of the images' sample spacing; and in patches."""


@dataclass(frozen=True)
class Tolerances:
    """How closely a surface is to be matched, in millimetres."""

    sd: float
    """How well the surface as a whole is known; one sample is known less well by the root of their number."""
    reach: float
    """Partners lie within about this distance."""
    sliding: float = 0.01
    """How much a step along the surface is resisted, beside one across it."""


@dataclass(frozen=True, eq=False)
class Matches:
    """What the target asks of the reference's samples, along the model's axes."""

    precision: np.ndarray
    """(d, d, n), for a standard deviation of 1 mm. Where all is matched, the weights of the samples add up to 1."""
    information: np.ndarray
    matched: np.ndarray
    """Which samples found a partner."""
    reference_share: float
    target_share: float
    """The shares of each surface that found one."""
    distance: float
    """The mean distance of the matched samples."""
    noise: float
    """The least standard deviation that one match can have."""


class Matcher:
    """About `count` samples of each surface."""

    def __init__(self, reference: Mesh, target: Mesh, count: int) -> None:
        self.reference, self.target = reference, target
        self.samples = Samples.of(reference.points, reference.vertex_areas, count)
        self.target_samples = Samples.of_cells(target, count)
        self.on_rim = np.bincount(self.samples.owners, reference.boundary & (reference.vertex_areas > 0)) > 0
        edge = (4 * reference.areas.mean()) ** (1 / reference.order) if reference.order else 0
        self.gap = max(self.samples.spacing, edge)
        """How far a point of the reference may lie from its sample."""

    def match(self, points: np.ndarray, directions: np.ndarray, pose: np.ndarray, reach: float) -> Matches:
        """For the samples' current places and directions before the pose. Partners lie within about `reach`."""
        from scipy.spatial import KDTree

        target, unpose, count = self.target, np.linalg.inv(pose), len(points)
        closest = target.closest(apply_pose(pose, points))
        target_points = apply_pose(unpose, target.centres[self.target_samples.rows])
        nearest = KDTree(points, balanced_tree=False, compact_nodes=False).query(target_points)[1]

        # First each sample with its closest point, then each of the target's samples with its nearest sample.
        forward, backward = slice(count), slice(count, None)
        rows = np.concatenate([np.arange(count), nearest])
        offsets = np.vstack([apply_pose(unpose, closest.points), target_points]) - points[rows]
        distances = lengths(offsets)
        rotation = nearest_rotation(pose[:-1, :-1], reflections=True)
        target_directions = target.directions[np.append(closest.cells, self.target_samples.rows)] @ rotation
        is_near = distances < 2 * reach + self.samples.spacing
        metrics, directions_agree, angles = self._compare(directions[rows], target_directions, is_near)
        usable = directions_agree & ~np.append(target.on_boundary(closest), self.on_rim[nearest])

        # A point beside a sample leaves its tangent plane by a sag through curvature and facets alone.
        across = np.sqrt(np.maximum(squared_length(offsets, metrics), 0))[backward]
        sags = angles[backward] * np.minimum(distances[backward], self.gap) / 2
        distances[backward] = np.maximum(across, distances[backward] - self.gap)

        # Either surface may have parts that the other lacks, so the direction that matches better sets the scale.
        medians = [float(np.median(distances[way][usable[way]])) for way in (forward, backward) if usable[way].any()]
        spread = min(medians, default=reach)
        limit = 2 * max(reach, OUTLIER * spread)
        usable &= distances < limit
        beyond_sag = across**2 / (across**2 + 4 * sags**2 + 1e-300)
        areas = np.append(self.samples.shares, self.target_samples.shares * beyond_sag)
        biweights = (1 - (distances / limit) ** 2) ** 2  # Tukey's
        precision, information = _summed(rows, offsets, metrics, usable * areas * biweights / 2)

        matched_areas = self.samples.shares * usable[forward]
        return Matches(
            precision,
            information,
            matched=usable[forward],
            reference_share=float(matched_areas.sum()),
            target_share=float(self.target_samples.shares @ (distances[backward] < limit)),
            distance=float(matched_areas @ distances[forward] / (matched_areas.sum() or 1)),
            noise=float(max(NOISE * spread, np.median(sags))),
        )

    def _compare(
        self, directions: np.ndarray, target_directions: np.ndarray, is_near: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For the directions of each pair: how offsets count, whether the two agree, and the angle between them."""
        reference, target, count = self.reference, self.target, len(directions)
        if not reference.order == target.order > 0:
            guide = directions if reference.order > target.order else target_directions
            return offset_metric(guide, max(reference.order, target.order), 0), np.ones(count, bool), np.zeros(count)
        cosines = dot(directions, target_directions)
        if reference.oriented and target.oriented:
            # A file's triangles may all be wound inwards, so the majority says which side is which.
            signs = np.full(count, -1.0 if cosines[is_near].sum() < 0 else 1.0)
        else:
            signs = np.sign(cosines)
        target_directions = target_directions * signs[:, None]
        angles = lengths(directions - target_directions)
        backward = slice(len(self.samples.rows), None)
        target_directions[backward] = unit(directions + target_directions)[backward]
        return offset_metric(target_directions, target.order, 0), signs * cosines > MIN_COSINE, angles


class ClosestPointTerm:
    """A reference surface should come to lie on a target.

    Parameters
    ----------
    matcher
        Of the two surfaces.
    basis
        The terms that are fitted.
    mean_points, directions
        Where the matcher's samples lie when all coefficients are zero, and their current normals or tangents.
    pose
        It may be changed between steps.
    """

    matches: Matches
    """What the last `observe` saw."""

    def __init__(
        self,
        matcher: Matcher,
        basis: SumBasis,
        mean_points: np.ndarray,
        directions: np.ndarray,
        pose: np.ndarray,
        tolerances: Tolerances,
    ) -> None:
        self.matcher, self.mean_points, self.directions = matcher, mean_points, directions
        self.pose, self.tolerances = pose, tolerances
        points = matcher.reference.points[matcher.samples.rows]
        self.pieces = chunks(len(points), max(-(-len(points) // cores()), MIN_PIECE))
        self.operators = parallel_map(lambda piece: fitting_operator(basis, points[piece]), self.pieces)

    @classmethod
    def beside_images(cls, fixed: Mesh, moving: Mesh, model: Model, basis: SumBasis, voxel: float) -> ClosestPointTerm:
        """For a level of an image fit whose samples are `voxel` millimetres apart, with about two samples a patch."""
        count = np.clip(2 * fixed.areas.sum() / (PATCH * voxel) ** fixed.order, 200, 8000)
        matcher = Matcher(fixed, moving, int(count))
        rows = matcher.samples.rows
        points, mean = fixed.points[rows], model.prior_mean(fixed.points[rows])
        pose = np.eye(points.shape[1] + 1) if model.pose is None else model.pose
        tolerances = Tolerances(SD_BESIDE_IMAGES * voxel / len(rows) ** 0.5, REACH_BESIDE_IMAGES * PATCH * voxel)
        mean_points = points if mean is None else points + mean
        return cls(matcher, basis, mean_points, fixed.vertex_directions[rows], pose, tolerances)

    def observe(self, coefficients: np.ndarray) -> list[Observations]:
        points = self.mean_points + np.hstack([operator.apply(coefficients) for operator in self.operators]).T
        self.matches = matches = self.matcher.match(points, self.directions, self.pose, self.tolerances.reach)
        variance = max(self.tolerances.sd, matches.noise / len(points) ** 0.5) ** 2
        along_surface = np.multiply.outer(np.eye(points.shape[1]), matches.precision.trace()) - matches.precision
        precision = ((matches.precision + self.tolerances.sliding * along_surface) / variance).astype(np.float32)
        information = (matches.information / variance).astype(np.float32)
        return [
            Observations(operator, precision[..., piece], information[:, piece])
            for operator, piece in zip(self.operators, self.pieces)
        ]


def _summed(
    rows: np.ndarray, offsets: np.ndarray, metrics: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The precision (d, d, n) and the information (d, n) of all matches of each sample."""
    metrics = metrics * weights[:, None, None]
    precision = np.array([[np.bincount(rows, entry) for entry in row] for row in metrics.T])
    information = np.array([np.bincount(rows, entry) for entry in np.einsum("pij,pj->ip", metrics, offsets)])
    return precision, information
