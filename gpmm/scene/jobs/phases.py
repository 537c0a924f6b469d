"""The phases of one cycle, fitted together."""

import math
from collections.abc import Sequence

import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.segmentation import Segmentation
from gpmm.io.dicom.phases import stated_percentage
from gpmm.progress import Progress, part
from gpmm.scene.jobs.data import Keywords, unpacked
from gpmm.transforms import warp_image
from gpmm.workflows.phases.result import Breathing
from gpmm.workflows.phases.run import register_phases


def warp_phases(
    phases: Sequence[sitk.Image], fixed: int, options: Keywords, progress: Progress
) -> tuple[list[sitk.Transform], list[sitk.Image]]:
    """Each phase's transform, and each phase warped onto the one with the number `fixed`."""
    breathing = _register(phases, fixed, options, part(progress, 0, 0.85))
    warped = []
    for number, (phase, transform) in enumerate(zip(phases, breathing.transforms)):
        progress(0.85 + 0.15 * number / len(phases), "Making the outputs")
        warped.append(phase if number == fixed else warp_image(phase, transform, breathing.grid))
    return list(breathing.transforms), warped


def plan_on_phases(
    phases: Sequence[sitk.Image],
    fixed: int,
    options: Keywords,
    structures: Segmentation | None,
    progress: Progress,
    names: Sequence[str] = (),
) -> tuple[sitk.Image, Segmentation | None]:
    """The mid-position scan, and the envelopes of structures that are drawn on the phase with the number `fixed`.

    The `names` of the phases may state their percentages.
    """
    breathing = _register(phases, fixed, options, part(progress, 0, 0.8), _stated_percentages(names))
    progress(0.8, "Making the outputs")
    return breathing.mid_position(), None if structures is None else breathing.envelope(structures)


def _stated_percentages(names: Sequence[str]) -> list[float] | None:
    percentages = [stated_percentage(name) for name in names]
    silent = [name for name, percentage in zip(names, percentages) if math.isnan(percentage)]
    if len(silent) == len(names):
        return None
    if silent:
        raise InputError(f"{silent[0]} has no percentage in its name, as the other phases have. Leave it out.")
    return percentages


def _register(
    phases: Sequence[sitk.Image],
    fixed: int,
    options: Keywords,
    progress: Progress,
    percentages: list[float] | None = None,
) -> Breathing:
    """Without `percentages`, the phases are even steps."""
    percentages = percentages or [100 * number / len(phases) for number in range(len(phases))]
    options = {**options, "model": unpacked(options.get("model"))}
    return register_phases(phases, percentages[fixed], percentages=percentages, progress=progress, **options)
