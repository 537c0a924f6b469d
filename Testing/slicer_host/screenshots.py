"""Make the tutorial's pictures by following it: `cd Testing && python -m slicer_host.screenshots`. Needs Elastix."""

import tempfile
from pathlib import Path

import pytest
import slicer

from slicer_host import cases, tutorial
from slicer_host.application import CHECKOUT, Application
from slicer_host.rendering import View, panel_picture, side_by_side
from slicer_host.user import User

HEIGHT = 680


def main(folder):
    app = Application(folder)
    app.load()
    registration, builder = User("GPMMRegistration"), User("GPMMModelBuilder")
    front, space = View(app.logics, "Green", (400, HEIGHT)), View(app.logics, "1", (400, HEIGHT))
    app.paths.append(folder / "report.html")
    cases.hurry_elastix(pytest.MonkeyPatch(), folder, 5)  # No picture shows its result.

    def through_bones(shown=None):
        if shown:
            registration.choose(shown=shown)
        front.logic.SetSliceOffset(cases.points_of(slicer.util.getNode("Fixed landmarks"))[[0, 3, 5, 9], 1].mean())
        return front.picture()

    def save(name, user, opened, *pictures):
        sheet = side_by_side([panel_picture(user, [opened], (470, HEIGHT)), *pictures])
        sheet.save(CHECKOUT / "Resources" / "Screenshots" / f"{name}.png", optimize=True)

    for place in tutorial.follow(app):
        match place:
            case "registration":
                overlays = map(through_bones, ("Moving volume, before registration", "Registered volume"))
                save(place, registration, "View", *overlays)
            case "maps":
                slicer.util.getNode("Moving bones on Fixed forearm").GetDisplayNode().SetVisibility2DFill(False)
                save(place, registration, "Outputs", *map(through_bones, ("Jacobian map", "Uncertainty map")))
            case "Compare with Elastix, and export":
                for copy in slicer.util.getNodes("* on *").values():
                    copy.SetDisplayVisibility(False)
            case "terms" | "prior":
                save(place, builder, "Terms" if place == "terms" else "Explore", through_bones(), space.picture())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
