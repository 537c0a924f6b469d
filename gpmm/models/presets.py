"""Priors that size themselves from the reference."""

from __future__ import annotations

from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.geometry.segmentation import Segmentation
from gpmm.kernels import Affine, Gaussian, Kernel, MultiScaleBSpline, Rigid, Sum, principal_axes, rigid_segments
from gpmm.kernels.shapes import Shape
from gpmm.models.anatomy import bone_points
from gpmm.models.default_prior import default_prior
from gpmm.models.reference import Reference

_FEMUR = (450, 110, 75)
"""The size, in millimetres, of the bone for which the three Gaussians are stated."""


def general(reference: Any) -> Kernel:
    """Five B-spline levels and a broad affine term."""
    known = Reference.of(reference)
    if known.surface is None:
        return default_prior(known.grid)
    sides = np.ptp(known.points @ principal_axes(known.points).T, axis=0)
    size = np.sqrt(sides[0] * max(sides[1], sides[0] / 10))
    return MultiScaleBSpline(size / 2, 5, size / 60) + Affine(size / 60, 0.03)


def long_bone(reference: Any) -> Kernel:
    """The thesis's three Gaussians, the widest of which acts mostly along the bone."""
    known = Reference.of(reference)
    if isinstance(reference, Segmentation):
        points = Shape.of(reference).points()
    else:
        points = bone_points(reference) if isinstance(reference, sitk.Image) else known.points
    axes = principal_axes(points)
    sides = np.ptp(points @ axes.T, axis=0) + known.grid.spacing.min()
    # The end of a bone is shorter than a whole one, but as thick.
    axis, unit = axes[0], max(sides[0] / _FEMUR[0], (sides / _FEMUR[: len(sides)]).prod() ** (1 / len(sides)))
    wide, middle, fine = (
        Gaussian(sigma * unit, variance**0.5 * unit) for sigma, variance in ((90, 10), (40, 5), (10, 3))
    )
    bone = wide.along(axis, 10**0.5) + middle + fine
    return bone if known.surface else bone + _split(general(reference))[1]


def lung(reference: Any) -> Kernel:
    """The general prior, moving more from head to foot than across."""
    levels, broad = _split(general(reference))
    d = Reference.of(reference).grid.dimension
    return Sum(levels).along(np.eye(d)[-1], 1.5) + broad


def symmetric(reference: Any, point: ArrayLike, normal: ArrayLike, share: float = 0.8) -> Kernel:
    """The general prior with the coarser half of its levels mostly mirror-symmetric about a plane. Fine detail is free."""
    levels, broad = _split(general(reference))
    half = len(levels) // 2
    return Sum((Sum(levels[:half]).symmetric(point, normal, share), *levels[half:], broad))


def bones_in_tissue(reference: Any, bones: Any, segments: Any = None, softness: float | None = None) -> Kernel:
    """Each segment is rigid, and the general prior acts between them. One more rigid motion moves everything."""
    size = Reference.of(reference).grid.extent.max()
    parts = rigid_segments(general(reference), bones, segments, size / 50, 5, softness)
    return parts + Rigid(size / 10, 5).named("pose")


PRESETS: dict[str, Callable[..., Kernel]] = {
    "general": general,
    "long-bone": long_bone,
    "lung": lung,
    "symmetric": symmetric,
    "bones-in-tissue": bones_in_tissue,
}


def preset_name(text: str) -> str | None:
    """The preset that this text names, in any letter case and with any separator."""
    name = "-".join(text.casefold().replace("_", " ").replace("-", " ").split())
    return name if name in PRESETS else None


def preset(name: str, reference: Any, **options: Any) -> Kernel:
    """The kernel of a preset. `symmetric` needs `point` and `normal`, and `bones-in-tissue` needs `bones`."""
    known = preset_name(name)
    if known is None:
        raise InputError(f"Unknown preset {name!r}. Choose one of {', '.join(PRESETS)}.")
    _, *parameters = signature(PRESETS[known]).parameters.values()
    if unknown := sorted(set(options) - {parameter.name for parameter in parameters}):
        raise InputError(f"The preset {known} takes no {' or '.join(unknown)}.")
    if missing := [p.name for p in parameters if p.default is p.empty and p.name not in options]:
        raise InputError(
            f"The preset {known} needs {' and '.join(missing)}. Give that to gpmm.preset, to gpmm build "
            "(--plane or --bones), or in a prior file."
        )
    return PRESETS[known](reference, **options)


def _split(kernel: Kernel) -> tuple[tuple[Kernel, ...], Kernel]:
    """The general prior's levels, coarsest first, and its affine term."""
    terms = kernel.terms()
    return tuple(term for term in terms if not isinstance(term, Affine)), next(
        t for t in terms if isinstance(t, Affine)
    )
