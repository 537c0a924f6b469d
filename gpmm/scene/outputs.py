"""The nodes that a call makes. They remember their sources, so the same call on the same sources reuses them."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from vtkmodules.util.numpy_support import numpy_to_vtk

from gpmm.errors import GPMMWarning, InputError
from gpmm.io.tables.delimited import harmless
from gpmm.scene.changes import is_edited, stamp
from gpmm.scene.nodes import class_for, write_node
from gpmm.scene.work import Plot

GROUP, ROLE, SOURCE = "GPMM.Group", "GPMM.Role", "GPMMSource"
OWN_COLOURS = "GPMM.Colours"
"""On a display node that the colour overlay has tinted: the ID of its own colour table."""
OUTDATED, EDITED = " (outdated)", " (edited)"
_PALETTES = {
    "diverging": [(0.13, 0.33, 0.75), (0.55, 0.72, 0.95), (0.95, 0.95, 0.95), (0.96, 0.62, 0.48), (0.72, 0.08, 0.13)],
    "rising": [(0.2, 0.05, 0.4), (0.2, 0.35, 0.6), (0.12, 0.6, 0.55), (0.42, 0.8, 0.35), (1, 0.92, 0.15)],
}
_SERIES = [(0.5, 0.5, 0.5), (0, 0.45, 0.7), (0.85, 0.4, 0), (0, 0.6, 0.45), (0.8, 0.45, 0.65)]


class OutputNodes:
    """One group of results, such as a registration, of some source nodes. Nodes in `keep` are never touched.

    With a `folder`, new nodes are gathered in Data under that name.
    """

    def __init__(self, group: str, *sources: Any, keep: Iterable[Any] = (), folder: str | None = None) -> None:
        self.group, self.sources, self.keep, self.folder = group, list(sources), list(keep), folder
        self.scene = sources[0].GetScene()
        self._written: list[Any] = []
        if self.scene is None or any(node.GetScene() is not self.scene for node in sources):
            raise InputError("The inputs are not all in one scene. Add them to the same scene first.")

    def find(self, role: str, *more: Any) -> Any:
        """The node of an earlier run, or None. `more` are further sources of this node alone."""
        own = [node for node in self._existing() if node.GetAttribute(ROLE) == role]
        return next((node for node in own if _sources(node) == [*self.sources, *more]), None)

    def latest(self, role: str) -> Any:
        """The node for this role, if the last run made it."""
        node = self.find(role)
        return None if node is None or node.GetName().endswith(OUTDATED) else node

    def node(self, kind: str, role: str, name: str, *more: Any) -> Any:
        """The node for this role. The name is only for a new one. One that the user has edited becomes theirs."""
        node = self.find(role, *more)
        if node is not None and is_edited(node):
            node.RemoveAttribute(GROUP)
            node.SetName(node.GetName().removesuffix(OUTDATED) + EDITED)
            warnings.warn(f"Your changes are kept in {node.GetName()}. The result is a new node.", GPMMWarning, 2)
            node = None
        if node is None:
            _teach(self.scene, kind)
            node = self.scene.AddNewNodeByClass(kind, self.scene.GenerateUniqueName(name))
            self._file(node)
            self._mark(node, role, more)
        node.SetName(node.GetName().removesuffix(OUTDATED))
        self._written.append(node)
        return node

    def adopt(self, role: str, node: Any) -> None:
        """Let a node that the user chose take this role, whatever it holds. The earlier one is left as it is."""
        if (earlier := self.find(role)) not in (None, node):
            earlier.RemoveAttribute(GROUP)
        self._mark(stamp(node), role, ())

    def put(self, role: str, name: str, data: Any, like: Any = None) -> Any:
        """Write data to the node for this role. It takes the class and, if new, the look of the node `like`."""
        more = [] if like is None or like in self.sources else [like]
        node = self.node(like.GetClassName() if like else class_for(data), role, name, *more)
        if node.IsA("vtkMRMLDisplayableNode") and not node.IsA("vtkMRMLTransformNode") and not node.GetDisplayNode():
            node.CreateDefaultDisplayNodes()
            if node.GetDisplayNode().IsA("vtkMRMLScalarVolumeDisplayNode"):
                # Slicer's automatic window reads every voxel, which takes longer than all the copying.
                node.GetDisplayNode().SetAutoWindowLevel(False)
                node.GetDisplayNode().SetWindowLevelMinMax(*limits_of(data))
            copy_look(like, node)
        return stamp(write_node(node, data))

    def put_map(self, role: str, name: str, image: sitk.Image, title: str, limits: Any, palette: str = "rising") -> Any:
        """A volume in false colours between two limits, with a legend."""
        node = self.put(role, name, image)
        node.GetDisplayNode().SetWindowLevelMinMax(*map(float, limits))
        false_colours(node, title, palette)
        return node

    def put_plot(self, role: str, name: str, plot: Plot) -> Any:
        """A chart, with its series and their table."""
        content, bars = vtk.vtkTable(), isinstance(plot.x[0], str)
        for title, values in {plot.x_title: plot.x, **plot.series}.items():
            if isinstance(values[0], str):
                column = vtk.vtkStringArray()
                for value in values:
                    column.InsertNextValue(harmless(value))
            else:
                column = numpy_to_vtk(np.array(values, float), deep=True)
            column.SetName(harmless(title))
            content.AddColumn(column)
        table = self.node("vtkMRMLTableNode", f"{role} values", f"{name} values")
        table.SetAndObserveTable(content)
        table.SetUseColumnTitleAsColumnHeader(True)
        chart = self.node("vtkMRMLPlotChartNode", role, name)
        chart.RemoveAllPlotSeriesNodeIDs()
        for k, title in enumerate(plot.series):
            series = self.node("vtkMRMLPlotSeriesNode", f"{role} series {k}", title)
            series.SetName(title)
            series.SetAndObserveTableNodeID(table.GetID())
            series.SetPlotType(series.PlotTypeBar if bars else series.PlotTypeScatter)
            series.SetXColumnName("" if bars else harmless(plot.x_title))
            series.SetLabelColumnName(harmless(plot.x_title) if bars else "")
            series.SetYColumnName(harmless(title))
            series.SetMarkerStyle(series.MarkerStyleNone)
            series.SetColor(_SERIES[(k + (len(plot.series) == 1)) % len(_SERIES)])
            chart.AddAndObservePlotSeriesNodeID(series.GetID())
        chart.SetTitle(plot.title)
        chart.SetXAxisTitle(plot.x_title)
        chart.SetYAxisTitle(plot.y_title)
        chart.SetXAxisRangeAuto(not bars)
        if bars:  # Slicer draws numbers in place of the bars' names, and its own range cuts off the outer bars.
            chart.SetXAxisRange(-0.5, len(plot.x) - 0.5)
            key = ", ".join(f"{k}: {label}" for k, label in enumerate(plot.x))
            chart.SetXAxisTitle(key if len(plot.x) > 1 else "")
        chart.SetXAxisLogScale(plot.logarithmic)
        chart.SetLegendVisibility(len(plot.series) > 1)
        return chart

    def mark_others(self) -> None:
        """Say in their names that the earlier nodes which this run did not write no longer belong to it."""
        for node in self._existing():
            if node not in self._written and not node.GetName().endswith(OUTDATED):
                node.SetName(node.GetName() + OUTDATED)

    def _mark(self, node: Any, role: str, more: Iterable[Any]) -> None:
        node.SetAttribute(GROUP, self.group)
        node.SetAttribute(ROLE, role)
        node.RemoveNodeReferenceIDs(SOURCE)
        for source in [*self.sources, *more]:
            node.AddNodeReferenceID(SOURCE, source.GetID())

    def _file(self, node: Any) -> None:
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

    def _existing(self) -> list[Any]:
        own = [node for node in self.scene.GetNodes() if node.GetAttribute(GROUP) == self.group]
        return [node for node in own if _sources(node)[: len(self.sources)] == self.sources and node not in self.keep]


def false_colours(node: Any, title: str, palette: str = "rising") -> None:
    """Give a volume or a model false colours ("rising" or "diverging") and a legend."""
    scene = node.GetScene()
    node.GetDisplayNode().SetAndObserveColorNodeID(_colour_table(scene, palette).GetID())
    _teach(scene, "vtkMRMLColorLegendDisplayNode")
    legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(node)
    legend.SetTitleText(title)
    legend.SetLabelFormat("%.3g")


def limits_of(image: sitk.Image) -> list[float]:
    """The range of nearly all of an image's values."""
    values = sitk.GetArrayViewFromImage(image).ravel()
    return np.nanpercentile(values[:: len(values) // 200_000 | 1], [0.5, 99.5]).tolist()


def copy_look(source: Any, target: Any) -> None:
    """Give a node the window and the colours of another of its class."""
    if source is None or source.GetDisplayNode() is None:
        return
    theirs, ours = source.GetDisplayNode(), target.GetDisplayNode()
    ours.SetColor(theirs.GetColor())
    if target.IsA("vtkMRMLVolumeNode") and theirs.GetColorNodeID():
        ours.SetAndObserveColorNodeID(theirs.GetAttribute(OWN_COLOURS) or theirs.GetColorNodeID())
    if ours.IsA("vtkMRMLSegmentationDisplayNode"):
        ours.SetOpacity2DFill(theirs.GetOpacity2DFill())
    if ours.IsA("vtkMRMLScalarVolumeDisplayNode"):
        ours.SetAutoWindowLevel(False)
        ours.SetWindowLevel(theirs.GetWindow(), theirs.GetLevel())


def _teach(scene: Any, kind: str) -> None:
    """Outside the application, a scene may not know the classes that Slicer's modules add."""
    if not scene.IsNodeClassRegistered(kind):
        scene.RegisterNodeClass(getattr(slicer, kind)())


def _sources(node: Any) -> list[Any]:
    return [node.GetNthNodeReference(SOURCE, n) for n in range(node.GetNumberOfNodeReferences(SOURCE))]


def _colour_table(scene: Any, palette: str) -> Any:
    node = next((node for node in scene.GetNodes() if node.GetAttribute(ROLE) == f"{palette} colours"), None)
    if node is None:
        node = slicer.vtkMRMLColorTableNode()
        node.SetName(f"GPMM {palette}")
        node.SetAttribute(ROLE, f"{palette} colours")
        node.SetTypeToUser()
        node.SetHideFromEditors(False)
        node.SetNumberOfColors(256)
        stops = np.array(_PALETTES[palette])
        for k, place in enumerate(np.linspace(0, len(stops) - 1, 256)):
            node.SetColor(k, str(k), *(np.interp(place, range(len(stops)), channel) for channel in stops.T), 1.0)
        scene.AddNode(node)
    return node
