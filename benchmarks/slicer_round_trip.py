"""How long each button of the Slicer modules takes, how long it holds the window, and what the same work takes alone.

    python benchmarks/slicer_round_trip.py [--shape 300 512 512] [PART ...]

That drives the panels in the test host, so it needs the environment that `.ci/slicer` makes. For the desktop:

    Slicer --testing --additional-module-paths GPMMRegistration GPMMModelBuilder \\
        --python-script benchmarks/slicer_round_trip.py [--shape 300 512 512] [PART ...]

The window is held for the longest turn of the event loop, drawing included. The next column is the most CPU time that
the main thread spent in a turn, which other programs do not lengthen. The parts `register build` end with a verdict on
three targets. The part `slicerelastix` presses that extension's Apply on the same scans, if it is installed.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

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
from gpmm.scene.views import layouts

IN_DESKTOP = hasattr(slicer, "app")
if IN_DESKTOP:
    from slicer_host.desktop import User, answer_dialogs
else:
    from slicer_host.application import Application
    from slicer_host.user import User

clock = time.perf_counter
paths: list[Path] = []
"""The answers to the next file dialogs."""
MAX_OVERHEAD, MAX_HELD_SECONDS, MAX_CORRECTION_SHARE = 1.3, 0.2, 0.5
CORRECTION = "Correct a place, from the second click"


class Timing(NamedTuple):
    total: float
    alone: float | None
    held: float | None
    held_cpu: float | None


timings: dict[str, Timing] = {}


class Timed(User):
    def __init__(self, module: str, folder: Path) -> None:
        super().__init__(module)
        self.folder = folder
        self.task = None
        start = self.panel.start

        def remember(task, done):
            self.task = task
            start(task, done)

        self.panel.start = remember

    def time(self, title: str, button: str = "", alone: bool = True, **values: object) -> None:
        """Press a button, or only choose some values."""
        if button:
            self.choose(**values)
            self.reach(button)
            self.measure(title, lambda: self.click(button), alone)
        else:
            self.reach(next(iter(values)))
            self.measure(title, lambda: self.set(**values), alone)

    def measure(self, title: str, action: Callable[[], object], alone: bool = True) -> None:
        """Time an action and any job that it starts, until the views have been drawn."""
        turns = []

        def turn(work):
            began, began_cpu = clock(), time.thread_time()
            work()
            turns.append((clock() - began, time.thread_time() - began_cpu))

        def turn_for(seconds):
            end = clock() + seconds
            while clock() < end:
                turn(slicer.app.processEvents)
                time.sleep(0.005)

        turn_for(2)  # As a user does, this lets the next worker load.
        turns.clear()
        self.task = None
        began = clock()
        turn(action)
        turn(slicer.app.processEvents)
        while self.panel.job is not None:
            turn_for(0.005)
        total = clock() - began
        turn_for(0.3)
        assert self.panel.status.message.text or not self.panel.status.warnings.text, self.status()
        work = self.alone(self.task) if self.task and alone else None
        record(title, Timing(total, work, *np.max(turns, axis=0)))

    def alone(self, task) -> float:
        """The worker's function in this process, on data that are already there."""
        arguments = cases.sent(task.arguments)
        began = clock()
        task.function(**arguments, progress=silent)
        return clock() - began


def record(title: str, timing: Timing) -> None:
    timings[title] = timing
    cells = ["" if seconds is None else f"{seconds:.2f}" for seconds in timing]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def print_verdicts() -> None:
    def verdict(target: str, figures: dict[str, float], limit: float) -> None:
        missed = [f"{title} {figure:.2f}" for title, figure in figures.items() if figure > limit]
        if figures:
            outcome = f"MISSED: {'; '.join(missed)}" if missed else f"met, with {max(figures.values()):.2f}"
            print(f"{target} at most {limit}: {outcome}")

    print()
    overheads = {title: timing.total / timing.alone for title, timing in timings.items() if timing.alone}
    long = {title: overhead for title, overhead in overheads.items() if timings[title].alone >= 1}
    short = {title: overhead for title, overhead in overheads.items() if title not in long}
    verdict("A button's time over that of the work alone, for work of a second or more,", long, MAX_OVERHEAD)
    verdict("The same for shorter work,", short, MAX_OVERHEAD)
    held = {title: timing.held for title, timing in timings.items() if timing.held is not None}
    verdict("Seconds that the window is held,", held, MAX_HELD_SECONDS)
    if CORRECTION in timings:
        share = timings[CORRECTION].total / timings["Register"].total
        verdict("A correction's time over that of Register,", {CORRECTION: share}, MAX_CORRECTION_SHARE)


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
    user.measure("Move the blend's slider", lambda: layouts.blend(slicer.mrmlScene, 0.6))
    for style in ("Colour overlay", "Checkerboard", "Blend"):
        user.time(style, style=style)
    user.measure("Correct a place, the button", lambda: user.click("correctButton"))  # The new views settle meanwhile.
    user.click_in("Red", cases.points_of(fixed.landmarks)[7])
    user.measure(CORRECTION, lambda: user.click_in("Red+", cases.points_of(moving.landmarks)[7] + 4))
    clicked = cases.points_of(slicer.util.getNode("Fixed points"))[0]
    assert np.linalg.norm(clicked - cases.points_of(fixed.landmarks)[7]) < 1, "A refit's time grows with its miss."
    user.time("Undo", "undoButton")
    user.click("registerButton")
    user.time("Cancel", "cancelButton")
    user.choose(fixedLandmarks=fixed.landmarks, movingLandmarks=moving.landmarks)
    user.time("Warp live, first time", alone=False, live=True)
    user.time("Warp live, one update", landmarkSd=2)
    user.choose(fixedLandmarks=None, movingLandmarks=None, live=False)
    cases.put_under(cases.bent(slicer.mrmlScene, cases.points_of(moving.landmarks).mean(0)), moving.volume)
    user.time("Register under a deforming parent", "registerButton", alone=False)


def slicerelastix(user: Timed, builder: Timed, shape) -> None:
    if not hasattr(slicer.modules, "elastix"):
        print("SlicerElastix is not installed.")
        return
    fixed, moving = scans(shape)
    user.time("Register", "registerButton", alone=False, fixedVolume=fixed.volume, movingVolume=moving.volume)
    ui = slicer.util.getModuleWidget("Elastix").ui
    slicer.util.selectModule("Elastix")
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTransformNode")
    ui.fixedVolumeSelector.setCurrentNode(fixed.volume)
    ui.movingVolumeSelector.setCurrentNode(moving.volume)
    ui.outputVolumeSelector.setCurrentNode(slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode"))
    ui.outputTransformSelector.setCurrentNode(transform)
    began = clock()
    ui.applyButton.click()  # It returns once the result is there.
    record("SlicerElastix's Apply, with its default preset", Timing(clock() - began, None, None, None))
    for name, node in (("GPMM", slicer.util.getNode("Moving forearm transform")), ("SlicerElastix", transform)):
        error = cases.error_under(node, fixed.landmarks, moving.landmarks)
        print(f"{name} misses the landmarks by a mean {error:.2f} mm.")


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
    parts = {part.__name__: part for part in (register, build, outputs, compare, sequence, surfaces, slicerelastix)}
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
        print(
            "| Button | In all (s) | The work alone (s) | Window held (s) | Its CPU time (s) |\n|---|---|---|---|---|"
        )
        for name in options.parts:
            parts[name](*users, options.shape)
            slicer.mrmlScene.Clear()
        print_verdicts()


if __name__ == "__main__":
    main()
    if IN_DESKTOP:
        slicer.util.exit()
