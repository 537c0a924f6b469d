"""Make the tutorial's pictures by following it: `cd Testing && python -m slicer_host.screenshots`."""

import tempfile

import slicer

from slicer_host import cases
from slicer_host.application import CHECKOUT, Application
from slicer_host.rendering import View, panel_picture, side_by_side
from slicer_host.user import User

HEIGHT = 680


def main(app):
    app.load()
    registration, builder = User("GPMMRegistration"), User("GPMMModelBuilder")
    front, space = View(app.logics, "Green", (400, HEIGHT)), View(app.logics, "1", (400, HEIGHT))
    fixed, moving = app.samples["GPMM Forearms"]()

    def through_bones(view=front):
        view.logic.SetSliceOffset(cases.points_of(fixed.landmarks)[[0, 3, 5, 9], 1].mean())
        return view.picture()

    def save(name, user, opened, *pictures):
        sheet = side_by_side([panel_picture(user, opened, (470, HEIGHT)), *pictures])
        sheet.save(CHECKOUT / "Resources" / "Screenshots" / f"{name}.png", optimize=True)

    before = through_bones()
    registration.press("registerButton")
    save("registration", registration, ["View"], before, through_bones())

    registration.choose(fixedCheckLandmarks=fixed.landmarks, movingCheckLandmarks=moving.landmarks)
    registration.choose(jacobian=True, uncertainty=True, carry=[moving.segmentation])
    registration.press("registerButton")
    maps, bones = [], slicer.mrmlScene.GetFirstNodeByName("Moving bones on Fixed forearm")
    bones.GetDisplayNode().SetVisibility2DFill(False)
    for name in ("Jacobian map", "Uncertainty map"):
        registration.choose(shown=name)
        maps.append(through_bones())
    save("maps", registration, ["Outputs"], *maps)
    bones.SetDisplayVisibility(False)

    builder.choose(reference=fixed.volume, preset="Long bone")
    builder.press("fromPresetButton")
    builder.press("buildButton")
    builder.press("exploreButton")
    save("terms", builder, ["Terms"], through_bones(), space.picture())
    builder.choose(landmarks=fixed.landmarks)
    builder.press("exploreButton")
    builder.choose(mode1=2)
    save("prior", builder, ["Explore"], through_bones(), space.picture())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Application(folder))
