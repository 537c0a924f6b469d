"""A module's panel: its sections, their shared form, and the one job that runs at a time."""

from __future__ import annotations

import pkgutil
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, TypeVar

import qt
import slicer
import vtk
from slicer.i18n import tr as _

from gpmm.errors import GPMMError, GPMMWarning
from gpmm.scene import views
from gpmm.scene.gui.form import Form
from gpmm.scene.gui.section import Section
from gpmm.scene.gui.status import Status
from gpmm.scene.gui.watch import Watch
from gpmm.scene.jobs import Interrupted, Job, SceneTask
from gpmm.scene.process import cool_down, warm_up

Kind = TypeVar("Kind", bound=Section)
_MIN_WIDTH, _MIN_HEIGHT = 400, 150
"""Of the tabs, in pixels. Every tab's content fits this width."""
_SEGMENT_EVENTS = ("SegmentAdded", "SegmentRemoved", "SegmentModified")


class Panel:
    """The top section and the status stay in sight. Each tab under them holds one job, and scrolls by itself."""

    def __init__(self, module_widget: Any, logic: Any, package: str, tabs: Mapping[str, str]) -> None:
        self.form, self.status = Form(self._edited), Status()
        self.job: Job | None = None
        self._logic = logic
        self._doubts: list[str] = []
        self._done: Callable[[Any], str] = str
        self.sections = [
            kind(self, slicer.util.loadUI(module_widget.resourcePath(f"UI/{kind.ui_file}")))
            for kind in _sections_in(package)
        ]
        self.tabs = qt.QTabWidget()
        for key, title in tabs.items():
            self.tabs.addTab(_page([section.widget for section in self.sections if section.tab == key]), title)
        # Slicer widens its dock to a module's preferred size, so no text or name may have a say in that.
        self.tabs.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Ignored)
        self.tabs.setMinimumSize(max(self.tabs.tabBar().sizeHint.width(), _MIN_WIDTH), _MIN_HEIGHT)
        for widget in (self.sections[0].widget, self.status.widget):
            widget.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Preferred)
        module_widget.layout.addWidget(self.sections[0].widget)
        module_widget.layout.addWidget(self.status.widget)
        module_widget.layout.addWidget(self.tabs, 1)
        for section in self.sections:
            section.setup()
        self.status.cancel.connect("clicked()", self.cancel)
        self._timer = qt.QTimer()
        self._timer.setInterval(40)
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self._poll)
        # While nodes come and go, selectors jump to their neighbours, which must not count as the user's choice.
        scene = slicer.mrmlScene
        self._watches = self._node, self._segments, closing, before, after, mouse, layout = (
            Watch(self.refresh),
            Watch(self.refresh),
            Watch(self._reset),
            Watch(self._pause, priority=100),
            Watch(self._resume, priority=-100),
            Watch(self._mouse_changed),
            Watch(lambda: views.keep_to_rows(scene)),
        )
        interaction = scene.GetFirstNodeByClass("vtkMRMLInteractionNode")
        mouse.follow([interaction], [interaction.InteractionModeChangedEvent])
        layout.follow([scene.GetFirstNodeByClass("vtkMRMLLayoutNode")], [vtk.vtkCommand.ModifiedEvent])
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

    def attempt(self, action: Callable[[], str | None]) -> None:
        """Do what a button asks. Text that it returns is shown as a hint, until the user goes on."""
        if self.job is None:
            self._doubts = []
            self.status.dismiss()
        hint = self._guarded(action)
        if self.job is None and (hint or self._doubts):
            self.status.hint(hint or "", self._doubts)

    def start(self, task: SceneTask, done: Callable[[Any], str]) -> None:
        """Run a job. `done` gets its result and returns the outcome in words, or starts another job."""
        self.job, self._done = Job(task), done
        self.status.progress(0, _("Starting"))
        self._timer.start()
        self.refresh()

    def cancel(self) -> None:
        if self.job is not None:
            self.job.cancel()
            self._finish()
            self.status.hint(_("Cancelled."))

    def enter(self) -> None:
        warm_up()
        self.refresh()

    def exit(self) -> None:
        for section in self.sections:
            section.leave()

    def cleanup(self) -> None:
        for watch in self._watches:
            watch.follow()
        self._reset()
        cool_down()

    def _poll(self) -> None:
        outcome = self._guarded(self._advance)
        if outcome is not None and self.job is None:
            self.status.outcome(outcome, self._doubts)

    def _advance(self) -> str | None:
        """The outcome, once the job has ended well."""
        if (job := self.job) is None:
            return None
        try:
            delivered = job.poll(self.status.progress)
        finally:
            if job.worker.closed:
                self._finish()
        if delivered:
            return self._done(job.result)
        self._timer.start()
        return None

    def _finish(self) -> None:
        self.job = None
        self._timer.stop()
        warm_up()
        self.refresh()

    def _guarded(self, action: Callable[[], str | None]) -> str | None:
        """What the action returns, or None if it fails. Its warnings are collected, and its error is shown."""
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", GPMMWarning)
                message = action()
        except Exception as error:
            self._doubts = []
            text = " ".join(filter(None, [str(error), *(section.advice(error) for section in self.sections)]))
            self.status.error(text)
            if not isinstance(error, Interrupted):
                details = "\n".join(getattr(error, "__notes__", ()))
                slicer.util.errorDisplay(text, detailedText=details, textFormat=qt.Qt.PlainText)
            if not isinstance(error, GPMMError):
                raise
            return None
        doubts = [str(warning.message) for warning in caught if issubclass(warning.category, GPMMWarning)]
        self._doubts = list(dict.fromkeys(self._doubts + doubts))
        if message is not None:
            self.refresh()
        return message

    def _edited(self, name: str) -> None:
        """An error or a hint was about the inputs as they were. So was the outcome, if a main input changes."""
        if self.job is not None:
            return
        if hasattr(self.sections[0].ui, name):
            self.status.outcome("")
        else:
            self.status.dismiss()

    def _mouse_changed(self) -> None:
        if self.job is None and not views.is_placing(slicer.mrmlScene):
            self.status.dismiss()

    def _reset(self) -> None:
        with self.form.muted():
            self.cancel()
            self.status.outcome("")
            for section in self.sections:
                section.reset()

    def _pause(self) -> None:
        self.form.deaf += 1

    def _resume(self) -> None:
        self.form.deaf = max(self.form.deaf - 1, 0)
        self.refresh()


def _page(widgets: Sequence[Any]) -> Any:
    area, content = qt.QScrollArea(), qt.QWidget()
    rows = qt.QVBoxLayout(content)
    rows.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        rows.addWidget(widget)
    rows.addStretch(1)
    area.widgetResizable, area.frameShape = True, qt.QFrame.NoFrame
    area.setWidget(content)
    return area


def _sections_in(package: str) -> list[type[Section]]:
    names = [f"{package}.{found.name}" for found in pkgutil.iter_modules(import_module(package).__path__)]
    members = [(name, member) for name in names for member in vars(import_module(name)).values()]
    kinds = [m for name, m in members if isinstance(m, type) and issubclass(m, Section) and m.__module__ == name]
    return sorted(kinds, key=lambda kind: kind.order)
