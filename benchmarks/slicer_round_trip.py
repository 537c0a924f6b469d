"""How long each button of the Slicer modules takes, how long it holds the window, and what the same work takes alone.

    python benchmarks/slicer_round_trip.py [--shape 300 512 512] [PART ...]

That drives the panels in the test host, so it needs the environment that `.ci/slicer` makes. For the desktop:

    Slicer --testing --additional-module-paths GPMMRegistration GPMMModelBuilder \\
        --python-script benchmarks/slicer_round_trip.py [--shape 300 512 512] [PART ...]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import slicer

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "Testing"))

from bones import bone, posed
from slicer_host import cases

from gpmm import io, transforms
from gpmm.geometry.grid import Grid
from gpmm.progress import silent
from gpmm.scene import load_demo, read_node
from gpmm.scene.nodes.convert import write_node

IN_DESKTOP = hasattr(slicer, "app")
if IN_DESKTOP:
    from slicer_host.desktop import User, answer_dialogs
else:
    from slicer_host.application import Application
    from slicer_host.user import User

clock = time.perf_counter
paths: list[Path] = []
"""The answers to the next file dialogs."""


class Timed(User):
    def __init__(self, module: str, folder: Path) -> None:
        super().__init__(module)
        self.folder, self.task, start = folder, None, self.panel.start
        self.panel.start = lambda task, done: (setattr(self, "task", task), start(task, done))

    def time(self, title: str, button: str = "", alone: bool = True, **values: object) -> None:
        """Press a button, or only choose some values."""
        time.sleep(1 if button else 0)  # As a user does, this lets the next worker load.
        self.reach(button or next(iter(values)))
        self.task, began = None, clock()
        self.choose(**values)
        if button:
            self.click(button)
        self.report(title, began, alone)

    def report(self, title: str, began: float, alone: bool = True) -> None:
        """Wait for what was started then."""
        held = clock() - began
        while self.panel.job is not None:
            time.sleep(0.005)
            turn = clock()
            slicer.app.processEvents()
            held = max(held, clock() - turn)
        total, task, self.task = clock() - began, self.task, None
        assert self.panel.status.message.text or not self.panel.status.warnings.text, self.panel.status.warnings.text
        work = f"{self.alone(task):.2f}" if task and alone else ""
        print(f"| {title} | {total:.2f} | {work} | {held:.2f} |", flush=True)

    def alone(self, task) -> float:
        """The worker's function in this process, on data that are already there."""
        arguments, began = cases.sent(task.arguments), clock()
        task.function(**arguments, progress=silent)
        return clock() - began


def scans(shape):
    arms = load_demo(slicer.mrmlScene, 2)
    for arm in arms:
        grid = Grid.of(read_node(arm.volume))
        fine = Grid(tuple(shape), grid.origin, grid.steps * grid.shape / shape)
        for node in (arm.volume, arm.segmentation):
            write_node(node, transforms.warp(read_node(node), transforms.to_itk(np.eye(4)), fine))
    return arms


def register(user: Timed, builder: Timed, shape) -> None:
    fixed, moving = scans(shape)
    user.choose(fixedVolume=fixed.volume, movingVolume=moving.volume)
    user.time("Register", "registerButton")
    for style in ("Colour overlay", "Checkerboard", "Blend"):
        user.time(style, style=style)
    user.press("correctButton")
    user.click_in("Red", cases.points_of(fixed.landmarks)[7])
    began = clock()
    user.click_in("Red+", cases.points_of(moving.landmarks)[7])
    user.report("Correct a place, from the second click", began)
    user.press("undoButton")
    user.click("registerButton")
    user.time("Cancel", "cancelButton")
    user.time("Warp live, first time", fixedLandmarks=fixed.landmarks, movingLandmarks=moving.landmarks, live=True)
    user.time("Warp live, one update", landmarkSd=2)
    user.choose(fixedLandmarks=None, movingLandmarks=None, live=False)
    cases.put_under(cases.bent(slicer.mrmlScene, cases.points_of(moving.landmarks).mean(0)), moving.volume)
    user.time("Register under a deforming parent", "registerButton", alone=False)


def outputs(user: Timed, builder: Timed, shape) -> None:
    fixed, moving = scans(shape)
    user.choose(fixedVolume=fixed.volume, movingVolume=moving.volume, jacobian=True, uncertainty=True, report=True)
    user.choose(fixedCheckSegments=fixed.segmentation, movingCheckSegments=moving.segmentation)
    user.choose(carry=[moving.segmentation], carryBack=[fixed.segmentation])
    user.time("Register with both maps, check segments, report, and bones carried both ways", "registerButton")
    user.time("Show a map", shown="Uncertainty map")
    paths.append(user.folder / "report.html")
    user.time("Save the report", "reportButton")


def compare(user: Timed, builder: Timed, shape) -> None:
    fixed, moving = scans(shape)
    user.choose(fixedVolume=fixed.volume, movingVolume=moving.volume)
    user.time("Compare", "compareButton")


def sequence(user: Timed, builder: Timed, shape) -> None:
    volume, phases = scans(shape)[0].volume, slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode")
    for phase in range(3):
        volume.SetOrigin(np.add(volume.GetOrigin(), 1))
        phases.SetDataNodeAtValue(volume, str(phase))
    user.time("Register three phases", "sequenceButton", sequence=phases)


def build(user: Timed, builder: Timed, shape) -> None:
    builder.choose(reference=scans(shape)[0].volume, preset="Long bone")
    builder.time("Start from the preset", "fromPresetButton")
    builder.time("Edit a term", termSd=2)
    builder.time("Build", "buildButton")
    builder.time("Refine", "refineButton", tolerance=0.5)
    builder.time("Show on the reference", "exploreButton")
    builder.time("Move a mode", mode1=1)
    builder.time("Random sample", "sampleButton")
    paths.extend([builder.folder / "model.gpmm"] * 2)
    builder.time("Save a model", "saveButton")
    builder.time("Load a model", "loadButton")


def surfaces(user: Timed, builder: Timed, shape) -> None:
    count, folder = int(np.prod(shape) ** (2 / 3) / 8), user.folder
    nodes = [write_node(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLModelNode"), bone(k, count)) for k in range(20)]
    user.time(f"Fit surface, {count:,} vertices", "fitSurfaceButton", referenceSurface=nodes[0], targetSurface=nodes[1])
    (folder / "cases").mkdir()
    for k in (1, 2):
        io.write_surface(posed(bone(k, count), k), folder / "cases" / f"{k}.ply")
    paths.extend([folder / "cases", folder / "cohort"])
    user.time("Register a folder of two", "cohortFolderButton", alone=False, cohortReference=nodes[0])
    builder.choose(learnExamples=nodes, analyzeNodes=nodes)
    builder.time("Learn from 20", "learnButton")
    paths.extend([folder / "model.h5.json"] * 2)
    builder.time("Export for Statismo", "exportStatismoButton")
    builder.time("Import from Statismo", "importStatismoButton")
    builder.time("Analyze 20", "analyzeButton")
    builder.time("Move an analysis slider", analyzeSlider1=1)
    paths.append(folder)
    builder.time("Save the analysis", "analyzeSaveButton")


def main() -> None:
    parts = {part.__name__: part for part in (register, outputs, compare, sequence, build, surfaces)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", nargs=3, type=int, default=[300, 512, 512])
    parser.add_argument("parts", nargs="*", default=parts, help=f"any of {', '.join(parts)}")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if IN_DESKTOP:
            answer_dialogs(paths)
        else:
            Application(folder).load()
            slicer.app.paths = paths
        users = [Timed(module, Path(folder)) for module in ("GPMMRegistration", "GPMMModelBuilder")]
        print("| Button | In all (s) | The work alone (s) | Window held (s) |\n|---|---|---|---|")
        for name in options.parts:
            parts[name](*users, options.shape)
            slicer.mrmlScene.Clear()


if __name__ == "__main__":
    main()
    if IN_DESKTOP:
        slicer.util.exit()
