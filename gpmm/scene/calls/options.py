"""The keywords that the scene calls take: those of the core's functions, with nodes in place of data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from inspect import signature
from typing import TypeAlias

import slicer
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.registration.prior import PriorLike
from gpmm.registration.register import register
from gpmm.registration.settings import Choices, Settings
from gpmm.scene.jobs.data import Keywords
from gpmm.scene.nodes.convert import read_node
from gpmm.scene.nodes.models import pack_prior
from gpmm.scene.nodes.segmentations import Segments

Option: TypeAlias = bool | float | PriorLike | Settings | Sequence[str] | Sequence[float] | None
"""The value of an option that is no node, and goes to the core as it is."""


class FitOptions(Choices, total=False):
    """The prior, the settings and the fixed scan's masks. They hold for any moving scan."""

    model: slicer.vtkMRMLTextNode | PriorLike | None
    settings: Settings | None
    fixed_mask: slicer.vtkMRMLNode | Segments | None
    fixed_exclude: slicer.vtkMRMLNode | Segments | None


class PairOptions(FitOptions, total=False):
    """The options of `gpmm.register`."""

    moving_mask: slicer.vtkMRMLNode | Segments | None
    moving_exclude: slicer.vtkMRMLNode | Segments | None
    fixed_landmarks: slicer.vtkMRMLMarkupsNode | None
    moving_landmarks: slicer.vtkMRMLMarkupsNode | None
    landmark_sd: ArrayLike | None
    landmark_covariance: ArrayLike | None
    fixed_segments: slicer.vtkMRMLNode | Segments | None
    moving_segments: slicer.vtkMRMLNode | Segments | None
    fixed_surface: slicer.vtkMRMLModelNode | None
    moving_surface: slicer.vtkMRMLModelNode | None


class CompareOptions(PairOptions, total=False):
    """The options of `gpmm.scene.register` that a comparison takes too."""

    initial: slicer.vtkMRMLTransformNode | None
    check_landmarks: Sequence[slicer.vtkMRMLMarkupsNode] | None
    check_segments: Sequence[slicer.vtkMRMLNode | Segments] | None
    carry: Sequence[slicer.vtkMRMLNode]
    carry_back: Sequence[slicer.vtkMRMLNode]
    output_transform: slicer.vtkMRMLTransformNode | None
    output_volume: slicer.vtkMRMLScalarVolumeNode | None


def with_settings(options: Keywords, defaults: Settings | None = None) -> Keywords:
    """Options of `gpmm.register`, with those that are single fields of `Settings` gathered into "settings"."""
    choices = {name: options[name] for name in options.keys() & {setting.name for setting in fields(Settings)}}
    rest = {name: value for name, value in options.items() if name not in choices}
    if unknown := rest.keys() - (signature(register).parameters.keys() - {"choices", "previous"}):
        raise InputError(f"There is no option {min(unknown)!r}. See help(gpmm.register) for the options.")
    return rest | {"settings": replace(options.get("settings") or defaults or Settings(), **choices)}


def read_fit_options(options: Keywords) -> Keywords:
    """The options as the worker takes them: with data in place of the nodes of `FitOptions`."""
    masks = {name: read_node(options[name]) for name in ("fixed_mask", "fixed_exclude") if name in options}
    return {**options, **masks, "model": pack_prior(options.get("model"))}
