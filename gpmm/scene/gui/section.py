"""One part of a module's panel. Every subclass in the module's Lib package is found and shown, by its `order`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Protocol, TypeVar

import qt
import slicer
from slicer.i18n import tr as _

from gpmm.scene.calls.base import Job, Result, SceneTask
from gpmm.scene.gui.form import Form
from gpmm.scene.gui.status import make_note
from gpmm.scene.jobs.data import Keywords

AnySection = TypeVar("AnySection", bound="Section")


class SectionHost(Protocol):
    """What a section may use of the `Panel` that holds it."""

    form: Form
    job: Job | None

    def section(self, kind: type[AnySection]) -> AnySection: ...
    def options(self) -> Keywords: ...
    def refresh(self) -> None: ...
    def attempt(self, action: Callable[[], str | None]) -> None: ...
    def start(self, task: SceneTask[Result], done: Callable[[Result], str]) -> None: ...


class Section:
    ui_file: ClassVar[str]
    """A file in the module's Resources/UI. Its input widgets are bound to `form` under their names."""
    tab: ClassVar[str | None]
    """The key of its tab, or None for the top of the panel, which is always in sight."""
    order: ClassVar[int]

    def __init__(self, panel: SectionHost, widget: qt.QWidget) -> None:
        self.panel = panel
        self.form = panel.form
        self.widget = widget
        self.ui = slicer.util.childWidgetVariables(widget)
        self.buttons: list[tuple[qt.QPushButton, Callable[[], object]]] = []
        self._visible: dict[str, bool] = {}
        choices = self.choices()
        for name, child in vars(self.ui).items():
            if not name.startswith("qt_") and not name[0].isupper():  # Those are parts of Qt's and CTK's own widgets.
                self.form.bind(name, child, self.key, choices.get(name, {}))
                if name.endswith("Note"):
                    make_note(child)

    # To override

    def choices(self) -> Mapping[str, Mapping[str, str]]:
        """For each combo box, its keys and their translated labels. The first is the default."""
        return {}

    def key(self, name: str) -> str:
        """The parameter under which a widget's value is stored."""
        return name

    def setup(self) -> None:
        """Connect the buttons."""

    def refresh(self) -> None:
        """Bring everything but the input widgets up to date with `form`."""

    def options(self) -> Keywords:
        """This section's arguments for the module's main call."""
        return {}

    def advice(self, error: Exception) -> str:
        """What the user can do in this section about an error, if anything."""
        return ""

    def reset(self) -> None:
        """Forget the scene, which is closing."""

    def leave(self) -> None:
        """The user has gone to another module."""

    # To use

    def on_click(self, name: str, action: Callable[[], str | None], *needs: str | Callable[[], object]) -> None:
        """Connect a button. It is enabled while no job runs and the named inputs, or the given tests, hold."""

        def ready() -> bool:
            return all(need() if callable(need) else self.form[need] for need in needs)

        button = getattr(self.ui, name)
        button.connect("clicked()", lambda: self.panel.attempt(action))
        self.buttons.append((button, ready))

    def start(self, task: SceneTask[Result], done: Callable[[Result], str]) -> None:
        """Run a scene call's task. `done` gets its result, and returns what to tell the user."""
        self.panel.start(task, done)

    def ask_to_open(self, title: str, kinds: str) -> str:
        """The path of a file from the user; or nothing, if they cancel."""
        return qt.QFileDialog.getOpenFileName(slicer.util.mainWindow(), title, "", kinds)

    def ask_for_folder(self, title: str) -> str:
        return qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), title)

    def ask_to_save(self, title: str, name: str, kinds: str) -> str:
        """A path from the user, with the ending of the suggested `name`; or nothing, if they cancel."""
        path = qt.QFileDialog.getSaveFileName(slicer.util.mainWindow(), title, name, kinds)
        ending = Path(name).suffix
        if not path or path.lower().endswith(ending):
            return path
        path += ending  # The dialog has not asked about this file.
        question = _("{path} exists. Replace it?").format(path=path)
        if Path(path).exists() and not slicer.util.confirmOkCancelDisplay(question, textFormat=qt.Qt.PlainText):
            return ""
        return path

    def set_visible(self, name: str, visible: object) -> None:
        """Show or hide a widget and its label. Showing a spin box again would rewrite what is being typed in it."""
        if self._visible.get(name) != bool(visible):
            self._visible[name] = bool(visible)
            for widget in (getattr(self.ui, name), getattr(self.ui, f"{name}Label", None)):
                if widget is not None:
                    widget.visible = bool(visible)

    def offer_segments(self, *names: str) -> None:
        """Show the list of segments beside each of these selectors only while it holds a segmentation."""
        for name in names:
            node = self.form[name]
            self.set_visible(f"{name}Segment", node is not None and node.IsA("vtkMRMLSegmentationNode"))

    def note(self, name: str, text: str) -> None:
        """Put a text in a label, which is hidden while there is none."""
        getattr(self.ui, name).text = text
        self.set_visible(name, text)

    def after_layout(self, action: Callable[[], object]) -> None:
        """Move the views once the event loop has run: a new slice view has a queued signal that resets its offset."""
        qt.QTimer.singleShot(0, action)

    def fit_slices(self, names: Sequence[str] | None = None) -> None:
        """Zoom these slice views, or all, to their background volumes, without turning them."""

        def fit() -> None:
            for logic in slicer.app.applicationLogic().GetSliceLogics():
                if names is None or logic.GetSliceNode().GetLayoutName() in names:
                    logic.FitSliceToBackground()
                    logic.SnapSliceOffsetToIJK()

        self.after_layout(fit)
