"""Priors as short TOML files."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gpmm.errors import InputError
from gpmm.io.files.atomic import Outputs
from gpmm.io.files.paths import PathLike, expanded, reading, suffix_of
from gpmm.io.files.text import write_text
from gpmm.io.files.toml import Table, format_toml, parse_toml, read_toml
from gpmm.io.priors.reader import TermReader
from gpmm.io.priors.writer import TermWriter
from gpmm.io.references import read_reference as read_reference
from gpmm.io.references import read_shape as read_shape
from gpmm.kernels import Kernel
from gpmm.models.build import METHODS
from gpmm.models.low_rank.growth import checked_target
from gpmm.models.model import Model
from gpmm.models.priors.anatomy import Anatomy, ReferenceLike
from gpmm.models.priors.assembly import terms_of
from gpmm.models.priors.presets import PRESETS, PresetOption, kernel_of, kernel_of_term, preset_name, preset_terms
from gpmm.models.priors.terms import Term, checked_terms

PRIOR_SUFFIXES = (".toml", ".txt")


@dataclass(frozen=True, repr=False)
class Prior:
    """What a prior file says, sized for a reference.

    Attributes
    ----------
    kernel : gpmm.kernels.Kernel
        The covariance of the deformations, for `gpmm.build`, `gpmm.register` or `gpmm.fit`.
    settings : dict
        The file's `tolerance`, `rank` and `method`, as arguments for `gpmm.build` or `gpmm.write_prior`.
    files : tuple of pathlib.Path
        The other files that it names.
    terms : tuple of gpmm.Term
        Its `[[term]]` tables in LPS, with data in place of file names. A top level that has a kernel, a preset or a
        rule of its own is the only term, and holds the others.

    Examples
    --------
    >>> prior = gpmm.read_prior("prior.toml", "fixed.nrrd")
    >>> prior
    <Prior of ...>
    >>> model = gpmm.build(prior, "fixed.nrrd")
    """

    kernel: Kernel
    settings: Table
    files: tuple[Path, ...]
    terms: tuple[Term, ...]

    def __repr__(self) -> str:
        return f"<Prior of {', '.join(term.label for term in self.kernel.terms())}>"

    def _repr_html_(self) -> str:
        from gpmm.pictures.notebook import summary
        from gpmm.pictures.tables import TextTable

        rows = [[str(number), repr(term)] for number, term in enumerate(self.terms, 1)]
        return summary("Prior", self.settings, TextTable(["Number", "Term"], rows, labels=2))


def read_prior(path: PathLike, reference: ReferenceLike) -> Prior:
    """Read a prior file.

    Parameters
    ----------
    path
        A TOML file of `[[term]]` tables. The paths in it start at its own folder.
    reference
        The image, segmentation or mesh on which the prior is to be built, or its path. Presets take their size from it.

    Returns
    -------
    Prior
        Its `kernel`, the `settings` for building it, and its `terms` to edit.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("wide.toml").write_text('kernel = "gaussian"\\nsigma = 30\\nsd = 2')
    >>> gpmm.read_prior("wide.toml", "fixed.nrrd").kernel
    Gaussian(sigma=30, sd=2)
    """
    with reading(path, "a prior") as file:
        table = read_toml(file)
    anatomy = Anatomy.of(reference)
    try:
        reader = TermReader(file.parent, anatomy.reference.grid.dimension)
        whole, settings = reader.top_level(table)
        kernel = kernel_of_term(whole, anatomy)
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
    is_plain_sum = table.keys() == {"term"}
    return Prior(kernel, settings, tuple(reader.files), tuple(whole.terms) if is_plain_sum else (whole,))


def write_prior(
    prior: Iterable[Term] | Kernel | Model | PathLike,
    path: PathLike,
    reference: ReferenceLike | None = None,
    *,
    tolerance: float | None = None,
    rank: int | None = None,
    method: str | None = None,
) -> None:
    """Write a prior file, and beside it a file for each region, map and example that it needs: all, or none.

    Parameters
    ----------
    prior
        A list of `gpmm.Term`, any kernel that holds no Python function, or a model or its path. Of a model only the
        kernel is written, and not its landmarks, pose or template.
    path
        Ends in `.toml`. The names of the other files start with its name, as in `arm term 2.seg.nrrd`.
        Files that terms name by their paths stay where they are.
    reference
        The image, segmentation or mesh, or its path, with which the terms are checked. Only presets, the lungs, example
        meshes and axes that are found in the reference need it.
    tolerance, rank, method
        For building, as in `gpmm.build`.

    Examples
    --------
    >>> kernel = gpmm.kernels.Gaussian(sigma=30, sd=2).within(gpmm.kernels.Sphere([0, 0, 60], radius=20))
    >>> gpmm.write_prior(kernel, "joint.toml", tolerance=0.05)
    >>> from pathlib import Path
    >>> print(Path("joint.toml").read_text())
    tolerance = 0.05
    <BLANKLINE>
    [[term]]
    kernel = "gaussian"
    sigma = 30.0
    sd = 2.0
    region = { sphere = [0.0, 0.0, 60.0], radius = 20.0, softness = 10.0 }
    """
    write_prior_files(prior, path, reference, {"tolerance": tolerance, "rank": rank, "method": method})


def write_prior_files(
    prior: Iterable[Term] | Kernel | Model | PathLike,
    path: PathLike,
    reference: ReferenceLike | None,
    settings: Table,
    inputs: Iterable[object] = (),
) -> str:
    """As `write_prior`, but it overwrites none of the `inputs`, and returns the prior's text."""
    checked_target(settings.get("tolerance"), settings.get("rank"))
    if settings.get("method") not in (None, *METHODS):
        raise InputError(f"Unknown method {settings['method']!r}. Choose one of {', '.join(METHODS)}.")
    if isinstance(prior, Model | str | os.PathLike):
        from gpmm.io.models import as_model

        prior = as_model(prior).kernel
    if isinstance(prior, Kernel):
        terms = tuple(terms_of(prior))
    else:
        terms = checked_terms(prior)
        kernel_of(terms, reference)
    file = expanded(path)
    writer = TermWriter(file)
    tables = [writer.table(term, f"term {number}") for number, term in enumerate(terms, 1)]
    text = format_toml(settings | {"term": tables})
    parse_toml(text, file)  # What is too large or too deep to be read is refused now.
    sidecars = {file.with_name(name): write for name, write in writer.sidecars.items()}
    targets = [(file, PRIOR_SUFFIXES), *((sidecar, ()) for sidecar in sidecars)]
    with Outputs(*targets, inputs=[reference, *inputs, *writer.linked]) as outputs:
        write_text(text, outputs[file])
        for sidecar, write in sidecars.items():
            write(outputs[sidecar])
    return text


def is_model_file(source: Prior | PathLike) -> bool:
    """Whether this names a saved model, and not a preset or a prior file."""
    if isinstance(source, Prior) or (isinstance(source, str) and preset_name(source)):
        return False
    if not Path(source).suffix and not Path(source).exists():
        raise InputError(f"{source} is no preset and no file. The presets are {', '.join(PRESETS)}.")
    return not suffix_of(source, PRIOR_SUFFIXES)


def as_prior(source: Prior | PathLike, reference: ReferenceLike, **options: PresetOption) -> Prior:
    """A preset by its name and options, or a prior file, which may have been read already."""
    if isinstance(source, Prior):
        return source
    if isinstance(source, str) and preset_name(source):
        anatomy = Anatomy.of(reference)
        terms = tuple(preset_terms(source, anatomy, **options))
        return Prior(kernel_of(terms, anatomy), {}, (), terms)
    return read_prior(source, reference)
