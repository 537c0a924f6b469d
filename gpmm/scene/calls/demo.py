"""The demo case: two generated forearms."""

from __future__ import annotations

from dataclasses import dataclass

import slicer

from gpmm.scene.nodes.convert import add_node
from gpmm.scene.nodes.looks import set_window
from gpmm.scene.views.layouts import SIDE_COLOURS
from gpmm.workflows.forearms import forearms


@dataclass(frozen=True)
class DemoNodes:
    volume: slicer.vtkMRMLScalarVolumeNode
    segmentation: slicer.vtkMRMLSegmentationNode
    landmarks: slicer.vtkMRMLMarkupsFiducialNode


def load_demo(scene: slicer.vtkMRMLScene, voxel: float = 1.0) -> tuple[DemoNodes, DemoNodes]:
    """Add two generated forearms to a scene. Their bones and landmarks are hidden at first.

    Parameters
    ----------
    scene
        The MRML scene.
    voxel
        The size of the voxels, in millimetres.

    Returns
    -------
    fixed, moving : DemoNodes
        Each has a CT `volume`, a `segmentation` of the ulna and the radius, and ten `landmarks`.

    Examples
    --------
    >>> fixed, moving = gpmm.scene.load_demo(slicer.mrmlScene, voxel=5)
    >>> fixed.landmarks.GetNumberOfControlPoints()
    10
    """
    arms = []
    for (side, colour), arm in zip(SIDE_COLOURS.items(), forearms(voxel)):
        volume = add_node(scene, f"{side} forearm", arm.image)
        set_window(volume, -500, 1100)
        bones = add_node(scene, f"{side} bones", arm.segmentation)
        bones.SetDisplayVisibility(False)
        landmarks = add_node(scene, f"{side} landmarks", arm.landmarks)
        landmarks.GetDisplayNode().SetSelectedColor(colour)
        landmarks.SetDisplayVisibility(False)
        arms.append(DemoNodes(volume, bones, landmarks))
    return arms[0], arms[1]
