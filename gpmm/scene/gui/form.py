"""Input widgets whose values live in a parameter node, and so are saved with the scene."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import qt
import slicer
from slicer.i18n import tr as _

from gpmm.errors import InputError
from gpmm.scene.nodes.segmentations import Segments

ALL, VISIBLE = "", "*visible*"
Value: TypeAlias = Any
"""A node, a list of nodes, a choice's key, a number or a tick. Which it is depends on the widget in the `.ui` file."""
_ONE_NODE, _MANY_NODES, _CHOICE = "qMRMLNodeComboBox", "qMRMLCheckableNodeComboBox", "QComboBox"
_PLAIN = {
    "QCheckBox": ("checked", "toggled(bool)"),
    "QSpinBox": ("value", "valueChanged(int)"),
    "QDoubleSpinBox": ("value", "valueChanged(double)"),
    "ctkSliderWidget": ("value", "valueChanged(double)"),
}
_SIGNALS = {kind: signal for kind, (_property, signal) in _PLAIN.items()} | {
    _ONE_NODE: "currentNodeChanged(vtkMRMLNode*)",
    _MANY_NODES: "checkedNodesChanged()",
    _CHOICE: "currentIndexChanged(int)",
}


@dataclass
class _Input:
    widget: qt.QWidget
    kind: str
    key: Callable[[str], str]
    """It gives the parameter's name from the widget's."""
    default: str | float | bool
    choices: list[tuple[str, str]]


class Form:
    """`form[name]` is the value of the widget with that name: a node, a list of nodes, a choice's key or a number.

    A combo box named after a node selector, with "Segment" added, lists the segments of that selector's node.
    """

    def __init__(self, edited: Callable[[str], None]) -> None:
        self.node: slicer.vtkMRMLScriptedModuleNode = None
        self._edited = edited
        """It is told the name of each input that the user changes."""
        self.muted_depth = 0
        """While positive, changes of the widgets are not the user's and are not stored."""
        self._inputs: dict[str, _Input] = {}

    def bind(self, name: str, widget: qt.QWidget, key: Callable[[str], str], choices: Mapping[str, str]) -> None:
        """Keep a widget in step with the node, if it is an input."""
        kind = widget.className()
        if kind not in _SIGNALS:
            return
        if name in self._inputs:
            raise ValueError(f"Two inputs are called {name}.")
        default = getattr(widget, _PLAIN[kind][0]) if kind in _PLAIN else next(iter(choices), ALL)
        field = self._inputs[name] = _Input(widget, kind, key, default, [])
        if kind == _CHOICE:
            self._offer(field, list(choices.items()))
        elif kind not in _PLAIN:
            widget.setMRMLScene(slicer.mrmlScene)
        widget.connect(_SIGNALS[kind], lambda *_signalled: self._store(name))

    def __getitem__(self, name: str) -> Value:
        return self.get(name, self._inputs[name].key(name))

    def __setitem__(self, name: str, value: Value) -> None:
        self.set(name, self._inputs[name].key(name), value)

    def get(self, name: str, key: str) -> Value:
        """The value for a widget that is stored under this key."""
        field = self._inputs[name]
        if field.kind == _ONE_NODE:
            return self.node.GetNodeReference(key)
        if field.kind == _MANY_NODES:
            nodes = (self.node.GetNthNodeReference(key, n) for n in range(self.node.GetNumberOfNodeReferences(key)))
            return [node for node in nodes if node is not None]
        text = self.node.GetParameter(key)
        return json.loads(text) if text else field.default

    def set(self, name: str, key: str, value: Value) -> None:
        kind = self._inputs[name].kind
        with slicer.util.NodeModify(self.node):
            if kind == _ONE_NODE:
                if value is not self.node.GetNodeReference(key):
                    self.node.UnsetParameter(key.replace(name, f"{name}Segment"))
                self.node.SetNodeReferenceID(key, None if value is None else value.GetID())
            elif kind == _MANY_NODES:
                self.node.RemoveNodeReferenceIDs(key)
                for node in value:
                    self.node.AddNodeReferenceID(key, node.GetID())
            else:
                self.node.SetParameter(key, json.dumps(value))

    def segments(self, name: str, key: Callable[[str], str] = str) -> slicer.vtkMRMLNode | Segments:
        """A selector's node, narrowed to the segments that are chosen beside it."""
        node = self.get(name, key(name))
        choice = self.get(f"{name}Segment", key(f"{name}Segment"))
        if node is None or choice == ALL or not node.IsA("vtkMRMLSegmentationNode"):
            return node
        if choice != VISIBLE:
            return Segments(node, [choice])
        display = node.GetDisplayNode()
        shown = list(filter(display.GetSegmentVisibility, node.GetSegmentation().GetSegmentIDs())) if display else []
        if not shown:
            raise InputError(_("No segment of {name} is visible. Show at least one.").format(name=node.GetName()))
        return Segments(node, shown)

    def segmentations(self) -> list[slicer.vtkMRMLSegmentationNode]:
        """The segmentation nodes whose segments are on offer."""
        nodes = [self[name] for name in self._inputs if f"{name}Segment" in self._inputs]
        return [node for node in nodes if node is not None and node.IsA("vtkMRMLSegmentationNode")]

    def show(self) -> None:
        """Make every widget show its stored value."""
        with self.muted():
            for name, field in self._inputs.items():
                widget, value = field.widget, self[name]
                if field.kind == _ONE_NODE:
                    widget.setCurrentNode(value)
                elif field.kind == _MANY_NODES:
                    for node in {*widget.checkedNodes()} ^ {*value}:
                        widget.setCheckState(node, qt.Qt.Checked if node in value else qt.Qt.Unchecked)
                elif field.kind == _CHOICE:
                    if name.endswith("Segment"):
                        self._offer(field, _segment_choices(self[name.removesuffix("Segment")], value))
                        widget.enabled = len(field.choices) > 1
                    keys = [key for key, _label in field.choices]
                    widget.currentIndex = keys.index(value) if value in keys else 0
                elif getattr(widget, _PLAIN[field.kind][0]) != value:
                    setattr(widget, _PLAIN[field.kind][0], value)

    @property
    def is_muted(self) -> bool:
        return self.muted_depth > 0

    @contextmanager
    def muted(self) -> Iterator[None]:
        """Within the block, changes of the widgets are not taken for the user's."""
        self.muted_depth += 1
        try:
            yield
        finally:
            self.muted_depth -= 1

    def _store(self, name: str) -> None:
        if self.is_muted or self.node is None:
            return
        self._edited(name)
        field = self._inputs[name]
        if field.kind == _ONE_NODE:
            self[name] = field.widget.currentNode()
        elif field.kind == _MANY_NODES:
            self[name] = field.widget.checkedNodes()
        elif field.kind == _CHOICE:
            self[name] = field.choices[field.widget.currentIndex][0]
        else:
            self[name] = getattr(field.widget, _PLAIN[field.kind][0])

    def _offer(self, field: _Input, choices: list[tuple[str, str]]) -> None:
        if choices != field.choices:
            field.choices = choices
            field.widget.clear()
            field.widget.addItems([label for _key, label in choices])


def _segment_choices(node: slicer.vtkMRMLNode | None, chosen: str) -> list[tuple[str, str]]:
    choices = {ALL: _("All segments")}
    if node is not None and node.IsA("vtkMRMLSegmentationNode"):
        source = node.GetSegmentation()
        choices |= {VISIBLE: _("Visible segments")}
        choices |= {key: source.GetSegment(key).GetName() for key in source.GetSegmentIDs()}
        choices.setdefault(chosen, _("(deleted segment)"))
    return list(choices.items())
