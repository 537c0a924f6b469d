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
    """A kernel or a preset made finite. `gpmm.build`, which also takes prior files, describes the arguments."""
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
