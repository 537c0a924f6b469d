"""Priors that size themselves from the reference."""

from __future__ import annotations

from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.kernels import Affine, Gaussian, Kernel, MultiScaleBSpline, Rigid, Sum, principal_axes, rigid_segments
from gpmm.models.priors.anatomy import Anatomy
from gpmm.models.priors.default import default_prior, typical_size

_FEMUR = (450, 110, 75)
"""The size, in millimetres, of the bone for which the three Gaussians are stated."""
_GAUSSIANS = ((90, 10), (40, 5), (10, 3))
"""Their sigmas and variances."""


def general(anatomy: Anatomy) -> Kernel:
    """B-spline levels and a broad affine term, and sliding if there are lungs: the default of a registration."""
    if anatomy.lungs is None:
        return _smooth(anatomy)
    return default_prior(anatomy.box, anatomy.detail, anatomy.lungs)


def _smooth(anatomy: Anatomy) -> Kernel:
    """The general prior without sliding."""
    if anatomy.reference.surface is None:
        return default_prior(anatomy.box, anatomy.detail)
    points = anatomy.reference.points
    sides = np.ptp(points @ principal_axes(points).T, axis=0)
    size = np.sqrt(sides[0] * max(sides[1], sides[0] / 10))
    return MultiScaleBSpline(size / 2, 5, size / 60) + Affine(size / 60, 0.03)


def long_bone(anatomy: Anatomy) -> Kernel:
    """The thesis's three Gaussians, the widest of which acts mostly along the bone."""
    points = anatomy.bone()
    axes = principal_axes(points)
    sides = np.ptp(points @ axes.T, axis=0) + anatomy.reference.grid.spacing.min()
    # The end of a bone is shorter than a whole one, but as thick.
    unit = max(sides[0] / _FEMUR[0], (sides / _FEMUR[: len(sides)]).prod() ** (1 / len(sides)))
    image: list[Kernel] = []
    if anatomy.reference.surface is None:
        # An image also has soft tissue and a pose that is a little off, but no detail below the size of its patches.
        *levels, broad = _smooth(anatomy).terms()
        unit = max(unit, 2 * levels[-1].scale / _GAUSSIANS[-1][0])
        image = [*(0.6 * level for level in levels), broad]
    wide, middle, fine = (Gaussian(sigma * unit, variance**0.5 * unit) for sigma, variance in _GAUSSIANS)
    return Sum((wide.along(axes[0], 10**0.5), middle, 0.1 * fine if image else fine, *image))


def lung(anatomy: Anatomy) -> Kernel:
    """Breathing is wide and smooth, and runs from head to foot: the general prior, with its variance moved that way."""
    *levels, broad = general(anatomy).terms()
    head = np.eye(anatomy.box.dimension)[-1]
    sliding = [] if anatomy.lungs is None else [levels.pop()]
    factors, lengthwise = np.geomspace(3, 0.6, len(levels)), np.geomspace(2, 1.25, len(levels))
    return Sum((*(f * level.along(head, more) for level, f, more in zip(levels, factors, lengthwise)), *sliding, broad))


def symmetric(anatomy: Anatomy, point: ArrayLike, normal: ArrayLike, share: float = 0.8) -> Kernel:
    """The general prior, with the coarser half of its levels mostly mirror-symmetric about a plane."""
    *levels, broad = _smooth(anatomy).terms()
    half = len(levels) // 2
    return Sum((Sum(tuple(levels[:half])).symmetric(point, normal, share), *levels[half:], broad))


def bones_in_tissue(anatomy: Anatomy, bones: Any, segments: Any = None, softness: float | None = None) -> Kernel:
    """Each segment is rigid, and the general prior acts between them. One more rigid motion moves everything."""
    size = typical_size(anatomy.box)
    return rigid_segments(_smooth(anatomy), bones, segments, size / 50, 5, softness) + Rigid(size / 30, 2).named("pose")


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
    return PRESETS[known](Anatomy.of(reference), **options)
