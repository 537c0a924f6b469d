"""The Settings tab: the prior and the fit, the masks and structures that steer it, and the outputs."""

from __future__ import annotations

from slicer.i18n import tr as _

from gpmm import RegistrationError, Settings
from gpmm.scene.calls.registration import OUTPUTS
from gpmm.scene.gui.section import Section
from gpmm.scene.jobs.data import AutomaticChoices, Keywords
from gpmm.scene.nodes.models import MODEL

_WIDGETS = {
    "subjects": "subjects",
    "similarity": "similarity",
    "alignment": "alignment",
    "bones": "bones",
    "joints": "joints",
    "lungs": "lungs",
    "amplitudes": "amplitudes",
    "directions": "directions",
    "fixed_units": "fixedUnits",
    "moving_units": "movingUnits",
}
"""The combo box of each field of `Settings` that is a word."""


class FitSection(Section):
    ui_file, tab, order = "GPMMRegistrationFit.ui", "settings", 20

    def choices(self) -> dict[str, dict[str, str]]:
        units = {
            "hu": _("Hounsfield units"),
            "hu+1024": _("Hounsfield units plus 1024"),
            "hu/1000": _("Hounsfield units over 1000"),
            "other": _("Other, as for MR"),
        }
        words = {
            "subjects": {"same": _("One person"), "different": _("Different people")},
            "similarity": {
                "correlation": _("Local correlation (CT to CT)"),
                "difference": _("Intensity difference"),
                "multimodal": _("Different modalities"),
                "none": _("Structures only"),
            },
            "alignment": {
                "rigid": _("Rigid"),
                "similarity": _("Rigid and scale"),
                "affine": _("Affine"),
                "none": _("None (aligned already)"),
            },
            "bones": {"rigid": _("Keep their shape"), "free": _("Free to deform")},
            "joints": {"free": _("Each bone moves by itself"), "locked": _("No separate motions")},
            "lungs": {"sliding": _("Slide along the ribs"), "attached": _("No sliding")},
            "amplitudes": {"learned": _("From the scans"), "given": _("As given")},
            "directions": {"both": _("Both directions"), "forward": _("One direction")},
            "fixedUnits": units,
            "movingUnits": units,
        }
        presets = {"general": _("General"), "long-bone": _("Long bone"), "lung": _("Lung")}
        return {"preset": presets} | {name: {"auto": _("Automatic")} | labels for name, labels in words.items()}

    def setup(self) -> None:
        self.ui.model.addAttribute("vtkMRMLTextNode", MODEL)

    def refresh(self) -> None:
        self.ui.preset.enabled = self.form["model"] is None
        self.ui.alignment.enabled = self.form["initial"] is None

    def options(self) -> Keywords:
        form = self.form
        words = {name: form[widget] for name, widget in _WIDGETS.items()}
        settings = Settings(
            **words, mirror=form["mirror"], detail=form["detail"] or None, deformable=not form["alignOnly"]
        )
        return {"model": form["model"] or form["preset"], "initial": form["initial"], "settings": settings}

    def describe(self, automatic: AutomaticChoices) -> str:
        """What a run has chosen by itself, in the words of this section."""
        labels = self.choices()
        lines = []
        for name, widget in _WIDGETS.items():
            if word := labels[widget].get(str(automatic.get(name))):
                lines.append(f"{getattr(self.ui, f'{widget}Label').text} {word}")
        if "detail" in automatic:
            lines.append(f"{self.ui.detailLabel.text} {automatic['detail']:.3g} mm")
        return "\n    ".join([_("Chosen automatically; Settings can change each:"), *lines]) if lines else ""

    def advice(self, error: Exception) -> str:
        hints = {
            "mirrored": _("Tick Mirror under Settings."),
            "no-overlap": _("Under Settings, set Alignment to Automatic, with no initial transform."),
            "no-match": _("Landmarks are placed under Correct."),
        }
        codes = [finding.code for finding in error.diagnostics] if isinstance(error, RegistrationError) else []
        return next((hints[code] for code in codes if code in hints), "")


class MasksSection(Section):
    ui_file, tab, order = "GPMMRegistrationMasks.ui", "settings", 40

    def options(self) -> Keywords:
        return {
            f"{side}_{kind}": self.form.segments(side + kind.title())
            for side in ("fixed", "moving")
            for kind in ("mask", "exclude", "segments")
        }


class OutputsSection(Section):
    ui_file, tab, order = "GPMMRegistrationOutputs.ui", "settings", 60

    def options(self) -> Keywords:
        return {
            "outputs": [name for name in OUTPUTS if name == "warped" or self.form[name]],
            "output_transform": self.form["outputTransform"],
            "output_volume": self.form["outputVolume"],
        }
