"""Choosing the earlier fit that a registration can start from when only its landmarks have changed.

A refit can add a pair to a result, but cannot take one out of it. So a result keeps the fits that led to it: the full
one, and each correction since. A refit starts from the last of them that has no pair which has since moved or gone.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields
from itertools import takewhile

import numpy as np
import slicer

from gpmm.geometry.landmarks import pair
from gpmm.registration.result import Registration
from gpmm.registration.settings import Settings
from gpmm.scene.jobs.data import AutomaticChoices, Keywords
from gpmm.scene.jobs.refitting import LANDMARK_OPTIONS, RefitStart
from gpmm.scene.nodes.changes import content_version, is_edited
from gpmm.scene.nodes.models import MODEL
from gpmm.scene.nodes.placement import ancestors
from gpmm.scene.nodes.segmentations import Segments


@dataclass(frozen=True, eq=False)
class EarlierFit:
    registration: Registration
    """Without its images."""
    automatic: AutomaticChoices
    landmarks: Keywords
    """Its `LANDMARK_OPTIONS`, as data."""


@dataclass(frozen=True, eq=False)
class FitHistory:
    """The fits that led to a result, the full one first."""

    fingerprint: object
    """The `fingerprint` of all inputs but the landmarks."""
    fits: tuple[EarlierFit, ...]
    warped: tuple[slicer.vtkMRMLScalarVolumeNode, object] | None
    """The volume that was warped through the last fit, and its `content_version` then."""

    def fits_to_keep(self, fingerprint: object, inputs: Keywords) -> tuple[EarlierFit, ...]:
        """The fits up to the one from which a registration of these inputs can start. Other inputs get none."""
        if fingerprint != self.fingerprint or not inputs["settings"].deformable:
            return ()
        pairs = _pairs_in(inputs)
        return tuple(takewhile(lambda fit: _pairs_in(fit.landmarks) <= pairs, self.fits))

    def start(self, fits: tuple[EarlierFit, ...], warped: slicer.vtkMRMLScalarVolumeNode | None) -> RefitStart:
        """The start from the last of `fits`. `warped` is the node that is to take the registered volume."""
        shown = self.fits[-1].registration.transform if self.can_patch(warped) else None
        return RefitStart(fits[-1].registration, fits[0].landmarks, shown)

    def can_patch(self, warped: slicer.vtkMRMLScalarVolumeNode | None) -> bool:
        """Whether a node still holds the volume that was warped through the last fit."""
        return warped is not None and self.warped == (warped, content_version(warped)) and not is_edited(warped)


def landmark_options(inputs: Keywords) -> Keywords:
    return {name: inputs.get(name) for name in LANDMARK_OPTIONS}


def fingerprint(value: object, last_result: slicer.vtkMRMLTransformNode | None) -> object:
    """A value that is equal for equal inputs, within one run of Slicer. Nodes count as seen without the last result."""
    if isinstance(value, Mapping):
        return {name: fingerprint(item, last_result) for name, item in value.items() if item is not None}
    if isinstance(value, Settings | Segments):
        return [fingerprint(getattr(value, field.name), last_result) for field in fields(value)]
    if isinstance(value, slicer.vtkMRMLTransformNode):
        return [(node, node.GetTransformFromParent().GetMTime()) for node in (value, *ancestors(value))]
    if isinstance(value, slicer.vtkMRMLTransformableNode):
        parents = takewhile(lambda parent: parent is not last_result, ancestors(value))
        return value, content_version(value), [(node, node.GetTransformFromParent().GetMTime()) for node in parents]
    if isinstance(value, slicer.vtkMRMLNode):
        return value, value.GetAttribute(MODEL)
    if isinstance(value, np.ndarray):
        return value.tolist()
    return value if isinstance(value, str | bool | int | float | list | None) else _Same(value)


@dataclass(frozen=True, eq=False)
class _Same:
    """An object, such as a kernel, that counts as equal only to itself."""

    value: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _pairs_in(options: Keywords) -> set[tuple[float | bytes, ...]]:
    """Each pair of landmarks as its two points and the uncertainty that it was given."""
    if options.get("fixed_landmarks") is None or options.get("moving_landmarks") is None:
        return set()
    with warnings.catch_warnings(action="ignore"):  # The registration warns of unpaired points itself.
        pairs = pair(options["fixed_landmarks"], options["moving_landmarks"])
    uncertainty = [np.asarray(options.get(name), float).tobytes() for name in ("landmark_sd", "landmark_covariance")]
    return {(*ends, *uncertainty) for ends in np.hstack([pairs.fixed, pairs.moving]).round(4).tolist()}
