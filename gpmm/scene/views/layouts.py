"""Layouts, and which nodes each of their views shows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import slicer

from gpmm.scene.nodes.looks import ROLE, SUSPENDED, suspend
from gpmm.scene.nodes.origins import SCAN

FOUR_UP, THREE_OVER_THREE, WITH_TABLE, WITH_PLOT, WITH_PLOT_AND_TABLE = 3, 21, 34, 36, 38
COMPARISON = 7461
"""Our own layout, under a number that others are unlikely to use."""
MAIN, SECOND_ROW = ("Red", "Green", "Yellow"), ("Red+", "Green+", "Yellow+")
ORIENTATIONS = ("Axial", "Coronal", "Sagittal")
SIDE_COLOURS = {"Fixed": (1.0, 0.45, 0.85), "Moving": (0.35, 0.9, 0.35)}

ViewRow = Literal["fixed", "moving", "GPMM", "Elastix"]
"""What a node belongs to: one of the scans, or the result of one method on the fixed scan."""

_METHOD_COLOURS = {"GPMM": "#5ba7d9", "Elastix": "#e89a55"}
_METHOD_VIEWS = {method: tuple(method + plane for plane in ORIENTATIONS) for method in _METHOD_COLOURS}
_ROW = "GPMM.ViewRow"
_VIEWS_OF_ROWS: dict[int, dict[str, tuple[str, ...]]] = {
    THREE_OVER_THREE: {"fixed": MAIN, "moving": SECOND_ROW, "GPMM": MAIN},
    COMPARISON: {"moving": SECOND_ROW, "GPMM": _METHOD_VIEWS["GPMM"]},
}


def arrange(scene: slicer.vtkMRMLScene, layout: int) -> None:
    if (node := scene.GetFirstNodeByClass("vtkMRMLLayoutNode")) is not None:
        node.SetViewArrangement(layout)
        keep_to_rows(scene)


def arrangement(scene: slicer.vtkMRMLScene) -> int | None:
    node = scene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    return None if node is None else node.GetViewArrangement()


def assign_row(node: slicer.vtkMRMLDisplayableNode, row: ViewRow) -> None:
    """Say where a segmentation, model or markups belongs. Slicer would draw it in every row."""
    if not node.IsA("vtkMRMLVolumeNode") and (display := node.GetDisplayNode()) is not None:
        display.SetAttribute(_ROW, row)
        _keep_to_row(display)


def keep_to_rows(scene: slicer.vtkMRMLScene) -> None:
    """After a change of layout, confine each node of `assign_row` to its row, or release it if there are no rows."""
    for display in [node for node in scene.GetNodes() if node.GetAttribute(_ROW)]:
        _keep_to_row(display)


def _keep_to_row(display: slicer.vtkMRMLDisplayNode) -> None:
    rows = {"Elastix": _METHOD_VIEWS["Elastix"]} | _VIEWS_OF_ROWS.get(arrangement(display.GetScene()) or 0, {})
    identifiers = [f"vtkMRMLSliceNode{view}" for view in rows.get(display.GetAttribute(_ROW), ())]
    if identifiers != [display.GetNthViewNodeID(n) for n in range(display.GetNumberOfViewNodeIDs())]:
        with slicer.util.NodeModify(display):
            display.RemoveAllViewNodeIDs()
            for identifier in identifiers:
                display.AddViewNodeID(identifier)


def is_showing(volume: slicer.vtkMRMLVolumeNode, views: Sequence[str] = MAIN) -> bool:
    layers = volume.GetScene().GetSingletonNode(views[0], "vtkMRMLSliceCompositeNode")
    return layers is not None and layers.GetBackgroundVolumeID() == volume.GetID()


def show_slices(
    scene: slicer.vtkMRMLScene,
    background: slicer.vtkMRMLVolumeNode,
    foreground: slicer.vtkMRMLVolumeNode | None = None,
    opacity: float = 0.5,
    views: Sequence[str] = MAIN,
) -> None:
    for layers in _of_views(scene, "vtkMRMLSliceCompositeNode", views):
        with slicer.util.NodeModify(layers):
            layers.SetBackgroundVolumeID(_id_of(background))
            layers.SetForegroundVolumeID(_id_of(foreground))
            layers.SetForegroundOpacity(opacity)
            layers.SetLabelVolumeID(None)
    for legend in slicer.util.getNodesByClass("vtkMRMLColorLegendDisplayNode", scene):
        legend.Modified()  # A view does not notice by itself that a legend's volume has come or gone.


def show_main(
    scene: slicer.vtkMRMLScene,
    background: slicer.vtkMRMLVolumeNode,
    foreground: slicer.vtkMRMLVolumeNode | None = None,
    opacity: float = 0.5,
) -> None:
    """Show two volumes in the ordinary slice views, and leave one of our own layouts for them."""
    if arrangement(scene) in (COMPARISON, THREE_OVER_THREE):
        arrange(scene, FOUR_UP)
    show_slices(scene, background, foreground, opacity)
    if background is not None:
        _keep_to_scan(background)


def show_labels(nodes: Iterable[slicer.vtkMRMLNode], views: Sequence[str] = MAIN) -> None:
    """Lay the first label map among the nodes over the volumes. Unlike a segmentation, it does not show by itself."""
    if (labels := next((node for node in nodes if node.IsA("vtkMRMLLabelMapVolumeNode")), None)) is not None:
        for layers in _of_views(labels.GetScene(), "vtkMRMLSliceCompositeNode", views):
            with slicer.util.NodeModify(layers):
                layers.SetLabelVolumeID(labels.GetID())
                layers.SetLabelOpacity(min(layers.GetLabelOpacity(), 0.5))


def _keep_to_scan(scan: slicer.vtkMRMLVolumeNode, second_row: slicer.vtkMRMLVolumeNode | None = None) -> None:
    """Hide our outputs that lie on other scans than those shown. Slicer would draw them over any scan."""
    for node in slicer.util.getNodesByClass("vtkMRMLDisplayableNode", scan.GetScene()):
        if (home := node.GetNodeReference(SCAN)) is None or (display := node.GetDisplayNode()) is None:
            continue
        is_in_second_row = home is second_row and display.GetAttribute(_ROW) == "moving"
        is_at_home = is_in_second_row or home in (scan, scan.GetNodeReference(SCAN))
        suspend(node, "elsewhere", not is_at_home)


def show_pair(
    fixed: slicer.vtkMRMLVolumeNode, warped: slicer.vtkMRMLVolumeNode, moving: slicer.vtkMRMLVolumeNode, opacity: float
) -> list[str]:
    """Show the overlay in the top row, and the moving volume alone below. Returns the views whose volume is new."""
    scene = fixed.GetScene()
    rows = ((fixed, MAIN), (moving, SECOND_ROW))
    changed = [view for volume, row in rows if not is_showing(volume, row) for view in row]
    arrange(scene, THREE_OVER_THREE)
    show_slices(scene, fixed, warped, opacity)
    show_slices(scene, moving, views=SECOND_ROW)
    _keep_to_scan(fixed, moving)
    return changed


def jump(scene: slicer.vtkMRMLScene, point: Sequence[float], views: Sequence[str] = MAIN) -> None:
    """Centre slice views on a point, in world RAS."""
    for view in _of_views(scene, "vtkMRMLSliceNode", views):
        view.JumpSliceByCentering(*point)


def fixed_views(scene: slicer.vtkMRMLScene) -> Sequence[str]:
    """The slice views in which the current layout shows the fixed volume."""
    return sum(_METHOD_VIEWS.values(), ()) if arrangement(scene) == COMPARISON else MAIN


def match_zoom(scene: slicer.vtkMRMLScene) -> None:
    """Give the second row the zoom of the first."""
    for top, bottom in zip(*(_of_views(scene, "vtkMRMLSliceNode", row) for row in (MAIN, SECOND_ROW))):
        bottom.SetFieldOfView(*top.GetFieldOfView())


def show_3d(node: slicer.vtkMRMLDisplayableNode) -> None:
    """Point the 3D views' cameras at a node, from where they see all of it. A layout without a 3D view is left.

    Our other coloured surfaces are hidden until it is their turn, since all legends are drawn in one place.
    """
    scene = node.GetScene()
    for model in slicer.util.getNodesByClass("vtkMRMLModelNode", scene):
        if model.GetAttribute(ROLE) and slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(model) is not None:
            suspend(model, "replaced", model is not node)
    layout = scene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    if layout is not None and "vtkMRMLViewNode" not in layout.GetLayoutDescription(layout.GetViewArrangement()):
        arrange(scene, FOUR_UP)
    bounds = np.zeros(6)
    node.GetRASBounds(bounds)
    low, high = bounds.reshape(3, 2).T
    for camera in slicer.util.getNodesByClass("vtkMRMLCameraNode", scene):
        away = np.subtract(camera.GetPosition(), camera.GetFocalPoint())
        away *= 2.1 * np.linalg.norm(high - low) / np.linalg.norm(away)
        camera.SetFocalPoint(((low + high) / 2).tolist())
        camera.SetPosition(((low + high) / 2 + away).tolist())
        camera.ResetClippingRange()


def blend(scene: slicer.vtkMRMLScene, opacity: float) -> None:
    """Set the foreground's opacity in every slice view."""
    for layers in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode", scene):
        layers.SetForegroundOpacity(opacity)


def show_figures(
    scene: slicer.vtkMRMLScene,
    table: slicer.vtkMRMLTableNode | None = None,
    plot: slicer.vtkMRMLPlotChartNode | None = None,
    layout: int | None = None,
) -> None:
    """Show a table or a chart beside the slices and the 3D view, or both beside the slices.

    With neither, the slices get back the room of an earlier result's figures, which would pass for the new one's.
    """
    if layout is not None:
        arrange(scene, layout)
    elif table and plot:
        arrange(scene, WITH_PLOT_AND_TABLE)
    elif table or plot:
        arrange(scene, WITH_TABLE if table else WITH_PLOT)
    elif _shows_only_our_figures(scene):
        arrange(scene, FOUR_UP)
    for view in scene.GetNodes():
        if table and view.IsA("vtkMRMLTableViewNode"):
            view.SetTableNodeID(table.GetID())
        if plot and view.IsA("vtkMRMLPlotViewNode"):
            view.SetPlotChartNodeID(plot.GetID())


def _shows_only_our_figures(scene: slicer.vtkMRMLScene) -> bool:
    """Whether the layout is one of `show_figures`, with no table or chart of the user's own."""
    layout, figures = arrangement(scene), []
    if layout in (WITH_TABLE, WITH_PLOT_AND_TABLE):
        figures += [view.GetTableNode() for view in slicer.util.getNodesByClass("vtkMRMLTableViewNode", scene)]
    if layout in (WITH_PLOT, WITH_PLOT_AND_TABLE):
        figures += [view.GetPlotChartNode() for view in slicer.util.getNodesByClass("vtkMRMLPlotViewNode", scene)]
    return bool(figures) and all(figure is None or figure.GetAttribute(ROLE) for figure in figures)


def add_comparison_layout(scene: slicer.vtkMRMLScene) -> None:
    """Add a layout with a row of slices for each method. A saved scene needs it before it is opened."""
    layout = scene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    if layout is None or layout.IsLayoutDescription(COMPARISON):
        return

    def view(kind: str, tag: str, width: int = 333, **properties: str) -> str:
        xml = "".join(f'<property name="{key}" action="default">{text}</property>' for key, text in properties.items())
        return f'<item splitSize="{width}"><view class="vtkMRML{kind}Node" singletontag="{tag}">{xml}</view></item>'

    rows = [
        [
            view("Slice", f"{method}{plane}", orientation=plane, viewlabel=method, viewcolor=colour, viewgroup="74")
            for plane in ORIENTATIONS
        ]
        for method, colour in _METHOD_COLOURS.items()
    ]
    table, plot = view("TableView", "TableView1", 660, viewlabel="T"), view("PlotView", "PlotView1", viewlabel="P")
    rows.append([table, plot])
    row = '<item splitSize="333"><layout type="horizontal" split="true">{}</layout></item>'
    items = "".join(row.format("".join(views)) for views in rows)
    layout.AddLayoutDescription(COMPARISON, f'<layout type="vertical" split="true">{items}</layout>')


def show_comparison(
    fixed: slicer.vtkMRMLVolumeNode,
    gpmm_warped: slicer.vtkMRMLVolumeNode,
    elastix_warped: slicer.vtkMRMLVolumeNode,
    table: slicer.vtkMRMLTableNode,
    plot: slicer.vtkMRMLPlotChartNode,
    opacity: float = 0.5,
) -> None:
    """Show both results over the fixed volume, in views that pan, zoom and scroll together."""
    scene = fixed.GetScene()
    add_comparison_layout(scene)
    show_figures(scene, table, plot, COMPARISON)
    _keep_to_scan(fixed)
    for views, warped in zip(_METHOD_VIEWS.values(), (gpmm_warped, elastix_warped)):
        show_slices(scene, fixed, warped, opacity, views)
        for layers in _of_views(scene, "vtkMRMLSliceCompositeNode", views):
            layers.SetLinkedControl(True)
            layers.SetHotLinkedControl(True)


def new_points(
    scene: slicer.vtkMRMLScene, name: str, volume: slicer.vtkMRMLVolumeNode | None = None, moving: bool = False
) -> slicer.vtkMRMLMarkupsFiducialNode:
    """An empty point list, in the colour of its side, which moves with its volume."""
    node = scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", scene.GenerateUniqueName(name))
    node.SetAndObserveTransformNodeID(None if volume is None else volume.GetTransformNodeID())
    node.SetControlPointLabelFormat("M%d" if moving else "F%d")
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetSelectedColor(SIDE_COLOURS["Moving" if moving else "Fixed"])
    return node


def hide(nodes: Iterable[slicer.vtkMRMLDisplayableNode | None]) -> None:
    """Hide those of the nodes that the views draw over the volumes."""
    for node in nodes:
        if node is not None and not node.IsA("vtkMRMLVolumeNode"):
            node.RemoveAttribute(SUSPENDED)  # So that it stays hidden.
            node.SetDisplayVisibility(False)


def put_originals_aside(to_fixed: Sequence[slicer.vtkMRMLNode], to_moving: Sequence[slicer.vtkMRMLNode]) -> None:
    """Keep nodes that have been carried off the other scan, where they would pass for their copies."""
    hide(to_fixed)
    for node in to_fixed:
        assign_row(node, "moving")
    for node in to_moving:
        assign_row(node, "fixed")


def start_placing(markups: slicer.vtkMRMLMarkupsNode, many: bool = True) -> None:
    """Let each click in a view, or only the next one, add a point to this list."""
    scene = markups.GetScene()
    markups.CreateDefaultDisplayNodes()
    markups.GetDisplayNode().SetVisibility(True)
    selection, mouse = (scene.GetFirstNodeByClass(f"vtkMRML{kind}Node") for kind in ("Selection", "Interaction"))
    selection.SetReferenceActivePlaceNodeClassName(markups.GetClassName())
    selection.SetActivePlaceNodeID(markups.GetID())
    mouse.SetPlaceModePersistence(many)
    mouse.SetCurrentInteractionMode(mouse.Place)


def is_placing(scene: slicer.vtkMRMLScene) -> bool:
    mouse = scene.GetFirstNodeByClass("vtkMRMLInteractionNode")
    return mouse.GetCurrentInteractionMode() == mouse.Place


def _id_of(node: slicer.vtkMRMLNode | None) -> str | None:
    return None if node is None else node.GetID()


def _of_views(scene: slicer.vtkMRMLScene, kind: str, views: Sequence[str]) -> list[slicer.vtkMRMLNode]:
    """The nodes of this class for those of the slice views that exist."""
    return [node for view in views if (node := scene.GetSingletonNode(view, kind)) is not None]
