"""GPMM beside Elastix."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import qt
import slicer
from slicer.i18n import tr as _

from gpmm import InputError, scene
from gpmm.evaluation.elastix.program import find_elastix
from gpmm.scene.calls.pairs import RegistrationNodes
from gpmm.scene.gui.section import Section
from gpmm.scene.views import layouts
from GPMMRegistrationLib.check import ViewSection
from GPMMRegistrationLib.volumes import VolumesSection

_SETTING = "GPMM/ElastixExecutable"


class ComparisonSection(Section):
    ui_file, tab, order = "GPMMRegistrationElastix.ui", "compare", 80

    def choices(self) -> dict[str, dict[str, str]]:
        return {
            "elastixSettings": {
                "default": _("SlicerElastix's default"),
                "ct": _("CT, with bending energy"),
                "single-resolution": _("Single-resolution B-spline"),
            },
            "elastixStart": {"own": _("Its own alignment"), "gpmm": _("GPMM's alignment")},
        }

    def setup(self) -> None:
        self.on_click("compareButton", self.compare, "fixedVolume", "movingVolume")
        self.on_click("installButton", self.install)
        self.on_click("browseButton", self.browse)
        view = self.panel.section(ViewSection)
        self.on_click("comparisonReportButton", view.save_report, lambda: view.latest("elastix_transform"))
        self.offer(False)

    def offer(self, missing: bool) -> None:
        for name in ("elastixNote", "installButton", "browseButton"):
            self.set_visible(name, missing)

    def compare(self) -> None:
        program = _program()
        self.offer(program is None)
        if program is None:
            return
        elastix = {"elastix_settings": self.form["elastixSettings"], "elastix_start": self.form["elastixStart"]}
        options = {**self.panel.options(), **elastix}

        def done(result: RegistrationNodes) -> str:
            self.panel.section(VolumesSection).last_result = result
            layouts.put_originals_aside(options["carry"], options["carry_back"])
            self.panel.section(ViewSection).present(options["fixed"], options["moving"], result)
            return " ".join(result.conclusions)

        self.start(scene.compare.task(elastix=program, **options), done)

    def install(self) -> str | None:
        # Slicer asks before it downloads, and again before it restarts.
        if slicer.app.extensionsManagerModel().installExtensionFromServer("SlicerElastix"):
            return _("SlicerElastix is installed. It can be used after Slicer restarts.")
        return _("SlicerElastix was not installed.")

    def browse(self) -> str | None:
        path = qt.QFileDialog.getOpenFileName(slicer.util.mainWindow(), _("Choose the elastix executable"))
        if not path:
            return None
        qt.QSettings().setValue(_SETTING, str(find_elastix(path)))
        self.offer(False)
        return _("Elastix is ready. Press Compare.")


def _program() -> Path | None:
    """The executable that the user chose, else SlicerElastix's, else one on the PATH."""
    places = [slicer.util.settingsValue(_SETTING, "")]
    if hasattr(slicer.modules, "elastix"):
        import Elastix

        with suppress(ValueError):
            places.append(Elastix.ElastixLogic().getElastixBinDir())
    for place in [*filter(None, places), None]:
        with suppress(InputError):
            return find_elastix(place)
    return None
