"""A volume, segmented from a folder of atlases or with a model that was learned from them."""

from __future__ import annotations

import slicer
from slicer.i18n import tr as _

from gpmm import scene
from gpmm.scene.calls.segmenting import SegmentationNodes
from gpmm.scene.gui.section import Section
from gpmm.scene.nodes.models import MODEL
from GPMMRegistrationLib.check import ViewSection


class AtlasesSection(Section):
    ui_file, tab, order = "GPMMRegistrationAtlases.ui", "more", 68

    def setup(self) -> None:
        self.ui.segmentModel.addAttribute("vtkMRMLTextNode", MODEL)
        self.on_click("segmentButton", self.from_folder, "segmentedVolume")
        self.on_click("segmentModelButton", self.with_model, "segmentedVolume", "segmentModel")

    def from_folder(self) -> None:
        if folder := self.ask_for_folder(_("The folder of atlases")):
            self.segment(atlases=folder)

    def with_model(self) -> None:
        self.segment(model=self.form["segmentModel"])

    def segment(self, **source: str | slicer.vtkMRMLTextNode) -> None:
        scan = self.form["segmentedVolume"]

        def done(result: SegmentationNodes) -> str:
            self.panel.section(ViewSection).show_map(scan, table=result.table)
            names = ", ".join(node.GetName() for node in filter(None, (result.segmentation, result.landmarks)))
            return _("Made: {names}. Check the least confident segments first, in Segment Editor.").format(names=names)

        self.start(scene.segment.task(scan, **source), done)
