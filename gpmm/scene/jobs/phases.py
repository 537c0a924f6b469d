"""The phases of a sequence, which are taken for even steps through one cycle."""

from collections.abc import Sequence

import SimpleITK as sitk

from gpmm.geometry.segmentation import Segmentation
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
) -> tuple[sitk.Image, Segmentation | None]:
    """The mid-position scan, and the envelopes of structures that are drawn on the phase with the number `fixed`."""
    breathing = _register(phases, fixed, options, part(progress, 0, 0.8))
    progress(0.8, "Making the outputs")
    return breathing.mid_position(), None if structures is None else breathing.envelope(structures)


def _register(phases: Sequence[sitk.Image], fixed: int, options: Keywords, progress: Progress) -> Breathing:
    options = {**options, "model": unpacked(options.get("model"))}
    return register_phases(phases, 100 * fixed / len(phases), progress=progress, **options)
