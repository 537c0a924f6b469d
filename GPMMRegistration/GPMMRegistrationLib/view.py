"""What lies over the fixed volume in the slice views."""

from typing import Any

import slicer
from slicer.i18n import tr as _

from gpmm.scene import views
from gpmm.scene.gui.section import Section
from gpmm.scene.outputs import OUTDATED
from gpmm.scene.registration import results_of


class View(Section):
    ui_file, order = "GPMMRegistrationView.ui", 10

    def choices(self) -> dict[str, dict[str, str]]:
        return {
            "shown": {
                "warped": _("Registered volume"),
                "moving": _("Moving volume, before registration"),
                "jacobian": _("Jacobian map"),
                "uncertainty": _("Uncertainty map"),
            }
        }

    def setup(self) -> None:
        self.ui.shown.connect("activated(int)", lambda _index: self.panel.attempt(self, self.show))
        self.ui.blend.connect("valueChanged(double)", self.blend)

    def present(self, fixed: Any, moving: Any, result: Any) -> None:
        """Show a new result."""
        self.form["live"], self.form["shown"] = False, "warped"
        self.widget.collapsed = False
        zoomed = views.is_showing(fixed) and result.elastix_warped is None
        if result.elastix_warped is not None:
            volumes = fixed, result.warped, result.elastix_warped
            views.show_comparison(*volumes, result.quality, result.plot, self.form["blend"])
        else:
            views.show_main(slicer.mrmlScene, fixed, result.warped, self.form["blend"])
            if result.quality is not None:
                views.show_figures(slicer.mrmlScene, result.quality)
        if not zoomed:
            self.fit_slices()

    def show(self) -> str | None:
        fixed, node, role = self.form["fixedVolume"], self.form["movingVolume"], self.form["shown"]
        if fixed and node and role != "moving":
            node = results_of(fixed, node).find(role)
        if fixed is None or node is None or node.GetName().endswith(OUTDATED):
            return _("There is no such result yet. Tick the maps that you want under Outputs, and press Register.")
        views.show_main(slicer.mrmlScene, fixed, node, self.form["blend"])
        return None

    def blend(self, opacity: float) -> None:
        if not self.form.deaf:
            views.blend(slicer.mrmlScene, opacity)
