"""Segmenting a volume node from atlases."""

import os
from dataclasses import dataclass
from typing import Any

from gpmm.evaluation.report.tables import TextTable
from gpmm.scene.jobs import SceneCall, SceneTask, nodes_in
from gpmm.scene.nodes import checked, read_node
from gpmm.scene.origins import carried_origin, set_origin
from gpmm.scene.outputs import OutputNodes
from gpmm.scene.work import Origin
from gpmm.workflows.segment.result import Segmented
from gpmm.workflows.segment.run import segment as segment_image


@dataclass(frozen=True)
class SegmentationNodes:
    """Each is None if the atlases have nothing of its kind."""

    segmentation: Any
    table: Any
    """The volume of each segment, and the confidence in it."""
    landmarks: Any


@SceneCall
def segment(scan: Any, atlases: Any, **options: Any) -> SceneTask:
    """Segment a volume from atlases, as `gpmm.segment` does, on the volume's grid and so ready for Segment Editor.

    Parameters
    ----------
    scan
        A volume node.
    atlases
        A folder or a table of atlases; or, for each, its volume node, its segmentation node and optionally its points.
    **options
        Those of `gpmm.segment`, which take no nodes.

    Returns
    -------
    SegmentationNodes
        The `segmentation`, a `table` and the `landmarks`. Once edited, they are never overwritten.

    Examples
    --------
    >>> gpmm.scene.segment(ct, [(atlas_ct, atlas_labels)]).segmentation  # doctest: +SKIP
    """
    name = checked(scan, "vtkMRMLScalarVolumeNode", "The scan", "a volume").GetName()
    outputs = OutputNodes("segmenting", scan, keep=nodes_in(atlases), folder=f"{name} from atlases")
    if not isinstance(atlases, str | os.PathLike):
        atlases = [tuple(read_node(node, lend=True) for node in atlas) for atlas in atlases]

    def deliver(result: Segmented) -> SegmentationNodes:
        segmentation = table = landmarks = None
        if result.segmentation is not None:
            segmentation = outputs.put("segmentation", f"{name} segments", result.segmentation)
            set_origin(segmentation, Origin(carried_origin(scan, scan).frame), scan)
            rows = [
                [title, f"{result.volumes[title] / 1000:.4g}", f"{confidence:.2f}"]
                for title, confidence in result.confidence.items()
            ]
            table = outputs.put(
                "table", f"{name} confidence", TextTable(["Segment", "Volume (mL)", "Confidence"], rows)
            )
        if result.landmarks is not None:
            landmarks = outputs.put("landmarks", f"{name} landmarks", result.landmarks)
        outputs.mark_others()
        return SegmentationNodes(segmentation, table, landmarks)

    return SceneTask(segment_image, {"scan": read_node(scan, lend=True), "atlases": atlases, **options}, deliver)
