"""A module's panel in the desktop application, with the methods of the test host's `User`."""

import time

import qt
import slicer

from slicer_host.acting import Acting


def settle(seconds=0.2):
    """Run the event loop for long enough that the views are drawn."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        slicer.app.processEvents()
        time.sleep(0.005)


def answer_dialogs(paths):
    """Answer each file dialog with the next of `paths`, and open no browser."""

    class FileDialog:
        getOpenFileName = getSaveFileName = getExistingDirectory = staticmethod(lambda *_: str(paths.pop(0)))

    class DesktopServices:
        openUrl = staticmethod(lambda url: None)

    qt.QFileDialog, qt.QDesktopServices = FileDialog, DesktopServices


class User(Acting):
    def __init__(self, module):
        self.module, self.widget = module, slicer.util.getModuleWidget(module)
        self.panel = self.widget.panel

    def __getitem__(self, name):
        return slicer.util.findChild(self.widget.parent, name)

    def reach(self, name):
        """Open the widget's module, tab and section."""
        if slicer.util.selectedModule() != self.module:
            slicer.util.selectModule(self.module)
        widget, tabs = self[name], self.panel.tabs
        for page in map(tabs.widget, range(tabs.count)):
            if page.isAncestorOf(widget):
                tabs.setCurrentWidget(page)
        for section in self.panel.sections:
            if section.widget.className() == "ctkCollapsibleButton" and section.widget.isAncestorOf(widget):
                section.widget.collapsed = False
        slicer.app.processEvents()
        assert widget.enabled and widget.visible, f"{name} is out of reach"
        return widget

    def set(self, **values):
        """Nodes, lists of nodes, the text of combo boxes' entries, ticks or numbers."""
        for name, value in values.items():
            widget = self.reach(name)
            match widget.className():
                case "qMRMLCheckableNodeComboBox":
                    for node in value:
                        widget.setCheckState(node, qt.Qt.Checked)
                case "qMRMLNodeComboBox":
                    widget.setCurrentNode(value)
                case "QComboBox":
                    assert widget.findText(value) >= 0, f"{name} does not list {value}"
                    widget.currentIndex = widget.findText(value)
                    widget.activated(widget.currentIndex)
                case "QListWidget":
                    widget.currentRow = value
                case "QCheckBox":
                    widget.checked = value
                case "ctkSliderWidget":
                    _type(widget.findChildren(qt.QDoubleSpinBox)[0], value)
                case _:
                    _type(widget, value)

    def settle(self):
        slicer.app.processEvents()

    def wait(self):
        settle(0.05)
        while self.panel.job is not None:  # The end of one job may start another.
            while self.panel.job is not None:
                settle(0.02)
            settle()
        return self.status()

    def click_in(self, view, point):
        """Scroll a slice view to a place in world RAS, and click there."""
        self.drag_in(view, point, point, steps=0)

    def drag_in(self, view, start, end, steps=4):
        widget = slicer.app.layoutManager().sliceWidget(view)
        widget.mrmlSliceNode().JumpSliceByOffsetting(*start)
        first, last = (_pixel(widget, point) for point in (start, end))
        slicer.util.clickAndDrag(widget, button=None, start=first, end=first, steps=1)
        slicer.util.clickAndDrag(widget, start=first, end=last, steps=steps)
        self.settle()


def _pixel(slice_widget, point):
    x, y, _ = slice_widget.sliceView().convertRASToXYZ(list(map(float, point)))
    return round(x), round(y)


def _type(box, number):
    """Key by key, since the panel refreshes after each."""
    box.setFocus()
    box.selectAll()
    for key, text in [*((ord(character), character) for character in str(number)), (qt.Qt.Key_Return, "")]:
        for kind in (qt.QEvent.KeyPress, qt.QEvent.KeyRelease):
            slicer.app.sendEvent(box, qt.QKeyEvent(kind, key, qt.Qt.NoModifier, text))
