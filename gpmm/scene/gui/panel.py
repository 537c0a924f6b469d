"""A module's panel: its sections, their shared form, and the one job that runs at a time."""

from __future__ import annotations

import pkgutil
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

import qt
import slicer
import vtk
from slicer.i18n import tr as _

from gpmm.errors import GPMMError, GPMMWarning
from gpmm.scene.gui.form import Form
from gpmm.scene.gui.section import Section
from gpmm.scene.gui.status import Status
from gpmm.scene.gui.watch import Watch
from gpmm.scene.jobs import Interrupted, Job, Task
from gpmm.scene.process import cool_down, warm_up

Kind = TypeVar("Kind", bound=Section)
_SEGMENT_EVENTS = ("SegmentAdded", "SegmentRemoved", "SegmentModified")


class Panel:
    def __init__(self, module_widget: Any, logic: Any, package: str) -> None:
        self.form, self.status = Form(), Status()
        self.job: Job | None = None
        self._layout, self._logic = module_widget.layout, logic
        self._doubts: list[str] = []
        self._done: Callable[[Any], str] = str
        self.sections = [
            kind(self, slicer.util.loadUI(module_widget.resourcePath(f"UI/{kind.ui_file}")))
            for kind in _sections_in(package)
        ]
        for section in self.sections:
            self._layout.addWidget(section.widget)
            section.setup()
        self._asker = self.sections[0]
        self._move_status()
        self._layout.addStretch(1)
        self.status.cancel.connect("clicked()", self.cancel)
        self._timer = qt.QTimer()
        self._timer.setInterval(40)
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", lambda: self._guarded(self._poll))
        # While nodes come and go, selectors jump to their neighbours, which must not count as the user's choice.
        scene = slicer.mrmlScene
        self._watches = self._node, self._segments, closing, before, after = (
            Watch(self.refresh),
            Watch(self.refresh),
            Watch(self._reset),
            Watch(self._pause, priority=100),
            Watch(self._resume, priority=-100),
        )
        closing.follow([scene], [scene.StartCloseEvent])
        before.follow([scene], [scene.StartBatchProcessEvent, scene.NodeAboutToBeRemovedEvent])
        after.follow([scene], [scene.EndBatchProcessEvent, scene.NodeRemovedEvent])
        self.refresh()

    def section(self, kind: type[Kind]) -> Kind:
        return next(section for section in self.sections if isinstance(section, kind))

    def options(self) -> dict[str, Any]:
        """The arguments that all sections give the module's main call."""
        return {name: value for section in self.sections for name, value in section.options().items()}

    def refresh(self) -> None:
        if self.form.deaf:
            return
        with self.form.muted():
            self.form.node = self._logic.getParameterNode()
            self._node.follow([self.form.node], [vtk.vtkCommand.ModifiedEvent])
            events = [getattr(slicer.vtkSegmentation, name) for name in _SEGMENT_EVENTS]
            self._segments.follow(self.form.segmentations(), events)
            for section in self.sections:
                section.refresh()
                for button, ready in section.buttons:
                    button.enabled = self.job is None and ready()
            self.form.show()

    def attempt(self, section: Section, action: Callable[[], Any]) -> None:
        """Do what a button asks. Progress and outcome appear under its section, and so does text that it returns."""
        if self.job is None:
            self._doubts, self._asker = [], section
        self._guarded(action)

    def start(self, task: Task, done: Callable[[Any], str]) -> None:
        self.job, self._done = Job(task), done
        self._move_status()
        self.status.progress(0, _("Starting"))
        self._timer.start()
        self.refresh()

    def cancel(self) -> None:
        if self.job is not None:
            self.job.cancel()
            self._finish()
            self.status.say(_("Cancelled."))

    def enter(self) -> None:
        warm_up()
        self.refresh()

    def cleanup(self) -> None:
        for watch in self._watches:
            watch.follow()
        self._reset()
        cool_down()

    def _poll(self) -> str | None:
        if (job := self.job) is None:
            return None
        try:
            if job.poll(self.status.progress):
                return self._done(job.result) or ""
            self._timer.start()
            return None
        finally:
            if job.worker.closed:
                self._finish()

    def _finish(self) -> None:
        self.job = None
        self._timer.stop()
        warm_up()
        self.refresh()

    def _guarded(self, action: Callable[[], Any]) -> None:
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", GPMMWarning)
                message = action()
        except Interrupted as error:
            self.status.say("", [str(error)])
        except Exception as error:
            self._move_status()
            self.status.say("", [str(error)])
            details = "\n".join(getattr(error, "__notes__", ()))
            slicer.util.errorDisplay(str(error), detailedText=details, textFormat=qt.Qt.PlainText)
            if not isinstance(error, GPMMError):
                raise
        else:
            self._doubts += [str(each.message) for each in caught if issubclass(each.category, GPMMWarning)]
            if self.job is None and (message is not None or self._doubts):  # Otherwise the last outcome stays in view.
                self._move_status()
                self.status.say(message or "", list(dict.fromkeys(self._doubts)))

    def _move_status(self) -> None:
        self._layout.removeWidget(self.status.widget)
        self._layout.insertWidget(self._layout.indexOf(self._asker.widget) + 1, self.status.widget)

    def _reset(self) -> None:
        with self.form.muted():
            self.cancel()
            self.status.say("")
            for section in self.sections:
                section.reset()

    def _pause(self) -> None:
        self.form.deaf += 1

    def _resume(self) -> None:
        self.form.deaf = max(self.form.deaf - 1, 0)
        self.refresh()


def _sections_in(package: str) -> list[type[Section]]:
    names = [f"{package}.{found.name}" for found in pkgutil.iter_modules(import_module(package).__path__)]
    members = [(name, member) for name in names for member in vars(import_module(name)).values()]
    kinds = [m for name, m in members if isinstance(m, type) and issubclass(m, Section) and m.__module__ == name]
    return sorted(kinds, key=lambda kind: kind.order)
