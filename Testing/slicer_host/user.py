"""A module's panel, as its user can reach it: by the names of widgets that are enabled and not hidden."""

import slicer
import vtk
from PySide6 import QtCore, QtTest, QtWidgets

from slicer_host import widgets
from slicer_host.acting import Acting


class User(Acting):
    def __init__(self, module):
        self.widget = slicer.util.getModuleWidget(module)
        self.panel, self.window = self.widget.panel, self.widget.parent.qt

    def __getitem__(self, name):
        (widget,) = self.window.findChildren(QtWidgets.QWidget, name)
        return widget

    def reach(self, name):
        """Open the widget's tab."""
        tabs = self.panel.tabs.qt
        for page in map(tabs.widget, range(tabs.count())):
            if page.isAncestorOf(self[name]):
                tabs.setCurrentWidget(page)
        assert self[name].isEnabled() and self[name].isVisibleTo(self.window), f"{name} is out of reach"
        return self[name]

    def set(self, **values):
        """Nodes, lists of nodes, the text of combo boxes' entries, ticks or numbers."""
        for name, value in values.items():
            match widget := self.reach(name):
                case widgets.qMRMLCheckableNodeComboBox():
                    for node in value:
                        assert node in widget.nodes
                        widget.setCheckState(node, QtCore.Qt.Checked)
                case widgets.qMRMLNodeComboBox():
                    assert value is None or value in widget.nodes, f"{name} does not list {value.GetName()}"
                    widget.setCurrentNode(value)
                case QtWidgets.QComboBox():
                    index = widget.findText(value)
                    assert index >= 0, f"{name} does not list {value}"
                    widget.setCurrentIndex(index)
                    widget.activated.emit(index)
                case QtWidgets.QListWidget():
                    widget.setCurrentRow(value)
                case QtWidgets.QLineEdit():
                    widget.setText(value)
                case QtWidgets.QCheckBox():
                    widget.setChecked(value)
                case widgets.ctkSliderWidget():
                    _type(widget.box, value)
                case _:
                    _type(widget, value)

    def settle(self):
        for _ in range(3):  # A timer may start another.
            slicer.app.processEvents()
        for node in slicer.util.getNodesByClass("vtkMRMLTransformNode"):  # The views ask so, which may log errors.
            if slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(node.GetTransformToParent()):
                node.GetMatrixTransformToParent(vtk.vtkMatrix4x4())

    def click_in(self, view, point):
        """A click in a slice view while points are being placed, at a place in world RAS."""
        logic, mouse = slicer.app.applicationLogic(), slicer.app.applicationLogic().GetInteractionNode()
        markups = slicer.mrmlScene.GetNodeByID(logic.GetSelectionNode().GetActivePlaceNodeID())
        assert mouse.GetCurrentInteractionMode() == mouse.Place and slicer.app.logics.shows(view, markups)
        markups.AddControlPointWorld(point)
        if not mouse.GetPlaceModePersistence():
            mouse.SwitchToViewTransformMode()
        self.settle()

    def right_click(self):
        slicer.app.applicationLogic().GetInteractionNode().SwitchToViewTransformMode()
        self.settle()

    def wait(self):
        self.settle()
        while self.panel.job is not None:  # The end of one job may start another.
            slicer.app.wait(lambda: self.panel.job is None)
            self.settle()
        return self.status()


def _type(box, number):
    """Key by key, since the panel refreshes after each."""
    box.selectAll()
    QtTest.QTest.keyClicks(box, str(number))
    QtTest.QTest.keyClick(box, QtCore.Qt.Key_Return)
