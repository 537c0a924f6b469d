"""A prior as a flat list of terms, which a form can show and edit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpmm import kernels
from gpmm.errors import InputError
from gpmm.kernels import Kernel
from gpmm.models.priors.anatomy import Anatomy
from gpmm.models.priors.default import SLIDING
from gpmm.models.priors.presets import preset
from gpmm.progress import Progress

KINDS: dict[str, tuple[Any, str]] = {
    "bspline": (kernels.BSpline, "spacing"),
    "gaussian": (kernels.Gaussian, "sigma"),
    "matern": (kernels.Matern, "length"),
    "wendland": (kernels.Wendland, "radius"),
    "affine": (kernels.Affine, "strain"),
    "rigid": (kernels.Rigid, "degrees"),
}
"""Each kind's kernel, and its parameter that a term's `size` sets."""
BONES = "bones"
AXES = {"left-right": (1, 0, 0), "front-back": (0, 1, 0), "head-foot": (0, 0, 1)}
LONG, LUNGS = "long", "lungs"


@dataclass(frozen=True)
class Term:
    """One summand of a prior. In scene calls, `region`, `plane` and `axis` may be nodes.

    kind: a key of `KINDS`, or "bones": each segment of `region` is rigid, and the terms before act only between them.
    size: millimetres, but a strain for "affine" and degrees for "rigid" and "bones".
    """

    kind: str
    size: float
    sd: float
    region: Any = None
    """Segments, a label map, an ROI or a model; or "lungs" for those that are found in the reference."""
    outside: bool = False
    softness: float | None = None
    plane: Any = None
    """For symmetry: a point and a normal."""
    share: float = 0.8
    axis: Any = None
    """A key of `AXES`, a direction, or "long" for the long axis of the region or else of the reference."""
    factor: float = 2.0


def kernel_of(terms: Sequence[Term], reference: Any) -> Kernel:
    if not terms:
        raise InputError("The prior has no terms. Start from a preset, or add one.")
    parts: list[Kernel] = []
    lungs = Anatomy(reference).lungs if any(isinstance(term.region, str) for term in terms) else None
    for number, term in enumerate(terms, 1):
        try:
            if term.kind != BONES:
                parts.append(_kernel(term, reference, lungs))
            elif isinstance(term.region, str | None) or not parts:
                raise InputError("Rigid bones need segments as their region, and a term before them for the tissue.")
            else:
                soft = kernels.Sum(tuple(parts))
                parts = [kernels.rigid_segments(soft, term.region, None, term.sd, term.size, term.softness)]
        except InputError as error:
            raise InputError(f"In term {number}: {error}") from error
    return sum(parts[1:], parts[0])


def terms_of_preset(name: str, reference: Any, options: dict[str, Any], progress: Progress) -> list[Term]:
    """The preset's terms. Those that use its plane or its bones have True in that place."""
    progress(0, "Measuring the reference")
    *terms, last = terms_of_kernel(preset(name, reference, **options))
    bones = [term for term in terms if term.kind == BONES]
    return [*(term for term in terms if term.kind != BONES), *bones[:1], last]


def _kernel(term: Term, reference: Any, lungs: kernels.WeightMap | None) -> Kernel:
    if term.kind not in KINDS:
        raise InputError(f"Unknown kind {term.kind!r}. Choose one of {', '.join(KINDS)}, {BONES}.")
    make, size = KINDS[term.kind]
    # As in the presets, knots line up with those of the lungs' weights.
    frame = {"origin": lungs.grid.origin, "direction": lungs.grid.direction} if lungs and term.kind == "bspline" else {}
    kernel = make(**{size: term.size}, sd=term.sd, **frame)
    if term.axis is not None:
        kernel = kernel.along(direction_of(term, reference), term.factor)
    if isinstance(term.region, str):
        if term.region != LUNGS or lungs is None:
            raise InputError(f"No {term.region} were found in the reference. Choose segments as the region instead.")
        kernel = kernel.outside(lungs) if term.outside else kernel.within(lungs).named(SLIDING)
    elif term.region is not None:
        weights = kernels.region(term.region, softness=term.softness)
        kernel = kernel.outside(weights) if term.outside else kernel.within(weights)
    return kernel if term.plane is None else kernel.symmetric(*term.plane, term.share)


def direction_of(term: Term, reference: Any) -> Any:
    if not isinstance(term.axis, str):
        return term.axis
    if term.axis == LONG:
        return kernels.principal_axes(
            Anatomy(reference).bone() if isinstance(term.region, str | None) else term.region
        )[0]
    if term.axis not in AXES:
        raise InputError(f"Unknown axis {term.axis!r}. Choose a line, or one of {', '.join(AXES)}, {LONG}.")
    return AXES[term.axis]


def terms_of_kernel(kernel: Kernel) -> Iterator[Term]:
    match kernel:
        case kernels.Sum() | kernels.MultiScaleBSpline():
            for part in kernel.parts if isinstance(kernel, kernels.Sum) else kernel.terms():
                yield from terms_of_kernel(part)
        case kernels.Symmetric():
            yield from (replace(term, plane=True, share=kernel.share) for term in terms_of_kernel(kernel.kernel))
        case kernels.Transformed():
            factors, directions = np.linalg.eigh(kernel.output)
            axis = next((name for name, own in AXES.items() if abs(directions[:, -1] @ own) > 1 - 1e-12), LONG)
            yield from (replace(term, axis=axis, factor=float(factors[-1])) for term in terms_of_kernel(kernel.kernel))
        case kernels.Scaled():
            yield from (replace(term, sd=term.sd * kernel.factor**0.5) for term in terms_of_kernel(kernel.kernel))
        case kernels.Weighted(kernel=kernels.Rigid() as bone):
            yield Term(BONES, bone.degrees, bone.sd, region=True)
        case kernels.Named() if kernel.name == SLIDING:
            yield from (replace(term, region=LUNGS) for term in terms_of_kernel(kernel.kernel))
        case kernels.Weighted() | kernels.Named():
            yield from terms_of_kernel(kernel.kernel)
        case _:
            kind = next(kind for kind, (make, _) in KINDS.items() if isinstance(kernel, make))
            yield Term(kind, getattr(kernel, KINDS[kind][1]), kernel.sd)  # type: ignore[attr-defined]
