"""The demo: two generated forearms, registered from their intensities alone, and scored on their landmarks."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont

from gpmm import io
from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.io.files.paths import PathLike, cause_of
from gpmm.pictures import slices
from gpmm.pictures.colours import NO_DATA, grey, paint
from gpmm.progress import Progress, part, silent
from gpmm.registration.register import register
from gpmm.transforms import map_points, warp_image, warp_labels
from gpmm.workflows.forearms import Forearm, forearms

PICTURE = "before_after.png"
_WINDOW_HU = (-500, 1100)
_GAP = 28


def run_demo(folder: PathLike, progress: Progress = silent) -> dict[str, Any]:
    """Write the forearms, the result, a picture and report.json into a folder, and return the report."""
    folder = Path(folder).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The folder {folder} cannot be made: {cause_of(error)}. Choose another.") from error
    arms = [f"forearm_{side}{end}" for side in ("fixed", "moving") for end in (".nrrd", ".seg.nrrd", ".mrk.json")]
    names = [*arms, "forearm_warped.nrrd", "forearm_transform.h5", PICTURE, "report.json"]
    outputs = io.Outputs(*[(folder / name, ()) for name in names])
    progress(0, "Generating two forearms")
    fixed, moving = forearms()
    start = time.perf_counter()
    result = register(fixed.image, moving.image, progress=part(progress, 0.2, 0.85))
    seconds = time.perf_counter() - start
    progress(0.85, "Scoring and writing")
    stages = {"before": sitk.Transform(3, sitk.sitkIdentity), "after": result.transform}
    errors = {stage: _landmark_error(fixed, moving, transform) for stage, transform in stages.items()}
    report = {
        **{f"landmark_error_{stage}": error for stage, error in errors.items()},
        **{f"dice_{stage}": _dice(fixed, moving, transform) for stage, transform in stages.items()},
        "seconds": seconds,
        "registration": result.summary(),
    }
    captioned = {f"{stage.title()}: {errors[stage]:.1f} mm landmark error": stages[stage] for stage in stages}
    picture = _picture(fixed, moving, captioned)
    with outputs:
        for side, arm in (("fixed", fixed), ("moving", moving)):
            io.write_image(arm.image, outputs[folder / f"forearm_{side}.nrrd"])
            io.write_segmentation(arm.segmentation, outputs[folder / f"forearm_{side}.seg.nrrd"])
            io.write_landmarks(arm.landmarks, outputs[folder / f"forearm_{side}.mrk.json"])
        warped = warp_image(moving.image, result.transform, Grid.of(fixed.image))
        io.write_image(warped, outputs[folder / "forearm_warped.nrrd"])
        io.write_transform(result.transform, outputs[folder / "forearm_transform.h5"])
        picture.save(outputs[folder / PICTURE])
        io.write_json(report, outputs[folder / "report.json"])
    return report


def _landmark_error(fixed: Forearm, moving: Forearm, transform: sitk.Transform) -> float:
    return float(np.linalg.norm(map_points(transform, fixed.landmarks.points) - moving.landmarks.points, axis=1).mean())


def _dice(fixed: Forearm, moving: Forearm, transform: sitk.Transform) -> dict[str, float]:
    overlap = sitk.LabelOverlapMeasuresImageFilter()
    warped = warp_labels(moving.segmentation.labels(), transform, fixed.segmentation.grid)
    overlap.Execute(fixed.segmentation.labels(), warped)
    return {segment.name: overlap.GetDiceCoefficient(segment.value) for segment in fixed.segmentation.segments}


def _picture(fixed: Forearm, moving: Forearm, stages: dict[str, sitk.Transform]) -> Image.Image:
    """Each forearm alone, then both overlaid at each stage, along the arm and through the middle of the bones."""
    coronal, sagittal = _views(fixed)
    groups = {}
    for title, arm, view in (("Fixed", fixed, coronal), ("Moving", moving, _views(moving)[0])):
        groups[title] = [view.framed(grey(_windowed_slice(view, arm)))]
    for title, transform in stages.items():
        groups[title] = []
        for view in (coronal, sagittal):
            warped = _windowed_slice(view, moving, transform)
            overlay = paint(slices.overlay(_windowed_slice(view, fixed), warped), np.isnan(warped), NO_DATA)
            groups[title].append(view.framed(overlay))
    panels = [panel for group in groups.values() for panel in group]
    width = sum(panel.width for panel in panels) + _GAP * (len(groups) + 1)
    sheet = Image.new("RGB", (width, panels[0].height + 4 * _GAP))
    draw = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(20)
    left = _GAP
    for title, group in groups.items():
        draw.text((left + sum(panel.width for panel in group) / 2, _GAP), title, "white", font, anchor="mm")
        for panel in group:
            sheet.paste(panel, (left, 2 * _GAP))
            left += panel.width
        left += _GAP
    legend = "Magenta: fixed. Green: moving. Grey: they agree. Blue: outside the moving scan. No landmark was fitted."
    draw.text((sheet.width / 2, sheet.height - _GAP), legend, "silver", ImageFont.load_default(16), anchor="mm")
    return sheet


def _views(arm: Forearm) -> list[slices.SliceView]:
    """A coronal plane through the middle of both bones, and a sagittal one through the ulna."""
    grid = arm.segmentation.grid
    labels = sitk.GetArrayViewFromImage(arm.segmentation.labels())
    ulna, radius = (grid.to_world(np.argwhere(labels == bone.value).mean(0)) for bone in arm.segmentation.segments)
    return slices.views(grid.corners(), np.array([ulna[0], (ulna[1] + radius[1]) / 2, ulna[2]]))[1:]


def _windowed_slice(view: slices.SliceView, arm: Forearm, transform: sitk.Transform | None = None) -> np.ndarray:
    return np.interp(view.intensities(arm.image, transform), _WINDOW_HU, (0, 1))
