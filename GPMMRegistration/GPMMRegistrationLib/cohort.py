"""A folder or a table of cases, registered to one reference."""

from __future__ import annotations

import slicer
from slicer.i18n import tr as _

from gpmm import scene
from gpmm.scene.calls.shapes import CohortNodes
from gpmm.scene.gui.extras import ensure_package
from gpmm.scene.gui.section import Section
from gpmm.scene.nodes.models import MODEL
from gpmm.scene.views import layouts
from GPMMRegistrationLib import surfaces


class CohortSection(Section):
    ui_file, tab, order = "GPMMRegistrationCohort.ui", "more", 110

    def choices(self) -> dict[str, dict[str, str]]:
        return {"cohortSide": surfaces.side_choices()}

    def setup(self) -> None:
        self.ui.cohortModel.addAttribute("vtkMRMLTextNode", MODEL)
        self.on_click("cohortFolderButton", self.from_folder, "cohortReference")
        self.on_click("cohortTableButton", self.from_table, "cohortReference")

    def refresh(self) -> None:
        self.offer_segments("cohortReference")

    def from_folder(self) -> None:
        cases = self.ask_for_folder(_("The folder of cases"))
        self.register(cases, self.ui.cohortPattern.text.strip() or None)

    def from_table(self) -> None:
        self.register(self.ask_to_open(_("The table of cases"), _("Table (*.csv)")), None)

    def register(self, cases: str, pattern: str | None) -> None:
        form = self.form
        scheduler = self.ui.cohortScheduler.text.strip() or None
        title = _("An empty folder for the results, or that of an earlier run to resume it")
        if not cases or not (output := self.ask_for_folder(title)):
            return
        if scheduler and not ensure_package("dask[distributed]", "distributed"):
            return
        task = scene.register_cohort.task(
            cases,
            output,
            form.segments("cohortReference"),
            model=form["cohortModel"],
            reference_landmarks=form["cohortLandmarks"],
            template=form["cohortTemplate"],
            mirror=surfaces.SIDES[form["cohortSide"]],
            pattern=pattern,
            scheduler=scheduler,
        )
        self.start(task, self.done)

    def done(self, result: CohortNodes) -> str:
        layouts.show_figures(slicer.mrmlScene, result.table)
        text = _(
            "{ok} cases are fine, {doubtful} doubtful and {failed} failed. GPMM Model Builder learns from the results."
        )
        return text.format(**result.counts)
