"""How closely a model follows its prior."""

from __future__ import annotations

import slicer
from slicer.i18n import tr as _

from gpmm import scene
from gpmm.scene.calls.models import ModelNodes, accuracy_of
from gpmm.scene.gui.section import Section
from gpmm.scene.jobs.data import Keywords
from gpmm.scene.views import layouts


class AccuracySection(Section):
    ui_file, tab, order = "GPMMModelBuilderAccuracy.ui", "accuracy", 20

    def choices(self) -> dict[str, dict[str, str]]:
        methods = {
            "auto": _("Automatic"),
            "newton": _("Newton (pivoted Cholesky)"),
            "eigen": _("Eigenfunctions"),
            "nystrom": _("Nystrom"),
        }
        return {"method": methods}

    def setup(self) -> None:
        self.on_click("refineButton", self.refine, "model")
        self.on_click("errorButton", self.show, "model", lambda: accuracy_of(self.form["model"]).find("plot"))

    def options(self) -> Keywords:
        return {
            "tolerance": self.form["tolerance"] / 100,
            "rank": self.form["rank"] or None,
            "method": self.form["method"],
        }

    def adopt(self, settings: Keywords) -> None:
        """Show a prior file's settings."""
        if "tolerance" in settings:
            self.form["tolerance"] = 100 * settings["tolerance"]
        self.form["rank"] = settings.get("rank", 0)
        self.form["method"] = settings.get("method", "auto")

    def refine(self) -> None:
        settings = self.options()
        task = scene.refine_model.task(self.form["model"], tolerance=settings["tolerance"], rank=settings["rank"])
        self.start(task, self.built)

    def built(self, result: ModelNodes) -> str:
        self.form["model"] = result.model
        text = _("The model has rank {rank:,}, and misses {error:.2%} of the prior's variance.")
        return text.format(rank=result.rank, error=result.error)

    def show(self) -> None:
        figures = accuracy_of(self.form["model"])
        layouts.show_figures(slicer.mrmlScene, figures.find("table"), figures.find("plot"))
