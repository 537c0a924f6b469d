"""Copying structures, doses and other nodes from one scan to the other, and exporting them to DICOM."""

from __future__ import annotations

from collections.abc import Callable

import slicer
from slicer.i18n import tr as _

from gpmm import InputError, scene
from gpmm.scene.calls.pairs import RegistrationNodes
from gpmm.scene.gui.section import Section
from gpmm.scene.jobs.data import Keywords
from gpmm.scene.nodes.origins import POINTS, SCAN, dicom_file, origin_of
from gpmm.scene.views import layouts
from GPMMRegistrationLib.check import ViewSection


class CarrySection(Section):
    ui_file, tab, order = "GPMMRegistrationCarry.ui", "carry", 65

    def setup(self) -> None:
        self.view = self.panel.section(ViewSection)
        self.on_click(
            "carryButton", self.carry, lambda: self.view.latest("transform"), lambda: any(self.options().values())
        )
        self.on_click("loadRtButton", lambda: self.load(self.form["movingVolume"], self.tick), "movingVolume")
        self.on_click("exportButton", self.export, "exported")

    def options(self) -> Keywords:
        return {"carry": self.form["carry"], "carry_back": self.form["carryBack"]}

    def carry(self) -> None:
        fixed, originals = self.form["fixedVolume"], self.options()

        def done(result: RegistrationNodes) -> str:
            layouts.put_originals_aside(originals["carry"], originals["carry_back"])
            volumes = [node for node in result.carried if node.GetClassName() == "vtkMRMLScalarVolumeNode"]
            if volumes or not layouts.is_showing(fixed):
                self.view.show_map(fixed, volumes[0] if volumes else None, result.volumes)
            else:
                layouts.show_figures(slicer.mrmlScene, result.volumes)
            layouts.show_labels(result.carried)
            copies = result.carried + result.carried_back
            self.form["exported"] = next((node for node in copies if _can_export(node)), None)
            return _("Carried: {names}.").format(names=", ".join(node.GetName() for node in copies))

        self.start(scene.carry.task(fixed, self.form["movingVolume"], **originals), done)

    def tick(self, node: slicer.vtkMRMLNode) -> None:
        self.form["carry"] = [*self.form["carry"], node, *filter(None, [node.GetNodeReference(POINTS)])]

    def load(self, scan: slicer.vtkMRMLScalarVolumeNode, use: Callable[[slicer.vtkMRMLNode], None]) -> None:
        """Ask for a DICOM file that belongs to a scan, and give its node to `use`."""

        def done(node: slicer.vtkMRMLNode) -> str:
            use(node)
            return _("Loaded {name}.").format(name=node.GetName())

        title = _("Structures or a dose of {name}").format(name=scan.GetName())
        if path := self.ask_to_open(title, _("DICOM file (*)")):
            self.start(scene.load_rt.task(path, scan), done)

    def export(self) -> None:
        node = self.form["exported"]
        if (scan := node.GetNodeReference(SCAN)) is None:
            raise InputError(_("{name} is no result of GPMM. Export it from Data.").format(name=node.GetName()))
        series = dicom_file(scan) or self.ask_for_folder(_("The DICOM folder of {name}").format(name=scan.GetName()))
        if not series:
            return
        if node.IsA("vtkMRMLSegmentationNode") or origin_of(node).is_dose:
            name = "RD.dcm" if origin_of(node).is_dose else "RS.dcm"
            path = self.ask_to_save(_("Export to DICOM"), name, _("DICOM file (*.dcm)"))
        else:
            path = self.ask_for_folder(_("An empty folder for the series"))
        if path:
            saved = _("Saved {path}.").format(path=path)
            self.start(scene.export_dicom.task(node, path, scan, series), lambda _nothing: saved)


def _can_export(node: slicer.vtkMRMLNode) -> bool:
    return node.GetClassName() in ("vtkMRMLSegmentationNode", "vtkMRMLScalarVolumeNode")
