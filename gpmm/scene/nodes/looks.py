"""How nodes are drawn: windows, colour tables and legends."""

from __future__ import annotations

from typing import Literal

import numpy as np
import SimpleITK as sitk
import slicer

ROLE = "GPMM.Role"
"""The attribute that says what a node of ours is for."""
ORIGINAL_COLOURS = "GPMM.Colours"
"""The attribute in which a display node that the colour overlay has tinted keeps the ID of its colour table."""
SUSPENDED = "GPMM.Suspended"
"""The attribute that lists the reasons for which `suspend` has hidden a node."""

Palette = Literal["rising", "diverging"]
_PALETTES = {
    "diverging": [(0.13, 0.33, 0.75), (0.55, 0.72, 0.95), (0.95, 0.95, 0.95), (0.96, 0.62, 0.48), (0.72, 0.08, 0.13)],
    "rising": [(0.2, 0.05, 0.4), (0.2, 0.35, 0.6), (0.12, 0.6, 0.55), (0.42, 0.8, 0.35), (1, 0.92, 0.15)],
}
_SAMPLED_VOXELS = 200_000
_CLEAR_BELOW = 0.02
"""The share of the highest dose from which a dose is drawn."""


def false_colours(node: slicer.vtkMRMLDisplayableNode, title: str, palette: Palette = "rising") -> None:
    """Give a volume or a model false colours and a legend."""
    scene = node.GetScene()
    node.GetDisplayNode().SetAndObserveColorNodeID(_colour_table(scene, palette).GetID())
    register_class(scene, "vtkMRMLColorLegendDisplayNode")
    legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(node)
    legend.SetTitleText(title)
    legend.SetLabelFormat("%.3g")


def dose_wash(volume: slicer.vtkMRMLScalarVolumeNode, title: str) -> None:
    """Give a dose false colours within its window, and leave the scan clear where there is next to none."""
    false_colours(volume, title)
    display = volume.GetDisplayNode()
    display.SetThreshold(_CLEAR_BELOW * display.GetWindowLevelMax(), volume.GetImageData().GetScalarTypeMax())
    display.SetApplyThreshold(True)


def colour_by(model: slicer.vtkMRMLModelNode, array: str, highest: float, title: str) -> None:
    """Colour a model by an array of its points, from zero to `highest`."""
    display = model.GetDisplayNode()
    display.SetActiveScalar(array, 0)
    display.SetScalarRangeFlag(display.UseManualScalarRange)
    display.SetScalarRange(0, highest)
    display.SetScalarVisibility(True)
    false_colours(model, title)


def set_window(volume: slicer.vtkMRMLScalarVolumeNode, low: float, high: float) -> None:
    display = volume.GetDisplayNode()
    display.SetAutoWindowLevel(False)
    display.SetWindowLevelMinMax(float(low), float(high))


def limits_of(image: sitk.Image) -> list[float]:
    """The range of nearly all of an image's values."""
    return np.nanpercentile(sample_of(sitk.GetArrayViewFromImage(image)), [0.5, 99.5]).tolist()


def sample_of(voxels: np.ndarray) -> np.ndarray:
    """Some of the voxels, since reading all would hold the window. The odd stride keeps them off a few columns."""
    return voxels.ravel()[:: voxels.size // _SAMPLED_VOXELS | 1]


def copy_look(source: slicer.vtkMRMLDisplayableNode | None, target: slicer.vtkMRMLDisplayableNode) -> None:
    """Give a node the window and the colours of another of its class."""
    if source is None or source.GetDisplayNode() is None:
        return
    original, display = source.GetDisplayNode(), target.GetDisplayNode()
    display.SetColor(original.GetColor())
    if target.IsA("vtkMRMLVolumeNode") and original.GetColorNodeID():
        display.SetAndObserveColorNodeID(original.GetAttribute(ORIGINAL_COLOURS) or original.GetColorNodeID())
    if display.IsA("vtkMRMLSegmentationDisplayNode"):
        display.SetOpacity2DFill(original.GetOpacity2DFill())
    if display.IsA("vtkMRMLScalarVolumeDisplayNode"):
        display.SetAutoWindowLevel(False)
        display.SetWindowLevel(original.GetWindow(), original.GetLevel())


def suspend(node: slicer.vtkMRMLNode, reason: str, holds: bool) -> None:
    """Hide a segmentation, model or markups while a reason holds. What was visible before then comes back."""
    if not node.IsA("vtkMRMLDisplayableNode") or node.IsA("vtkMRMLVolumeNode") or node.GetDisplayNode() is None:
        return
    before = set((node.GetAttribute(SUSPENDED) or "").split())
    if not before and not node.GetDisplayVisibility():
        return
    after = before | {reason} if holds else before - {reason}
    if after != before:
        node.SetAttribute(SUSPENDED, " ".join(sorted(after)) or None)
        node.SetDisplayVisibility(not after)


def register_class(scene: slicer.vtkMRMLScene, kind: str) -> None:
    """Make a class of node known to a scene, which outside the application lacks those of Slicer's modules."""
    if not scene.IsNodeClassRegistered(kind):
        scene.RegisterNodeClass(getattr(slicer, kind)())


def _colour_table(scene: slicer.vtkMRMLScene, palette: Palette) -> slicer.vtkMRMLColorTableNode:
    role = f"{palette} colours"
    for node in scene.GetNodes():
        if node.GetAttribute(ROLE) == role:
            return node
    node = slicer.vtkMRMLColorTableNode()
    node.SetName(f"GPMM {palette}")
    node.SetAttribute(ROLE, role)
    node.SetTypeToUser()
    node.SetHideFromEditors(False)
    node.SetNumberOfColors(256)
    stops = np.array(_PALETTES[palette])
    for index, place in enumerate(np.linspace(0, len(stops) - 1, 256)):
        colour = [np.interp(place, range(len(stops)), channel) for channel in stops.T]
        node.SetColor(index, str(index), *colour, 1.0)
    scene.AddNode(node)
    return node
