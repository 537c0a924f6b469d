"""Finding the phases of a 4D scan among the series of a DICOM folder."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from gpmm.errors import InputError
from gpmm.io.dicom.frames import files_in, frames_in
from gpmm.io.dicom.stacks import Stack, by_name, choose, description, is_scan, stacks_of

_SUMMARY = re.compile(r"(?i)(?<![a-z])(t?-?mip|min-?ip|aip|ave|avg|average|mean)(?![a-z])|\d\s*%?-\d+\s*%")
"""Scanners store projections and averages over the cycle beside its phases."""
_BY_AMPLITUDE = re.compile(r"(?i)%\s*(in|ex)")
"""A percentage such as "25% In" is a share of the depth of breathing, and not of the time."""


def phase_series(folder: Path, series: Sequence[str | int] = ()) -> list[tuple[Path, str, float]]:
    """For each phase, the path and the series that `read_image` takes, and its percentage, or NaN.

    `series` chooses the phases, in their order. By default they are the scans that state a percentage or, if none
    does, all scans, by their series numbers.
    """
    named = by_name(stacks_of(frames_in(files_in(folder, below=True) if folder.is_dir() else [folder])))
    stacks = list(named.values())
    names = {stack[0]: name for name, stack in named.items()}
    if series:
        phases = [choose(stacks, key, folder) for key in series]
    else:
        scans = [stack for stack in stacks if is_scan(stack) and not _SUMMARY.search(description(stack))]
        phases = [stack for stack in scans if not math.isnan(_percentage(stack))] or scans
        if not _is_one_cycle(phases):
            listing = "".join(f"\n  {names[stack[0]]}: {description(stack)}" for stack in phases)
            raise InputError(
                f"{folder} does not tell which of its series make one cycle, or in what order. "
                f"List them in the order of time, with the series option:{listing}"
            )
    return [(_path(stack, folder), names[stack[0]], _percentage(stack)) for stack in phases]


def _is_one_cycle(phases: list[Stack]) -> bool:
    """Whether the scans are of one session and modality, and no two state the same share of the time."""
    percentages = [percentage for percentage in map(_percentage, phases) if not math.isnan(percentage)]
    kinds = {(stack[0].tags.get("FrameOfReferenceUID"), stack[0].tags.get("Modality")) for stack in phases}
    by_amplitude = any(_BY_AMPLITUDE.search(description(stack)) for stack in phases)
    return len(kinds) <= 1 and len(set(percentages)) == len(percentages) and not by_amplitude


def stated_percentage(text: str) -> float:
    """The share of the cycle that a series' description or a volume's name states, or NaN."""
    match = re.search(r"(\d+(?:\.\d+)?)\s*%(?!\s*(?:in|ex))", text, re.IGNORECASE)
    return float(match[1]) if match else math.nan


def _percentage(stack: Stack) -> float:
    return stated_percentage(description(stack))


def _path(stack: Stack, folder: Path) -> Path:
    """One of its slices if those lie together, since reading a slice's series looks at that subfolder alone."""
    files = {frame.file.path for frame in stack}
    lie_together = len(files) == len(stack) and len({file.parent for file in files}) == 1
    return min(files) if lie_together else folder
