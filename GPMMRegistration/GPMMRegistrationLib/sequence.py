"""A sequence, registered to one of its phases."""

from __future__ import annotations

import slicer
from slicer.i18n import tr as _

from gpmm import scene
from gpmm.scene.calls.phases import BreathingNodes, SequenceNodes
from gpmm.scene.gui.section import Section
from gpmm.scene.jobs.data import Keywords
from gpmm.scene.views import layouts
from GPMMRegistrationLib.check import ViewSection
from GPMMRegistrationLib.settings import FitSection, MasksSection


class SequenceSection(Section):
    ui_file, tab, order = "GPMMRegistrationSequence.ui", "more", 70

    def setup(self) -> None:
        self.on_click("sequenceButton", self.register, "sequence")
        self.on_click("midPositionButton", self.summarise, "sequence")

    def fit_options(self) -> Keywords:
        given = self.panel.section(FitSection).options() | self.panel.section(MasksSection).options()
        options = {name: given[name] for name in ("model", "settings", "fixed_mask", "fixed_exclude")}
        options |= {"subjects": "same", "mirror": False}
        if given["settings"].alignment == "auto":
            options["alignment"] = "none"
        return options

    def register(self) -> None:
        task = scene.register_sequence.task(self.form["sequence"], self.form["phase"], **self.fit_options())
        self.start(task, self.done)

    def summarise(self) -> None:
        def done(result: BreathingNodes) -> str:
            self.panel.section(ViewSection).show_map(result.mid_position, None)
            nodes = filter(None, (result.mid_position, result.envelopes))
            return _("Made: {names}.").format(names=", ".join(node.GetName() for node in nodes))

        form = self.form
        self.start(scene.mid_position.task(form["sequence"], form["phase"], form["tumour"], **self.fit_options()), done)

    def done(self, result: SequenceNodes) -> str:
        with self.panel.section(ViewSection).unstyled():
            layouts.show_main(slicer.mrmlScene, result.browser.GetProxyNode(result.warped))
        self.fit_slices()
        return _("Registered all phases. Play the sequence: the anatomy should now stand still.")
