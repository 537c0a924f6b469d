"""The GPMM Registration module. Its panel is made of the sections in GPMMRegistrationLib."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

if TYPE_CHECKING:
    from gpmm.scene.calls.demo import DemoNodes

# In a checkout, gpmm lies beside this module's folder. It is imported on first use, to keep Slicer's start quick.
_CHECKOUT = Path(__file__).resolve().parents[1]
if (_CHECKOUT / "gpmm").is_dir() and str(_CHECKOUT) not in sys.path:
    sys.path.append(str(_CHECKOUT))


class GPMMRegistration(ScriptedLoadableModule):
    def __init__(self, parent: slicer.qSlicerScriptedLoadableModule) -> None:
        super().__init__(parent)
        parent.title = _("GPMM Registration")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Registration")]
        parent.dependencies = ["Markups", "Segmentations", "Sequences"]
        parent.contributors = ["The GPMM for 3D Slicer contributors"]
        parent.helpText = _(
            "Pick a fixed and a moving volume and press Register. Everything else is optional. The inputs are not "
            "changed, and running again reuses the outputs. To try it, load GPMM Forearms from Sample Data."
            "<p>This is research software, not a medical device. Check every result."
        )
        parent.acknowledgementText = _("Built on Gaussian Process Morphable Models, 3D Slicer and SimpleITK.")
        if slicer.util.mainWindow() is None:
            slicer.app.connect("startupCompleted()", self.onStartupCompleted)
        else:  # The module was dragged onto a running Slicer.
            self.onStartupCompleted()

    def onStartupCompleted(self) -> None:
        from gpmm.scene.views.layouts import add_comparison_layout

        add_comparison_layout(slicer.mrmlScene)
        if hasattr(slicer.modules, "sampledata"):
            import SampleData

            SampleData.SampleDataLogic.registerCustomSampleDataSource(
                category="GPMM",
                sampleName="GPMM Forearms",
                uris="generated",
                fileNames="GPMMForearms",
                thumbnailFileName=self.resourcePath("Icons/GPMMForearms.png"),
                customDownloader=lambda source: GPMMRegistrationLogic().loadDemo(),
            )


class GPMMRegistrationWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from gpmm.scene.gui.panel import Panel

        super().setup()
        self.logic = GPMMRegistrationLogic()
        tabs = {
            "check": _("Check"),
            "correct": _("Correct"),
            "carry": _("Carry"),
            "compare": _("Compare"),
            "settings": _("Settings"),
            "more": _("More"),
        }
        self.panel = Panel(self, self.logic, "GPMMRegistrationLib", tabs)

    def enter(self) -> None:
        self.panel.enter()

    def exit(self) -> None:
        self.panel.exit()

    def cleanup(self) -> None:
        self.panel.cleanup()


class GPMMRegistrationLogic(ScriptedLoadableModuleLogic):
    """Holds the parameter node. The work is done by the calls of `gpmm.scene`."""

    def loadDemo(self, voxel: float = 1.0) -> tuple[DemoNodes, DemoNodes]:
        """Generate the two forearms, show them, and choose them as the inputs."""
        from gpmm.scene import load_demo
        from gpmm.scene.views import layouts

        fixed, moving = load_demo(slicer.mrmlScene, voxel)
        self.getParameterNode().SetNodeReferenceID("fixedVolume", fixed.volume.GetID())
        self.getParameterNode().SetNodeReferenceID("movingVolume", moving.volume.GetID())
        layouts.show_main(slicer.mrmlScene, fixed.volume, moving.volume)
        slicer.app.applicationLogic().FitSliceToBackground()
        return fixed, moving


class GPMMRegistrationTest(ScriptedLoadableModuleTest):
    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def runTest(self) -> None:
        self.setUp()
        self.test_demo()

    def test_demo(self) -> None:
        """Register the demo through the panel, and measure the transform node at the demo's landmarks."""
        import numpy as np

        from gpmm.scene.calls.pairs import results_of

        widget = slicer.util.getModuleWidget("GPMMRegistration")
        fixed, moving = widget.logic.loadDemo(voxel=3)
        self.delayDisplay(widget.panel.press(widget.panel.sections[0].ui.registerButton))
        transform = results_of(fixed.volume, moving.volume).find("transform")
        moving.landmarks.SetAndObserveTransformNodeID(transform.GetID())
        truth = slicer.util.arrayFromMarkupsControlPoints(fixed.landmarks, world=True)
        landed = slicer.util.arrayFromMarkupsControlPoints(moving.landmarks, world=True)
        self.assertLess(np.linalg.norm(landed - truth, axis=1).mean(), 3)
        self.delayDisplay("Test passed")
