"""What lies over the fixed volume in the slice views."""

from typing import Any

import slicer
from slicer.i18n import tr as _

from gpmm.scene import views
from gpmm.scene.gui.section import Section
from gpmm.scene.registration import results_of


class View(Section):
    ui_file, order = "GPMMRegistrationView.ui", 10

    def choices(self) -> dict[str, dict[str, str]]:
        return {
            "shown": {
                "warped": _("Registered volume"),
                "moving": _("Moving volume, before registration"),
                "both": _("Both scans, in two rows"),
                "jacobian": _("Jacobian map"),
                "uncertainty": _("Uncertainty map"),
                "quality": _("Quality table"),
                "volumes": _("Volume table"),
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
            if table := result.quality or result.volumes:
                views.show_figures(slicer.mrmlScene, table)
        if not zoomed:
            self.fit_slices()

    def show(self) -> str | None:
        fixed, moving, role = self.form["fixedVolume"], self.form["movingVolume"], self.form["shown"]
        if fixed is None or moving is None:
            return _("Choose both volumes.")
        node = moving if role in ("moving", "both") else results_of(fixed, moving).latest(role)
        if node is None and role == "volumes":
            return _("There are no volumes yet. Carry a segmentation, or choose check segments, and press Register.")
        if node is None:
            return _("There is no such result yet. Tick it under Outputs, and press Register.")
        if role == "both":
            if views.show_pair(fixed, None, moving, self.form["blend"]):
                self.fit_slices()
        elif node.IsA("vtkMRMLTableNode"):
            views.show_figures(slicer.mrmlScene, node)
        else:
            views.show_main(slicer.mrmlScene, fixed, node, self.form["blend"])
        return None

    def blend(self, opacity: float) -> None:
        if not self.form.deaf:
            views.blend(slicer.mrmlScene, opacity)
