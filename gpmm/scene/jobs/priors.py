"""A prior's terms, split into what nodes and a form can hold and the rest."""

from __future__ import annotations

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from inspect import signature
from pathlib import Path

import numpy as np

from gpmm import kernels
from gpmm.errors import InputError
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import PathLike
from gpmm.io.priors import read_prior, write_prior
from gpmm.models.priors.presets import preset_terms
from gpmm.models.priors.terms import AXES, BONES, KINDS, LONG, Term, split_levels
from gpmm.progress import Progress
from gpmm.scene.jobs.data import BuildSettings, Keywords, ReferenceData, temporary_folder

FORM_KINDS = ("gaussian", "bspline", "matern", "wendland", "affine", "rigid", BONES)
"""The kinds of term that the Model Builder offers."""
_PRIOR_FILE = "term.toml"


@dataclass(frozen=True)
class PriorTerms:
    terms: list[Term]
    settings: Keywords
    """Arguments for `build_model`."""
    remainders: list[str]
    """For each term, what `form_part` leaves out of it, as a text that a scene can keep; or "" if that is nothing."""


@dataclass(frozen=True)
class EditedTerm:
    """A term from the form, which is laid over the remainder of the term that was loaded."""

    form: Term
    remainder: str


def of_preset(name: str, reference: ReferenceData, options: Keywords, progress: Progress) -> list[Term]:
    progress(0, "Measuring the reference")
    return _editable(preset_terms(name, reference, **options))


def load(path: PathLike, reference: ReferenceData, progress: Progress) -> PriorTerms:
    progress(0, "Reading")
    prior = read_prior(path, reference)
    terms = _editable(prior.terms)
    return PriorTerms(terms, prior.settings, [_pack_remainder(term, reference) for term in terms])


def save(
    terms: Sequence[Term | EditedTerm],
    reference: ReferenceData,
    settings: BuildSettings,
    path: PathLike,
    progress: Progress,
) -> None:
    progress(0, "Writing")
    write_prior(whole_terms(terms, reference), path, reference, **settings)


def form_part(term: Term) -> Term:
    """The term's kind, size, standard deviation and symmetry; and its region and axis, if a node can stand for them."""
    part = Term(term.kind, term.size, term.sd, plane=term.plane, share=term.share)
    if term.kind == BONES:  # It has no remainder, and its options are numbers.
        part = replace(part, options=term.options)
    if _has_plain_region(term):
        part = replace(part, region=term.region, outside=term.outside, softness=term.softness)
    if _has_plain_axis(term):
        part = replace(part, axis=term.axis, factor=term.factor)
    return part


def whole_terms(terms: Sequence[Term | EditedTerm], reference: ReferenceData) -> list[Term]:
    """The terms, with each edited one joined to its remainder."""
    return [_joined(term, reference) if isinstance(term, EditedTerm) else term for term in terms]


def _editable(terms: Sequence[Term]) -> list[Term]:
    """One term a level, with the values that were left to their defaults filled in, and one direction as a vector."""
    editable = []
    for term in split_levels(terms):
        if term.kind in ("affine", "rigid", BONES):
            defaults = signature(KINDS[term.kind].kernel or kernels.rigid_segments).parameters
            size = defaults[str(KINDS[term.kind].size)].default if term.size is None else term.size
            term = replace(term, size=size, sd=defaults["sd"].default if term.sd is None else term.sd)
        if isinstance(term.axis, list | tuple | np.ndarray) and np.size(term.axis) == 3 and np.size(term.factor) == 1:
            direction = np.ravel(term.axis) / np.linalg.norm(term.axis)
            words = [word for word, unit in AXES.items() if abs(direction @ unit) > 1 - 1e-12]
            term = replace(term, axis=words[0] if words else direction, factor=float(np.ravel(term.factor)[0]))
        editable.append(term)
    return editable


def _has_plain_region(term: Term) -> bool:
    return isinstance(term.region, Segmentation | Surface | str) or _is_in_scene(term.region)


def _has_plain_axis(term: Term) -> bool:
    if isinstance(term.axis, str):
        return term.axis in (*AXES, LONG) and np.ndim(term.factor) == 0
    return _is_in_scene(term.axis) or (isinstance(term.axis, np.ndarray) and term.axis.shape == (3,))


def _is_in_scene(value: object) -> bool:
    """Whether this is a node or `Segments`, which this module cannot import."""
    return hasattr(getattr(value, "node", value), "GetScene")


def _pack_remainder(term: Term, reference: ReferenceData) -> str:
    """What the form cannot hold of a term, as its prior file and that file's companions, in JSON and base 64."""
    rest = replace(term, plane=None)
    if _has_plain_region(term):
        rest = replace(rest, region=None, outside=False, softness=None)
    if _has_plain_axis(term):
        rest = replace(rest, axis=None)
    rules = rest.region, rest.axis, rest.times, rest.input, rest.output, rest.variance_factor, rest.name
    is_plain = term.kind in FORM_KINDS and not rest.options and not rest.terms and all(rule is None for rule in rules)
    if is_plain or term.kind == BONES:  # Bones make no prior by themselves, and take no further rules.
        return ""
    with temporary_folder() as folder:
        write_prior([rest], folder / _PRIOR_FILE, reference)
        return json.dumps({file.name: base64.b64encode(file.read_bytes()).decode() for file in folder.iterdir()})


def _joined(edited: EditedTerm, reference: ReferenceData) -> Term:
    try:
        files = {Path(name).name: base64.b64decode(text) for name, text in json.loads(edited.remainder).items()}
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError("A term that came from a prior file is damaged. Load that file again.") from error
    with temporary_folder() as folder:
        for name, content in files.items():
            (folder / name).write_bytes(content)
        (term,) = read_prior(folder / _PRIOR_FILE, reference).terms
    form = edited.form
    term = replace(term, size=form.size, sd=form.sd, plane=form.plane, share=form.share)
    if form.region is not None:
        term = replace(term, region=form.region, outside=form.outside, softness=form.softness)
    if form.axis is not None:
        term = replace(term, axis=form.axis, factor=form.factor)
    return term
