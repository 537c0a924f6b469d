"""Priors whose regions, planes and axes are nodes."""

from dataclasses import replace
from typing import Any

import numpy as np
import slicer

from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.models.presets import preset_name
from gpmm.scene.jobs import SceneCall, Task
from gpmm.scene.nodes import checked, read_node
from gpmm.scene.transforms import SIGNS
from gpmm.scene.work.priors import Term, terms_of_preset

__all__ = ["Term", "preset_options", "preset_terms", "read_reference", "read_terms"]


@SceneCall
def preset_terms(name: str, reference: Any, *, plane: Any = None, bones: Any = None) -> Task:
    """A preset, sized for the reference node, as a list of `Term`s to edit.

    "symmetric" needs a markups `plane`, and "bones-in-tissue" needs `bones`: a segmentation node or `Segments`.
    """
    options = preset_options(name, plane, bones)

    def deliver(terms: list[Term]) -> list[Term]:
        terms = [replace(term, region=bones) if term.region is True else term for term in terms]
        return [replace(term, plane=term.plane and plane) for term in terms]

    return Task(terms_of_preset, {"name": name, "reference": read_reference(reference), "options": options}, deliver)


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
