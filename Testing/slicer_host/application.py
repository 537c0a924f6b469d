"""`slicer.app`, `qt` and `ctk`, and the loading of module files as Slicer loads them."""

import os
import runpy
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType, SimpleNamespace

import slicer
import vtk
from PySide6 import QtCore, QtWidgets

from slicer_host import proxy, scripted
from slicer_host.logics import Logics
from slicer_host.members import CLASSES

CHECKOUT = Path(__file__).parents[2]


@dataclass(slots=True)
class Module:
    """qSlicerScriptedLoadableModule, which a module's class knows as its `parent`."""

    path: str
    code: dict
    title: str = ""
    helpText: str = ""
    acknowledgementText: str = ""
    categories: list = field(default_factory=list)
    dependencies: list = field(default_factory=list)
    contributors: list = field(default_factory=list)
    widget: object = None

    def widgetRepresentation(self):
        if self.widget is None:
            parent = QtWidgets.QWidget()
            QtWidgets.QVBoxLayout(parent)
            self.widget = self.code[f"{Path(self.path).stem}Widget"](proxy.Proxy(parent))
            self.widget.setup()
            self.widget.enter()
        return SimpleNamespace(self=lambda: self.widget)


class Application:
    """There is one to a process. Dialogs do not wait: they are logged in `dialogs`, and answered from `paths`."""

    applicationName = "Slicer"

    def __init__(self, folder):
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
        self.qt, self.logics = QtWidgets.QApplication([]), Logics()
        self.logics.on_new_slice = self._queue_offset
        self.modules, self.samples, self.at_startup, self.windows = {}, {}, [], []
        self.dialogs, self.paths, self.opened, self.installed = [], [], [], []
        slicer.app, slicer.mrmlScene = self, self.logics.scene
        _keep_data_tree(self.logics.scene)
        slicer.qSlicerScriptedLoadableModuleWidget = SimpleNamespace
        slicer.modules = SimpleNamespace(sampledata=None)
        self._provide("qt", **self._qt(Path(folder, "settings.ini")))
        self._provide("ctk", ctkMessageBox=self._message_box)
        self._provide("slicer.i18n", tr=lambda text: text, translate=lambda context, text: text)
        self._provide("slicer.ScriptedLoadableModule", **vars(scripted))
        self._provide("SampleData", SampleDataLogic=SimpleNamespace(registerCustomSampleDataSource=self._sample))

    # What a test does

    def load(self):
        for file in sorted(CHECKOUT.glob("GPMM*/*.py")):
            file.read_text("ascii")
            sys.path.append(str(file.parent))
            module = self.modules[file.stem] = Module(str(file), runpy.run_path(str(file), run_name=file.stem))
            setattr(slicer.modules, file.stem.lower(), module)
            module.code[file.stem](module)
        self.windows.append(SimpleNamespace(objectName="qSlicerMainWindow"))
        while self.at_startup:
            self.at_startup.pop()()

    def wait(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        while self.processEvents() or not condition():
            assert time.monotonic() < deadline
            time.sleep(0.005)

    # What the modules and slicer.util see

    def connect(self, signal, slot):
        assert signal == "startupCompleted()"
        self.at_startup.append(slot)

    def processEvents(self):
        self.qt.processEvents()

    def applicationLogic(self):
        return self.logics.application

    def moduleManager(self):
        return SimpleNamespace(module=self.modules.get)

    def extensionsManagerModel(self):
        return SimpleNamespace(installExtensionFromServer=lambda name: self.installed.append(name) or True)

    def topLevelWidgets(self):
        return self.windows

    def testingEnabled(self):
        return False

    def _queue_offset(self, logic):
        """A new slice view's controller has a queued signal, which sets the offset of the empty view that it was."""
        QtCore.QTimer.singleShot(0, lambda: logic.SetSliceOffset(0))

    def _qt(self, settings):
        def path(parent, caption, folder="", kinds=""):
            return str(self.paths.pop(0))

        names = [name for name in CLASSES if hasattr(QtWidgets, name)]
        constants = {name: getattr(QtCore.Qt, name) for name in ("Checked", "PlainText", "Unchecked")}
        return {name: proxy.constructor(getattr(QtWidgets, name)) for name in names} | {
            "Qt": SimpleNamespace(**constants),
            "QTimer": proxy.constructor(QtCore.QTimer, singleShot=QtCore.QTimer.singleShot),
            "QSizePolicy": QtWidgets.QSizePolicy,
            "QFrame": SimpleNamespace(NoFrame=QtWidgets.QFrame.NoFrame),
            "QFile": proxy.constructor(QtCore.QFile, ReadOnly=QtCore.QFile.ReadOnly),
            "QUiLoader": proxy.constructor(proxy.QUiLoader),
            "QSettings": lambda: proxy.Proxy(QtCore.QSettings(str(settings), QtCore.QSettings.IniFormat)),
            "QApplication": SimpleNamespace(overrideCursor=lambda: None),
            "QMessageBox": QtWidgets.QMessageBox,
            "QFileDialog": SimpleNamespace(getOpenFileName=path, getSaveFileName=path, getExistingDirectory=path),
            "QUrl": SimpleNamespace(fromLocalFile=QtCore.QUrl.fromLocalFile),
            "QDesktopServices": SimpleNamespace(openUrl=lambda url: self.opened.append(url.toLocalFile())),
        }

    def _message_box(self, parent):
        def show():
            assert box.textFormat == QtCore.Qt.PlainText or "<" not in box.text, "This would be shown as HTML."
            self.dialogs.append(box.text)
            return QtWidgets.QMessageBox.Ok

        box = SimpleNamespace(deleteLater=lambda: None, exec_=show, textFormat=QtCore.Qt.AutoText)
        return box

    def _sample(self, *, category, sampleName, uris, fileNames, thumbnailFileName, customDownloader):
        assert Path(thumbnailFileName).is_file()
        self.samples[sampleName] = lambda: customDownloader(None)

    def _provide(self, name, **content):
        module = sys.modules[name] = ModuleType(name)
        vars(module).update({key: value for key, value in content.items() if not key.startswith("__")})


def _keep_data_tree(scene):
    """As the Data module's plugins do, drop the subject hierarchy's items with their nodes."""

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def drop(scene, event, node):
        if not scene.IsClosing() and (item := scene.GetSubjectHierarchyNode().GetItemByDataNode(node)):
            scene.GetSubjectHierarchyNode().RemoveItem(item, False, False)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def follow_segments(scene, event, node):
        if node.IsA("vtkMRMLSegmentationNode"):
            node.GetSegmentation().AddObserver(slicer.vtkSegmentation.SegmentRemoved, lambda *_: check_heard(node))

    def check_heard(node):
        """A removal within a batch of changes reaches the plugins without its segment, and they log errors."""
        if node.GetDisableModifiedEvent():
            os.write(2, f"ERR| The Data module has lost a segment of {node.GetName()}.\n".encode())

    scene.AddObserver(scene.NodeAddedEvent, follow_segments)
    scene.AddObserver(scene.NodeAboutToBeRemovedEvent, drop)
    scene.AddObserver(scene.StartCloseEvent, lambda *_: scene.GetSubjectHierarchyNode().RemoveAllItems(False))
