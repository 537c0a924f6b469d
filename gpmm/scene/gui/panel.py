"""A module's panel: its sections, their shared form, and the one job that runs at a time."""

from __future__ import annotations

import pkgutil
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

import qt
import slicer
import vtk
from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic, ScriptedLoadableModuleWidget

from gpmm.errors import GPMMError, GPMMWarning
from gpmm.scene.calls.base import Interrupted, Job, Result, SceneTask
from gpmm.scene.gui.form import Form
from gpmm.scene.gui.section import AnySection, Section
from gpmm.scene.gui.status import Status
from gpmm.scene.gui.watch import Watch, single_shot
from gpmm.scene.jobs.data import Keywords
from gpmm.scene.views import layouts
from gpmm.scene.worker.exchange import warning_messages
from gpmm.scene.worker.process import cool_down, warm_up

_MIN_WIDTH, _MIN_HEIGHT = 400, 150
"""The least size of the tabs, in pixels. Every tab's content fits this width."""
_POLL_MS = 20
_WARM_UP_MS = 300
"""The next worker starts this long after a job, so that it takes no core from drawing the result."""
_SEGMENT_EVENTS = ("SegmentAdded", "SegmentRemoved", "SegmentModified")


class Panel:
    """The top section and the status stay in sight. Each tab under them holds one job, and scrolls by itself."""

    def __init__(
        self,
        module_widget: ScriptedLoadableModuleWidget,
        logic: ScriptedLoadableModuleLogic,
        package: str,
        tabs: Mapping[str, str],
    ) -> None:
        self.form = Form(self._edited)
        self.status = Status()
        self.job: Job | None = None
        self._is_delivered = False
        """Whether the job's result is in the scene. It is shown in the next turn, so that the window is held less."""
        self._logic = logic
        self._warnings: list[str] = []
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
        self.status.cancel.connect("clicked()", self._cancel_unless_delivered)
        self._timer = single_shot(self._poll, _POLL_MS)
        self._warm_up_timer = single_shot(warm_up, _WARM_UP_MS)
        self._node_watch = Watch(self.refresh)
        self._segments_watch = Watch(self.refresh)
        self._watches = [self._node_watch, self._segments_watch]
        scene = slicer.mrmlScene
        mouse = scene.GetFirstNodeByClass("vtkMRMLInteractionNode")
        layout = scene.GetFirstNodeByClass("vtkMRMLLayoutNode")
        self._observe(mouse, [mouse.InteractionModeChangedEvent], self._mouse_changed)
        self._observe(layout, [vtk.vtkCommand.ModifiedEvent], lambda: layouts.keep_to_rows(scene))
        self._observe(scene, [scene.StartCloseEvent], self._reset)
        # While nodes come and go, selectors jump to their neighbours, which must not count as the user's choice.
        self._observe(scene, [scene.StartBatchProcessEvent, scene.NodeAboutToBeRemovedEvent], self._pause, 100)
        self._observe(scene, [scene.EndBatchProcessEvent, scene.NodeRemovedEvent], self._resume, -100)
        self.refresh()

    def _observe(
        self, subject: vtk.vtkObject, events: list[int], action: Callable[[], object], priority: int = 0
    ) -> None:
        """Call an action on these events until the panel is cleaned up."""
        watch = Watch(action, priority)
        watch.follow([subject], events)
        self._watches.append(watch)

    def section(self, kind: type[AnySection]) -> AnySection:
        return next(section for section in self.sections if isinstance(section, kind))

    def options(self) -> Keywords:
        """The arguments that all sections give the module's main call."""
        return {name: value for section in self.sections for name, value in section.options().items()}

    def refresh(self) -> None:
        if self.form.is_muted:
            return
        with self.form.muted():
            self.form.node = self._logic.getParameterNode()
            self._node_watch.follow([self.form.node], [vtk.vtkCommand.ModifiedEvent])
            events = [getattr(slicer.vtkSegmentation, name) for name in _SEGMENT_EVENTS]
            self._segments_watch.follow(self.form.segmentations(), events)
            for section in self.sections:
                section.refresh()
                for button, ready in section.buttons:
                    is_ready = self.job is None and bool(ready())
                    if not is_ready:
                        button.clearFocus()  # Qt would pass the keyboard on to the next input, and select its text.
                    button.enabled = is_ready
            self.form.show()

    def attempt(self, action: Callable[[], str | None]) -> None:
        """Do what a button asks. Text that it returns is shown as a hint, until the user goes on."""
        if self.job is None:
            self._warnings = []
            self.status.dismiss()
        hint = self._guarded(action)
        if self.job is None and (hint or self._warnings):
            self.status.hint(hint or "", self._warnings)

    def start(self, task: SceneTask[Result], done: Callable[[Result], str]) -> None:
        """Run a job. `done` gets its result and returns the outcome in words, or starts another job."""
        self._warm_up_timer.stop()
        self.job = Job(task)
        self._is_delivered = False
        self._done = done
        self.status.progress(0, _("Starting"))
        self._timer.start()
        self.refresh()

    def cancel(self) -> None:
        if self.job is not None:
            self.job.cancel()
            self._finish()
            self.status.hint(_("Cancelled."))

    def press(self, button: qt.QPushButton) -> str:
        """For the modules' self-tests: click a button, wait for its job, and return what the panel then says."""
        assert button.enabled, f"{button.objectName} is disabled"
        button.click()
        deadline = time.monotonic() + 300
        while self.job is not None:
            assert time.monotonic() < deadline, f"{button.objectName} is still running"
            slicer.app.processEvents()
            time.sleep(0.01)
        assert self.status.message.text or not self.status.warnings.text, self.status.warnings.text
        return self.status.message.text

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
        self._warm_up_timer.stop()
        cool_down()

    def _cancel_unless_delivered(self) -> None:
        if not self._is_delivered:
            self.cancel()

    def _poll(self) -> None:
        outcome = self._guarded(self._advance)
        if outcome is not None and self.job is None:
            self.status.outcome(outcome, self._warnings)

    def _advance(self) -> str | None:
        """The outcome, once the job has ended well."""
        if (job := self.job) is None:
            return None
        if self._is_delivered:
            self._finish()
            return self._done(job.result)
        try:
            self._is_delivered = job.poll(self.status.progress)
        except BaseException:
            self._finish()
            raise
        self._timer.start()
        return None

    def _finish(self) -> None:
        self.job = None
        self._timer.stop()
        self._warm_up_timer.start()
        self.refresh()

    def _guarded(self, action: Callable[[], str | None]) -> str | None:
        """What the action returns, or None if it fails. Its warnings are collected, and its error is shown."""
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", GPMMWarning)
                message = action()
        except Exception as error:
            self._warnings = []
            text = " ".join(filter(None, [str(error), *(section.advice(error) for section in self.sections)]))
            self.status.error(text)
            if not isinstance(error, Interrupted):
                details = "\n".join(getattr(error, "__notes__", ()))
                slicer.util.errorDisplay(text, detailedText=details, textFormat=qt.Qt.PlainText)
            if not isinstance(error, GPMMError):
                raise
            return None
        self._warnings = list(dict.fromkeys(self._warnings + warning_messages(caught)))
        if message is not None:
            self.refresh()
        return message

    def _edited(self, name: str) -> None:
        """Drop an error or a hint about the old inputs. If a main input has changed, drop the outcome too."""
        if self.job is not None:
            return
        if hasattr(self.sections[0].ui, name):
            self.status.outcome("")
        else:
            self.status.dismiss()

    def _mouse_changed(self) -> None:
        if self.job is None and not layouts.is_placing(slicer.mrmlScene):
            self.status.dismiss()

    def _reset(self) -> None:
        with self.form.muted():
            self.cancel()
            self.status.outcome("")
            for section in self.sections:
                section.reset()

    def _pause(self) -> None:
        self.form.muted_depth += 1

    def _resume(self) -> None:
        self.form.muted_depth = max(self.form.muted_depth - 1, 0)
        self.refresh()


def _page(widgets: Sequence[qt.QWidget]) -> qt.QScrollArea:
    area, content = qt.QScrollArea(), qt.QWidget()
    rows = qt.QVBoxLayout(content)
    rows.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        rows.addWidget(widget)
    rows.addStretch(1)
    area.widgetResizable = True
    area.frameShape = qt.QFrame.NoFrame
    area.setWidget(content)
    return area


def _sections_in(package: str) -> list[type[Section]]:
    """The sections that the files of a package define, in their order."""
    kinds = []
    for file in pkgutil.iter_modules(import_module(package).__path__):
        module = import_module(f"{package}.{file.name}")
        for member in vars(module).values():
            if isinstance(member, type) and issubclass(member, Section) and member.__module__ == module.__name__:
                kinds.append(member)
    return sorted(kinds, key=lambda kind: kind.order)
