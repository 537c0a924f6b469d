"""One part of a module's panel. Every subclass in the module's Lib package is found and shown, by its `order`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import qt
import slicer
from slicer.i18n import tr as _

from gpmm.scene.jobs import Task

if TYPE_CHECKING:
    from gpmm.scene.gui.panel import Panel


class Section:
    ui_file: ClassVar[str]
    """In the module's Resources/UI. Its input widgets are bound to `form` under their names."""
    order: ClassVar[int]

    def __init__(self, panel: Panel, widget: Any) -> None:
        self.panel, self.form, self.widget = panel, panel.form, widget
        self.ui = slicer.util.childWidgetVariables(widget)
        self.buttons: list[tuple[Any, Callable[[], Any]]] = []
        choices = self.choices()
        for name, child in vars(self.ui).items():
            if not name.startswith("qt_") and not name[0].isupper():  # Those are parts of Qt's and CTK's own widgets.
                self.form.bind(name, child, self.key, choices.get(name, {}))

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

    def options(self) -> dict[str, Any]:
        """This section's arguments for the module's main call."""
        return {}

    def reset(self) -> None:
        """Forget the scene, which is closing."""

    # To use

    def on_click(self, name: str, action: Callable[[], Any], *needs: str | Callable[[], Any]) -> None:
        """Connect a button. It is enabled while no job runs and the named inputs, or the given tests, hold."""

        def ready() -> bool:
            return all(need() if callable(need) else self.form[need] for need in needs)

        button = getattr(self.ui, name)
        button.connect("clicked()", lambda: self.panel.attempt(self, action))
        self.buttons.append((button, ready))

    def start(self, task: Task, done: Callable[[Any], str]) -> None:
        """Run a scene call's task. `done` gets its result, and returns what to tell the user."""
        self.panel.start(task, done)

    def ask_to_save(self, title: str, name: str, kinds: str) -> str:
        """A path from the user, with the ending of the suggested `name`; or nothing, if they cancel."""
        path, ending = qt.QFileDialog.getSaveFileName(slicer.util.mainWindow(), title, name, kinds), Path(name).suffix
        if not path or path.lower().endswith(ending):
            return path
        path += ending  # The dialog has not asked about this file.
        question = _("{path} exists. Replace it?").format(path=path)
        replace = not Path(path).exists() or slicer.util.confirmOkCancelDisplay(question, textFormat=qt.Qt.PlainText)
        return path if replace else ""

    def fit_slices(self) -> None:
        """Zoom every slice view to its background volume, without turning it."""
        slicer.app.applicationLogic().FitSliceToBackground(False, False)
