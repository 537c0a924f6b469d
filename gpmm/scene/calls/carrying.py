"""Copying nodes from one scan to the other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import slicer

from gpmm.errors import InputError
from gpmm.mapping.itk import compose
from gpmm.scene.calls.base import SceneCall, SceneTask, nodes_in
from gpmm.scene.calls.pairs import RegistrationNodes, check_pair, check_under_result, results_of
from gpmm.scene.jobs.carrying import carry_all
from gpmm.scene.nodes.convert import read_node
from gpmm.scene.nodes.looks import false_colours
from gpmm.scene.nodes.origins import POINTS, carried_origin, check_belongs, set_origin
from gpmm.scene.nodes.outputs import OutputNodes
from gpmm.scene.nodes.placement import Placement
from gpmm.scene.nodes.transforms import read_steps
from gpmm.scene.nodes.volumes import grid_of
from gpmm.scene.views.layouts import ViewRow, assign_row

_NOT_DEFORMABLE = ("vtkMRMLMarkupsROINode", "vtkMRMLMarkupsPlaneNode", "vtkMRMLTextNode")


@SceneCall
def carry(
    fixed: slicer.vtkMRMLScalarVolumeNode,
    moving: slicer.vtkMRMLScalarVolumeNode,
    carry: Sequence[slicer.vtkMRMLNode] = (),
    carry_back: Sequence[slicer.vtkMRMLNode] = (),
) -> SceneTask:
    """Copy nodes from one scan to the other through the pair's last result, without registering again.

    Parameters
    ----------
    fixed, moving
        Volumes that `register` has been run on.
    carry, carry_back
        Nodes on the moving and on the fixed side: segmentations, doses and other volumes, models and markups.

    Returns
    -------
    RegistrationNodes
        With the copies `carried` and `carried_back` and, if there are segments, the table `volumes`.

    Examples
    --------
    >>> _ = gpmm.scene.register(fixed.volume, moving.volume, deformable=False)
    >>> (bones,) = gpmm.scene.carry(fixed.volume, moving.volume, [moving.segmentation]).carried
    >>> bones.GetName()
    'Moving bones on Fixed forearm'
    """
    check_pair(fixed, moving)
    to_fixed, to_moving = list(nodes_in(carry)), list(nodes_in(carry_back))
    results = results_of(fixed, moving, keep=[*to_fixed, *to_moving])
    if (transform := results.latest("transform")) is None:
        raise InputError(f"{moving.GetName()} has not been registered to {fixed.GetName()}. Register first.")
    if not (steps := read_steps(Placement.under(transform).transform.GetInverse())):
        raise InputError(f"{transform.GetName()} has been changed since it was made. Register again.")
    check_under_result(transform, moving, to_fixed)

    def deliver(outputs: dict[str, Any]) -> RegistrationNodes:
        return RegistrationNodes(transform, **put_copies(outputs, results, to_fixed, to_moving))

    arguments = {
        "to_fixed": read_to_carry(to_fixed, moving, without=transform),
        "to_moving": read_to_carry(to_moving, fixed),
        "transform": compose(steps),
        "fixed": grid_of(fixed, Placement.of(fixed)),
        "moving": grid_of(moving, Placement.of(moving, without=transform)),
    }
    return SceneTask(carry_all, arguments, deliver)


def read_to_carry(
    nodes: Sequence[slicer.vtkMRMLNode],
    scan: slicer.vtkMRMLScalarVolumeNode,
    without: slicer.vtkMRMLTransformNode | None = None,
) -> list[Any]:
    """The data of nodes that lie on a scan, for the worker."""
    data = []
    for node in nodes:
        if any(map(node.IsA, _NOT_DEFORMABLE)):
            raise InputError(
                f"{node.GetName()} cannot be deformed. Leave it out, and put it under the transform instead."
            )
        data.append(read_node(node, without, deferred=True))
        check_belongs(node, scan)
    return data


def put_copies(
    outputs: Mapping[str, Any],
    results: OutputNodes,
    to_fixed: Sequence[slicer.vtkMRMLNode],
    to_moving: Sequence[slicer.vtkMRMLNode],
) -> dict[str, Any]:
    """Write the copies and the table of their volumes, and return them by their fields of `RegistrationNodes`."""
    fixed, moving = results.sources
    routes: dict[str, tuple[Sequence[slicer.vtkMRMLNode], slicer.vtkMRMLScalarVolumeNode, str, ViewRow]] = {
        "carried": (to_fixed, fixed, f"on {fixed.GetName()}", "GPMM"),
        "carried_back": (to_moving, moving, f"on {moving.GetName()}", "moving"),
        "elastix_carried": (to_fixed, fixed, "by Elastix", "Elastix"),
    }
    nodes: dict[str, Any] = {role: [] for role in routes}
    for role, (sources, scan, ending, row) in routes.items():
        for source, data in zip(sources, outputs.get(role, ())):
            copy = results.put(role, f"{source.GetName()} {ending}", data, like=source)
            origin = carried_origin(source, scan)
            set_origin(copy, origin, scan)
            if origin.is_dose:
                false_colours(copy, "Dose")
            assign_row(copy, row)
            nodes[role].append(copy)
        copies = dict(zip(sources, nodes[role]))
        for source, copy in copies.items():
            points = copies.get(source.GetNodeReference(POINTS))
            copy.SetNodeReferenceID(POINTS, None if points is None else points.GetID())
    if "volumes" in outputs:
        nodes["volumes"] = results.put("volumes", f"{moving.GetName()} volumes", outputs["volumes"])
    return nodes
