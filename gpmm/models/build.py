"""From a kernel to a model."""

from __future__ import annotations

from collections.abc import Sequence

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.kernels import Kernel, Sum, Symmetric
from gpmm.kernels.base import Wrapper
from gpmm.models.bases.structure import WORKING_COPIES
from gpmm.models.low_rank import growth
from gpmm.models.low_rank.cholesky import Newton, nystrom
from gpmm.models.memory import MEMORY, TooLarge, check_memory
from gpmm.models.model import Model
from gpmm.models.reference import PlacesLike, Reference, read_if_path
from gpmm.models.terms import ModelTerm, unique_names
from gpmm.progress import Progress, part, silent

METHODS = ("auto", "newton", "eigen", "nystrom")
MAX_TERMS = 256
TOTAL_MEMORY = 3
"""All terms together may take this many times the memory of one."""


def build(
    prior: Kernel | str,
    domain: PlacesLike,
    tolerance: float | None = None,
    rank: int | None = None,
    method: str = "auto",
    memory: float = MEMORY,
    progress: Progress = silent,
) -> Model:
    """Make a prior finite over a reference, as a model that can be sampled, conditioned, saved and fitted.

    With the method "auto", each term of the kernel gets the basis that suits it, and meets the tolerance by itself:

    - A B-spline level is its own splines, and affine, rigid and constant terms and examples are their modes. These
      are exact.
    - A Gaussian is products of eigenfunctions along each axis, within the tolerance at every point.
    - Any of those in a region, transformed, warped or mirrored keeps its basis and its error.
    - Matern and Wendland kernels, products and functions get a Newton basis, from pivoted Cholesky. It is within the
      tolerance over the vertices of a surface, or over 5,000 to 100,000 points of an image.

    Parameters
    ----------
    prior
        A kernel, or the name of a preset such as "general" or "long-bone".
    domain
        An image, a segmentation, a `Grid`, a `Surface` or points (n, d) in LPS millimetres, or the file of one. Only
        its geometry is kept. The model holds within the box `model.domain`, and beyond it B-spline and Gaussian terms
        fade to zero.
    tolerance
        The share of the variance that the basis may miss. By default 0.01, unless a `rank` is given.
    rank
        The most coefficients to use. It wins over the tolerance. If the terms' own bases would exceed it, "auto"
        acts as "newton". A kernel that is alike on every axis gets a multiple of the dimension.
    method
        "auto"; "newton" for the Newton basis of the whole kernel; "eigen" for the same covariance as orthogonal
        functions in falling order of variance; or "nystrom" for eigenfunctions on 1,000 random points, or as many as
        the rank needs, whose tolerance holds on those points only.
    memory
        The gigabytes that one term may take. All terms together may take three times as much. A larger request is
        refused with an estimate.
    progress
        Called with the fraction done and a message.

    Returns
    -------
    Model
        The prior. `model.accuracy` says what it misses.

    Examples
    --------
    >>> kernel = gpmm.kernels.Gaussian(80, sd=4) + gpmm.kernels.BSpline(20, sd=1)
    >>> model = gpmm.build(kernel, "reference.ply")
    >>> model.names, model.accuracy.error < 0.01
    (('Gaussian 80 mm', 'B-spline 20 mm'), True)
    >>> gpmm.build(kernel, "reference.ply", rank=60).rank
    60
    """
    tolerance = growth.checked_target(tolerance, rank)
    if method not in METHODS:
        raise InputError(f"Unknown method {method!r}. Choose one of {', '.join(METHODS)}.")
    if not memory > 0:
        raise InputError(f"memory must be a positive number of gigabytes, not {memory!r}.")
    domain = read_if_path(domain)
    reference = Reference.of(domain)
    if isinstance(prior, str):
        from gpmm.models.priors.presets import preset

        prior = preset(prior, domain)
    kernel = placed(prior, reference.grid)
    kernels = checked_terms(kernel)

    def factored(name: str, kernel: Kernel, progress: Progress) -> ModelTerm:
        term = ModelTerm.factored(name, Newton.empty(kernel, reference.grid.dimension), reference)
        if method != "nystrom":
            return growth.factored_term(term, method, tolerance, rank, memory, progress)
        count = growth.function_count(kernel, rank, reference.grid.dimension)
        return ModelTerm.factored(name, nystrom(kernel, term.support, tolerance, count, memory), reference)

    if method == "auto":
        names = unique_names(kernels)
        structured = _structured_terms(names, kernels, reference, tolerance, rank, memory)
        if structured is not None:
            terms = []
            for number, term in enumerate(structured):
                stage = part(progress, number / len(kernels), (number + 1) / len(kernels))
                terms.append(term or factored(names[number], kernels[number], stage))
            return Model(kernel, reference, tuple(terms), method, tolerance or growth.TOLERANCE)
        method = "newton"
    return Model(kernel, reference, (factored(whole_name(kernel), kernel, progress),), method, tolerance)


def _structured_terms(
    names: Sequence[str],
    kernels: Sequence[Kernel],
    reference: Reference,
    tolerance: float,
    rank: int | None,
    memory: float,
) -> list[ModelTerm | None] | None:
    """Each term with its structured basis, or None in its place. None in all, unless such bases keep to the rank."""
    try:
        terms = [
            growth.structured_term(name, kernel, reference, tolerance, memory) for name, kernel in zip(names, kernels)
        ]
    except TooLarge:
        if rank is None:
            raise
        return None
    total = sum(term.basis.rank for term in terms if term)
    if rank is not None and (None in terms or total > rank):
        return None
    hint = "Use fewer fine terms, or raise --memory."
    check_memory(WORKING_COPIES * total, TOTAL_MEMORY * memory, f"All terms, with {total:,} coefficients,", hint)
    return terms


def checked_terms(kernel: Kernel) -> tuple[Kernel, ...]:
    """The kernel's terms. They are counted first, as each partial symmetry doubles them."""

    def count(node: Kernel) -> int:
        if isinstance(node, Sum):
            return sum(map(count, node.parts))
        if isinstance(node, Symmetric) and node.share < 1:
            return 2 * count(node.kernel)
        if isinstance(node, Wrapper):
            return count(node.kernel)
        return len(node.terms())

    if count(kernel) > MAX_TERMS:
        raise InputError(f"The kernel has {count(kernel):,} terms, above the limit of {MAX_TERMS}. Merge some regions.")
    return kernel.terms()


def whole_name(kernel: Kernel) -> str:
    """The name of a term that holds the whole kernel."""
    first, *others = kernel.terms()
    return "all terms" if others else first.label


def placed(kernel: Kernel, domain: Grid) -> Kernel:
    """The kernel with its open frames and centres taken from the domain, whose dimension it must share."""
    if not isinstance(kernel, Kernel):
        raise InputError(f"A prior must be a kernel or the name of a preset, not a {type(kernel).__name__}.")
    for node in kernel.walk():
        if node.dimension not in (None, domain.dimension):
            raise InputError(
                f"The prior's {type(node).__name__} is {node.dimension}D, but the reference is {domain.dimension}D."
            )
    return kernel.rewritten(lambda node: node.placed(domain) if isinstance(node, Kernel) else node)
