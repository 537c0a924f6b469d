"""The phases of a 4DCT, as volumes or as a sequence, registered to one of them."""

from __future__ import annotations

import slicer
from slicer.i18n import tr as _

from gpmm import InputError, scene
from gpmm.io.files.paths import natural_key
from gpmm.scene.calls.phases import BreathingNodes, SequenceNodes
from gpmm.scene.gui.section import Section
from gpmm.scene.jobs.data import Keywords
from gpmm.scene.views import layouts
from GPMMRegistrationLib.carry import CarrySection
from GPMMRegistrationLib.check import ViewSection
from GPMMRegistrationLib.settings import FitSection, MasksSection


class SequenceSection(Section):
    ui_file, tab, order = "GPMMRegistrationSequence.ui", "more", 70

    def setup(self) -> None:
        self.on_click("sequenceButton", self.register, "sequence")
        self.on_click("midPositionButton", self.summarise, lambda: self.form["sequence"] or self.form["phases"])
        self.on_click("loadTumourButton", self.load_tumour, "fixedPhase")

    def refresh(self) -> None:
        has_sequence = self.form["sequence"] is not None
        for name in ("phases", "fixedPhase", "loadTumourButton"):
            self.set_visible(name, not has_sequence)
        for name in ("phase", "sequenceButton"):
            self.set_visible(name, has_sequence)

    def load_tumour(self) -> None:
        self.panel.section(CarrySection).load(
            self.form["fixedPhase"], lambda node: self.form.set("tumour", "tumour", node)
        )

    def fit_options(self) -> Keywords:
        given = {**self.panel.section(FitSection).options(), **self.panel.section(MasksSection).options()}
        options = {name: given[name] for name in ("model", "settings", "fixed_mask", "fixed_exclude")}
        options |= {"subjects": "same", "mirror": False}
        if given["settings"].alignment == "auto":
            options["alignment"] = "none"
        return options

    def register(self) -> None:
        task = scene.register_sequence.task(self.form["sequence"], self.form["phase"], **self.fit_options())
        self.start(task, self.done)

    def summarise(self) -> None:
        form = self.form
        phases, fixed, tumour = form["sequence"], form["phase"], form["tumour"]
        order = []
        if phases is None:
            phases = sorted(form["phases"], key=lambda volume: natural_key(volume.GetName()))
            if form["fixedPhase"] not in phases:
                raise InputError(_("Choose one of the ticked phases as the fixed phase."))
            fixed = phases.index(form["fixedPhase"])
            order = [_("Phases: {names}.").format(names=", ".join(volume.GetName() for volume in phases))]

        def done(result: BreathingNodes) -> str:
            self.panel.section(ViewSection).show_map(result.mid_position)
            layouts.hide([tumour])  # It has the colours of its envelopes, and lies on another scan.
            form["exported"] = result.envelopes or result.mid_position
            nodes = filter(None, (result.mid_position, result.envelopes))
            made = _("Made: {names}. Carry exports them.").format(names=", ".join(node.GetName() for node in nodes))
            return " ".join([made, *order])

        self.start(scene.mid_position.task(phases, fixed, tumour, **self.fit_options()), done)

    def done(self, result: SequenceNodes) -> str:
        with self.panel.section(ViewSection).unstyled():
            layouts.show_main(slicer.mrmlScene, result.browser.GetProxyNode(result.warped))
        layouts.show_figures(slicer.mrmlScene)
        self.fit_slices()
        return _("Registered all phases. Play the sequence: the anatomy should now stand still.")
