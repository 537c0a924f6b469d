"""The doses of several fractions, summed on the planning scan."""

from __future__ import annotations

from functools import partial

from slicer.i18n import tr as _

from gpmm import scene
from gpmm.scene.calls.radiotherapy import AccumulationNodes
from gpmm.scene.gui.listing import Listing
from GPMMRegistrationLib.carry import CarrySection
from GPMMRegistrationLib.check import ViewSection

_FIELDS = ("fractionScan", "fractionDose", "fractionWeight")


class AccumulateSection(Listing):
    ui_file, tab, order, item = "GPMMRegistrationAccumulate.ui", "carry", 66, "fraction"

    def setup(self) -> None:
        super().setup()
        self.on_click("addFractionButton", self.add)
        self.on_click("removeFractionButton", self.remove, self.numbers)
        self.on_click("loadStructuresButton", partial(self.load, "planningScan", "planningStructures"), "planningScan")
        self.on_click("loadDoseButton", partial(self.load, "fractionScan", "fractionDose"), "fractionScan")
        self.on_click("accumulateButton", self.accumulate, "planningScan", "planningStructures", self.numbers)

    def refresh(self) -> None:
        super().refresh()
        for name in ("fractionList", "loadDoseButton", *_FIELDS):
            self.set_visible(name, self.numbers())

    def describe(self, number: int) -> str:
        scan, dose, weight = map(self.values(number), _FIELDS)
        scan, dose = (_("(none)") if node is None else node.GetName() for node in (scan, dose))
        return _("{scan}: {dose}, times {weight:g}").format(scan=scan, dose=dose, weight=weight)

    def load(self, scan: str, name: str) -> None:
        key = self.key(name)  # The user may select another fraction meanwhile.
        self.panel.section(CarrySection).load(self.form[scan], lambda node: self.form.set(name, key, node))

    def accumulate(self) -> None:
        planning, structures = self.form["planningScan"], self.form["planningStructures"]
        fractions = [tuple(map(self.values(number), _FIELDS)) for number in self.numbers()]

        def done(result: AccumulationNodes) -> str:
            self.panel.section(ViewSection).show_map(planning, result.dose, result.table, result.plot)
            structures.SetDisplayVisibility(True)
            self.form["exported"] = result.dose
            text = _("Fractions summed: {count}. The bands are the 90% range that the registrations leave open.")
            return text.format(count=len(fractions))

        self.start(scene.accumulate.task(planning, structures, fractions), done)
