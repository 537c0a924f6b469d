"""The first view: a reference, a prior and Build; and the model's file."""

from __future__ import annotations

import slicer
from slicer.i18n import tr as _

from gpmm import scene
from gpmm.scene.calls.base import SceneTask
from gpmm.scene.calls.models import ModelNodes, can_rebuild
from gpmm.scene.gui.section import Section
from gpmm.scene.nodes.models import MODEL
from GPMMModelBuilderLib.accuracy import AccuracySection
from GPMMModelBuilderLib.explore import ExploreSection
from GPMMModelBuilderLib.terms import EDITED_TERMS, TermsSection


class ReferenceSection(Section):
    ui_file, tab, order = "GPMMModelBuilder.ui", None, 0

    def choices(self) -> dict[str, dict[str, str]]:
        presets = {
            "general": _("General"),
            "long-bone": _("Long bone"),
            "lung": _("Lung"),
            "symmetric": _("Symmetric"),
            "bones-in-tissue": _("Rigid bones in soft tissue"),
            EDITED_TERMS: _("My own kernel terms"),
        }
        return {"preset": presets}

    def setup(self) -> None:
        self.ui.model.addAttribute("vtkMRMLTextNode", MODEL)
        self.on_click("buildButton", self.build, "reference")
        self.on_click("previewButton", self.preview, "reference")
        self.on_click("loadButton", self.load)
        self.on_click("saveButton", self.save, "model")

    def refresh(self) -> None:
        self.offer_segments("reference")
        self.set_visible("plane", self.form["preset"] == "symmetric")
        for name in ("bones", "bonesSegment"):
            self.set_visible(name, self.form["preset"] == "bones-in-tissue")

    def preview(self) -> None:
        def show(result: ModelNodes) -> str:
            self.panel.section(ExploreSection).explore(self.panel.section(AccuracySection).built(result))
            return ""

        self.start(self.build_task(), show)

    def build(self) -> None:
        self.start(self.build_task(), self.panel.section(AccuracySection).built)

    def build_task(self) -> SceneTask:
        form = self.form
        terms = self.panel.section(TermsSection)
        if form["preset"] == EDITED_TERMS:
            prior = {"prior": terms.terms()}
        else:
            prior = {"prior": form["preset"], **terms.preset_nodes()}
        into = form["model"] if can_rebuild(form["model"], form["reference"]) else None
        return scene.build_model.task(form.segments("reference"), into=into, **prior, **self.panel.options())

    def load(self) -> None:
        self.load_from(self.ask_to_open(_("Load a model"), _("GPMM model (*.gpmm)")))

    def save(self) -> None:
        self.save_to(self.ask_to_save(_("Save the model"), "model.gpmm", _("GPMM model (*.gpmm)")))

    def load_from(self, path: str) -> None:
        def done(node: slicer.vtkMRMLNode) -> str:
            self.form["model"] = node
            return _("Loaded {path}.").format(path=path)

        if path:
            self.start(scene.load_model.task(slicer.mrmlScene, path), done)

    def save_to(self, path: str) -> None:
        if path:
            saved = _("Saved {path}.").format(path=path)
            self.start(scene.save_model.task(self.form["model"], path), lambda _nothing: saved)
