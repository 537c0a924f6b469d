"""Statistics of a cohort: tables, plots, and sliders on its mean shape or volume."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path

import qt
import slicer
from slicer.i18n import tr as _

from gpmm import scene
from gpmm.analysis.result import Slider
from gpmm.errors import InputError
from gpmm.scene.calls.analysis import AnalysisNodes
from gpmm.scene.calls.base import SceneTask
from gpmm.scene.gui.extras import ensure_package
from gpmm.scene.gui.section import Section
from gpmm.scene.jobs.shapes import save_analysis
from gpmm.scene.views import layouts
from gpmm.workflows.analyze import TAKES

_SLIDERS = [f"analyzeSlider{k}" for k in range(1, 6)]
_OPTIONS = ("align", "l1", "mirror", "missing", "space", "covariates", "on", "block", "subject")
"""Each has a widget, which shows for the methods that take it."""
_TYPED = ("covariates", "on", "block", "subject")
_PACKAGES = {
    "pls": ("scikit-learn", "sklearn"),
    "multimodal": ("scikit-learn", "sklearn"),
    "wavelet": ("PyWavelets", "pywt"),
}


class AnalyzeSection(Section):
    ui_file, tab, order = "GPMMModelBuilderAnalyze.ui", "analyze", 110

    def choices(self) -> dict[str, dict[str, str]]:
        return {
            "analyzeMethod": {
                "pca": _("Principal components"),
                "procrustes": _("Procrustes alignment"),
                "cca": _("Landmark correlations"),
                "pls": _("Regression on covariates (PLS)"),
                "two-block-pls": _("Two-block PLS"),
                "mdl": _("Outline correspondence (MDL)"),
                "tps": _("Surface correspondence (thin-plate spline)"),
                "mrf": _("Surface correspondence (Markov random field)"),
                "appearance": _("Appearance model"),
                "wavelet": _("Wavelet compression"),
                "multimodal": _("Multi-modal texture"),
            },
            "analyzeAlign": {
                "": _("Position, rotation and size"),
                "rigid": _("Position and rotation"),
                "none": _("Nothing"),
            },
            "analyzeMissing": {
                "": _("Stop and name them"),
                "drop-specimens": _("Leave out those specimens"),
                "drop-landmarks": _("Leave out those landmarks"),
                "estimate": _("Estimate them"),
            },
            "analyzeSpace": {"": _("LPS"), "RAS": _("RAS")},
        }

    def setup(self) -> None:
        self.on_click("analyzeFileButton", lambda: self.browse(self.ui.analyzePath, qt.QFileDialog.getOpenFileName))
        self.on_click(
            "analyzeFolderButton", lambda: self.browse(self.ui.analyzePath, qt.QFileDialog.getExistingDirectory)
        )
        self.on_click(
            "analyzeCovariatesButton", lambda: self.browse(self.ui.analyzeCovariates, qt.QFileDialog.getOpenFileName)
        )
        self.on_click("analyzeButton", self.analyze)
        self.on_click("analyzeSaveButton", self.save, lambda: self.result)
        self.ui.analyzeViews.connect("currentRowChanged(int)", self.show)
        for name in _SLIDERS:
            getattr(self.ui, name).connect("valueChanged(double)", lambda _value: self.slide())
            getattr(self.ui, f"{name}Label").textFormat = qt.Qt.PlainText  # It may show a covariate's name.
            getattr(self.ui, f"{name}Label").maximumWidth = 150
        self.ui.analyzeViews.maximumHeight = 100
        self.reset()

    def reset(self) -> None:
        self.result: AnalysisNodes | None = None
        self.listed: list[dict[str, slicer.vtkMRMLNode]] = []
        """For each row of the list of views, its argument of `show_figures`."""

    def refresh(self) -> None:
        takes = TAKES[self.form["analyzeMethod"]]
        for option in _OPTIONS:
            self.set_visible(f"analyze{option.capitalize()}", option in takes)
        self.set_visible("analyzeCovariatesButton", "covariates" in takes)
        self.set_visible("analyzeNodes", "align" in takes)
        self.set_visible("analyzeViews", self.result is not None)
        for k, name in enumerate(_SLIDERS):
            self.set_visible(name, k < len(self.sliders()))

    def sliders(self) -> Sequence[Slider]:
        if self.result is None or self.result.shape is None or not slicer.mrmlScene.IsNodePresent(self.result.shape):
            return []
        sliders = self.result.analysis.sliders
        return [] if sliders is None else sliders.sliders

    def browse(self, field: qt.QLineEdit, dialog: Callable[..., str]) -> None:
        field.text = dialog(slicer.util.mainWindow(), _("Analyze")) or field.text

    def analyze(self) -> None:
        method = self.form["analyzeMethod"]
        path = self.ui.analyzePath.text.strip()
        nodes = self.form["analyzeNodes"] if "align" in TAKES[method] else []
        if bool(path) == bool(nodes):
            raise InputError(_("Give the specimens in one way: as a file or folder, or as nodes of the scene."))
        if method in _PACKAGES and not ensure_package(*_PACKAGES[method]):
            return
        options = {}
        for option in set(_OPTIONS) & set(TAKES[method]):
            name = f"analyze{option.capitalize()}"
            value = getattr(self.ui, name).text.strip() if option in _TYPED else self.form[name]
            if value:
                options[option] = [column.strip() for column in value.split(",")] if option == "on" else value
        self.start(scene.analyze.task(slicer.mrmlScene, method, path or nodes, **options), self.done)

    def done(self, result: AnalysisNodes) -> str:
        self.result = result
        self.listed = [{"plot": node} for node in result.plots.values()]
        self.listed += [{"table": node} for node in result.tables.values()]
        self.ui.analyzeViews.clear()
        self.ui.analyzeViews.addItems([_("Plot: {name}").format(name=name) for name in result.plots])
        self.ui.analyzeViews.addItems([_("Table: {name}").format(name=name) for name in result.tables])
        self.ui.analyzeViews.currentRow = 0
        for name, slider in zip(_SLIDERS, self.sliders()):
            widget = getattr(self.ui, name)
            span = slider.high - slider.low
            getattr(self.ui, f"{name}Label").text = f"{slider.name}:"
            with self.form.muted():
                widget.decimals = next((k for k in range(9) if span * 10**k >= 500), 9)
                widget.minimum = min(slider.low, widget.minimum)  # The maximum can never go below it.
                widget.maximum = slider.high
                widget.minimum = slider.low
                widget.singleStep = span / 60
                widget.pageStep = span / 6
                widget.value = slider.centre
            self.form[name] = widget.value
        if result.shape and result.shape.IsA("vtkMRMLVolumeNode"):
            layouts.show_main(slicer.mrmlScene, result.shape)
            self.fit_slices()
        elif result.shape:
            layouts.show_3d(result.shape)
        return " ".join(result.analysis.notes)

    def show(self, row: int) -> None:
        if 0 <= row < len(self.listed):
            layouts.show_figures(slicer.mrmlScene, **self.listed[row])

    def slide(self) -> None:
        if not self.form.is_muted and self.result is not None and self.sliders():
            self.result.show(*(getattr(self.ui, name).value for name in _SLIDERS))

    def save(self) -> None:
        if self.result is None or not (parent := self.ask_for_folder(_("Save the analysis in"))):
            return
        # A new folder, since the dialog has not asked about replacing any file.
        method = self.result.analysis.results["method"]
        candidates = (Path(parent, f"{method} {number}") for number in count(1))
        folder = next(candidate for candidate in candidates if not candidate.exists())

        def done(_nothing: None) -> str:
            qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(folder / "report.html")))
            return _("Saved {path}.").format(path=folder)

        self.start(SceneTask(save_analysis, {"analysis": self.result.analysis, "folder": folder}), done)
