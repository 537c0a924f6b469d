"""A model learned from examples, and Statismo's files."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import qt
import slicer
from slicer.i18n import tr as _

from gpmm import scene
from gpmm.scene.calls.shapes import LearnedNodes, curves_of
from gpmm.scene.gui.extras import ensure_package
from gpmm.scene.gui.section import Section
from gpmm.scene.views import layouts
from GPMMModelBuilderLib.reference import ReferenceSection


class LearningSection(Section):
    ui_file, tab, order = "GPMMModelBuilderLearning.ui", "learn", 100

    def choices(self) -> dict[str, dict[str, str]]:
        poses = {
            "": _("Automatic"),
            "rigid": _("Position and rotation"),
            "similarity": _("Position, rotation and size"),
            "affine": _("All affine differences"),
            "none": _("Nothing"),
        }
        priors = {"": _("Nothing"), "general": _("General"), "long-bone": _("Long bone"), "lung": _("Lung")}
        return {"learnPose": poses, "learnAugment": priors}

    def setup(self) -> None:
        def updatable() -> bool:
            return not self.form["learnUpdate"] or self.form["model"] is not None

        self.on_click(
            "learnButton", lambda: self.learn(examples=self.form["learnExamples"]), "learnExamples", updatable
        )
        self.on_click("learnFolderButton", self.learn_from_folder, updatable)
        self.on_click("learnAtlasesButton", self.learn_from_atlases, lambda: not self.form["learnUpdate"])
        for name in ("compactness", "generalisation", "specificity"):
            self.on_click(f"{name}Button", partial(self.show_curve, name), "model", partial(self.curve, name))
        self.on_click("importStatismoButton", self.load)
        self.on_click("exportStatismoButton", self.save, "model")

    def refresh(self) -> None:
        for widget in (self.ui.learnPose, self.ui.learnAugment, self.ui.learnRadius):
            widget.enabled = not self.form["learnUpdate"]

    def curve(self, name: str) -> slicer.vtkMRMLPlotChartNode | None:
        return curves_of(self.form["model"]).find(name)

    def show_curve(self, name: str) -> None:
        layouts.show_figures(slicer.mrmlScene, plot=self.curve(name))

    def learn_from_atlases(self) -> None:
        if folder := self.ask_for_folder(_("The folder of scans with their segmentations")):
            self.learn(atlases=folder)

    def learn_from_folder(self) -> None:
        title = _("A cohort's results, or meshes in correspondence")
        if folder := self.ask_for_folder(title):
            self.learn(examples=folder)

    def learn(self, **source: str | list[slicer.vtkMRMLModelNode]) -> None:
        form = self.form
        options = {"modes": form["learnModes"]}
        if form["learnUpdate"]:
            options["update"] = form["model"]
        else:
            options |= {"pose": form["learnPose"], "augment": form["learnAugment"], "localise": form["learnRadius"]}
        chosen = {name: value for name, value in options.items() if value}
        self.start(scene.learn_model.task(slicer.mrmlScene, **source, **chosen), self.done)

    def done(self, result: LearnedNodes) -> str:
        self.form["model"] = result.model
        layouts.show_figures(slicer.mrmlScene, plot=result.plots["compactness"])
        text = _("Learned from {examples} examples. Modes: {modes}.")
        return text.format(modes=len(result.summary["variances"]), examples=result.summary["examples"])

    def load(self) -> None:
        path = self.ask(qt.QFileDialog.getOpenFileName, _("Import a Statismo model"), "")
        self.panel.section(ReferenceSection).load_from(path)

    def save(self) -> None:
        path = self.ask(qt.QFileDialog.getSaveFileName, _("Export a Statismo model"), "model.h5.json")
        self.panel.section(ReferenceSection).save_to(path)

    def ask(self, dialog: Callable[..., str], title: str, name: str) -> str:
        path = dialog(slicer.util.mainWindow(), title, name, _("Statismo model (*.h5 *.h5.json)"))
        return "" if path.lower().endswith(".h5") and not ensure_package("h5py", "h5py") else path
