"""Priors whose regions, planes and axes are nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np
import slicer

from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import PathLike
from gpmm.models.priors.presets import preset_name
from gpmm.models.priors.terms import BONES, Term
from gpmm.scene.calls.base import SceneCall, SceneTask
from gpmm.scene.jobs import priors as jobs
from gpmm.scene.jobs.data import BuildSettings, Keywords
from gpmm.scene.jobs.priors import EditedTerm, PriorTerms, form_part
from gpmm.scene.nodes.convert import NodeContent, add_node, checked, node_of, read_node, read_points
from gpmm.scene.nodes.segmentations import Segments
from gpmm.scene.nodes.transforms import SIGNS

_MARKUPS_SIZE = 100
"""The size of the planes and lines that stand for a prior file's, in millimetres."""


@SceneCall
def preset_terms(
    name: str,
    reference: slicer.vtkMRMLNode | Segments,
    *,
    plane: slicer.vtkMRMLMarkupsPlaneNode | None = None,
    bones: slicer.vtkMRMLSegmentationNode | Segments | None = None,
) -> SceneTask[list[Term]]:
    """List the terms of a preset, sized for a reference, so that they can be edited.

    Parameters
    ----------
    name
        "general", "long-bone", "lung", "symmetric" or "bones-in-tissue".
    reference
        A volume, a segmentation or a model node.
    plane
        The plane of symmetry, which "symmetric" needs.
    bones
        For "bones-in-tissue", one segment for each bone. By default they are found in the CT, and get a new node.

    Returns
    -------
    list of Term
        What `build_model` and `save_prior` take. Their regions and planes are nodes.

    Examples
    --------
    >>> terms = gpmm.scene.preset_terms("general", fixed.volume)
    >>> terms[0].kind, terms[-1].kind
    ('bspline', 'affine')
    """
    arguments = {"name": name, "reference": read_reference(reference), "options": preset_options(name, plane, bones)}

    def with_nodes(term: Term) -> Term:
        if term.plane is not None:
            term = replace(term, plane=plane)
        if term.kind == BONES and bones is not None:
            term = replace(term, region=bones)
        return _with_nodes(term, node_of(reference), f"{node_of(reference).GetName()} bones")

    return SceneTask(jobs.of_preset, arguments, lambda terms: [with_nodes(term) for term in terms])


@SceneCall
def save_prior(
    terms: Sequence[Term | EditedTerm],
    reference: slicer.vtkMRMLNode | Segments,
    path: PathLike,
    **settings: Unpack[BuildSettings],
) -> SceneTask[None]:
    """Write terms as a prior file, which `gpmm build` and `gpmm register --model` take.

    Parameters
    ----------
    terms
        A list of `Term`. Each region is written beside the file, under a name that starts with the file's.
    reference
        The node with which the terms are checked.
    path
        A file that ends in `.toml`.
    **settings
        `tolerance`, `rank` and `method`, as for `build_model`.

    Returns
    -------
    None
        Once the file is written.

    Examples
    --------
    >>> ulna = gpmm.scene.Segments(fixed.segmentation, "ulna")
    >>> gpmm.scene.save_prior([gpmm.scene.Term("gaussian", 30, 2, region=ulna)], fixed.volume, "ulna.toml")
    """
    if unknown := settings.keys() - {"tolerance", "rank", "method"}:
        raise InputError(f"A prior file has no setting {min(unknown)!r}. It takes tolerance, rank and method.")
    arguments = {"terms": read_terms(terms), "reference": read_reference(reference)}
    return SceneTask(jobs.save, arguments | {"settings": settings, "path": path})


@SceneCall
def load_prior(path: PathLike, reference: slicer.vtkMRMLNode | Segments) -> SceneTask[PriorTerms]:
    """Read a prior file as terms to edit. Its segments, meshes, planes and directions become new nodes.

    Parameters
    ----------
    path
        A prior file.
    reference
        The node on which the prior is to be built.

    Returns
    -------
    PriorTerms
        The `terms`, and the `settings` for `build_model`.

    Examples
    --------
    >>> gpmm.scene.load_prior("prior.toml", fixed.volume).terms
    [Term('gaussian', size=60, sd=2)]
    """

    def deliver(prior: PriorTerms) -> PriorTerms:
        terms = []
        for number, term in enumerate(prior.terms, 1):
            terms.append(_with_nodes(term, node_of(reference), f"Region of {term.name or f'term {number}'}"))
        return replace(prior, terms=terms)

    return SceneTask(jobs.load, {"path": path, "reference": read_reference(reference)}, deliver)


def preset_options(
    name: str, plane: slicer.vtkMRMLMarkupsPlaneNode | None, bones: slicer.vtkMRMLSegmentationNode | Segments | None
) -> Keywords:
    """What `gpmm.preset` takes for this preset besides the reference."""
    if preset_name(name) == "symmetric":
        point, normal = _read_plane(plane)
        return {"point": point, "normal": normal}
    if preset_name(name) == "bones-in-tissue" and bones is not None:
        return {"bones": read_node(bones, deferred=True)}
    return {}


def read_reference(reference: slicer.vtkMRMLNode | Segments) -> NodeContent:
    """A model's reference, as the worker takes it."""
    data = read_node(reference, deferred=True)
    if data is None or isinstance(data, Landmarks):
        raise InputError("The reference must be a volume, a segmentation or a model. Choose one in the scene.")
    return data


def read_terms(terms: Sequence[Term | EditedTerm]) -> list[Term | EditedTerm]:
    """The same terms, with data in place of their nodes."""
    return [
        replace(term, form=_read_term(term.form)) if isinstance(term, EditedTerm) else _read_term(term)
        for term in terms
    ]


def _read_term(term: Term) -> Term:
    if isinstance(term.region, slicer.vtkMRMLNode | Segments):
        term = replace(term, region=read_node(term.region))
    if isinstance(term.plane, slicer.vtkMRMLNode):
        term = replace(term, plane=_read_plane(term.plane))
    if isinstance(term.axis, slicer.vtkMRMLNode):
        term = replace(term, axis=_read_direction(term.axis))
    return term


def _read_plane(node: slicer.vtkMRMLMarkupsPlaneNode | None) -> tuple[np.ndarray, np.ndarray]:
    """A point and the normal, in LPS."""
    plane = checked(node, "vtkMRMLMarkupsPlaneNode", "The plane of symmetry", "a markups plane")
    if not plane.GetIsPlaneValid():
        raise InputError(f"{plane.GetName()} has not been placed. Place it in a view first.")
    return SIGNS * plane.GetOriginWorld(), SIGNS * plane.GetNormalWorld()


def _read_direction(node: slicer.vtkMRMLMarkupsLineNode) -> np.ndarray:
    ends = read_points(checked(node, "vtkMRMLMarkupsLineNode", "The axis", "a markups line"))
    if ends.placed.sum() < 2:
        raise InputError(f"{node.GetName()} has not been placed. Place both of its ends first.")
    return ends.points[1] - ends.points[0]


def _with_nodes(term: Term, reference: slicer.vtkMRMLDisplayableNode, region_name: str) -> Term:
    """The term with new nodes for those of its region, plane and axis that are data which a node can hold."""
    scene = reference.GetScene()
    if isinstance(term.region, Segmentation | Surface):
        term = replace(term, region=add_node(scene, region_name, term.region))
    if isinstance(term.plane, tuple | list):
        point, normal = term.plane
        plane = _add_markups(scene, "vtkMRMLMarkupsPlaneNode", "Symmetry", [SIGNS * point])
        plane.SetNormalWorld((SIGNS * normal).tolist())
        plane.SetSize(_MARKUPS_SIZE, _MARKUPS_SIZE)
        term = replace(term, plane=plane)
    if isinstance(form_part(term).axis, np.ndarray):
        bounds = np.zeros(6)
        reference.GetRASBounds(bounds)
        centre = bounds.reshape(3, 2).mean(1)
        half = _MARKUPS_SIZE / 2 * SIGNS * term.axis
        term = replace(term, axis=_add_markups(scene, "vtkMRMLMarkupsLineNode", "Axis", [centre - half, centre + half]))
    return term


def _add_markups(scene: slicer.vtkMRMLScene, kind: str, name: str, points: list[np.ndarray]) -> slicer.vtkMRMLNode:
    node = scene.AddNewNodeByClass(kind, scene.GenerateUniqueName(name))
    node.CreateDefaultDisplayNodes()
    for point in points:
        node.AddControlPoint(point.tolist())
    return node
