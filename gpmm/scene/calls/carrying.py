"""Copying nodes from one scan to the other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import slicer

from gpmm.errors import InputError
from gpmm.mapping.itk import compose
from gpmm.scene.calls.base import SceneCall, SceneTask, nodes_in
from gpmm.scene.calls.pairs import RegistrationNodes, check_pair, check_under_result, results_of
from gpmm.scene.jobs.carrying import Copies, carry_all
from gpmm.scene.jobs.data import SceneData
from gpmm.scene.nodes.convert import NodeContent, read_node
from gpmm.scene.nodes.looks import dose_wash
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
) -> SceneTask[RegistrationNodes]:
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

    def deliver(copies: Copies) -> RegistrationNodes:
        return put_copies(copies, RegistrationNodes(transform), results, to_fixed, to_moving)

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
) -> list[NodeContent | None]:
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
    copies: Copies,
    nodes: RegistrationNodes,
    results: OutputNodes,
    to_fixed: Sequence[slicer.vtkMRMLNode],
    to_moving: Sequence[slicer.vtkMRMLNode],
) -> RegistrationNodes:
    """Write the copies of `to_fixed` and `to_moving` and the table of their volumes, and add them to `nodes`."""
    fixed, moving = results.sources

    def put(
        role: str, originals: Iterable[tuple[slicer.vtkMRMLNode, SceneData]], scan: slicer.vtkMRMLNode, row: ViewRow
    ) -> list[slicer.vtkMRMLNode]:
        ending = "by Elastix" if row == "Elastix" else f"on {scan.GetName()}"
        copy_of = {}
        for original, data in originals:
            copy = copy_of[original] = results.put(role, f"{original.GetName()} {ending}", data, like=original)
            origin = carried_origin(original, scan)
            set_origin(copy, origin, scan)
            if origin.is_dose:
                dose_wash(copy, origin.dose_title)
            assign_row(copy, row)
        for original, copy in copy_of.items():
            points = copy_of.get(original.GetNodeReference(POINTS))
            copy.SetNodeReferenceID(POINTS, None if points is None else points.GetID())
        return list(copy_of.values())

    nodes = replace(
        nodes,
        carried=put("carried", zip(to_fixed, copies.carried), fixed, "GPMM"),
        carried_back=put("carried_back", zip(to_moving, copies.carried_back), moving, "moving"),
        elastix_carried=put("elastix_carried", zip(to_fixed, copies.elastix_carried), fixed, "Elastix"),
    )
    if copies.volumes is None:
        return nodes
    return replace(nodes, volumes=results.put("volumes", f"{moving.GetName()} volumes", copies.volumes))
