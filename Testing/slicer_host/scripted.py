"""The little of `slicer.ScriptedLoadableModule` that the modules use, which slicer-core lacks."""

import unittest
from pathlib import Path

import slicer


def _resource(module_file, name):
    return str(Path(module_file).parent / "Resources" / name)


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent

    def resourcePath(self, name):
        return _resource(self.parent.path, name)


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        self.parent, self.layout = parent, parent.layout()

    def setup(self):
        pass

    def resourcePath(self, name):
        return _resource(slicer.util.modulePath(type(self).__name__.removesuffix("Widget")), name)


class ScriptedLoadableModuleLogic:
    def getParameterNode(self):
        tag = type(self).__name__.removesuffix("Logic")
        node = slicer.mrmlScene.GetSingletonNode(tag, "vtkMRMLScriptedModuleNode")
        if node is None:
            node = slicer.vtkMRMLScriptedModuleNode()
            node.SetSingletonTag(tag)
            node = slicer.mrmlScene.AddNode(node)
        return node


class ScriptedLoadableModuleTest(unittest.TestCase):
    def delayDisplay(self, message):
        slicer.app.processEvents()
