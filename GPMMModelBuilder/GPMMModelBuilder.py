"""The GPMM Model Builder module. Its panel is made of the sections in GPMMModelBuilderLib."""

from __future__ import annotations

import sys
from pathlib import Path

import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

# In a checkout, gpmm lies beside this module's folder. It is imported on first use, to keep Slicer's start quick.
_CHECKOUT = Path(__file__).resolve().parents[1]
if (_CHECKOUT / "gpmm").is_dir() and str(_CHECKOUT) not in sys.path:
    sys.path.append(str(_CHECKOUT))


class GPMMModelBuilder(ScriptedLoadableModule):
    def __init__(self, parent: slicer.qSlicerScriptedLoadableModule) -> None:
        super().__init__(parent)
        parent.title = _("GPMM Model Builder")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Registration")]
        parent.dependencies = ["Markups", "Segmentations"]
        parent.contributors = ["The GPMM for 3D Slicer contributors"]
        parent.helpText = _(
            "Describe how an anatomy may deform: pick a reference and a preset, or edit the kernel's terms, and press "
            "Build. The model is saved with the scene, and appears in GPMM Registration."
            "<p>This is research software, not a medical device."
        )
        parent.acknowledgementText = _("Built on Gaussian Process Morphable Models, 3D Slicer and SimpleITK.")


class GPMMModelBuilderWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from gpmm.scene.gui.panel import Panel

        super().setup()
        self.logic = GPMMModelBuilderLogic()
        tabs = {
            "terms": _("Terms"),
            "see": _("See"),
            "accuracy": _("Accuracy"),
            "learn": _("Learn"),
            "analyze": _("Analyze"),
        }
        self.panel = Panel(self, self.logic, "GPMMModelBuilderLib", tabs)

    def enter(self) -> None:
        self.panel.enter()

    def exit(self) -> None:
        self.panel.exit()

    def cleanup(self) -> None:
        self.panel.cleanup()


class GPMMModelBuilderLogic(ScriptedLoadableModuleLogic):
    """Holds the parameter node. The work is done by the calls of `gpmm.scene`."""


class GPMMModelBuilderTest(ScriptedLoadableModuleTest):
    def setUp(self) -> None:
        slicer.mrmlScene.Clear()

    def runTest(self) -> None:
        self.setUp()
        self.test_demo()

    def test_demo(self) -> None:
        """Build a model of the demo through the panel, and see that its landmarks hold the anatomy in place."""
        from gpmm import scene

        panel = slicer.util.getModuleWidget("GPMMModelBuilder").panel
        arm, _moving = scene.load_demo(slicer.mrmlScene, voxel=3)
        panel.sections[0].ui.reference.setCurrentNode(arm.volume)
        self.delayDisplay(panel.press(panel.sections[0].ui.buildButton))
        self.assertLessEqual(scene.read_node(panel.form["model"]).accuracy.error, 0.01)
        shown = scene.explore(panel.form["model"], arm.volume, arm.landmarks)
        self.assertLess(shown.preview.mean_sd, shown.preview.prior_sd / 2)
        self.delayDisplay("Test passed")
