"""The first view: two volumes and Register."""

from typing import Any

from slicer.i18n import tr as _

from gpmm import scene
from gpmm.scene.gui.section import Section
from GPMMRegistrationLib.view import View


class Volumes(Section):
    ui_file, order = "GPMMRegistration.ui", 0

    def setup(self) -> None:
        self.on_click("registerButton", self.register, "fixedVolume", "movingVolume")

    def options(self) -> dict[str, Any]:
        return {"fixed": self.form["fixedVolume"], "moving": self.form["movingVolume"]}

    def register(self) -> None:
        options = self.panel.options()

        def done(result: Any) -> str:
            self.panel.section(View).present(options["fixed"], options["moving"], result)
            return " ".join([_("Registered in {seconds:.1f} s.").format(**result.summary), *result.conclusions])

        self.start(scene.register.task(**options), done)
