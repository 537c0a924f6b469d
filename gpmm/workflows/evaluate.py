"""Scoring a transform, whatever made it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from gpmm import io
from gpmm.errors import InputError
from gpmm.evaluation.elastix import read_elastix_transform
from gpmm.evaluation.findings import Findings, Method
from gpmm.evaluation.quality import Case
from gpmm.evaluation.segments import SegmentPairs
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs, check_space, pair
from gpmm.geometry.segmentation import Segmentation
from gpmm.io.paths import PathLike

Pair = Sequence[Any]
"""Something for the fixed image and its like for the moving one, each an object or a path."""


def evaluate(
    fixed: sitk.Image | PathLike,
    moving: sitk.Image | PathLike,
    transform: sitk.Transform | PathLike,
    *,
    check_landmarks: Pair | None = None,
    check_segments: Pair | None = None,
    fit_landmarks: Pair | None = None,
    fit_segments: Pair | None = None,
    fixed_mask: Any = None,
    inverse: sitk.Transform | PathLike | None = None,
    space: str | None = None,
) -> Findings:
    """Score a transform from fixed to moving points, beside the images as they are stored.

    Accuracy comes from the `check_` pairs. What the fit saw (the `fit_` pairs and the mask) is scored apart, and so is
    anything to check that repeats it. `space` ("LPS" or "RAS") is that of landmark files which do not state theirs.
    """
    forward, back = _transform(transform), None if inverse is None else _transform(inverse)
    images = io.as_images(fixed, moving)
    mask = None if fixed_mask is None else io.as_segmentation(fixed_mask)
    case = read_case(
        images,
        check_landmarks=check_landmarks,
        check_segments=check_segments,
        fit_landmarks=read_pairs(fit_landmarks, images, space),
        fit_segments=_segmentations(fit_segments, images),
        masks=[mask],
        space=space,
    )
    return Findings(case, case.score(case.identity), (Method("Result", forward, case.score(forward, back)),))


def read_case(
    images: Sequence[sitk.Image],
    *,
    check_landmarks: Pair | None,
    check_segments: Pair | None,
    fit_landmarks: LandmarkPairs | None,
    fit_segments: Sequence[Segmentation],
    masks: Sequence[Segmentation | None],
    space: str | None,
) -> Case:
    """Read and check the data for scoring. The first of the masks is the fixed one."""
    fixed, moving = images
    if fixed.GetDimension() != moving.GetDimension():
        raise InputError("One image is 2D and the other 3D. Give two of a kind.")
    scored = _segmentations(check_segments, images) or fit_segments
    seen = [*fit_segments, *filter(None, masks)]
    return Case(
        fixed,
        moving,
        read_pairs(check_landmarks, images, space),
        fit_landmarks,
        SegmentPairs(scored[0], scored[1], Grid.of(fixed), seen) if scored else None,
        masks[0].mask() if masks[0] else None,
    )


def read_pairs(sources: Pair | None, images: Sequence[sitk.Image], space: str | None) -> LandmarkPairs | None:
    if sources is None:
        return None
    lists = []
    for source, image, name in zip(sources, images, _names(sources, "landmarks")):
        lists.append(io.as_landmarks(source, space, image))
        check_space(lists[-1].points, Grid.of(image), name)
    return pair(*lists)


def _segmentations(sources: Pair | None, images: Sequence[sitk.Image]) -> list[Segmentation]:
    if sources is None:
        return []
    found = []
    for source, image, name in zip(sources, images, _names(sources, "segmentation")):
        found.append(io.as_segmentation(source))
        own, grid = found[-1].grid, Grid.of(image)
        index = grid.to_index(own.corners()) if own.dimension == grid.dimension else None
        if index is None or (index.max(0) < -0.5).any() or (index.min(0) + 0.5 > grid.shape).any():
            raise InputError(f"{name} does not lie on its image. Give the fixed image's first, then the moving one's.")
    return found


def _names(sources: Pair, kind: str) -> list[str]:
    if isinstance(sources, str | os.PathLike) or not hasattr(sources, "__len__") or len(sources) != 2:
        raise InputError(f"Give the {kind} for scoring as a pair: (fixed, moving).")
    return [
        str(source) if isinstance(source, str | os.PathLike) else f"The {side} {kind}"
        for source, side in zip(sources, ("fixed", "moving"))
    ]


def _transform(source: sitk.Transform | PathLike) -> sitk.Transform:
    if isinstance(source, str | os.PathLike) and Path(source).match("TransformParameters*.txt"):
        return read_elastix_transform(source)
    return io.as_transform(source)
