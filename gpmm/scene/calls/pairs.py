"""What the calls on a fixed and a moving volume share: their results, and the checks of their inputs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import slicer

from gpmm.errors import InputError
from gpmm.registration.diagnostics import Diagnostic
from gpmm.registration.settings import Settings
from gpmm.scene.calls.base import nodes_in
from gpmm.scene.calls.refitting import FitHistory
from gpmm.scene.jobs.data import Summary
from gpmm.scene.nodes.convert import checked_volume
from gpmm.scene.nodes.outputs import OutputNodes
from gpmm.scene.nodes.placement import ancestors


@dataclass(frozen=True, repr=False)
class RegistrationNodes:
    """What `register`, `compare` and `carry` return. An output that was not asked for is None."""

    transform: slicer.vtkMRMLTransformNode
    """It takes the moving volume, as it is seen, onto the fixed one."""
    summary: Summary = field(default_factory=dict)
    warped: slicer.vtkMRMLScalarVolumeNode | None = None
    jacobian: slicer.vtkMRMLScalarVolumeNode | None = None
    uncertainty: slicer.vtkMRMLScalarVolumeNode | None = None
    suggested: slicer.vtkMRMLMarkupsFiducialNode | None = None
    quality: slicer.vtkMRMLTableNode | None = None
    volumes: slicer.vtkMRMLTableNode | None = None
    """The carried and the check segments' volumes on both scans."""
    report: slicer.vtkMRMLTextNode | None = None
    """The HTML page."""
    carried: list[slicer.vtkMRMLNode] = field(default_factory=list)
    carried_back: list[slicer.vtkMRMLNode] = field(default_factory=list)
    elastix_transform: slicer.vtkMRMLTransformNode | None = None
    elastix_warped: slicer.vtkMRMLScalarVolumeNode | None = None
    elastix_carried: list[slicer.vtkMRMLNode] = field(default_factory=list)
    plot: slicer.vtkMRMLPlotChartNode | None = None
    conclusions: list[str] = field(default_factory=list)
    settings: Settings | None = None
    """The choices that were made."""
    diagnostics: tuple[Diagnostic, ...] = ()
    history: FitHistory | None = None
    """What `register` needs to correct this result."""

    def __repr__(self) -> str:
        return f"<RegistrationNodes: {', '.join(node.GetName() for node in nodes_in(replace(self, history=None)))}>"


def results_of(
    fixed: slicer.vtkMRMLScalarVolumeNode,
    moving: slicer.vtkMRMLScalarVolumeNode,
    keep: Iterable[slicer.vtkMRMLNode] = (),
) -> OutputNodes:
    """The outputs of this pair's registration, whose roles are the fields of `RegistrationNodes`."""
    return OutputNodes("registration", fixed, moving, keep=keep, folder=f"{moving.GetName()} to {fixed.GetName()}")


def check_pair(fixed: object, moving: object) -> None:
    checked_volume(fixed, "The fixed input")
    checked_volume(moving, "The moving input")


def check_under_result(
    result: slicer.vtkMRMLTransformNode | None, moving: slicer.vtkMRMLScalarVolumeNode, companions: object
) -> None:
    """Refuse nodes of the moving side that are not under the last result, if the moving volume is.

    A run replaces that transform, and so reads the moving side without it.
    """
    for node in nodes_in(companions):
        if result is not None and result in ancestors(moving) and result not in ancestors(node):
            raise InputError(
                f"{moving.GetName()} is under {result.GetName()}, and {node.GetName()} is not. If that was placed on "
                "the volume as it was scanned, put it under the transform too. If it was placed on the volume as it "
                "is shown now, harden the volume's transform."
            )
