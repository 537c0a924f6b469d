"""The first view: two volumes and Register."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

from slicer.i18n import tr as _

from gpmm import InputError, scene
from gpmm.scene.calls.base import nodes_in
from gpmm.scene.calls.pairs import RegistrationNodes
from gpmm.scene.gui.section import Section
from gpmm.scene.views import layouts
from GPMMRegistrationLib.check import ViewSection


class VolumesSection(Section):
    ui_file, tab, order = "GPMMRegistration.ui", None, 0

    def setup(self) -> None:
        self.on_click("registerButton", self.register, "fixedVolume", "movingVolume")
        self.panel.section(ViewSection).register = self.register

    def options(self) -> dict[str, Any]:
        fixed, moving = self.form["fixedVolume"], self.form["movingVolume"]
        if fixed is moving:
            raise InputError(_("The fixed and the moving volume are the same. Choose the other scan for one of them."))
        return {"fixed": fixed, "moving": moving}

    def register(self, also: Collection[str] = (), present: Callable[[Any], None] | None = None) -> None:
        """Register with the panel's options, and the outputs `also`. `present` shows the result in its own way."""
        options = self.panel.options()
        options["outputs"] = {*options["outputs"], *also}

        def done(result: RegistrationNodes) -> str:
            layouts.hide(options["carry"])  # Over the fixed scan, they would pass for their copies.
            if present is None:
                self.panel.section(ViewSection).present(options["fixed"], options["moving"], result)
            else:
                present(result)
            time = _("Registered in {seconds:.1f} s.").format(**result.summary)
            return " ".join([time, *_notes(options, result), *result.conclusions])

        self.start(scene.register.task(**options), done)


def _notes(options: dict[str, Any], result: RegistrationNodes) -> Iterator[str]:
    """What steered the fit, since another tab may still hold another patient's nodes; and what was carried."""
    steering = [value for name, value in options.items() if name.startswith(("fixed_", "moving_", "model", "initial"))]
    for text, nodes in (
        (_("Used: {names}."), nodes_in(steering)),
        (_("Carried: {names}."), result.carried + result.carried_back),
    ):
        if names := ", ".join(dict.fromkeys(node.GetName() for node in nodes)):
            yield text.format(names=names)
