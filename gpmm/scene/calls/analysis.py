"""`gpmm.analyze` in the scene: its tables and charts as nodes, and a shape or volume that follows sliders."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
import slicer

from gpmm.analysis.result import Analysis
from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.specimens import Specimens
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import PathLike
from gpmm.io.specimens import of_landmarks, of_meshes
from gpmm.pictures.charts import Chart
from gpmm.pictures.tables import TextTable
from gpmm.scene.calls.base import SceneCall, SceneTask
from gpmm.scene.calls.options import Option
from gpmm.scene.nodes.changes import stamp
from gpmm.scene.nodes.convert import read_node, write_node
from gpmm.scene.nodes.outputs import OutputNodes
from gpmm.workflows import analyze as workflow

METHOD = "GPMM.Analysis"


@dataclass(frozen=True)
class AnalysisNodes:
    analysis: Analysis
    tables: dict[str, slicer.vtkMRMLTableNode]
    plots: dict[str, slicer.vtkMRMLPlotChartNode]
    shape: slicer.vtkMRMLDisplayableNode | None
    """The model, point list or volume that `show` changes; None if the method has no sliders."""

    def show(self, *values: float) -> None:
        """Give `shape` these values of the first of `analysis.sliders`."""
        assert self.analysis.sliders is not None
        stamp(write_node(self.shape, _in_space(self.analysis.sliders.at(*values))))


@SceneCall
def analyze(
    scene: slicer.vtkMRMLScene, method: str, source: PathLike | Sequence[slicer.vtkMRMLNode], **options: Option
) -> SceneTask[AnalysisNodes]:
    """Analyse shapes or images as `gpmm.analyze` does, and put the tables, the charts and the mean in the scene.

    Parameters
    ----------
    scene
        The MRML scene.
    method
        One of `gpmm.analyze`, such as "pca".
    source
        A file or a folder; or a point list or a model node for each specimen, in correspondence.
    **options
        Those of `gpmm.analyze`.

    Returns
    -------
    AnalysisNodes
        The `analysis`; its `tables` and `plots`, by name; and the node `shape`, which starts as the mean.
        `show(*values)` sets that to values of the method's sliders, such as standard deviations along the modes.

    Examples
    --------
    >>> shapes = gpmm.scene.analyze(slicer.mrmlScene, "pca", bones)
    >>> shapes.show(2)
    >>> shapes.shape.GetName()
    'PCA instance'
    """
    specimens = source if isinstance(source, str | os.PathLike) else _read_specimens(method, source)

    def deliver(analysis: Analysis) -> AnalysisNodes:
        notes = next((node for node in scene.GetNodes() if node.GetAttribute(METHOD) == method), None)
        notes = write_node(notes or scene.AddNewNodeByClass("vtkMRMLTextNode", analysis.title), str(analysis))
        notes.SetAttribute(METHOD, method)
        results = OutputNodes("analysis", notes, folder=analysis.title)
        prefix = method.upper()
        tables = {
            name: results.put(f"table {name}", f"{prefix} {name}", TextTable.of_columns(table))
            for name, table in analysis.tables.items()
        }
        plots = {}
        for name, figure in analysis.figures.items():
            if isinstance(figure, Chart):
                plots[name] = results.put_plot(f"plot {name}", f"{prefix} {name} plot", replace(figure, title=name))
        shape = None
        if analysis.sliders is not None:
            mean = _in_space(analysis.sliders.at())
            shape = results.put(type(mean).__name__, f"{prefix} instance", mean)
        results.mark_outdated()
        return AnalysisNodes(analysis, tables, plots, shape)

    return SceneTask(workflow.analyze, {"method": method, "source": specimens, **options}, deliver)


def _read_specimens(method: str, nodes: Sequence[slicer.vtkMRMLNode]) -> Specimens:
    if workflow.METHODS.get(method, ("",))[0] not in ("variation", "relations"):
        raise InputError(f"The method {method} reads files. Give a file or a folder.")
    names = [node.GetName() for node in nodes]
    shapes = [read_node(node) for node in nodes]
    meshes = [shape for shape in shapes if isinstance(shape, Surface)]
    point_lists = [shape for shape in shapes if isinstance(shape, Landmarks)]
    if not shapes or len(shapes) not in (len(meshes), len(point_lists)):
        raise InputError("Choose either point lists or models, one for each specimen.")
    return of_meshes(names, meshes) if meshes else of_landmarks(names, point_lists)


def _in_space(item: Surface | Landmarks | sitk.Image) -> Surface | Landmarks | sitk.Image:
    """The item in 3D. A 2D one lies in the plane z = 0."""
    if isinstance(item, sitk.Image):
        return item if item.GetDimension() == 3 else sitk.JoinSeries([item])
    return replace(item, points=np.pad(item.points, ((0, 0), (0, 3 - item.points.shape[1]))))
