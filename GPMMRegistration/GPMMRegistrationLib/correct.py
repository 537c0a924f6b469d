"""Correcting a result: two clicks make a pair of landmarks, and the fit runs again."""

from __future__ import annotations

from itertools import count
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from gpmm import InputError
from gpmm.geometry.landmarks import label_key
from gpmm.scene.calls.pairs import RegistrationNodes
from gpmm.scene.gui.section import Section
from gpmm.scene.gui.watch import Watch
from gpmm.scene.nodes.placement import ancestors
from gpmm.scene.views import layouts
from GPMMRegistrationLib.check import ViewSection
from GPMMRegistrationLib.landmarks import LandmarksSection


class CorrectSection(Section):
    ui_file, tab, order = "GPMMRegistrationCorrect.ui", "correct", 25

    def setup(self) -> None:
        self.view = self.panel.section(ViewSection)
        self.on_click("correctButton", self.begin, lambda: self.view.latest("transform"))
        self.on_click("undoButton", self.undo, "fixedVolume", "movingVolume", lambda: self.corrections)
        # A click both adds a point and ends placing. The timer looks at the outcome once both have happened.
        self.timer = qt.QTimer()
        self.timer.setSingleShot(True)
        self.timer.connect("timeout()", lambda: self.panel.attempt(self.advance))
        self.mouse = Watch(self.timer.start)
        self.reset()

    def reset(self) -> None:
        self.corrections: list[list[tuple[Any, str]]] = []
        """For each, the list and the ID of its two points."""
        self.stop()

    def stop(self) -> None:
        self.lists: list[Any] = []
        self.clicked: list[tuple[Any, str]] = []
        self.placed_before: set[str] = set()
        self.mouse.follow()
        self.timer.stop()

    def begin(self) -> str:
        _remove(self.clicked)
        self.stop()
        self.form["live"] = False
        landmarks = self.panel.section(LandmarksSection)
        lists = [landmarks.point_list(side) for side in ("fixed", "moving")]
        self.labels = _next_labels(*lists)
        self.lists = lists
        with self.view.unstyled():
            changed = layouts.show_pair(self.form["fixedVolume"], None, self.form["movingVolume"], self.form["blend"])
        self.fit_slices(changed)
        self.after_layout(lambda: layouts.match_zoom(slicer.mrmlScene))
        self.await_click()
        return self.prompt()

    def prompt(self) -> str:
        if self.clicked:
            return _("The bottom row is centred where that point lands now. Click where it truly is.")
        return _("Click a clear feature in the top row, which shows the fixed volume. Right-click to cancel.")

    def await_click(self) -> None:
        markups = self.lists[len(self.clicked)]
        self.placed_before = set(_placed(markups))
        layouts.start_placing(markups, many=False)
        interaction = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLInteractionNode")
        self.mouse.follow([interaction], [interaction.InteractionModeChangedEvent])

    def advance(self) -> str | None:
        if not self.lists:
            return None
        markups = self.lists[len(self.clicked)]
        new = [point for point in _placed(markups) if point not in self.placed_before]
        if not new:
            if layouts.is_placing(slicer.mrmlScene):
                return self.prompt()
            _remove(self.clicked)  # Half a pair would spoil the pairing.
            self.stop()
            return None
        row = markups.GetNthControlPointIndexByID(new[0])
        markups.SetNthControlPointLabel(row, self.labels[len(self.clicked)])
        self.clicked.append((markups, new[0]))
        if len(self.clicked) == 1:
            self.centre_on(markups.GetNthControlPointPositionWorld(row))
            self.await_click()
            return self.prompt()
        self.corrections.append(self.clicked)
        self.stop()
        self.refit()
        return None

    def centre_on(self, point: Any) -> None:
        layouts.jump(slicer.mrmlScene, point)
        transform = self.view.latest("transform")
        if transform is not None and transform not in ancestors(self.form["movingVolume"]):
            point = transform.GetTransformFromParent().TransformPoint(point)
        layouts.jump(slicer.mrmlScene, point, layouts.SECOND_ROW)

    def undo(self) -> None:
        _remove(self.corrections.pop())
        self.refit()

    def refit(self) -> None:
        fixed, moving = self.form["fixedVolume"], self.form["movingVolume"]

        def present(result: RegistrationNodes) -> None:
            self.form["shown"] = "warped"
            with self.view.unstyled():
                self.fit_slices(layouts.show_pair(fixed, result.warped, moving, self.form["blend"]))

        if self.panel.job is None:
            self.view.register(present=present)


def _placed(markups: slicer.vtkMRMLMarkupsNode) -> list[str]:
    """The IDs of the points that have a position, which the one under the mouse has not."""
    rows = range(markups.GetNumberOfControlPoints())
    status = markups.GetNthControlPointPositionStatus
    return [markups.GetNthControlPointID(row) for row in rows if status(row) == markups.PositionDefined]


def _remove(points: list[tuple[Any, str]]) -> None:
    for markups, identifier in points:
        if (row := markups.GetNthControlPointIndexByID(identifier)) >= 0:
            markups.RemoveNthControlPoint(row)


def _next_labels(fixed: slicer.vtkMRMLNode, moving: slicer.vtkMRMLNode) -> tuple[str, str]:
    """Labels for a new pair that keep the lists pairing as they do: by label, or else by order."""
    first, second = (
        [label_key(markups.GetNthControlPointLabel(row)) for row in range(markups.GetNumberOfControlPoints())]
        for markups in (fixed, moving)
    )
    by_label = bool(set(first) & set(second) - {""})
    if not by_label and len(first) != len(second):
        raise InputError(_("The two lists of landmarks are not equally long. Complete the last pair first."))
    letters = "CC" if by_label else "FM"
    candidates = ((f"{letters[0]}{number}", f"{letters[1]}{number}") for number in count(len(first) + 1))
    return next(labels for labels in candidates if not {*map(label_key, labels)} & {*first, *second})
