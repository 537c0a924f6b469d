"""The strip under a panel's main button: a job's progress, then its outcome, and passing hints and errors."""

from __future__ import annotations

from collections.abc import Sequence

import qt
from slicer.i18n import tr as _

_WARNING_STYLE = "background-color: #fff3cd; color: #533f03; padding: 4px;"


class Status:
    """An outcome stays until it is replaced. A hint or an error covers it until `dismiss`."""

    def __init__(self) -> None:
        self.widget = qt.QWidget()
        self.bar = qt.QProgressBar()
        self.cancel = qt.QPushButton(_("Cancel"))
        self.message = qt.QLabel()
        self.warnings = qt.QLabel()
        self.cancel.objectName = "cancelButton"
        self.cancel.toolTip = _("Stop the job. The scene stays as it is.")
        self.warnings.styleSheet = _WARNING_STYLE
        rows, row = qt.QVBoxLayout(self.widget), qt.QHBoxLayout()
        rows.setContentsMargins(4, 0, 4, 0)
        row.addWidget(self.bar)
        row.addWidget(self.cancel)
        rows.addLayout(row)
        for label in (self.message, self.warnings):
            make_note(label)
            rows.addWidget(label)
        self._message = ""
        self._warnings: Sequence[str] = ()
        self.dismiss()

    def progress(self, done: float, stage: str) -> None:
        self._message, self._warnings = "", ()
        self._show(stage, (), running=True)
        self.bar.value = round(100 * done)

    def outcome(self, message: str, warnings: Sequence[str] = ()) -> None:
        self._message, self._warnings = message, tuple(warnings)
        self.dismiss()

    def hint(self, message: str, warnings: Sequence[str] = ()) -> None:
        self._show(message, [*warnings, *self._warnings])

    def error(self, message: str) -> None:
        self._show("", [message])

    def dismiss(self) -> None:
        self._show(self._message, self._warnings)

    def _show(self, message: str, warnings: Sequence[str], running: bool = False) -> None:
        self.message.text = message
        self.warnings.text = "\n".join(warnings)
        self.bar.visible = self.cancel.visible = running
        self.message.visible = bool(message)
        self.warnings.visible = bool(warnings)
        self.widget.visible = bool(running or message or warnings)


def make_note(label: qt.QLabel) -> None:
    """Let a label hold users' names as plain text that wraps, and never widens the dock, however long a word is."""
    label.wordWrap = True
    label.textFormat = qt.Qt.PlainText
    label.minimumWidth = 1
