"""`gpmm.analyze` in the scene: its tables and charts as nodes, and a shape or volume that follows sliders."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.analysis.figures import Chart
from gpmm.analysis.result import Analysis, text_table
from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.surface import Surface
from gpmm.io.specimens import of_landmarks, of_meshes
from gpmm.scene.changes import stamp
from gpmm.scene.jobs import SceneCall, SceneTask
from gpmm.scene.nodes import read_node, write_node
from gpmm.scene.outputs import OutputNodes
from gpmm.scene.work import Plot
from gpmm.workflows import analyze as workflow

METHOD = "GPMM.Analysis"


@dataclass(frozen=True)
class AnalysisNodes:
    analysis: Analysis
    tables: dict[str, Any]
    plots: dict[str, Any]
    shape: Any
    """The model, point list or volume that `show` changes; None if the method has no sliders."""

    def show(self, *values: float) -> None:
        """Give `shape` these values of the first of `analysis.sliders`."""
        assert self.analysis.sliders is not None
        stamp(write_node(self.shape, _in_space(self.analysis.sliders.at(*values))))


@SceneCall
def analyze(scene: Any, method: str, source: Any, **options: Any) -> SceneTask:
    """`gpmm.analyze` for a file, a folder, or point lists or models in correspondence. Returns `AnalysisNodes`."""
    if not isinstance(source, str | os.PathLike):
        if workflow.METHODS.get(method, ("",))[0] not in ("variation", "relations"):
            raise InputError(f"The method {method} reads files. Give a file or a folder.")
        names, shapes = [node.GetName() for node in source], [read_node(node) for node in source]
        if {type(shape) for shape in shapes} not in ({Landmarks}, {Surface}):
            raise InputError("Choose either point lists or models, one for each specimen.")
        source = (of_meshes if isinstance(shapes[0], Surface) else of_landmarks)(names, shapes)

    def deliver(analysis: Analysis) -> AnalysisNodes:
        notes = next((node for node in scene.GetNodes() if node.GetAttribute(METHOD) == method), None)
        notes = write_node(notes or scene.AddNewNodeByClass("vtkMRMLTextNode", analysis.title), str(analysis))
        notes.SetAttribute(METHOD, method)
        outputs, prefix, shape = OutputNodes("analysis", notes, folder=analysis.title), method.upper(), None
        tables = {
            name: outputs.put(f"table {name}", f"{prefix} {name}", text_table(table))
            for name, table in analysis.tables.items()
        }
        charts = {name: chart for name, chart in analysis.figures.items() if isinstance(chart, Chart)}
        plots = {name: _put_chart(outputs, name, f"{prefix} {name} plot", chart) for name, chart in charts.items()}
        if analysis.sliders is not None:
            mean = _in_space(analysis.sliders.at())
            shape = outputs.put(type(mean).__name__, f"{prefix} instance", mean)
        outputs.mark_others()
        return AnalysisNodes(analysis, tables, plots, shape)

    return SceneTask(workflow.analyze, {"method": method, "source": source, **options}, deliver)


def _put_chart(outputs: OutputNodes, title: str, name: str, chart: Chart) -> Any:
    """The series share one table, in which each has rows of its own."""
    x = np.concatenate([np.asarray(own.x, float) for own in chart.series])
    owners = np.repeat(np.arange(len(chart.series)), [np.size(own.x) for own in chart.series])
    y = np.concatenate([np.asarray(own.y, float) for own in chart.series])
    names = [own.name if len(chart.series) > 1 else chart.y_label for own in chart.series]
    columns = {own: np.where(owners == k, y, np.nan).tolist() for k, own in enumerate(names)}
    node = outputs.put_plot(f"plot {title}", name, Plot(title, chart.x_label, chart.y_label, x.tolist(), columns))
    for k, own in enumerate(chart.series):
        if not own.line:
            series = node.GetNthPlotSeriesNode(k)
            series.SetLineStyle(series.LineStyleNone)
            series.SetMarkerStyle(series.MarkerStyleCircle)
    return node


def _in_space(item: Surface | Landmarks | sitk.Image) -> Surface | Landmarks | sitk.Image:
    """What is 2D, in the plane z = 0."""
    if isinstance(item, sitk.Image):
        return item if item.GetDimension() == 3 else sitk.JoinSeries([item])
    return replace(item, points=np.pad(item.points, ((0, 0), (0, 3 - item.points.shape[1]))))
