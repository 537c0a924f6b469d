"""A reference surface or a shape model, fitted to a target surface."""

from functools import partial
from typing import Any

from slicer.i18n import tr as _

from gpmm import scene
from gpmm.scene import views
from gpmm.scene.gui.section import Section
from gpmm.scene.models import MODEL
from gpmm.scene.shapes import colour_fit

SIDES = {"same": False, "other": True, "either": "auto"}
_FITTED = "GPMMFittedSurface"


def side_choices() -> dict[str, str]:
    return {"same": _("Same as the reference"), "other": _("Other side (mirror)"), "either": _("Find out")}


class Surfaces(Section):
    ui_file, order = "GPMMRegistrationSurfaces.ui", 100

    def choices(self) -> dict[str, dict[str, str]]:
        return {"surfaceSide": side_choices()}

    def setup(self) -> None:
        self.ui.surfaceModel.addAttribute("vtkMRMLTextNode", MODEL)
        self.on_click("fitSurfaceButton", self.fit, "targetSurface", self.reference)
        for array in ("Distance", "Uncertainty", "Pathology"):
            self.on_click(
                f"show{array}Button",
                lambda array=array: colour_fit(self.fitted(), array),
                lambda array=array: self.fitted() and self.fitted().GetPolyData().GetPointData().HasArray(array),
            )

    def refresh(self) -> None:
        for name in ("referenceSurface", "targetSurface", "pathologyRegion"):
            node = self.form[name]
            getattr(self.ui, f"{name}Segment").visible = node is not None and bool(node.IsA("vtkMRMLSegmentationNode"))

    def reference(self) -> Any:
        return self.form["referenceSurface"] or self.form["surfaceModel"]

    def fitted(self) -> Any:
        return self.form.node.GetNodeReference(_FITTED)

    def fit(self) -> None:
        form, surface = self.form, self.form.segments("referenceSurface")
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
        self.start(task, partial(self.done, form["targetSurface"]))

    def done(self, target: Any, result: Any) -> str:
        self.form.node.SetNodeReferenceID(_FITTED, result.surface.GetID())
        # The target lies where the fit does, and would hide its colours.
        if target.GetDisplayNode() is not None:
            target.GetDisplayNode().SetVisibility3D(False)
        views.centre_3d(result.surface)
        text = _("{reference_matched:.0%} of the reference is matched, a mean {distance_mm:.2g} mm from the target.")
        return text.format(**result.summary) + " " + _("The fit replaces the target in the 3D view.")
