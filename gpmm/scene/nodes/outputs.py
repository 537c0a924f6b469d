"""The nodes that a call makes. They remember their sources, so the same call on the same sources reuses them."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from vtkmodules.util.numpy_support import numpy_to_vtk

from gpmm.errors import GPMMWarning, InputError
from gpmm.io.tables.delimited import harmless
from gpmm.pictures.charts import Chart, Series
from gpmm.pictures.colours import to_rgb
from gpmm.scene.jobs.refitting import Patch
from gpmm.scene.nodes.changes import is_edited, stamp
from gpmm.scene.nodes.convert import NodeData, class_for, write_node
from gpmm.scene.nodes.looks import (
    ROLE,
    Palette,
    copy_look,
    false_colours,
    limits_of,
    register_class,
    set_window,
    suspend,
)
from gpmm.scene.nodes.volumes import write_box

GROUP, SOURCE = "GPMM.Group", "GPMMSource"
OUTDATED, EDITED = " (outdated)", " (edited)"
_LEGEND_ROOM = 0.6
"""The space that is left for the legend beside a chart's bars, as a share of their width."""
_COLOURS = ["#808080", "#0073b3", "#d96600", "#009973", "#cc73a6"]
"""The colours of a chart's series. Grey comes first, for what was before."""


class OutputNodes:
    """One group of results, such as a registration, of some source nodes. Each node has a role in its group.

    Nodes in `keep` are never touched. With a `folder`, new nodes are gathered in Data under that name.
    """

    def __init__(
        self,
        group: str,
        *sources: slicer.vtkMRMLNode,
        keep: Iterable[slicer.vtkMRMLNode] = (),
        folder: str | None = None,
    ) -> None:
        self.group = group
        self.sources = list(sources)
        self.keep = list(keep)
        self.folder = folder
        self.scene = sources[0].GetScene()
        self._written: list[slicer.vtkMRMLNode] = []
        if self.scene is None or any(node.GetScene() is not self.scene for node in sources):
            raise InputError("The inputs are not all in one scene. Add them to the same scene first.")

    def find(self, role: str, *extra_sources: slicer.vtkMRMLNode) -> slicer.vtkMRMLNode:
        """The node of an earlier run, or None. `extra_sources` are those of this node alone."""
        for node in self._existing():
            if node.GetAttribute(ROLE) == role and _sources(node) == [*self.sources, *extra_sources]:
                return node
        return None

    def latest(self, role: str) -> slicer.vtkMRMLNode:
        """The node for this role if the last run made it, or else None."""
        node = self.find(role)
        return None if node is None or node.GetName().endswith(OUTDATED) else node

    def node(self, kind: str, role: str, name: str, *extra_sources: slicer.vtkMRMLNode) -> slicer.vtkMRMLNode:
        """The node to write for this role. The name is only for a new one. An edited one is left to the user."""
        node = self.find(role, *extra_sources)
        if node is not None and is_edited(node):
            node.RemoveAttribute(GROUP)
            node.SetName(node.GetName().removesuffix(OUTDATED) + EDITED)
            warnings.warn(f"Your changes are kept in {node.GetName()}. The result is a new node.", GPMMWarning, 2)
            node = None
        if node is None:
            register_class(self.scene, kind)
            node = self.scene.AddNewNodeByClass(kind, self.scene.GenerateUniqueName(name))
            self._put_in_folder(node)
            self._mark(node, role, extra_sources)
        node.SetName(node.GetName().removesuffix(OUTDATED))
        suspend(node, "outdated", False)
        self._written.append(node)
        return node

    def adopt(self, role: str, node: slicer.vtkMRMLNode) -> None:
        """Let a node that the user chose take this role, whatever it holds. The earlier one is left as it is."""
        if (earlier := self.find(role)) not in (None, node):
            earlier.RemoveAttribute(GROUP)
        self._mark(stamp(node), role, ())

    def put(self, role: str, name: str, data: NodeData, like: slicer.vtkMRMLNode | None = None) -> slicer.vtkMRMLNode:
        """Write data to the node for this role. It takes the class and, if new, the look of the node `like`."""
        extra_sources = [] if like is None or like in self.sources else [like]
        node = self.node(class_for(data) if like is None else like.GetClassName(), role, name, *extra_sources)
        if node.IsA("vtkMRMLDisplayableNode") and not node.IsA("vtkMRMLTransformNode") and not node.GetDisplayNode():
            node.CreateDefaultDisplayNodes()
            if node.GetDisplayNode().IsA("vtkMRMLScalarVolumeDisplayNode"):
                # Slicer's automatic window reads every voxel, which takes longer than all the copying.
                set_window(node, *limits_of(data))
            copy_look(like, node)
        return stamp(write_node(node, data))

    def put_patch(self, node: slicer.vtkMRMLVolumeNode, patch: Patch) -> None:
        """Overwrite a part of a volume of an earlier run, which then counts as this run's."""
        write_box(node, *patch)
        self._written.append(stamp(node))

    def put_map(
        self, role: str, name: str, image: sitk.Image, title: str, limits: Sequence[float], palette: Palette = "rising"
    ) -> slicer.vtkMRMLScalarVolumeNode:
        """Write a volume that is shown in false colours between two limits, with a legend."""
        node = self.put(role, name, image)
        set_window(node, *limits)
        false_colours(node, title, palette)
        return node

    def put_plot(self, role: str, name: str, chart: Chart) -> slicer.vtkMRMLPlotChartNode:
        """Write a chart, with its series and their table. The edges of a series' band become dotted lines."""
        lines = _lines_of(chart)
        table = self.node("vtkMRMLTableNode", f"{role} values", f"{name} values")
        table.SetAndObserveTable(_table_of(chart, lines))
        table.SetUseColumnTitleAsColumnHeader(True)
        node = self.node("vtkMRMLPlotChartNode", role, name)
        node.RemoveAllPlotSeriesNodeIDs()
        bars = bool(chart.categories)
        for number, (title, (line, style)) in enumerate(lines.items()):
            series = self.node("vtkMRMLPlotSeriesNode", f"{role} series {number}", title)
            series.SetName(title)
            series.SetAndObserveTableNodeID(table.GetID())
            series.SetPlotType(series.PlotTypeBar if bars else series.PlotTypeScatter)
            series.SetXColumnName("" if bars else harmless(chart.x_label))
            series.SetLabelColumnName(harmless(chart.x_label) if bars else "")
            series.SetYColumnName(harmless(title))
            series.SetLineStyle(getattr(series, f"LineStyle{style}"))
            series.SetMarkerStyle(series.MarkerStyleNone if line.line else series.MarkerStyleCircle)
            series.SetColor(to_rgb(line.colour or _COLOURS[0]).tolist())
            node.AddAndObservePlotSeriesNodeID(series.GetID())
        node.SetTitle(chart.title)
        node.SetXAxisTitle(chart.x_label)
        node.SetYAxisTitle(chart.y_label)
        node.SetXAxisRangeAuto(not bars)
        if bars:  # Slicer draws numbers in place of the bars' names, and its own range cuts off the outer bars.
            node.SetXAxisRange(-0.5, len(chart.categories) * (1 + _LEGEND_ROOM) - 0.5)
            key = ", ".join(f"{number}: {label}" for number, label in enumerate(chart.categories))
            node.SetXAxisTitle(key if len(chart.categories) > 1 else "")
        node.SetXAxisLogScale(chart.logarithmic)
        node.SetLegendVisibility(len(lines) > 1)
        return node

    def mark_outdated(self) -> None:
        """Hide the earlier nodes which this run did not write, and say in their names that they are outdated."""
        for node in self._existing():
            if node not in self._written and not node.GetName().endswith(OUTDATED):
                node.SetName(node.GetName() + OUTDATED)
                suspend(node, "outdated", True)

    def _mark(self, node: slicer.vtkMRMLNode, role: str, extra_sources: Iterable[slicer.vtkMRMLNode]) -> None:
        node.SetAttribute(GROUP, self.group)
        node.SetAttribute(ROLE, role)
        node.RemoveNodeReferenceIDs(SOURCE)
        for source in [*self.sources, *extra_sources]:
            node.AddNodeReferenceID(SOURCE, source.GetID())

    def _put_in_folder(self, node: slicer.vtkMRMLNode) -> None:
        """Put a new node in the folder that holds the group's others, or in a new one."""
        has_data_tree = self.scene is getattr(slicer, "mrmlScene", None)  # Only the application keeps it up to date.
        if self.folder is None or not has_data_tree:
            return
        tree = self.scene.GetSubjectHierarchyNode()
        items = filter(None, map(tree.GetItemByDataNode, self._existing()))
        folders = [item for item in map(tree.GetItemParent, items) if tree.GetItemAttribute(item, GROUP) == self.group]
        if not folders:
            folders.append(tree.CreateFolderItem(tree.GetSceneItemID(), self.folder))
            tree.SetItemAttribute(folders[0], GROUP, self.group)
        tree.CreateItem(folders[0], node)

    def _existing(self) -> list[slicer.vtkMRMLNode]:
        group = [node for node in self.scene.GetNodes() if node.GetAttribute(GROUP) == self.group]
        return [node for node in group if _sources(node)[: len(self.sources)] == self.sources and node not in self.keep]


def _sources(node: slicer.vtkMRMLNode) -> list[slicer.vtkMRMLNode]:
    return [node.GetNthNodeReference(SOURCE, n) for n in range(node.GetNumberOfNodeReferences(SOURCE))]


def _lines_of(chart: Chart) -> dict[str, tuple[Series, str]]:
    """By its title, each line to draw, with its colour filled in, and the name of its style in Slicer."""
    lines = {}
    colours = cycle(_COLOURS if len(chart.series) > 1 else _COLOURS[1:])
    for number, (series, default) in enumerate(zip(chart.series, colours), 1):
        series = replace(series, colour=series.colour or default)
        title = series.name or chart.y_label
        if title in lines or title == chart.x_label:  # A series finds its column by the title.
            title = f"{title} ({number})"
        lines[title] = series, "Solid" if series.line else "None"
        for edge, y in zip(("low", "high"), series.band or ()):
            if np.isfinite(y).all():
                lines[f"{title}, {edge}"] = replace(series, y=y), "Dot"
    return lines


def _table_of(chart: Chart, lines: dict[str, tuple[Series, str]]) -> vtk.vtkTable:
    """One column of x, and one for each line. Lines whose x differ get rows of their own, and NaN in the others."""
    xs = [np.asarray(line.x, float) for line, _style in lines.values()]
    ys = [np.asarray(line.y, float) for line, _style in lines.values()]
    if not all(np.array_equal(x, xs[0]) for x in xs):
        line_of_row = np.repeat(np.arange(len(xs)), [len(x) for x in xs])
        ys = [np.where(line_of_row == number, np.concatenate(ys), np.nan) for number in range(len(xs))]
        xs = [np.concatenate(xs)]
    columns = [numpy_to_vtk(values, deep=True) for values in (xs[0], *ys)]
    if chart.categories:
        columns[0] = vtk.vtkStringArray()
        for label in chart.categories:
            columns[0].InsertNextValue(harmless(label))
    table = vtk.vtkTable()
    for title, column in zip([chart.x_label, *lines], columns):
        column.SetName(harmless(title))
        table.AddColumn(column)
    return table
