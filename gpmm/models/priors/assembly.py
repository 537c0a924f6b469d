"""From a prior's terms to its kernel, and back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm import kernels
from gpmm.errors import InputError
from gpmm.geometry.surface import Surface
from gpmm.kernels import Kernel, Region
from gpmm.kernels.regions import as_region
from gpmm.models.priors.anatomy import Anatomy
from gpmm.models.priors.default import SLIDING
from gpmm.models.priors.terms import (
    AXES,
    BONES,
    EXAMPLES,
    KINDS,
    LEVELS,
    LONG,
    MODEL,
    PRINCIPAL,
    SUM,
    VARYING,
    Arguments,
    Term,
    term_of_arguments,
)

TOP_LEVEL = "the top level"
_RULE_ORDER = ("times", "input", "output", "axis", "region", "plane", "variance_factor", "name")
_KIND_OF_KERNEL = {kind.kernel: name for name, kind in KINDS.items() if kind.kernel is not None}


@contextmanager
def naming_term(place: str) -> Iterator[None]:
    """Say in which term a value was refused."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {place}: {error}") from error
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        raise InputError(f"In {place}, a value has the wrong kind or length ({error}).") from error


def place_of_term(number: int, parent: str) -> str:
    """What messages call a term, counted from 1, of the term at another place."""
    return f"term {number}" if parent == TOP_LEVEL else f"term {number} of {parent}"


def assembled(term: Term, anatomy: Anatomy, place: str = TOP_LEVEL) -> Kernel:
    """The kernel of a term without presets: its own kernel plus its terms, under its rules."""
    with naming_term(place):
        summands = [] if term.kind == SUM else [_own_kernel(term, anatomy)]
    slides = any(summand.in_lungs for summand in term.terms)
    for number, summand in enumerate(term.terms, 1):
        inner_place = place_of_term(number, place)
        if summand.kind == BONES:
            with naming_term(inner_place):
                summands = list(_with_rigid_bones(summands, summand).parts)
        else:
            summands.append(assembled(_on_lung_knots(summand, anatomy) if slides else summand, anatomy, inner_place))
    with naming_term(place):
        if not summands:
            raise InputError("A sum needs some terms.")
        return _under_rules(summands[0] if len(summands) == 1 else kernels.Sum(tuple(summands)), term, anatomy)


def _own_kernel(term: Term, anatomy: Anatomy) -> Kernel:
    if term.kind not in KINDS:
        raise InputError(f"Unknown kind {term.kind!r}. Choose a preset, or one of {', '.join(KINDS)}.")
    if term.kind == BONES:
        raise InputError("Rigid bones need a term before them for the tissue.")
    arguments = _checked_arguments(term)
    if make_kernel := KINDS[term.kind].kernel:
        return make_kernel(**arguments)
    if term.kind == EXAMPLES:
        return _examples(anatomy, **arguments)
    if not isinstance(arguments["file"], Kernel):
        raise InputError("The file of a model must be given as its kernel.")
    return arguments["file"]


def _checked_arguments(term: Term) -> Arguments:
    kind, arguments = KINDS[term.kind], term.arguments
    if unknown := [key for key in arguments if key not in kind.required + kind.optional]:
        raise InputError(f"A term of kind {term.kind} takes no {' or '.join(unknown)}.")
    if missing := [key for key in kind.required if key not in arguments]:
        raise InputError(f"It needs {' and '.join(missing)}.")
    return arguments


def _examples(
    anatomy: Anatomy,
    files: Sequence[Surface] | Sequence[sitk.Image],
    extension: Term | None = None,
    localised: float | None = None,
    sigmas: Sequence[float] | None = None,
    reach: float = 4.0,
) -> Kernel:
    if sigmas is not None and localised is not None:
        raise InputError("Give either localised or sigmas, not both.")
    if not all(isinstance(example, Surface) for example in files):
        examples = kernels.SampleCovariance.of_fields(files)
    elif anatomy.reference.surface is None:
        raise InputError("Example meshes need a mesh as the reference. For an image, give displacement fields.")
    else:
        extension_kernel = None if extension is None else assembled(extension, anatomy, "extension")
        examples = kernels.SampleCovariance.of_meshes(anatomy.reference.surface, files, extension_kernel)
    if sigmas is not None:
        return examples.localised_by_level(np.atleast_1d(sigmas).tolist(), reach)
    return examples if localised is None else examples.localised(localised)


def _with_rigid_bones(tissue: Sequence[Kernel], bones: Term) -> kernels.Sum:
    if not tissue or bones.region is None or bones.in_lungs:
        raise InputError("Rigid bones need segments as their region, and a term before them for the tissue.")
    soft = tissue[0] if len(tissue) == 1 else kernels.Sum(tuple(tissue))
    return kernels.rigid_segments(soft, bones.region, softness=bones.softness, **_checked_arguments(bones))


def _on_lung_knots(term: Term, anatomy: Anatomy) -> Term:
    """As in the default prior, B-splines beside a term in the lungs have their knots on those of the lungs' weights."""
    if term.kind not in ("bspline", LEVELS) or anatomy.lungs is None:
        return term
    frame = {"origin": anatomy.lungs.grid.origin, "direction": anatomy.lungs.grid.direction}
    return replace(term, options=frame | dict(term.options))


def _under_rules(kernel: Kernel, term: Term, anatomy: Anatomy) -> Kernel:
    if term.times is not None:
        kernel = kernel * assembled(term.times, anatomy, "times")
    if term.input is not None:
        kernel = kernel.warped(term.input)
    if term.output is not None:
        kernel = kernel.transformed(term.output)
    if term.axis is not None:
        kernel = kernel.along(_directions(term, anatomy), term.factor)
    if term.region is not None:
        region = _region(term, anatomy)
        kernel = kernel.outside(region) if term.outside else kernel.within(region)
    if term.plane is not None:
        point, normal = term.plane
        kernel = kernel.symmetric(point, normal, term.share)
    if term.variance_factor is not None:
        kernel = kernels.Scaled(kernel, term.variance_factor)
    if term.name is not None:
        return kernel.named(term.name)
    return kernel.named(SLIDING) if term.in_lungs and not term.outside else kernel


def _region(term: Term, anatomy: Anatomy) -> Region:
    if not term.in_lungs:
        return as_region(term.region, term.softness)
    if anatomy.lungs is None:
        raise InputError("No lungs were found in the reference. Choose segments as the region instead.")
    return anatomy.lungs


def _directions(term: Term, anatomy: Anatomy) -> np.ndarray:
    """The rows along which a term's standard deviation is multiplied."""
    count = np.size(term.factor)
    if term.axis_is_shape:
        return kernels.principal_axes(term.axis)[:count]
    if not isinstance(term.axis, str):
        return np.asarray(term.axis, float)
    if term.axis in AXES:
        return np.array(AXES[term.axis], float)
    if term.axis == LONG:
        region_is_shape = not (term.region is None or term.in_lungs or callable(term.region))
        return (kernels.principal_axes(term.region) if region_is_shape else anatomy.bone_axes)[:count]
    if term.axis != PRINCIPAL:
        raise InputError(f"Unknown axis {term.axis!r}. Give a direction, or one of {', '.join(AXES)}, {LONG}.")
    if anatomy.reference.surface is None:
        raise InputError("along needs a direction, or the file of a segment or mesh whose axes to use.")
    return kernels.principal_axes(anatomy.reference.surface)[:count]


def terms_of(kernel: Kernel) -> list[Term]:
    """Terms that add up to a kernel. What has no kind of its own, such as learned modes, is a term of kind "model"."""
    match kernel:
        case kernels.Sum():
            return [term for part in kernel.parts for term in terms_of(part)]
        case kernels.Product():
            return _ruled(kernel.first, times=_one_term(kernel.second))
        case kernels.Warped():
            return _ruled(kernel.kernel, input=kernel.mapping)
        case kernels.Transformed():
            return _ruled(kernel.kernel, output=kernel.output)
        case kernels.Weighted(region=kernels.Outside() as outside):
            return _ruled(kernel.kernel, region=outside.region, outside=True)
        case kernels.Weighted():
            return _ruled(kernel.kernel, region=kernel.region)
        case kernels.Symmetric():
            return _ruled(kernel.kernel, plane=(kernel.point, kernel.normal), share=kernel.share)
        case kernels.Scaled():
            return _ruled(kernel.kernel, variance_factor=kernel.factor)
        case kernels.Named():
            return _ruled(kernel.kernel, name=kernel.name)
        case kernels.VaryingBSpline():
            return [Term(VARYING, kernel.spacing, kernel.sd, options={"amplitudes": kernel.amplitudes()})]
    if type(kernel) not in _KIND_OF_KERNEL:
        return [Term(MODEL, options={"file": kernel})]
    arguments = {field.name: getattr(kernel, field.name) for field in fields(kernel)}
    return [term_of_arguments(_KIND_OF_KERNEL[type(kernel)], arguments)]


def _one_term(kernel: Kernel) -> Term:
    terms = terms_of(kernel)
    return terms[0] if len(terms) == 1 else Term(SUM, terms=tuple(terms))


def _ruled(kernel: Kernel, **rule: Any) -> list[Term]:
    """A kernel under one more rule. Rules apply in a fixed order, so one that comes too late starts an outer term."""
    term = _one_term(kernel)
    position = _RULE_ORDER.index(next(iter(rule)))
    if any(getattr(term, name) is not None for name in _RULE_ORDER[position:]):
        term = Term(SUM, terms=(term,))
    return [replace(term, **rule)]
