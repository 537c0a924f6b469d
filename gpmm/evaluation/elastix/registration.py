"""One registration by Elastix, in a private folder that is always removed."""

import re
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import gpmm.evaluation.elastix.presets as presets
from gpmm.errors import InputError
from gpmm.evaluation.elastix.parameters import as_text, parameters
from gpmm.evaluation.elastix.program import ElastixError, find_elastix, run
from gpmm.evaluation.elastix.transforms import affine_parameters
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.io.files.paths import PathLike, cause_of
from gpmm.io.transforms.elastix import Parameters, read_elastix_transform, read_parameters
from gpmm.io.transforms.itk import UnsupportedTransform
from gpmm.mapping.warping import finite
from gpmm.progress import Progress, silent
from gpmm.registration.scan import Scan
from gpmm.transforms import background


@dataclass(frozen=True, eq=False)
class ElastixResult:
    """What one run of Elastix gave."""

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
        self.preset: str | None = None
        self._stages: list[Parameters] = []
        items = list(settings) if isinstance(settings, Sequence) and not isinstance(settings, str) else [settings]
        if len(items) == 1 and items[0] in presets.PRESETS:
            self.preset = str(items[0])
        elif len(items) > 1 or (items and Path(items[0]).expanduser().exists()):
            self._stages = [read_parameters(item) for item in items]
        else:
            name = items[0] if items else "Nothing"
            raise InputError(f"{name} is neither a parameter file nor a preset ({', '.join(presets.PRESETS)}).")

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
        texts = [("-p", f"stage{k}.txt", as_text(stage)) for k, stage in enumerate(stages)]
        if pose is not None:
            texts.append(("-t0", "start.txt", as_text(affine_parameters(pose, Grid.of(fixed)))))
        if landmarks is not None:
            texts.append(("-fp", "fixed.txt", _points_text(landmarks.fixed)))
            texts.append(("-mp", "moving.txt", _points_text(landmarks.moving)))
        images = [("-f", "f.mha", fixed), ("-m", "m.mha", moving)]
        if fixed_mask is not None:
            images.append(("-fMask", "fMask.mha", fixed_mask != 0))
        if moving_mask is not None:
            images.append(("-mMask", "mMask.mha", moving_mask != 0))

        # Elastix sees only these names, relative to its folder, so nothing that a user typed reaches it.
        arguments = ["-out", "."]
        for option, name, _ in (*texts, *images):
            arguments += [option, name]
        with tempfile.TemporaryDirectory(prefix="gpmm-elastix-") as temporary:
            folder = Path(temporary)
            try:
                for _, name, text in texts:
                    (folder / name).write_text(text, "utf-8")
                for _, name, image in images:
                    sitk.WriteImage(_without_tags(image), folder / name)
            except (OSError, RuntimeError) as error:
                raise InputError(
                    f"The scans could not be copied for Elastix ({cause_of(error)}). Free space in {folder.parent}."
                ) from error
            return self._run(arguments, folder, stages, progress)

    def _stages_for(
        self, fixed: sitk.Image, mask: sitk.Image | None, has_landmarks: bool, aligned: bool
    ) -> list[Parameters]:
        spacing = presets.grid_spacing(Scan.of(fixed).grid)
        stages = self._stages
        if self.preset:
            # The plain random sampler gives up on masks that fill less than about a tenth of their box.
            sparse = mask is not None and _filled_share(mask) < 0.25
            stages = presets.preset(self.preset, spacing, aligned, sparse)
        if has_landmarks:
            stages = [presets.with_landmarks(stage, spacing) for stage in stages]
        start = parameters(AutomaticTransformInitialization=False) if aligned else {}
        return [stage | start | presets.REQUIRED for stage in stages]

    def _run(self, arguments: list[str], folder: Path, stages: list[Parameters], progress: Progress) -> ElastixResult:
        levels = sum(map(_level_count, stages))

        def poll() -> None:
            finished = max(len(list(folder.glob("IterationInfo.*"))) - 1, 0)  # Each level starts such a file.
            progress(min(finished / max(levels, 1), 1), "Elastix")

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
        match = re.search(r"\d+(\.\d+)+", run(self.program, ["--version"], folder, poll))
        version = match[0] if match else "unknown"
        return ElastixResult(transform, seconds, count, version, tuple(map(_without_paths, stages)))


def _level_count(stage: Parameters) -> int:
    """How many resolutions a stage has. Elastix's default is 3."""
    stated = "".join(stage.get("NumberOfResolutions", [])[:1])
    return int(stated) if stated.isdecimal() else 3


def _without_paths(stage: Parameters) -> str:
    return as_text({name: values for name, values in stage.items() if not re.search(r"[/\\]", "".join(values))})


def _without_tags(image: sitk.Image) -> sitk.Image:
    """A copy without tags, in which the background stands in for voxels that are not numbers."""
    array = sitk.GetArrayViewFromImage(image)
    return Grid.of(image).image(finite(array, background(array)))


def _filled_share(mask: sitk.Image) -> float:
    return np.count_nonzero(sitk.GetArrayViewFromImage(mask)) / mask.GetNumberOfPixels()


def _points_text(points: np.ndarray) -> str:
    return f"point\n{len(points)}\n" + "".join(" ".join(map(repr, point)) + "\n" for point in points.tolist())
