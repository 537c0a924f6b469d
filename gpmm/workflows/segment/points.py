"""Fusing the landmarks and the markers that the atlases carry into the scan."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.geometry.labels import label_key
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.sampling import interpolate
from gpmm.geometry.segmentation import Marker
from gpmm.models.priors.default import PATCH
from gpmm.transforms import map_points
from gpmm.workflows.segment.appearance import LandmarkFilters, patch_points, patches
from gpmm.workflows.segment.fits import AtlasFit
from gpmm.workflows.segment.library import Library
from gpmm.workflows.segment.regions import Intensities

ITERATIONS = 30


class _Consensus(NamedTuple):
    point: np.ndarray
    covariance: np.ndarray
    weights: np.ndarray
    """Of each atlas. They add up to 1."""


def fused_landmarks(library: Library, fits: list[AtlasFit], scan: Grid) -> tuple[Landmarks, LandmarkFilters]:
    """The atlases' consensus, and the filters that correct it by a scan's appearance.

    Landmarks that no fitted atlas has, or that lie outside the scan, are unplaced.
    """
    count, d = len(library.landmark_labels), scan.dimension
    carried = np.full((len(fits), count, d), np.nan)
    for points, fit in zip(carried, fits):
        points[library.landmark_rows[fit.index]] = fit.landmarks
    points = np.full((count, d), np.nan)
    covariances = np.full((count, d, d), np.nan)
    weights = np.zeros((len(fits), count))
    for row in range(count):
        voters = np.flatnonzero(np.isfinite(carried[:, row]).all(1))
        if not len(voters):
            continue
        consensus = _consensus([fits[voter] for voter in voters], carried[voters, row])
        if scan.contains(consensus.point):
            points[row], covariances[row], weights[voters, row] = consensus
    landmarks = Landmarks(points, library.landmark_labels, covariances)

    spacing = max(scan.spacing.prod() ** (1 / d), np.median([fit.detail for fit in fits]) / PATCH)
    steps = spacing * scan.direction
    samples = patch_points(landmarks, steps)
    weights[[fit.multimodal for fit in fits]] = 0  # Their patches look different for another reason.
    atlas_patches = np.zeros((len(fits), *samples.shape[:-1]), np.float32)
    for number in np.flatnonzero(weights.any(1)):
        atlas = library.entries[fits[number].index].read()
        in_atlas = map_points(fits[number].transform, samples.reshape(-1, d)).reshape(samples.shape)
        atlas_patches[number] = patches(Intensities.of(atlas.image, atlas.name), in_atlas)
    return landmarks, LandmarkFilters.fitted(atlas_patches, np.nan_to_num(carried - points), weights, steps)


def fused_markers(fits: list[AtlasFit], scan: Grid) -> tuple[Marker, ...]:
    """An RTSTRUCT's points are fused by name. The points of lines do not correspond, so the first atlas gives those."""
    by_name: dict[tuple[str, int], list[tuple[AtlasFit, Marker]]] = defaultdict(list)
    for fit in fits:
        repeats = Counter[str]()
        for marker in fit.markers:
            key = label_key(marker.name)
            repeats[key] += 1
            by_name[key, repeats[key]].append((fit, marker))
    markers = []
    for carried in by_name.values():
        voters, versions = zip(*carried)
        points = versions[0].points
        if all(len(marker.points) == 1 for marker in versions):
            points = _consensus(list(voters), np.vstack([marker.points for marker in versions])).point[None]
        if scan.contains(points).any():
            markers.append(replace(versions[0], points=points[scan.contains(points)]))
    return tuple(markers)


def _consensus(fits: list[AtlasFit], points: np.ndarray) -> _Consensus:
    """A robust mean of the points (n, d) that these atlases give.

    Each counts by `1 / hypot(uncertainty, distance from the mean)`, as in Weiszfeld's iteration for the geometric
    median, so that one atlas that is far off has little pull. The covariance is their scatter plus the mean's variance.
    """
    errors = np.array([_uncertainty(fit, point) for fit, point in zip(fits, points)])
    mean = np.median(points, axis=0)
    for _ in range(ITERATIONS):
        weights = 1 / np.hypot(errors, np.linalg.norm(points - mean, axis=1))
        weights /= weights.sum()
        mean = weights @ points
    offsets, d = points - mean, points.shape[1]
    return _Consensus(mean, (weights * offsets.T) @ offsets + weights**2 @ errors**2 * np.eye(d) / d, weights)


def _uncertainty(fit: AtlasFit, point: np.ndarray) -> float:
    index = Grid.of(fit.uncertainty).to_index(point)[:, None]
    return max(float(interpolate(sitk.GetArrayViewFromImage(fit.uncertainty), index)[0]), 1e-6)
