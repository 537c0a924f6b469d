"""From registered atlases to one segmentation on the scan's grid."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.geometry.labels import label_key
from gpmm.geometry.metadata import frame_of_reference, set_frame_of_reference, set_value_kind
from gpmm.geometry.segmentation import Segment, Segmentation
from gpmm.mapping.chain import Chain
from gpmm.mapping.warping import values_at
from gpmm.parallel import parallel_map
from gpmm.progress import Progress
from gpmm.workflows.segment.fits import AtlasFit
from gpmm.workflows.segment.fusion import Vote
from gpmm.workflows.segment.library import Entry, Library
from gpmm.workflows.segment.outlines import segment_mask
from gpmm.workflows.segment.regions import Intensities, SegmentBox

CONFIDENCE_TAG = "GPMM.Confidence"
_REVIEW_TAG = "Segmentation.Status"
"""Slicer's mark that a segment is completed, which is true of the atlas only."""
_CERTAIN = 254
"""Probabilities on the scan's grid are kept in bytes, from 0 to this."""


class FusedLabels(NamedTuple):
    """The fields of `Segmented` that are about segments."""

    segmentation: Segmentation
    confidence: dict[str, float]
    volumes: dict[str, float]
    outside: tuple[str, ...]


def fused_labels(
    scan: Intensities, library: Library, fits: list[AtlasFit], refine: bool, by_match: bool, progress: Progress
) -> FusedLabels:
    """A segment that no fitted atlas has is left out, as is one outside the scan. One that loses the vote is empty."""
    grid, segments = Grid.of(scan.image), library.segments
    votes = _votes(scan, library, fits, by_match, progress)
    voted = [segment for segment in segments if label_key(segment.name) in votes]
    layers: list[sitk.Image] = []
    confidence: dict[str, float] = {}
    volumes: dict[str, float] = {}
    kept: dict[str, Segment] = {}
    for layer in sorted({segment.layer for segment in voted}):
        members = [segment for segment in voted if segment.layer == layer]
        labels, expected = _decided(scan, members, votes, refine)
        for segment in members:
            voxels = int(np.count_nonzero(labels[votes[label_key(segment.name)].region.whole_box] == segment.value))
            volumes[segment.name] = voxels * abs(float(np.linalg.det(grid.steps)))
            confidence[segment.name] = round(expected[segment.name], 3) if voxels else 0.0
            kept[segment.name] = replace(segment, layer=len(layers), tags=tags_with(segment, confidence[segment.name]))
        layers.append(set_value_kind(grid.image(labels), "labels"))
    layers = layers or [grid.image(np.zeros(grid.shape, np.uint8))]
    if frame := frame_of_reference(scan.image):
        for image in layers:
            set_frame_of_reference(image, frame)
    names = [segment.name for segment in voted]
    carried = {key for fit in fits for key in fit.outlines}
    return FusedLabels(
        Segmentation(tuple(layers), tuple(kept[name] for name in names)),
        {name: confidence[name] for name in names},
        {name: volumes[name] for name in names},
        tuple(segment.name for segment in segments if label_key(segment.name) in carried - votes.keys()),
    )


def _votes(
    scan: Intensities, library: Library, fits: list[AtlasFit], by_match: bool, progress: Progress
) -> dict[str, Vote]:
    """For each segment that reaches the scan's data. One atlas is in memory at a time."""
    grid = Grid.of(scan.image)
    detail = float(np.median([fit.detail for fit in fits]))
    votes = {}
    for key in dict.fromkeys(key for fit in fits for key in fit.outlines):
        points = np.vstack([fit.outlines[key] for fit in fits if key in fit.outlines])
        region = SegmentBox.around(points, grid, detail)
        votes[key] = Vote(region, scan.within(region.box), by_match)
    for number, fit in enumerate(fits):
        progress(number / len(fits), "Fusing the labels")
        _add_atlas(library.entries[fit.index], fit, votes)
    return {key: vote for key, vote in votes.items() if vote.inside.any(where=~np.isnan(vote.scan))}


def _add_atlas(entry: Entry, fit: AtlasFit, votes: dict[str, Vote]) -> None:
    atlas = entry.read()
    intensities = Intensities.of(atlas.image, atlas.name)
    to_atlas = Chain.of(fit.transform, entry.dimension)

    def add(key: str) -> None:
        grid = votes[key].region.grid
        points = to_atlas.on(grid).T.reshape(*grid.shape, -1)
        inside = np.nan_to_num(values_at(segment_mask(entry, atlas, key), points)).astype(np.float32)
        votes[key].add(intensities.at(points), inside, fit.uncertainty_on(grid), fit.multimodal)

    parallel_map(add, entry.segments)


def _decided(
    scan: Intensities, segments: list[Segment], votes: dict[str, Vote], refine: bool
) -> tuple[np.ndarray, dict[str, float]]:
    """One layer, in which each voxel takes its likeliest segment unless the background is likelier; and confidences."""
    shape = Grid.of(scan.image).shape
    labels = np.zeros(shape, np.result_type(*(np.min_scalar_type(segment.value) for segment in segments)))
    highest = np.zeros(shape, np.uint8)
    background = np.full(shape, _CERTAIN, np.uint8)
    confidence = {}
    for segment in segments:
        vote = votes[label_key(segment.name)]
        probability, confidence[segment.name] = vote.decide(refine)
        box = vote.region.whole_box
        level = vote.region.on_all_voxels(np.clip(probability, 0, 1) * _CERTAIN + 0.5).astype(np.uint8)
        level[np.isnan(scan.within(box))] = 0
        labels[box][level > highest[box]] = segment.value
        np.maximum(highest[box], level, out=highest[box])
        background[box] -= np.minimum(background[box], level)
    labels[highest <= background] = 0
    return labels, confidence


def stated_confidence(segment: Segment) -> float:
    """The confidence that a segment's tags hold; 1 if they hold none."""
    match = re.search(rf"(?:^|\|){re.escape(CONFIDENCE_TAG)}:([01]\.\d+)", segment.tags)
    return float(match[1]) if match else 1.0


def tags_with(segment: Segment, confidence: float) -> str:
    """A segment's tags with this confidence, and without a mark of review."""
    kept = [tag for tag in segment.tags.split("|") if tag and tag.split(":")[0] not in (CONFIDENCE_TAG, _REVIEW_TAG)]
    return "".join(f"{tag}|" for tag in (*kept, f"{CONFIDENCE_TAG}:{confidence:.2f}"))
