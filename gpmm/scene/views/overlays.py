"""Ways to see whether the two volumes in the slice views agree."""

from __future__ import annotations

import json
from functools import cache
from typing import Literal, get_args

import numpy as np
import slicer
import vtk
from vtkmodules.util.numpy_support import vtk_to_numpy

from gpmm.errors import InputError
from gpmm.geometry.metadata import AIR_BELOW
from gpmm.parallel import parallel_map
from gpmm.scene.nodes.looks import ORIGINAL_COLOURS, ROLE, copy_look, sample_of

Style = Literal["blend", "colours", "checkerboard", "flicker"]

_TILES = 8
"""The number of cubes along the longest side of a volume."""
_WINDOW = "GPMM.Window"
"""The attribute in which a display node that has taken another's window keeps its original one."""
_FOREGROUND, _OPACITY = "GPMMForeground", "GPMM.Opacity"
"""Where a restyled view keeps its original foreground and opacity, so that a saved scene can be restored too."""


def overlay(scene: slicer.vtkMRMLScene, style: Style) -> None:
    """Restyle every slice view of the layout that shows one volume over another.

    Parameters
    ----------
    scene
        The MRML scene.
    style
        "colours" adds the background in magenta to the foreground in green, so that what agrees is grey.
        "checkerboard" shows them in alternate cubes. "flicker" shows the foreground alone, for the caller to switch
        its opacity. In all three, a CT over a CT takes its window. "blend" puts the views and the volumes' looks back.

    Examples
    --------
    >>> gpmm.scene.overlay(slicer.mrmlScene, "colours")
    >>> gpmm.scene.overlay(slicer.mrmlScene, "blend")
    """
    if style not in get_args(Style):
        raise InputError(f"There is no style {style!r}. Choose from {', '.join(get_args(Style))}.")
    _restore(scene)
    if style == "blend":
        return
    checkerboard = cache(_checkerboard)
    # Read first, since linked views pass a new opacity on to each other.
    views = slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode", scene)
    for layers, opacity in [(layers, layers.GetForegroundOpacity()) for layers in views]:
        view = scene.GetSingletonNode(layers.GetLayoutName(), "vtkMRMLSliceNode")
        background, foreground = (layers.GetNodeReference(f"{layer}Volume") for layer in ("background", "foreground"))
        if view is None or not view.IsMappedInLayout() or not _is_grey(background) or not _is_grey(foreground):
            continue
        if _is_ct(background) and _is_ct(foreground):
            _match_window(foreground.GetDisplayNode(), background.GetDisplayNode())
        with slicer.util.NodeModify(layers):
            layers.SetAttribute(_OPACITY, str(opacity))
            layers.SetForegroundOpacity(1)
            if style == "checkerboard":
                layers.SetNodeReferenceID(_FOREGROUND, foreground.GetID())
                layers.SetForegroundVolumeID(checkerboard(foreground).GetID())
            elif style == "colours":
                _tint(background.GetDisplayNode(), "vtkMRMLColorTableNodeMagenta")
                _tint(foreground.GetDisplayNode(), "vtkMRMLColorTableNodeGreen")
                layers.SetCompositing(layers.Add)


def _restore(scene: slicer.vtkMRMLScene) -> None:
    boards = [node for node in scene.GetNodes() if node.GetAttribute(ROLE) == "checkerboard"]
    for node in list(scene.GetNodes()):
        if colours := node.GetAttribute(ORIGINAL_COLOURS):
            node.RemoveAttribute(ORIGINAL_COLOURS)
            node.SetAndObserveColorNodeID(colours)
        if window := node.GetAttribute(_WINDOW):
            node.RemoveAttribute(_WINDOW)
            node.SetWindowLevel(*json.loads(window))
        if opacity := node.GetAttribute(_OPACITY):
            with slicer.util.NodeModify(node):
                node.RemoveAttribute(_OPACITY)
                node.SetForegroundOpacity(float(opacity))
                node.SetCompositing(node.Alpha)
                if node.GetNodeReference(_FOREGROUND) and node.GetNodeReference("foregroundVolume") in (None, *boards):
                    node.SetForegroundVolumeID(node.GetNodeReferenceID(_FOREGROUND))
                node.RemoveNodeReferenceIDs(_FOREGROUND)
    for node in boards:
        if node.GetScene() is not None:
            scene.RemoveNode(node)


def _is_ct(volume: slicer.vtkMRMLScalarVolumeNode) -> bool:
    values = vtk_to_numpy(volume.GetImageData().GetPointData().GetScalars())
    return bool(np.any(sample_of(values) < AIR_BELOW))


def _match_window(display: slicer.vtkMRMLScalarVolumeDisplayNode, other: slicer.vtkMRMLScalarVolumeDisplayNode) -> None:
    """Take another's window. Under the one that Slicer picks for each scan, equal tissue would look unequal."""
    if not display.GetAttribute(_WINDOW):
        display.SetAttribute(_WINDOW, json.dumps([display.GetWindow(), display.GetLevel()]))
    display.SetAutoWindowLevel(False)
    display.SetWindowLevel(other.GetWindow(), other.GetLevel())


def _tint(display: slicer.vtkMRMLScalarVolumeDisplayNode, colours: str) -> None:
    display.SetAttribute(ORIGINAL_COLOURS, display.GetAttribute(ORIGINAL_COLOURS) or display.GetColorNodeID())
    display.SetAndObserveColorNodeID(colours)


def _checkerboard(volume: slicer.vtkMRMLScalarVolumeNode) -> slicer.vtkMRMLScalarVolumeNode:
    """A hidden copy, not saved with the scene, through every other cube of which the background shows."""
    node, display = slicer.vtkMRMLScalarVolumeNode(), slicer.vtkMRMLScalarVolumeDisplayNode()
    node.SetName(f"{volume.GetName()} (checkerboard)")
    display.SetAutoWindowLevel(False)
    for new in (display, node):
        new.SetAttribute(ROLE, "checkerboard")
        new.SetHideFromEditors(True)
        new.SetSaveWithScene(False)
        volume.GetScene().AddNode(new)
    node.SetAndObserveDisplayNodeID(display.GetID())
    copy_look(volume, node)
    node.CopyOrientation(volume)
    node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
    node.SetAndObserveImageData(_with_holes(volume, display))
    return node


def _is_grey(volume: slicer.vtkMRMLScalarVolumeNode) -> bool:
    if volume is None or volume.GetImageData() is None or volume.GetDisplayNode() is None:
        return False
    return volume.GetDisplayNode().GetClassName() == "vtkMRMLScalarVolumeDisplayNode"


def _with_holes(
    volume: slicer.vtkMRMLScalarVolumeNode, display: slicer.vtkMRMLScalarVolumeDisplayNode
) -> vtk.vtkImageData:
    """A copy of the voxels in which every other cube has a value that the display is told to leave out."""
    source = volume.GetImageData()
    data = vtk.vtkImageData()
    data.CopyStructure(source)
    data.AllocateScalars(source.GetScalarType(), 1)
    shape = np.array(source.GetDimensions()[::-1])
    spacing = np.array(volume.GetSpacing()[::-1])
    voxels, copy = (vtk_to_numpy(image.GetPointData().GetScalars()).reshape(shape) for image in (source, data))
    if voxels.dtype.kind == "f":
        hole, lowest = -1e30, -0.5e30
    else:
        hole = np.iinfo(voxels.dtype).min
        lowest = hole + 1
    sides = np.maximum(np.round((shape * spacing).max() / _TILES / spacing), 1).astype(int)
    counts = np.ceil(shape / sides).astype(int)

    def fill_slab(slab: int) -> None:
        for row, column in np.ndindex(*counts[1:]):
            cube = tuple(slice(k * side, (k + 1) * side) for k, side in zip((slab, row, column), sides))
            if (slab + row + column) % 2:
                copy[cube] = hole
            else:
                np.maximum(voxels[cube], lowest, out=copy[cube])

    parallel_map(fill_slab, range(counts[0]))
    display.SetInterpolate(False)
    display.SetThreshold(lowest, source.GetScalarTypeMax())
    display.SetApplyThreshold(True)
    return data
