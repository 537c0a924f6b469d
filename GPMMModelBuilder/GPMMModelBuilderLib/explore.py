"""The prior on the user's own anatomy: its variance, modes and samples."""

from __future__ import annotations

import slicer
from slicer.i18n import tr as _

from gpmm import scene
from gpmm.scene.calls.exploring import Exploration
from gpmm.scene.gui.section import Section
from gpmm.scene.jobs.previews import MODES
from gpmm.scene.nodes.models import HOLDS_ANATOMY, MODEL, REFERENCE
from gpmm.scene.views import layouts

_SLIDERS = [f"mode{k + 1}" for k in range(MODES)]


class ExploreSection(Section):
    ui_file, tab, order = "GPMMModelBuilderExplore.ui", "see", 30

    def setup(self) -> None:
        self.on_click("placeButton", self.place)
        self.on_click("exploreButton", self.explore, "model")
        self.on_click("sampleButton", self.sample, self.current)
        self.on_click("meanButton", self.centre, self.current)
        for name in _SLIDERS:
            getattr(self.ui, name).connect("valueChanged(double)", lambda _value: self.slide())
        self.ui.varianceMap.connect("toggled(bool)", lambda _checked: self.show_slices())
        self.ui.amplitudeList.connect("currentRowChanged(int)", lambda _row: self.show_slices())
        self.ui.amplitudeList.maximumHeight = 100
        self.reset()

    def reset(self) -> None:
        self.shown: Exploration | None = None
        self.shown_version: tuple[slicer.vtkMRMLTextNode, str] | None = None
        self.seed = 0

    def current(self) -> Exploration | None:
        """What is on show, if it still belongs to the chosen model."""
        if self.shown is None or not slicer.mrmlScene.IsNodePresent(self.shown.transform):
            return None
        return self.shown if self.shown_version == self.version() else None

    def version(self) -> tuple[slicer.vtkMRMLTextNode, str] | None:
        """The chosen model's node, and its checksum."""
        model = self.form["model"]
        return None if model is None else (model, model.GetAttribute(MODEL))

    def refresh(self) -> None:
        shown = self.current()
        modes = 0 if shown is None else len(shown.preview.modes)
        for k, name in enumerate(_SLIDERS):
            getattr(self.ui, name).enabled = k < modes
        self.set_visible("amplitudeList", shown is not None and shown.amplitudes)
        if not modes:
            self.warn(False)

    def place(self) -> None:
        if self.form["landmarks"] is None:
            self.form["landmarks"] = layouts.new_points(slicer.mrmlScene, _("Held points"))
        layouts.start_placing(self.form["landmarks"])

    def explore(self, outcome: str = "") -> None:
        """`outcome` is that of a job just before, to be told together with this one's."""
        form = self.form
        version = self.version()
        reference = form["model"].GetNodeReference(REFERENCE)
        if reference is form["reference"] or (reference is None and not form["model"].GetAttribute(HOLDS_ANATOMY)):
            reference = form.segments("reference")

        def done(shown: Exploration) -> str:
            self.shown = shown
            self.shown_version = version
            with form.muted():
                self.ui.amplitudeList.clear()
                self.ui.amplitudeList.addItems([_("The whole model"), *shown.amplitudes])
                self.ui.amplitudeList.currentRow = 0
            self.centre()
            layouts.show_figures(slicer.mrmlScene)
            self.show_slices()
            self.fit_slices()
            layouts.show_3d(shown.surface or shown.sd)
            movement = _("The anatomy typically moves by {sd:.2g} mm.").format(sd=shown.preview.mean_sd)
            return f"{outcome} {movement}".strip()

        self.start(scene.explore.task(form["model"], reference, form["landmarks"], form["landmarkSd"] or None), done)

    def sample(self) -> None:
        def done(folded: bool) -> str:
            self.warn(folded)
            return _("Sample {number}.").format(number=self.seed)

        self.seed += 1
        self.zero_sliders()
        self.start(scene.show_sample.task(self.shown, self.seed), done)

    def centre(self) -> None:
        self.zero_sliders()
        self.slide()

    def zero_sliders(self) -> None:
        for name in _SLIDERS:
            self.form[name] = 0.0

    def slide(self) -> None:
        shown = self.current()
        if not self.form.is_muted and shown is not None:
            self.warn(shown.show_modes([getattr(self.ui, name).value for name in _SLIDERS]))

    def show_slices(self) -> None:
        shown = self.current()
        if self.form.is_muted or shown is None:
            return
        level = [None, *shown.amplitudes][max(self.ui.amplitudeList.currentRow, 0)]
        sd = shown.show_map(level)
        volumes = [shown.volume] if shown.volume else []
        if self.ui.varianceMap.checked:
            volumes.append(sd)
        layouts.show_main(slicer.mrmlScene, *volumes or [None])

    def warn(self, folded: bool) -> None:
        text = _("This deformation folds space. Smaller displacements would prevent that.")
        self.note("exploreNote", text if folded else "")
