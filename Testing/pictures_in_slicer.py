"""Take the pictures of docs/slicer.md in the desktop application, from the root of a checkout. Needs Elastix.

Slicer --testing --python-script Testing/pictures_in_slicer.py --additional-module-paths GPMM*/
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import slicer
from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parent))

from slicer_host import cases
from slicer_host.desktop import User, settle

from gpmm.scene.views import layouts

FOLDER = Path(__file__).resolve().parents[1] / "Resources" / "Screenshots"


def save(name):
    settle(1)
    with tempfile.TemporaryDirectory() as folder:
        slicer.util.mainWindow().grab().save(f"{folder}/window.png")
        picture = Image.open(f"{folder}/window.png").convert("RGB")
    picture.save(FOLDER / f"{name}.png", optimize=True)


def main():
    slicer.util.mainWindow().resize(1600, 860)
    slicer.util.setDataProbeVisible(False)
    slicer.util.setStatusBarVisible(False)
    user, builder, scene = User("GPMMRegistration"), User("GPMMModelBuilder"), slicer.mrmlScene
    fixed, moving = user.widget.logic.loadDemo()
    points = cases.points_of(fixed.landmarks)
    in_bones = np.array([points[2, 0] + 4, points[[0, 3, 5, 9], 1].mean(), points[:, 2].mean()])

    def show_bones(names=layouts.MAIN):
        user.panel.sections[0].fit_slices()
        settle()
        layouts.jump(scene, in_bones, names)

    user.press("registerButton")
    user.choose(style="Colour overlay")
    layouts.arrange(scene, slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
    show_bones()
    save("registration")

    user.press("correctButton")
    user.click_in("Red", points[7])
    user.click_in("Red+", cases.points_of(moving.landmarks)[7])
    user.wait()
    save("correct")
    user.press("undoButton")

    user.choose(style="Blend", fixedCheckLandmarks=fixed.landmarks, movingCheckLandmarks=moving.landmarks)
    user.choose(carry=[moving.segmentation])
    user.press("compareButton")
    show_bones(layouts.fixed_views(scene))
    save("comparison")

    layouts.hide(slicer.util.getNodesByClass("vtkMRMLSegmentationNode"))
    builder.choose(reference=fixed.volume, preset="Long bone")
    builder.press("fromPresetButton")
    builder.choose(landmarks=fixed.landmarks)
    builder.press("previewButton")
    builder.reach("termList")
    show_bones()
    save("prior")


main()
slicer.util.exit()
