"""The strip that shows a job's progress, and then its outcome."""

from collections.abc import Sequence

import qt
from slicer.i18n import tr as _

_DOUBTFUL = "background-color: #fff3cd; color: #533f03; padding: 4px;"


class Status:
    def __init__(self) -> None:
        self.widget, self.bar, self.cancel = qt.QWidget(), qt.QProgressBar(), qt.QPushButton(_("Cancel"))
        self.message, self.doubts = qt.QLabel(), qt.QLabel()
        self.cancel.objectName, self.cancel.toolTip = "cancelButton", _("Stop the job. The scene stays as it is.")
        self.doubts.styleSheet = _DOUBTFUL
        rows, row = qt.QVBoxLayout(self.widget), qt.QHBoxLayout()
        rows.setContentsMargins(9, 0, 9, 0)
        row.addWidget(self.bar)
        row.addWidget(self.cancel)
        rows.addLayout(row)
        for label in (self.message, self.doubts):
            label.wordWrap, label.textFormat = True, qt.Qt.PlainText
            rows.addWidget(label)
        self.say("")

    def progress(self, done: float, stage: str) -> None:
        self._show(stage, (), running=True)
        self.bar.value = round(100 * done)

    def say(self, message: str, doubts: Sequence[str] = ()) -> None:
        self._show(message, doubts, running=False)

    def _show(self, message: str, doubts: Sequence[str], running: bool) -> None:
        self.message.text, self.doubts.text = message, "\n".join(doubts)
        self.bar.visible = self.cancel.visible = running
        self.message.visible, self.doubts.visible = bool(message), bool(doubts)
        self.widget.visible = bool(running or message or doubts)
