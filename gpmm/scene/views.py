"""What the views show. Everything goes through the scene's layout and view nodes, which the application follows."""

from typing import Any

import numpy as np
import slicer

FOUR_UP, THREE_OVER_THREE, WITH_TABLE, WITH_PLOT, WITH_PLOT_AND_TABLE = 3, 21, 34, 37, 38
COMPARISON = 7461
"""Our own layout, under a number that others are unlikely to use."""
MAIN, SECOND_ROW = ("Red", "Green", "Yellow"), ("Red+", "Green+", "Yellow+")
ORIENTATIONS = ("Axial", "Coronal", "Sagittal")
SIDE_COLOURS = {"Fixed": (1.0, 0.45, 0.85), "Moving": (0.35, 0.9, 0.35)}
_METHODS = {"GPMM": "#5ba7d9", "Elastix": "#e89a55"}


def arrange(scene: Any, layout: int) -> None:
    if (node := scene.GetFirstNodeByClass("vtkMRMLLayoutNode")) is not None:
        node.SetViewArrangement(layout)


def is_showing(volume: Any, views: Any = MAIN) -> bool:
    layers = volume.GetScene().GetSingletonNode(views[0], "vtkMRMLSliceCompositeNode")
    return layers is not None and layers.GetBackgroundVolumeID() == volume.GetID()


def show_slices(scene: Any, background: Any, foreground: Any = None, opacity: float = 0.5, views: Any = MAIN) -> None:
    for view in views:
        if (layers := scene.GetSingletonNode(view, "vtkMRMLSliceCompositeNode")) is not None:
            with slicer.util.NodeModify(layers):
                layers.SetBackgroundVolumeID(background and background.GetID())
                layers.SetForegroundVolumeID(foreground and foreground.GetID())
                layers.SetForegroundOpacity(opacity)
                layers.SetLabelVolumeID(None)
    for volume in filter(None, (background, foreground)):
        if volume.GetDisplayNode() and (legend := slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode(volume)):
            legend.Modified()  # A view may not notice by itself that the legend's volume is now on show.


def show_main(scene: Any, background: Any, foreground: Any = None, opacity: float = 0.5) -> None:
    """Show two volumes in the ordinary slice views, and leave one of our own layouts for them."""
    layout = scene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    if layout is not None and layout.GetViewArrangement() in (COMPARISON, THREE_OVER_THREE):
        arrange(scene, FOUR_UP)
    show_slices(scene, background, foreground, opacity)


def show_pair(fixed: Any, warped: Any, moving: Any, opacity: float) -> bool:
    """The overlay in the top row, and the moving volume alone in the bottom row. Returns whether that is new."""
    scene = fixed.GetScene()
    new = not (is_showing(fixed) and is_showing(moving, SECOND_ROW))
    arrange(scene, THREE_OVER_THREE)
    show_slices(scene, fixed, warped, opacity)
    show_slices(scene, moving, views=SECOND_ROW)
    return new


def centre_3d(node: Any) -> None:
    """Point the 3D views' cameras at a node, from where they see all of it."""
    bounds = np.zeros(6)
    node.GetRASBounds(bounds)
    low, high = bounds.reshape(3, 2).T
    for camera in node.GetScene().GetNodes():
        if camera.IsA("vtkMRMLCameraNode"):
            away = np.subtract(camera.GetPosition(), camera.GetFocalPoint())
            away *= 2.1 * np.linalg.norm(high - low) / np.linalg.norm(away)
            camera.SetFocalPoint(((low + high) / 2).tolist())
            camera.SetPosition(((low + high) / 2 + away).tolist())
            camera.ResetClippingRange()


def blend(scene: Any, opacity: float) -> None:
    """Set the foreground's opacity in every slice view."""
    for layers in scene.GetNodes():
        if layers.IsA("vtkMRMLSliceCompositeNode"):
            layers.SetForegroundOpacity(opacity)


def show_figures(scene: Any, table: Any = None, plot: Any = None, layout: int | None = None) -> None:
    """Show a table, a chart or both beside the slices."""
    arrange(scene, layout or (WITH_PLOT_AND_TABLE if table and plot else WITH_TABLE if table else WITH_PLOT))
    for view in scene.GetNodes():
        if table and view.IsA("vtkMRMLTableViewNode"):
            view.SetTableNodeID(table.GetID())
        if plot and view.IsA("vtkMRMLPlotViewNode"):
            view.SetPlotChartNodeID(plot.GetID())


def add_comparison_layout(scene: Any) -> None:
    """A row of slices for each method, over a table and a plot. A saved scene needs it before it is opened."""
    layout = scene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    if layout is None or layout.IsLayoutDescription(COMPARISON):
        return

    def view(kind: str, tag: str, **properties: str) -> str:
        own = "".join(f'<property name="{key}" action="default">{text}</property>' for key, text in properties.items())
        return f'<item><view class="vtkMRML{kind}Node" singletontag="{tag}">{own}</view></item>'

    rows = [
        [
            view("Slice", f"{method}{plane}", orientation=plane, viewlabel=method, viewcolor=colour, viewgroup="74")
            for plane in ORIENTATIONS
        ]
        for method, colour in _METHODS.items()
    ]
    rows.append([view("TableView", "TableView1", viewlabel="T"), view("PlotView", "PlotView1", viewlabel="P")])
    items = "".join(f'<item splitSize="333"><layout type="horizontal">{"".join(row)}</layout></item>' for row in rows)
    layout.AddLayoutDescription(COMPARISON, f'<layout type="vertical" split="true">{items}</layout>')


def show_comparison(fixed: Any, ours: Any, theirs: Any, table: Any, plot: Any, opacity: float = 0.5) -> None:
    """Both results over the fixed volume, in views that pan, zoom and scroll together."""
    scene = fixed.GetScene()
    add_comparison_layout(scene)
    show_figures(scene, table, plot, COMPARISON)
    for method, warped in zip(_METHODS, (ours, theirs)):
        views = [f"{method}{plane}" for plane in ORIENTATIONS]
        show_slices(scene, fixed, warped, opacity, views)
        for view in views:
            if (layers := scene.GetSingletonNode(view, "vtkMRMLSliceCompositeNode")) is not None:
                layers.SetLinkedControl(True)
                layers.SetHotLinkedControl(True)


def new_points(scene: Any, name: str, volume: Any = None, moving: bool = False) -> Any:
    """An empty point list, in the colour of its side, which moves with its volume."""
    node = scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", scene.GenerateUniqueName(name))
    node.SetAndObserveTransformNodeID(volume and volume.GetTransformNodeID())
    node.SetControlPointLabelFormat("M%d" if moving else "F%d")
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetSelectedColor(SIDE_COLOURS["Moving" if moving else "Fixed"])
    return node


def start_placing(markups: Any) -> None:
    """Let each click in a view add a point to this list."""
    scene = markups.GetScene()
    markups.CreateDefaultDisplayNodes()
    markups.GetDisplayNode().SetVisibility(True)
    selection, mouse = (scene.GetFirstNodeByClass(f"vtkMRML{kind}Node") for kind in ("Selection", "Interaction"))
    selection.SetReferenceActivePlaceNodeClassName(markups.GetClassName())
    selection.SetActivePlaceNodeID(markups.GetID())
    mouse.SetPlaceModePersistence(True)
    mouse.SetCurrentInteractionMode(mouse.Place)
