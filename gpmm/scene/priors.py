"""Priors whose regions, planes and axes are nodes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import slicer

from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.io.files.paths import PathLike
from gpmm.models.priors.presets import preset_name
from gpmm.scene.jobs import SceneCall, SceneTask, nodes_in
from gpmm.scene.nodes import checked, class_for, read_node, write_node
from gpmm.scene.transforms import SIGNS
from gpmm.scene.work.prior_files import PriorTerms, load_terms, save_terms
from gpmm.scene.work.priors import Term, terms_of_preset

__all__ = ["Term", "load_prior", "preset_options", "preset_terms", "read_reference", "read_terms", "save_prior"]

_MARKUPS_SIZE = 100
"""Of the planes and lines that stand for a prior file's, in millimetres."""


@SceneCall
def preset_terms(name: str, reference: Any, *, plane: Any = None, bones: Any = None) -> SceneTask:
    """A preset, sized for the reference node, as a list of `Term`s to edit.

    "symmetric" needs a markups `plane`, and "bones-in-tissue" needs `bones`: a segmentation node or `Segments`.
    """
    options = preset_options(name, plane, bones)

    def deliver(terms: list[Term]) -> list[Term]:
        terms = [replace(term, region=bones) if term.region is True else term for term in terms]
        return [replace(term, plane=term.plane and plane) for term in terms]

    return SceneTask(
        terms_of_preset, {"name": name, "reference": read_reference(reference), "options": options}, deliver
    )


@SceneCall
def save_prior(terms: Sequence[Term], reference: Any, path: PathLike, **settings: Any) -> SceneTask:
    """Write terms as a prior file, which `gpmm build` and `gpmm register --model` take.

    Parameters
    ----------
    terms
        Each region is written beside the file, under a name that starts with the file's.
    reference
        The node on which the lungs and the long axis are found.
    path
        Ends in `.toml`.
    **settings
        `tolerance`, `rank` and `method`, as for `build_model`.

    Examples
    --------
    >>> gpmm.scene.save_prior([gpmm.scene.Term("gaussian", 30, 2)], ct, "prior.toml")  # doctest: +SKIP
    """
    if unknown := settings.keys() - {"tolerance", "rank", "method"}:
        raise InputError(f"A prior file has no setting {min(unknown)!r}. It takes tolerance, rank and method.")
    arguments = {"terms": read_terms(list(terms)), "reference": read_reference(reference)}
    return SceneTask(save_terms, arguments | {"settings": settings, "path": path})


@SceneCall
def load_prior(path: PathLike, reference: Any) -> SceneTask:
    """Read a prior file as terms to edit. Its regions, planes and axes become new nodes.

    Parameters
    ----------
    path
        A prior file.
    reference
        The node on which the prior is to be built.

    Returns
    -------
    PriorTerms
        `terms`, and `settings` for `build_model`. If the file has rules that terms cannot express, `terms` is None:
        give `build_model` the file itself, as a `Path`.

    Examples
    --------
    >>> terms = gpmm.scene.load_prior("prior.toml", ct).terms  # doctest: +SKIP
    """
    data, scene = read_reference(reference), next(nodes_in(reference)).GetScene()
    bounds = np.zeros(6)
    next(nodes_in(reference)).GetRASBounds(bounds)
    centre = bounds.reshape(3, 2).mean(1)

    def add(kind: str, name: str) -> Any:
        node = scene.AddNewNodeByClass(kind, scene.GenerateUniqueName(name))
        node.CreateDefaultDisplayNodes()
        return node

    def with_nodes(term: Term) -> Term:
        if isinstance(term.region, tuple):
            name, shape = term.region
            term = replace(term, region=write_node(add(class_for(shape), name), shape))
        if term.plane is not None:
            plane = add("vtkMRMLMarkupsPlaneNode", "Symmetry")
            plane.AddControlPoint((SIGNS * term.plane[0]).tolist())
            plane.SetNormalWorld((SIGNS * term.plane[1]).tolist())
            plane.SetSize(_MARKUPS_SIZE, _MARKUPS_SIZE)
            term = replace(term, plane=plane)
        if isinstance(term.axis, np.ndarray):
            line = add("vtkMRMLMarkupsLineNode", "Axis")
            for end in (-0.5, 0.5):
                line.AddControlPoint((centre + end * _MARKUPS_SIZE * SIGNS * term.axis).tolist())
            term = replace(term, axis=line)
        return term

    def deliver(prior: PriorTerms) -> PriorTerms:
        return prior if prior.terms is None else replace(prior, terms=[with_nodes(term) for term in prior.terms])

    return SceneTask(load_terms, {"path": path, "reference": data}, deliver)


def preset_options(name: str, plane: Any, bones: Any) -> dict[str, Any]:
    """What `gpmm.preset` needs for this preset besides the reference."""
    if preset_name(name) == "symmetric":
        return dict(zip(("point", "normal"), _plane(plane)))
    if preset_name(name) != "bones-in-tissue":
        return {}
    if bones is None:
        raise InputError("This preset needs the bones. Choose a segmentation with one segment for each.")
    return {"bones": read_node(bones, lend=True)}


def read_reference(reference: Any, lend: bool = True) -> Any:
    data = read_node(reference, lend=lend)
    if data is None or isinstance(data, Landmarks):
        raise InputError("The reference must be a volume, a segmentation or a model. Choose one in the scene.")
    return data


def read_terms(terms: list[Term]) -> list[Term]:
    """The same terms, with data in place of their nodes."""
    return [
        replace(
            term,
            region=term.region if isinstance(term.region, str) else read_node(term.region),
            plane=None if term.plane is None else _plane(term.plane),
            axis=_line(term.axis) if isinstance(term.axis, slicer.vtkMRMLNode) else term.axis,
        )
        for term in terms
    ]


def _plane(node: Any) -> tuple[np.ndarray, np.ndarray]:
    if not checked(node, "vtkMRMLMarkupsPlaneNode", "The plane of symmetry", "a markups plane").GetIsPlaneValid():
        raise InputError(f"{node.GetName()} has not been placed. Place it in a view first.")
    return SIGNS * node.GetOriginWorld(), SIGNS * node.GetNormalWorld()


def _line(node: Any) -> np.ndarray:
    ends = read_node(checked(node, "vtkMRMLMarkupsLineNode", "The axis", "a markups line"))
    if ends.placed.sum() < 2:
        raise InputError(f"{node.GetName()} has not been placed. Place both of its ends first.")
    return ends.points[1] - ends.points[0]
