"""A reference surface or a shape model, fitted to a target surface."""

from __future__ import annotations

from functools import partial

import slicer
from slicer.i18n import tr as _

from gpmm import scene
from gpmm.scene.calls.shapes import FitNodes, colour_fit
from gpmm.scene.gui.section import Section
from gpmm.scene.nodes.models import MODEL
from gpmm.scene.views import layouts
from GPMMRegistrationLib.check import ViewSection

SIDES = {"same": False, "other": True, "either": "auto"}
_FITTED = "GPMMFittedSurface"


def side_choices() -> dict[str, str]:
    return {"same": _("Same as the reference"), "other": _("Other side (mirror)"), "either": _("Find out")}


class SurfacesSection(Section):
    ui_file, tab, order = "GPMMRegistrationSurfaces.ui", "more", 100

    def choices(self) -> dict[str, dict[str, str]]:
        return {"surfaceSide": side_choices()}

    def setup(self) -> None:
        self.ui.surfaceModel.addAttribute("vtkMRMLTextNode", MODEL)
        self.on_click("fitSurfaceButton", self.fit, "targetSurface", self.reference)
        self.on_click("fitSegmentationButton", self.fill, self.fitted, "fitGrid")
        for array in ("Distance", "Uncertainty", "Pathology"):
            self.on_click(f"show{array}Button", partial(self.colour, array), partial(self.has, array))

    def refresh(self) -> None:
        self.offer_segments("referenceSurface", "targetSurface", "pathologyRegion")

    def reference(self) -> slicer.vtkMRMLNode | None:
        return self.form["referenceSurface"] or self.form["surfaceModel"]

    def fitted(self) -> slicer.vtkMRMLNode | None:
        return self.form.node.GetNodeReference(_FITTED)

    def has(self, array: str) -> bool:
        fitted = self.fitted()
        return fitted is not None and bool(fitted.GetPolyData().GetPointData().HasArray(array))

    def colour(self, array: str) -> None:
        colour_fit(self.fitted(), array)
        layouts.show_3d(self.fitted())

    def fill(self) -> None:
        scan = self.form["fitGrid"]

        def done(segmentation: slicer.vtkMRMLSegmentationNode) -> str:
            self.panel.section(ViewSection).show_map(scan)
            return _("Made: {names}.").format(names=segmentation.GetName())

        self.start(scene.fill_surface.task(self.fitted(), scan), done)

    def fit(self) -> None:
        form = self.form
        surface = form.segments("referenceSurface")
        task = scene.fit_surface.task(
            surface or form["surfaceModel"],
            form.segments("targetSurface"),
            model=form["surfaceModel"] if surface else None,
            reference_landmarks=form["referenceSurfaceLandmarks"],
            target_landmarks=form["targetSurfaceLandmarks"],
            pathology=form.segments("pathologyRegion"),
            mirror=SIDES[form["surfaceSide"]],
            grow=form["surfaceGrowth"],
        )
        self.start(task, partial(self.done, [form["targetSurface"], form["pathologyRegion"]]))

    def done(self, inputs: list[slicer.vtkMRMLNode | None], result: FitNodes) -> str:
        self.form.node.SetNodeReferenceID(_FITTED, result.surface.GetID())
        for node in filter(None, inputs):  # They lie where the fit does, and would hide its colours.
            if node.GetDisplayNode() is not None:
                node.GetDisplayNode().SetVisibility3D(False)
        layouts.show_3d(result.surface)
        text = _("{reference_matched:.0%} of the reference is matched, a mean {distance_mm:.2g} mm from the target.")
        sentences = [text.format(**result.summary), _("The fit replaces the target in the 3D view.")]
        if result.healthy is not None:
            sentences.append(_("Its healthy part is hidden: show it in Data."))
        return " ".join(sentences)
