"""Priors that size themselves from the reference."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from inspect import signature
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.kernels import Kernel, principal_axes
from gpmm.kernels.shapes import Segments, ShapeLike, only_segments
from gpmm.models.priors.anatomy import Anatomy, ReferenceLike
from gpmm.models.priors.assembly import assembled, terms_of
from gpmm.models.priors.bones import find_bones
from gpmm.models.priors.default import default_prior, typical_size
from gpmm.models.priors.folding import without_folds
from gpmm.models.priors.terms import (
    BONES,
    LEVELS,
    LONG,
    LUNGS,
    MODEL,
    SHARE,
    SUM,
    Term,
    checked_terms,
    rewritten,
    split_levels,
)

PresetOption: TypeAlias = ArrayLike | ShapeLike | Segments | float

_FEMUR = (450, 110, 75)
"""The size, in millimetres, of the bone for which the three Gaussians are stated."""
_GAUSSIANS = ((90, 10), (40, 5), (10, 3))
"""Their sigmas and variances."""


def general(anatomy: Anatomy) -> list[Term]:
    """B-spline levels and a broad affine term, and sliding if there are lungs: the default of a registration."""
    if anatomy.lungs is None:
        return _without_sliding(anatomy)
    levels, sliding, affine = terms_of(default_prior(anatomy.box, anatomy.detail, anatomy.lungs))
    # The lungs and their knots are found again in whichever reference the terms are built on.
    levels = replace(levels, options={key: levels.options[key] for key in ("levels", "decay")})
    return [levels, Term("bspline", sliding.size, sliding.sd, region=LUNGS), affine]


def _without_sliding(anatomy: Anatomy) -> list[Term]:
    """The B-spline levels and the affine term of the general prior."""
    if anatomy.reference.surface is None:
        return terms_of(default_prior(anatomy.box, anatomy.detail))
    points = anatomy.reference.points
    length, width = np.ptp(points @ principal_axes(points).T, axis=0)[:2]
    size = float(np.sqrt(length * max(width, length / 10)))
    return [Term(LEVELS, size / 2, size / 60, options={"levels": 5}), Term("affine", 0.03, size / 60)]


def long_bone(anatomy: Anatomy) -> list[Term]:
    """The thesis's three Gaussians, the widest of which acts mostly along the bone."""
    sides = np.ptp(anatomy.bone() @ anatomy.bone_axes.T, axis=0) + anatomy.reference.grid.spacing.min()
    # The end of a bone is shorter than a whole one, but as thick.
    unit = float(max(sides[0] / _FEMUR[0], (sides / _FEMUR[: len(sides)]).prod() ** (1 / len(sides))))
    if anatomy.reference.surface is not None:
        return _three_gaussians(unit)
    # An image also has soft tissue and a pose that is a little off, but no detail below the size of its patches.
    *levels, affine = split_levels(_without_sliding(anatomy))
    finest_spacing = levels[-1].arguments["spacing"]
    wide, middle, fine = _three_gaussians(max(unit, 2 * finest_spacing / _GAUSSIANS[-1][0]))
    return [wide, middle, _scaled(fine, 0.1), *(_scaled(level, 0.6) for level in levels), affine]


def _three_gaussians(unit: float) -> list[Term]:
    """For a bone that is `unit` times as large as the femur."""
    wide, middle, fine = (Term("gaussian", sigma * unit, variance**0.5 * unit) for sigma, variance in _GAUSSIANS)
    return [replace(wide, axis=LONG, factor=10**0.5), middle, fine]


def lung(anatomy: Anatomy) -> list[Term]:
    """Breathing is wide and smooth, and runs from head to foot: the general prior, with its variance moved that way."""
    all_levels, *others = general(anatomy)
    levels = split_levels([all_levels])
    head_foot = "head-foot" if anatomy.box.dimension == 3 else (0, 1)
    variance_factors = np.geomspace(3, 0.6, len(levels)).tolist()
    lengthwise_factors = np.geomspace(2, 1.25, len(levels)).tolist()
    breathing = [
        replace(_scaled(level, variance_factor), axis=head_foot, factor=lengthwise)
        for level, variance_factor, lengthwise in zip(levels, variance_factors, lengthwise_factors)
    ]
    return [*breathing, *others]


def symmetric(anatomy: Anatomy, point: ArrayLike, normal: ArrayLike, share: float = SHARE) -> list[Term]:
    """The general prior, with the coarser half of its levels mostly mirror-symmetric about a plane."""
    *levels, affine = split_levels(_without_sliding(anatomy))
    half = len(levels) // 2
    mirrored = [replace(level, plane=(point, normal), share=share) for level in levels[:half]]
    return [*mirrored, *levels[half:], affine]


def bones_in_tissue(
    anatomy: Anatomy, bones: ShapeLike | None = None, segments: Segments = None, softness: float | None = None
) -> list[Term]:
    """Each segment is rigid, and the general prior acts between them. One more rigid motion moves everything."""
    if bones is None:
        bones = find_bones(anatomy.source)
    size = typical_size(anatomy.box)
    rigid_bones = Term(BONES, 5.0, size / 50, only_segments(bones, segments), softness=softness)
    return [*_without_sliding(anatomy), rigid_bones, Term("rigid", 2.0, size / 30, name="pose")]


def _scaled(term: Term, variance_factor: float) -> Term:
    assert term.sd is not None
    return replace(term, sd=term.sd * variance_factor**0.5)


PRESETS: dict[str, Callable[..., list[Term]]] = {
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


def checked_preset_name(text: str) -> str:
    """As `preset_name`, for text that has to name one."""
    name = preset_name(text)
    if name is None:
        raise InputError(f"Unknown preset {text!r}. Choose one of {', '.join(PRESETS)}.")
    return name


def preset_terms(name: str, reference: ReferenceLike, **options: PresetOption) -> list[Term]:
    """The terms of a preset, sized for a reference, to edit or to write as a prior file.

    Parameters
    ----------
    name, reference, **options
        As for `gpmm.preset`.

    Returns
    -------
    list of gpmm.Term

    Examples
    --------
    >>> wide, middle, fine = gpmm.preset_terms("long-bone", "reference.ply")
    >>> wide
    Term('gaussian', size=..., sd=..., axis='long', factor=3.16228)
    >>> gpmm.write_prior([wide, middle], "smooth.toml", "reference.ply")
    """
    name = checked_preset_name(name)
    _, *parameters = signature(PRESETS[name]).parameters.values()
    if unknown := sorted(set(options) - {parameter.name for parameter in parameters}):
        raise InputError(f"The preset {name} takes no {' or '.join(unknown)}.")
    required = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    if missing := [key for key in required if key not in options]:
        raise InputError(
            f"The preset {name} needs {' and '.join(missing)}. Give that to gpmm.preset, to gpmm build "
            "(--plane), or in a prior file."
        )
    anatomy = Anatomy.of(reference)
    terms = PRESETS[name](anatomy, **options)
    if anatomy.fitted is not None:
        return terms  # A registration has its own barrier against folds, and learns the amplitudes from these.
    return without_folds(terms, anatomy)


def preset(name: str, reference: ReferenceLike, **options: PresetOption) -> Kernel:
    """A prior that sizes itself from the reference, to use as it is or to add to.

    general
        On an image, the default of a registration: B-spline levels sized by the foreground, an affine term, and a
        sliding term if there are lungs. On a mesh of size `s` (the geometric mean of its length and width), five
        B-spline levels from `s / 2`, whose sd halves from `s / 60`, and an affine term.
    long-bone
        Gaussians of sigma 90, 40 and 10 mm with variances 10, 5 and 3 for a 450 mm femur, scaled to the bone. The
        widest has ten times its variance along the bone. On an image the bone is the largest bright structure, the
        finest Gaussian keeps a tenth of its variance, and the affine term and 60% of the levels' variance of `general`
        are added.
    lung
        `general`, with its variance times 3 at the coarsest level and 0.6 at the finest. From head to foot the sd is a
        further 2 to 1.25 times larger.
    symmetric
        `general`, with a `share` of the variance of the coarser half of its levels mirror-symmetric.
    bones-in-tissue
        Each bone rigid, `general` between them, and one rigid motion of the whole. For two scans of one person.

    The sd of the steepest terms is then lowered until about 99 samples in 100 have no fold anywhere in the reference's
    box. That holds bones almost still against their neighbours. `gpmm.register` has a barrier against folds of its
    own, so it frees such bones, and leaves the whole step out for a preset that is given by name or in a prior file.

    Parameters
    ----------
    name
        One of those above, in any letter case.
    reference
        An image, a segmentation, a mesh, a grid, points (n, d) or a path.
    **options
        For `symmetric`: a `point` of the plane in LPS millimetres and its `normal`, and optionally the `share` (0.8).
        For `bones-in-tissue`: `bones`, `segments` and `softness`, as for `gpmm.kernels.rigid_segments`. The bones of a
        CT are found if none are given.

    Returns
    -------
    gpmm.kernels.Kernel

    Examples
    --------
    >>> kernel = gpmm.preset("symmetric", "fixed.nrrd", point=[0, 0, 0], normal=[1, 0, 0])
    >>> kernel.terms()[0].label
    'symmetric B-spline ... mm'
    """
    anatomy = Anatomy.of(reference)
    return kernel_of(preset_terms(name, anatomy, **options), anatomy)


def kernel_of(terms: Iterable[Term], reference: ReferenceLike | None = None) -> Kernel:
    """The kernel that a prior's terms add up to.

    Parameters
    ----------
    terms
        One `gpmm.Term` or more.
    reference
        An image, a segmentation, a mesh or a path. Only presets, the lungs, example meshes and axes that are found in
        the reference need it.

    Returns
    -------
    gpmm.kernels.Kernel

    Examples
    --------
    >>> gpmm.kernel_of([gpmm.Term("gaussian", size=40, sd=3), gpmm.Term("bspline", size=10, sd=1)])
    Gaussian(sigma=40, sd=3) + BSpline(spacing=10, sd=1)
    """
    return kernel_of_term(Term(SUM, terms=checked_terms(terms)), Anatomy.of(reference))


def kernel_of_term(whole: Term, anatomy: Anatomy) -> Kernel:
    """As `kernel_of`, for one term that holds the whole prior."""

    def with_preset_sized(term: Term) -> Term:
        if preset_name(term.kind) is None:
            return term
        return replace(term, kind=MODEL, options={"file": preset(term.kind, anatomy, **term.arguments)})

    return assembled(rewritten(whole, with_preset_sized), anatomy)
