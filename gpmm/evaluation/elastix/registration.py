"""One registration by Elastix, in a private folder that is always removed."""

import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.evaluation.elastix import presets
from gpmm.evaluation.elastix.parameters import Parameters, as_text, parameters, read_parameters
from gpmm.evaluation.elastix.program import ElastixError, find_elastix, run
from gpmm.evaluation.elastix.transforms import UnsupportedTransform, affine_parameters, read_elastix_transform
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.io.files.paths import PathLike, cause_of
from gpmm.progress import Progress, silent
from gpmm.registration.scan import Scan
from gpmm.transforms import background
from gpmm.transforms.warping import finite


@dataclass(frozen=True, eq=False)
class ElastixResult:
    transform: sitk.Transform
    """From fixed to moving points."""
    seconds: float
    """The time for which the program ran."""
    parameters: int
    version: str
    stages: tuple[str, ...]
    """The parameter files as Elastix got them, without entries that hold a path."""


class Elastix:
    """The program and its settings, which are checked here, before any work.

    `settings` is the name of a preset, or one or more parameter files that run in order.
    """

    def __init__(self, settings: PathLike | Sequence[PathLike] = "default", program: PathLike | None = None) -> None:
        self.program = find_elastix(program)
        items = list(settings) if isinstance(settings, Sequence) and not isinstance(settings, str) else [settings]
        self.preset = str(items[0]) if len(items) == 1 and items[0] in presets.PRESETS else None
        if not items or (not self.preset and len(items) == 1 and not Path(items[0]).expanduser().exists()):
            name = items[0] if items else "Nothing"
            raise InputError(f"{name} is neither a parameter file nor a preset ({', '.join(presets.PRESETS)}).")
        self._stages = [] if self.preset else [read_parameters(item) for item in items]

    @property
    def description(self) -> str:
        return presets.PRESETS[self.preset] if self.preset else "own parameter files"

    def register(
        self,
        fixed: sitk.Image,
        moving: sitk.Image,
        *,
        landmarks: LandmarkPairs | None = None,
        fixed_mask: sitk.Image | None = None,
        moving_mask: sitk.Image | None = None,
        pose: np.ndarray | None = None,
        progress: Progress = silent,
    ) -> ElastixResult:
        """Register two scalar images, from Elastix's own alignment or from a (d + 1, d + 1) `pose`."""
        stages = self._stages_for(fixed, fixed_mask, landmarks is not None, pose is not None)
        files = [("-p", f"stage{k}.txt", as_text(stage)) for k, stage in enumerate(stages)]
        if pose is not None:
            files.append(("-t0", "start.txt", as_text(affine_parameters(pose, Grid.of(fixed)))))
        if landmarks is not None:
            files += [("-fp", "fixed.txt", _points(landmarks.fixed)), ("-mp", "moving.txt", _points(landmarks.moving))]
        images = {"-f": fixed, "-m": moving, "-fMask": fixed_mask, "-mMask": moving_mask}
        # Elastix sees only these names, relative to its folder, so nothing that a user typed reaches it.
        with tempfile.TemporaryDirectory(prefix="gpmm-elastix-") as name:
            folder, arguments = Path(name), ["-out", "."]
            try:
                for option, file, text in files:
                    (folder / file).write_text(text, "utf-8")
                    arguments += [option, file]
                for option, image in images.items():
                    if image is not None:
                        sitk.WriteImage(_bare(image != 0 if "Mask" in option else image), folder / f"{option[1:]}.mha")
                        arguments += [option, f"{option[1:]}.mha"]
            except (OSError, RuntimeError) as error:
                raise InputError(
                    f"The scans could not be copied for Elastix ({cause_of(error)}). Free space in {folder.parent}."
                ) from error
            return self._run(arguments, folder, stages, progress)

    def _stages_for(self, fixed: sitk.Image, mask: sitk.Image | None, points: bool, aligned: bool) -> list[Parameters]:
        spacing, stages = presets.grid_spacing(Scan.of(fixed).grid), self._stages
        if self.preset:
            # The plain random sampler gives up on masks that fill less than about a tenth of their box.
            sparse = mask is not None and _filled(mask) < 0.25
            stages = presets.preset(self.preset, spacing, aligned, sparse)
        if points:
            stages = [presets.with_landmarks(stage, spacing) for stage in stages]
        start = parameters(AutomaticTransformInitialization=False) if aligned else {}
        return [stage | start | presets.REQUIRED for stage in stages]

    def _run(self, arguments: list[str], folder: Path, stages: list[Parameters], progress: Progress) -> ElastixResult:
        levels = sum(int(n) if n.isdecimal() else 3 for s in stages for n in s.get("NumberOfResolutions", ["3"])[:1])

        def poll() -> None:
            begun = len(list(folder.glob("IterationInfo.*")))
            progress(min(max(begun - 1, 0) / max(levels, 1), 1), "Elastix")

        start = time.perf_counter()
        run(self.program, arguments, folder, poll)
        seconds = time.perf_counter() - start
        results = [folder / f"TransformParameters.{k}.txt" for k in range(len(stages))]
        if not results[-1].exists():
            raise ElastixError(f"Elastix failed: it wrote no transform. Check that {self.program} is elastix.")
        try:
            transform = read_elastix_transform(results[-1])
        except UnsupportedTransform:
            transformix = self.program.with_stem("transformix")
            run(transformix, ["-def", "all", "-out", ".", "-tp", results[-1].name], folder, poll)
            field = min(path for path in folder.glob("deformationField.*") if "raw" not in path.suffix)
            transform = sitk.DisplacementFieldTransform(sitk.ReadImage(field, sitk.sitkVectorFloat64))
        count = sum(int(read_parameters(result)["NumberOfParameters"][0]) for result in results)
        version = re.search(r"\d+(\.\d+)+", run(self.program, ["--version"], folder, poll))
        return ElastixResult(
            transform, seconds, count, version[0] if version else "unknown", tuple(map(_shown, stages))
        )


def _shown(stage: Parameters) -> str:
    return as_text({name: values for name, values in stage.items() if not re.search(r"[/\\]", "".join(values))})


def _bare(image: sitk.Image) -> sitk.Image:
    """A copy without tags, in which the background stands in for voxels that are not numbers."""
    array = sitk.GetArrayViewFromImage(image)
    return Grid.of(image).image(finite(array, background(array)))


def _filled(mask: sitk.Image) -> float:
    return np.count_nonzero(sitk.GetArrayViewFromImage(mask)) / mask.GetNumberOfPixels()


def _points(points: np.ndarray) -> str:
    return f"point\n{len(points)}\n" + "".join(" ".join(map(repr, point)) + "\n" for point in points.tolist())
