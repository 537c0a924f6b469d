"""Correcting a result: two clicks make a pair of landmarks, and the images are fitted again round it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import slicer
from slicer.i18n import tr as _

from gpmm import InputError
from gpmm.geometry.landmarks import label_key
from gpmm.scene.calls.pairs import RegistrationNodes
from gpmm.scene.gui.section import Section
from gpmm.scene.gui.watch import Watch, single_shot
from gpmm.scene.nodes.changes import content_version
from gpmm.scene.nodes.placement import ancestors
from gpmm.scene.views import layouts
from GPMMRegistrationLib.check import ViewSection
from GPMMRegistrationLib.landmarks import LandmarksSection
from GPMMRegistrationLib.volumes import VolumesSection

_EDIT_EVENTS = (slicer.vtkMRMLMarkupsNode.PointEndInteractionEvent, slicer.vtkMRMLMarkupsNode.PointRemovedEvent)


class ControlPoint(NamedTuple):
    markups: slicer.vtkMRMLMarkupsNode
    identifier: str

    @property
    def row(self) -> int:
        """Its place in the list, or -1 once it has been deleted."""
        return self.markups.GetNthControlPointIndexByID(self.identifier)


class CorrectSection(Section):
    ui_file, tab, order = "GPMMRegistrationCorrect.ui", "correct", 25

    def setup(self) -> None:
        self.view = self.panel.section(ViewSection)
        self.on_click("correctButton", self.begin, lambda: self.view.latest("transform"))
        self.on_click("undoButton", self.undo, "fixedVolume", "movingVolume", lambda: self.corrections)
        # A click both adds a point and ends placing. The timer looks at the outcome once both have happened.
        self.timer = single_shot(lambda: self.panel.attempt(self.advance))
        self.edit_timer = single_shot(self.follow_edits)
        self.edits = Watch(self.edit_timer.start)
        self.mouse = Watch(self.timer.start)
        self.reset()

    def reset(self) -> None:
        self.corrections: list[list[ControlPoint]] = []
        """The fixed and the moving point of each."""
        self.fitted: list[object] = []
        """The `content_version` of both lists at the last refit."""
        self.is_behind = False
        """Whether the points have changed while a job ran."""
        self.edits.follow()
        self.stop()

    def stop(self) -> None:
        self.lists: list[slicer.vtkMRMLMarkupsNode] = []
        self.clicked: list[ControlPoint] = []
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
        self.clicked.append(ControlPoint(markups, new[0]))
        if len(self.clicked) == 1:
            self.centre_on(markups.GetNthControlPointPositionWorld(row))
            self.await_click()
            return self.prompt()
        self.corrections.append(self.clicked)
        self.stop()
        self.refit()
        return None

    def centre_on(self, point: Sequence[float]) -> None:
        layouts.jump(slicer.mrmlScene, point)
        transform = self.view.latest("transform")
        if transform is not None and transform not in ancestors(self.form["movingVolume"]):
            point = transform.GetTransformFromParent().TransformPoint(point)
        layouts.jump(slicer.mrmlScene, point, layouts.SECOND_ROW)

    def undo(self) -> None:
        _remove(self.corrections.pop())
        self.refit()

    def refresh(self) -> None:
        self.edits.follow([point.markups for pair in self.corrections for point in pair], _EDIT_EVENTS)
        if self.is_behind and self.panel.job is None:
            self.edit_timer.start()

    def versions(self) -> list[object]:
        lists = self.form["fixedLandmarks"], self.form["movingLandmarks"]
        return [None if markups is None else content_version(markups) for markups in lists]

    def follow_edits(self) -> None:
        """Refit once a point of corrected lists has been dragged or deleted. A deleted one takes its partner along."""
        self.is_behind = self.panel.job is not None
        if self.is_behind or self.lists or self.form["live"] or self.view.latest("transform") is None:
            return
        for pair in [pair for pair in self.corrections if any(point.row < 0 for point in pair)]:
            self.corrections.remove(pair)
            _remove(pair)
        if self.versions() != self.fitted:
            self.panel.attempt(self.refit)

    def refit(self) -> None:
        fixed, moving = self.form["fixedVolume"], self.form["movingVolume"]

        def present(result: RegistrationNodes) -> None:
            self.form["shown"] = "warped"
            with self.view.unstyled():
                self.fit_slices(layouts.show_pair(fixed, result.warped, moving, self.form["blend"]))

        if self.panel.job is None:
            self.fitted = self.versions()
            self.panel.section(VolumesSection).refit(present)
        else:
            self.is_behind = True


def _placed(markups: slicer.vtkMRMLMarkupsNode) -> list[str]:
    """The IDs of the points that have a position, which the one under the mouse has not."""
    rows = range(markups.GetNumberOfControlPoints())
    status = markups.GetNthControlPointPositionStatus
    return [markups.GetNthControlPointID(row) for row in rows if status(row) == markups.PositionDefined]


def _remove(points: list[ControlPoint]) -> None:
    for point in points:
        if point.row >= 0:
            point.markups.RemoveNthControlPoint(point.row)


def _label_keys(markups: slicer.vtkMRMLMarkupsNode) -> list[str]:
    return [label_key(markups.GetNthControlPointLabel(row)) for row in range(markups.GetNumberOfControlPoints())]


def _next_labels(fixed: slicer.vtkMRMLNode, moving: slicer.vtkMRMLNode) -> tuple[str, str]:
    """Labels for a new pair that keep the lists pairing as they do: by label, or else by order."""
    first, second = _label_keys(fixed), _label_keys(moving)
    by_label = bool(set(first) & set(second) - {""})
    if not by_label and len(first) != len(second):
        raise InputError(_("The two lists of landmarks are not equally long. Complete the last pair first."))
    letters = "CC" if by_label else "FM"
    candidates = ((f"{letters[0]}{number}", f"{letters[1]}{number}") for number in count(len(first) + 1))
    return next(labels for labels in candidates if not {*map(label_key, labels)} & {*first, *second})
