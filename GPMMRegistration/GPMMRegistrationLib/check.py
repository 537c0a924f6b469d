"""The Check tab: what lies over the fixed volume and how, where the result is least sure, and what scores it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import qt
import slicer
from slicer.i18n import tr as _

from gpmm import scene
from gpmm.scene.calls.pairs import RegistrationNodes, results_of
from gpmm.scene.calls.registration import OUTPUTS, automatic_choices
from gpmm.scene.gui.section import Section
from gpmm.scene.gui.watch import Watch
from gpmm.scene.jobs.data import Keywords
from gpmm.scene.views import layouts
from GPMMRegistrationLib.settings import FitSection

_SCANS = ("warped", "moving", "both")
"""The choices of Show that lay a scan, and not a map, over the fixed one."""
_FLICKER_MS = 500


class ViewSection(Section):
    ui_file, tab, order = "GPMMRegistrationView.ui", "check", 10
    add_outputs: Callable[..., None]
    """The method of `VolumesSection`, which sets it here."""

    def choices(self) -> dict[str, dict[str, str]]:
        return {
            "shown": {
                "warped": _("Registered volume"),
                "moving": _("Moving volume, before registration"),
                "both": _("Both scans, in two rows"),
                "jacobian": _("Jacobian map"),
                "uncertainty": _("Uncertainty map"),
                "quality": _("Quality table"),
                "volumes": _("Volume table"),
            },
            "style": {
                "blend": _("Blend"),
                "colours": _("Colour overlay"),
                "checkerboard": _("Checkerboard"),
                "flicker": _("Flicker"),
            },
        }

    def setup(self) -> None:
        self.flickered = False
        self.shows_other_map = False
        """Whether `show_map` has replaced the choice of Show."""
        self.places_visited = 0
        self.timer = qt.QTimer()
        self.timer.setInterval(_FLICKER_MS)
        self.timer.connect("timeout()", self.flicker)
        self.ui.shown.connect("activated(int)", lambda _index: self.panel.attempt(self.show))
        self.ui.style.connect("activated(int)", lambda _index: self.restyle())
        self.ui.blend.connect("valueChanged(double)", self.blend)
        self.on_click("uncertainButton", self.go_to_uncertain, lambda: self.latest("transform"))
        self.on_click("reportButton", self.save_report, lambda: self.latest("transform"))
        self.opening = Watch(self.leave)  # A scene may have been saved in a checkerboard or in mid-flicker.
        self.opening.follow([slicer.mrmlScene], [slicer.mrmlScene.EndImportEvent])

    def refresh(self) -> None:
        self.ui.blend.enabled = self.form["style"] == "blend" or not self.can_style()
        self.ui.style.enabled = self.can_style()
        transform = self.latest("transform")
        self.note(
            "choicesNote", self.panel.section(FitSection).describe(automatic_choices(transform)) if transform else ""
        )

    def leave(self) -> None:
        self.reset()
        if self.form["style"] != "blend":
            self.form["style"] = "blend"

    def reset(self) -> None:
        scene.overlay(slicer.mrmlScene, "blend")
        self.timer.stop()

    def latest(self, role: str) -> slicer.vtkMRMLNode | None:
        """An output of the chosen pair, if its last run made it."""
        pair = self.form["fixedVolume"], self.form["movingVolume"]
        return results_of(*pair).latest(role) if all(pair) else None

    def with_output(self, role: str, action: Callable[[], str | None]) -> str | None:
        """Act now or, if the last run did not make this output, once a job has made it."""
        if self.latest(role) is not None:
            return action()
        outputs = [name for name in OUTPUTS if name == role or self.latest(name) is not None]
        self.add_outputs(outputs, lambda _result: self.after_layout(lambda: self.panel.attempt(action)))
        return None

    # What is shown

    def present(self, fixed: slicer.vtkMRMLNode, moving: slicer.vtkMRMLNode, result: RegistrationNodes) -> None:
        """Show a new result."""
        self.form["live"] = False
        self.form["shown"] = "warped"
        self.places_visited = 0
        with self.unstyled():
            zoomed = layouts.is_showing(fixed) and result.elastix_warped is None
            if result.elastix_warped is not None:
                volumes = fixed, result.warped, result.elastix_warped
                layouts.show_comparison(*volumes, result.quality, result.plot, self.form["blend"])
            else:
                layouts.show_main(slicer.mrmlScene, fixed, result.warped, self.form["blend"])
                layouts.show_labels(result.carried)
                layouts.show_figures(slicer.mrmlScene, result.quality or result.volumes)
        if not zoomed:
            self.fit_slices()

    def show(self) -> str | None:
        fixed, moving, role = self.form["fixedVolume"], self.form["movingVolume"], self.form["shown"]
        if fixed is None or moving is None:
            return _("Choose both volumes.")
        if role in ("moving", "both"):
            self.show_node(moving)
            return None
        if self.latest("transform") is None:
            return _("There is no result yet. Press Register.")
        if role == "volumes" and self.latest(role) is None:
            return _("There are no volumes yet. Carry a segmentation, or choose segments to score, and press Register.")
        return self.with_output(role, lambda: self.show_node(self.latest(role)))

    def show_node(self, node: slicer.vtkMRMLNode) -> None:
        fixed = self.form["fixedVolume"]
        if node is None or fixed is None:  # The user has chosen other volumes while the job ran.
            return
        with self.unstyled():
            if self.form["shown"] == "both":
                self.fit_slices(layouts.show_pair(fixed, None, node, self.form["blend"]))
            elif node.IsA("vtkMRMLTableNode"):
                layouts.show_figures(slicer.mrmlScene, node)
            else:
                if not layouts.is_showing(fixed):
                    self.fit_slices(layouts.MAIN)
                layouts.show_main(slicer.mrmlScene, fixed, node, self.form["blend"])
                layouts.show_figures(slicer.mrmlScene)

    def show_map(
        self,
        scan: slicer.vtkMRMLScalarVolumeNode,
        values: slicer.vtkMRMLScalarVolumeNode | None = None,
        table: slicer.vtkMRMLTableNode | None = None,
        plot: slicer.vtkMRMLPlotChartNode | None = None,
    ) -> None:
        """Blend a volume that is none of the choices of Show, such as a dose, over a scan, beside its figures."""
        self.leave()
        self.shows_other_map = True
        if not layouts.is_showing(scan):
            self.fit_slices(layouts.MAIN)
        layouts.show_main(slicer.mrmlScene, scan, values, self.form["blend"])
        layouts.show_figures(slicer.mrmlScene, table, plot)

    # How it is shown

    def can_style(self) -> bool:
        return self.form["shown"] in _SCANS

    @contextmanager
    def unstyled(self) -> Iterator[None]:
        """The views hold their own volumes while the block changes them, and then get the chosen style."""
        self.reset()
        self.shows_other_map = False
        yield
        style = self.form["style"] if self.can_style() else "blend"
        scene.overlay(slicer.mrmlScene, style)
        if style == "flicker":
            self.timer.start()

    def restyle(self) -> None:
        with self.unstyled():
            pass

    def flicker(self) -> None:
        self.flickered = not self.flickered
        layouts.blend(slicer.mrmlScene, float(self.flickered))

    def blend(self, opacity: float) -> None:
        if not self.form.is_muted:
            layouts.blend(slicer.mrmlScene, opacity)

    # The buttons

    def go_to_uncertain(self) -> str | None:
        return self.with_output("suggested", self.next_place)

    def next_place(self) -> str | None:
        if (places := self.latest("suggested")) is None or not (count := places.GetNumberOfControlPoints()):
            return None
        row = self.places_visited % count
        self.places_visited += 1
        if self.shows_other_map:
            self.form["shown"] = "warped"
            self.show_node(self.latest("warped"))
        point = places.GetNthControlPointPositionWorld(row)
        self.after_layout(lambda: layouts.jump(slicer.mrmlScene, point, layouts.fixed_views(slicer.mrmlScene)))
        text = _("This is {label}, place {number} of {count}. If the scans disagree here, use Correct.")
        return text.format(label=places.GetNthControlPointLabel(row), number=row + 1, count=count)

    def save_report(self) -> str | None:
        if not (path := self.ask_to_save(_("Save the report"), "report.html", _("Web page (*.html)"))):
            return None

        def save() -> str:
            scene.save_report(self.latest("report"), path)
            qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(path))
            return _("Saved {path}.").format(path=path)

        return self.with_output("report", save)


class ScoringSection(Section):
    """Landmarks and segments that only score the result."""

    ui_file, tab, order = "GPMMRegistrationChecks.ui", "check", 50

    def options(self) -> Keywords:
        pairs = {
            "check_landmarks": [self.form[f"{side}CheckLandmarks"] for side in ("fixed", "moving")],
            "check_segments": [self.form.segments(f"{side}CheckSegments") for side in ("fixed", "moving")],
        }
        return {name: pair for name, pair in pairs.items() if any(pair)}
