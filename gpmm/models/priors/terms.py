"""A prior as a list of terms: what a prior file holds, a preset gives and the Model Builder edits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpmm import kernels
from gpmm.errors import InputError
from gpmm.kernels import Kernel
from gpmm.kernels.regions import RegionLike
from gpmm.kernels.shapes import ShapeLike

# The kinds of term that are treated apart.
SUM = "sum"
BONES = "bones"
LEVELS = "multiscalebspline"
VARYING = "varyingbspline"
EXAMPLES = "examples"
MODEL = "model"

LUNGS = "lungs"
"""The region that is found in the reference."""
AXES = {"left-right": (1, 0, 0), "front-back": (0, 1, 0), "head-foot": (0, 0, 1)}
LONG, PRINCIPAL = "long", "principal"
"""The axes that are found in a shape."""
SHARE = 0.8
"""The share of a term's variance that a plane makes symmetric, unless another is given."""

Arguments = dict[str, Any]
"""A kernel's or a preset's arguments by name, as a prior file has them. The kernel checks their types."""


class Kind(NamedTuple):
    """How a kind of term names its values. The names are a kernel's arguments and a prior file's keys."""

    kernel: Callable[..., Kernel] | None
    size: str | None
    """The value that `Term.size` holds."""
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()


KINDS = {
    "gaussian": Kind(kernels.Gaussian, "sigma", ("sigma", "sd")),
    "matern": Kind(kernels.Matern, "length", ("length", "sd"), ("nu",)),
    "wendland": Kind(kernels.Wendland, "radius", ("radius", "sd")),
    "bspline": Kind(kernels.BSpline, "spacing", ("spacing", "sd"), ("origin", "direction")),
    LEVELS: Kind(
        kernels.MultiScaleBSpline, "coarsest", ("coarsest", "levels", "sd"), ("decay", "regions", "origin", "direction")
    ),
    VARYING: Kind(kernels.VaryingBSpline.of, "spacing", ("spacing", "sd", "amplitudes")),
    "affine": Kind(kernels.Affine, "strain", (), ("sd", "strain", "centre")),
    "rigid": Kind(kernels.Rigid, "degrees", (), ("sd", "degrees", "centre")),
    "constant": Kind(kernels.Constant, None, ("sd",)),
    BONES: Kind(None, "degrees", (), ("sd", "degrees", "edge_strain")),
    EXAMPLES: Kind(None, None, ("files",), ("extension", "localised", "sigmas", "reach")),
    MODEL: Kind(None, None, ("file",)),
    SUM: Kind(None, None, ()),
}


@dataclass(frozen=True)
class Term:
    """One summand of a prior: a `[[term]]` table of a prior file, or a row of the Model Builder.

    A term is a kernel plus any further `terms`, under rules that apply in the order `times`, `input`, `output`,
    `axis`, `region`, `plane`, `variance_factor`, `name`. Change one with `dataclasses.replace`. In `gpmm.scene`,
    `region`, `plane` and `axis` may be nodes.

    Parameters
    ----------
    kind
        "gaussian", "matern", "wendland", "bspline", "multiscalebspline", "varyingbspline", "affine", "rigid" or
        "constant" for that kernel; the name of a preset; "examples"; "model", for the kernel of a saved model; "sum",
        for `terms` alone; or "bones": each segment of `region` is rigid, and the terms before act only between them.
    size
        The kernel's sigma, length, radius, spacing or coarsest spacing, in millimetres; the strain of "affine"; the
        degrees of "rigid" and "bones".
    sd
        The standard deviation of the displacement along each axis, in millimetres.
    region
        Where the term acts: a segmentation, a label map, a mesh, an image of weights, a `gpmm.kernels.Region`, a
        path, or "lungs" for those that are found in the reference.
    outside
        Act everywhere but in the region.
    softness
        How far the term reaches beyond a segmentation, a label map or a mesh, in millimetres.
    plane
        A point and a normal in LPS millimetres, about which the term is mirror-symmetric.
    share
        The share of the variance that is symmetric.
    axis
        A direction in which the term moves further, or several orthogonal ones as rows; "left-right", "front-back"
        or "head-foot"; "long", for the long axis of the region or else of the reference's bone; "principal", for the
        principal axes of the reference mesh; or a segmentation, a mesh or a path, for its principal axes.
    factor
        What multiplies the standard deviation along the axis: one number, or one for each axis.
    options
        The other arguments of the kernel or preset, such as `{"levels": 3, "decay": 0.6}`. Data stand in place of file
        names: "varyingbspline" has an image as its "amplitudes", "examples" has meshes or displacement fields as its
        "files", and "model" has a kernel as its "file".
    terms
        Further terms, which are added before the rules apply.
    times
        A term to multiply by.
    input, output
        Matrices that map the points first, and that multiply the displacements.
    variance_factor
        What multiplies the variance. A prior file calls it `factor`.
    name
        What reports call the term.

    Examples
    --------
    >>> wide = gpmm.Term("gaussian", size=40, sd=3, axis="head-foot", factor=2)
    >>> local = gpmm.Term("bspline", size=10, sd=1, region="F.seg.nrrd")
    >>> gpmm.write_prior([wide, local], "arm.toml")
    >>> [term.kind for term in gpmm.read_prior("arm.toml", "fixed.nrrd").terms]
    ['gaussian', 'bspline']
    """

    kind: str
    size: float | None = None
    sd: float | None = None
    region: RegionLike | None = None
    outside: bool = False
    softness: float | None = None
    plane: tuple[ArrayLike, ArrayLike] | None = None
    share: float = SHARE
    axis: ArrayLike | ShapeLike | None = None
    factor: float | Sequence[float] = 2.0
    options: Arguments = field(default_factory=dict, hash=False)
    terms: Sequence[Term] = ()
    times: Term | None = None
    input: ArrayLike | None = None
    output: ArrayLike | None = None
    variance_factor: float | None = None
    name: str | None = None

    @property
    def arguments(self) -> Arguments:
        """`size`, `sd` and `options` under the names that the kernel and a prior file give them."""
        size_name = KINDS[self.kind].size if self.kind in KINDS else None
        arguments = {size_name or "size": self.size, "sd": self.sd, **self.options}
        return {key: value for key, value in arguments.items() if value is not None}

    @property
    def in_lungs(self) -> bool:
        """Whether the region is the lungs of the reference."""
        return isinstance(self.region, str) and self.region == LUNGS

    @property
    def axis_is_shape(self) -> bool:
        """Whether `axis` is a shape or its file, and not a direction or a name."""
        if isinstance(self.axis, str):
            return "." in self.axis
        return not isinstance(self.axis, list | tuple | np.ndarray | None)

    def __repr__(self) -> str:
        plain = Term(self.kind)
        shown = [repr(self.kind)]
        for name, value in vars(self).items():
            default = getattr(plain, name)
            if type(value) is not type(default) or value != default:
                shown.append(f"{name}={_brief(value)}")
        return f"Term({', '.join(shown)})"


def term_of_arguments(kind: str, arguments: Arguments) -> Term:
    """The term whose kernel has these arguments: the inverse of `Term.arguments`."""
    options = {key: value for key, value in arguments.items() if value is not None}
    size = options.pop(KINDS[kind].size or "", None)
    sd = options.pop("sd", None)
    return Term(kind, size, sd, options=options)


def rewritten(term: Term, change: Callable[[Term], Term]) -> Term:
    """The term with `change` applied to every term within it, and then to itself."""
    options = {
        key: rewritten(value, change) if isinstance(value, Term) else value for key, value in term.options.items()
    }
    inner = tuple(rewritten(summand, change) for summand in term.terms)
    times = None if term.times is None else rewritten(term.times, change)
    return change(replace(term, options=options, terms=inner, times=times))


def checked_terms(terms: Iterable[Term]) -> tuple[Term, ...]:
    """The terms of a prior that a user has listed."""
    if not isinstance(terms, Iterable):
        raise InputError(f"Give a prior's terms as a list of gpmm.Term, not as a {type(terms).__name__}.")
    terms = tuple(terms)
    if not terms:
        raise InputError("The prior has no terms. Start from a preset, or add one.")
    for term in terms:
        if not isinstance(term, Term):
            raise InputError(f"A prior's terms must each be a gpmm.Term, not a {type(term).__name__}.")
    return terms


def split_levels(terms: Iterable[Term]) -> list[Term]:
    """The same prior with each multi-scale B-spline as one term a level, so that each level can be edited."""
    split = []
    for term in terms:
        if term.kind != LEVELS or term.terms or "regions" in term.options:
            split.append(term)
            continue
        levels = kernels.MultiScaleBSpline(**term.arguments)
        frame: Arguments = {key: term.options[key] for key in ("origin", "direction") if key in term.options}
        for number in range(levels.levels):
            level = levels.level(number)
            split.append(replace(term, kind="bspline", size=level.spacing, sd=level.sd, options=frame))
    return split


def _brief(value: object) -> str:
    """A value in one line. Images and meshes are shown by their type."""
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, np.ndarray):
        return _brief(value.tolist())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_brief, value))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_brief(item)}" for key, item in value.items()) + "}"
    if value is None or isinstance(value, int | str | Term | kernels.Region):
        return repr(value)
    return f"<{type(value).__name__}>"
