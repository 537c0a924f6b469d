"""The first view: two volumes and Register."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from slicer.i18n import tr as _

from gpmm import InputError, scene
from gpmm.scene.calls.base import nodes_in
from gpmm.scene.calls.pairs import RegistrationNodes
from gpmm.scene.gui.section import Section
from gpmm.scene.jobs.data import Keywords
from gpmm.scene.jobs.refitting import POSTERIOR_OUTPUTS
from gpmm.scene.views import layouts
from GPMMRegistrationLib.check import ViewSection

Presenter = Callable[[RegistrationNodes], None]


class VolumesSection(Section):
    ui_file, tab, order = "GPMMRegistration.ui", None, 0

    def setup(self) -> None:
        self.on_click("registerButton", self.register, "fixedVolume", "movingVolume")
        self.panel.section(ViewSection).add_outputs = self.add_outputs
        self.reset()

    def reset(self) -> None:
        self.last_result: RegistrationNodes | None = None

    def options(self) -> Keywords:
        fixed, moving = self.form["fixedVolume"], self.form["movingVolume"]
        if fixed is moving:
            raise InputError(_("The fixed and the moving volume are the same. Choose the other scan for one of them."))
        return {"fixed": fixed, "moving": moving}

    def register(self) -> None:
        self.run(self.panel.options())

    def refit(self, present: Presenter) -> None:
        """Correct the last result for the landmarks as they are now. The outputs that need a full fit are left out."""
        options = self.panel.options()
        outputs = set(options["outputs"]) - POSTERIOR_OUTPUTS
        self.run({**options, "outputs": outputs, "previous": self.last_result}, present)

    def add_outputs(self, outputs: Collection[str], present: Presenter) -> None:
        """Make further outputs of the last result, with its corrections."""
        options = self.panel.options()
        self.run({**options, "outputs": {*options["outputs"], *outputs}, "previous": self.last_result}, present)

    def run(self, options: Keywords, present: Presenter | None = None) -> None:
        """Register with these arguments. `present` shows the result, in place of the Check tab's usual way."""

        def done(result: RegistrationNodes) -> str:
            self.last_result = result
            layouts.put_originals_aside(options["carry"], options["carry_back"])
            if present is None:
                self.panel.section(ViewSection).present(options["fixed"], options["moving"], result)
            else:
                present(result)
            if result.summary.get("corrections"):
                outcome = _("Corrected.")
            elif result.summary["start"] == "previous":
                outcome = _("Updated.")
            else:
                outcome = _("Registered in {seconds:.1f} s.")
            return " ".join([outcome.format(**result.summary), *_notes(options, result), *result.conclusions])

        self.start(scene.register.task(**options), done)


def _notes(options: Keywords, result: RegistrationNodes) -> Iterator[str]:
    """How its landmarks are met; what steered the fit, as a tab may hold another patient's nodes; what was carried."""
    if "largest_landmark_miss_mm" in result.summary:
        yield _("The landmarks are met to within {largest_landmark_miss_mm:.1f} mm.").format(**result.summary)
    steering = [value for name, value in options.items() if name.startswith(("fixed_", "moving_", "model", "initial"))]
    for text, nodes in (
        (_("Used: {names}."), nodes_in(steering)),
        (_("Carried: {names}."), result.carried + result.carried_back),
    ):
        if names := ", ".join(dict.fromkeys(node.GetName() for node in nodes)):
            yield text.format(names=names)
