"""Landmarks for the fit, and their live warp."""

from __future__ import annotations

import warnings
from typing import NamedTuple

import slicer
from slicer.i18n import tr as _

from gpmm import GPMMError, GPMMWarning, scene
from gpmm.models.model import Model
from gpmm.scene.calls.live import live_model
from gpmm.scene.gui.section import Section
from gpmm.scene.gui.watch import Watch, single_shot
from gpmm.scene.jobs.data import Keywords
from gpmm.scene.views import layouts
from GPMMRegistrationLib.check import ViewSection

_SIDES: tuple[layouts.ViewRow, ...] = ("fixed", "moving")
_LISTS = ("fixedLandmarks", "movingLandmarks")
_MOVED = slicer.vtkMRMLTransformableNode.TransformModifiedEvent
_POINT_EVENTS = (slicer.vtkMRMLMarkupsNode.PointModifiedEvent, slicer.vtkMRMLMarkupsNode.PointRemovedEvent, _MOVED)


class LiveSources(NamedTuple):
    """What a live warp is made for."""

    fixed: slicer.vtkMRMLScalarVolumeNode
    moving: slicer.vtkMRMLScalarVolumeNode
    prior: slicer.vtkMRMLTextNode | str


class LandmarksSection(Section):
    ui_file, tab, order = "GPMMRegistrationLandmarks.ui", "correct", 30

    def setup(self) -> None:
        volumes = "fixedVolume", "movingVolume"
        self.on_click("placeFixedButton", lambda: self.place("fixed"), *volumes)
        self.on_click("placeMovingButton", lambda: self.place("moving"), *volumes)
        self.live: scene.LiveLandmarks | None = None
        self.sources: LiveSources | None = None
        self.revealed: list[slicer.vtkMRMLMarkupsNode] = []
        """The lists that the live warp has made visible. The user may hide them again."""
        # The timer turns the many events of one drag into one update for each turn of the event loop.
        self.timer = single_shot(self.follow)
        self.points = Watch(self.timer.start)
        self.volumes = Watch(self.rebuild)
        self.say("")

    def refresh(self) -> None:
        if self.form["live"] or self.sources or self.live:
            self.timer.start()

    def reset(self) -> None:
        self.timer.stop()
        self.stop()
        self.say("")

    def options(self) -> Keywords:
        fixed, moving = (self.form[name] for name in _LISTS)
        if not any(node and node.GetNumberOfDefinedControlPoints() for node in (fixed, moving)):
            return {}
        return {"fixed_landmarks": fixed, "moving_landmarks": moving, "landmark_sd": self.form["landmarkSd"] or None}

    def point_list(self, side: layouts.ViewRow) -> slicer.vtkMRMLMarkupsNode:
        """That side's landmarks, made if there are none, and shown in that side's row of views."""
        form = self.form
        name = f"{side}Landmarks"
        if form[name] is None:
            title = _("Moving points") if side == "moving" else _("Fixed points")
            form[name] = layouts.new_points(slicer.mrmlScene, title, form[f"{side}Volume"], moving=side == "moving")
        form[name].CreateDefaultDisplayNodes()
        form[name].SetDisplayVisibility(True)
        layouts.assign_row(form[name], side)
        return form[name]

    def show_rows(self, warped: slicer.vtkMRMLScalarVolumeNode | None) -> None:
        form = self.form
        with self.panel.section(ViewSection).unstyled():
            self.fit_slices(layouts.show_pair(form["fixedVolume"], warped, form["movingVolume"], form["blend"]))

    def place(self, side: layouts.ViewRow) -> str:
        # A click on the registered overlay would give a place in the fixed volume, whichever list takes it.
        if not self.form["live"]:
            self.show_rows(None)
        layouts.start_placing(self.point_list(side))
        if side == "moving":
            return _("Click in the bottom row, which shows the moving volume. Right-click to stop.")
        return _("Click in the top row, which shows the fixed volume. Right-click to stop.")

    def rebuild(self) -> None:
        self.sources = None
        self.timer.start()

    def follow(self) -> None:
        """Bring the live warp up to date. Its problems go in a note, since a dialog would interrupt a drag."""
        form = self.form
        if form.is_muted:
            return
        if self.live and not slicer.mrmlScene.IsNodePresent(self.live.warped):
            form["live"] = False
        sources = LiveSources(form["fixedVolume"], form["movingVolume"], form["model"] or form["preset"])
        has_failed_to_start = self.live is None and self.sources is not None and self.panel.job is None
        if has_failed_to_start:
            form["live"] = False
        if not form["live"] or None in sources:
            self.stop()
            self.say(_("Choose both volumes.") if form["live"] else "")
            return
        try:
            if sources != self.sources:
                self.prepare(sources)
            if self.live is not None:
                with warnings.catch_warnings(action="ignore", category=GPMMWarning):  # Half a pair is normal here.
                    self.say(self.update(self.live))
        except GPMMError as error:
            if self.live is None:
                self.sources = None
            self.say(str(error))

    def prepare(self, sources: LiveSources) -> None:
        """Start the warp now if the prior is a model, or else once the worker has built the preset."""
        fixed, moving, prior = sources

        def show(model: Model | slicer.vtkMRMLTextNode) -> str:
            if self.sources == sources:  # The user may have chosen others meanwhile.
                self.live = scene.LiveLandmarks(fixed, moving, model)
                self.volumes.follow([fixed, moving], [_MOVED])
                self.form["shown"] = "warped"
                self.show_rows(self.live.warped)
            return ""

        self.stop()
        if not isinstance(prior, str):
            self.sources = sources
            show(prior)
        elif self.panel.job is None:  # Otherwise, the end of that job leads here again.
            self.sources = sources
            self.start(live_model.task(fixed, prior), show)

    def update(self, live: scene.LiveLandmarks) -> str:
        lists = [self.form[name] for name in _LISTS]
        for side, markups in zip(_SIDES, lists):
            if markups is not None and markups not in self.revealed:
                self.revealed.append(self.point_list(side))
        self.points.follow(lists, _POINT_EVENTS)
        if not all(node and node.GetNumberOfDefinedControlPoints() for node in lists):
            return _("Place a point on the fixed volume (top row) and its partner on the moving one (bottom row).")
        update = live.update(*lists, self.form["landmarkSd"] or None, self.form["mirror"])
        if update.folded:
            return _("This warp folds space. Check that the points are paired correctly, or raise their uncertainty.")
        return _("Pairs: {pairs}. Largest miss: {miss:.1f} mm.").format(pairs=update.pairs, miss=update.largest_miss)

    def stop(self) -> None:
        live = self.live
        self.live = self.sources = None
        self.revealed = []
        self.points.follow()
        self.volumes.follow()
        if live is not None:
            with self.panel.section(ViewSection).unstyled():
                live.close()

    def say(self, text: str) -> None:
        self.note("liveNote", text)
