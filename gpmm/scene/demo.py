"""The demo case: two generated forearms."""

from dataclasses import dataclass
from typing import Any

from gpmm.scene.nodes import class_for, write_node
from gpmm.scene.views import SIDE_COLOURS
from gpmm.workflows.forearms import forearms


@dataclass(frozen=True)
class DemoNodes:
    volume: Any
    segmentation: Any
    landmarks: Any


def load_demo(scene: Any, voxel: float = 1.0) -> tuple[DemoNodes, DemoNodes]:
    """Add the fixed and the moving forearm to a scene. Their bones and landmarks are hidden at first."""
    arms = []
    for (side, colour), arm in zip(SIDE_COLOURS.items(), forearms(voxel)):
        nodes = []
        for name, data in (("forearm", arm.image), ("bones", arm.segmentation), ("landmarks", arm.landmarks)):
            nodes.append(scene.AddNewNodeByClass(class_for(data), scene.GenerateUniqueName(f"{side} {name}")))
            write_node(nodes[-1], data).CreateDefaultDisplayNodes()
        volume, bones, landmarks = (node.GetDisplayNode() for node in nodes)
        volume.SetAutoWindowLevel(False)
        volume.SetWindowLevelMinMax(-500, 1100)
        landmarks.SetSelectedColor(colour)
        bones.SetVisibility(False)
        landmarks.SetVisibility(False)
        arms.append(DemoNodes(*nodes))
    return arms[0], arms[1]
