"""The optional outputs, and the nodes to carry along."""

from typing import Any

import qt
from slicer.i18n import tr as _

from gpmm.scene.gui.section import Section
from gpmm.scene.registration import OUTPUTS, results_of, save_report


class Outputs(Section):
    ui_file, order = "GPMMRegistrationOutputs.ui", 60

    def setup(self) -> None:
        self.on_click("reportButton", self.save_report, self.report)

    def options(self) -> dict[str, Any]:
        wanted = [name for name in OUTPUTS if name == "warped" or self.form[name]]
        return {"outputs": wanted, "carry": self.form["carry"], "carry_back": self.form["carryBack"]}

    def report(self) -> Any:
        """The chosen pair's report, if its last run made one."""
        pair = self.form["fixedVolume"], self.form["movingVolume"]
        return results_of(*pair).latest("report") if all(pair) else None

    def save_report(self) -> str | None:
        if not (path := self.ask_to_save(_("Save the report"), "report.html", _("Web page (*.html)"))):
            return None
        save_report(self.report(), path)
        qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(path))
        return _("Saved {path}.").format(path=path)
