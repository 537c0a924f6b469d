"""Sorting frames into stacks, each of which makes one volume: by series, by plane, and by phase or pass."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from pathlib import Path

import numpy as np
from pydicom.tag import Tag

from gpmm.errors import InputError
from gpmm.io.dicom.frames import Frame

Stack = list[Frame]

_PHASE_KEYWORDS = (
    *("TemporalPositionIdentifier", "TemporalPositionIndex", "AcquisitionNumber", "EchoNumbers", "EchoTime"),
    *("EffectiveEchoTime", "NominalPercentageOfCardiacPhase", "NominalPercentageOfRespiratoryPhase", "TriggerTime"),
    *("FrameReferenceTime", "ImageType", "StackID", "AcquisitionTime", "ContentTime", "ConvolutionKernel", "KVP"),
    *("ContrastBolusAgent", "DiffusionBValue", "ImageComments", "SeriesDescription"),
)
_PHASE_TAGS = [int(Tag(keyword)) for keyword in _PHASE_KEYWORDS]
"""What usually tells phases apart, the likeliest first."""
_ORDER_TAGS = [int(Tag(keyword)) for keyword in ("TriggerTime", "AcquisitionTime", "ContentTime", "InstanceNumber")]


def stacks_of(frames: list[Frame]) -> list[Stack]:
    """The volumes among some frames."""

    def series(frame: Frame) -> Hashable:
        is_whole_dose = frame.tags.get("Modality") == "RTDOSE" and frame.file.shape[0] > 1
        if is_whole_dose or not frame.placed:
            return frame.file
        return frame.tags.get("SeriesInstanceUID"), frame.file.shape[1:]

    stacks = []
    for rest in grouped(frames, series):
        while rest:
            planes = np.array([frame.plane for frame in rest])
            parallel = np.isclose(planes, planes[0], atol=1e-3).all(axis=1)
            stacks += _phases([frame for frame, is_parallel in zip(rest, parallel) if is_parallel])
            rest = [frame for frame, is_parallel in zip(rest, parallel) if not is_parallel]
    return stacks


def choose(stacks: list[Stack], series: str | int | None, folder: Path) -> Stack:
    """The stack with this name, description or UID; by default the only scanned volume."""
    if not stacks:
        raise InputError(f"{folder} is a folder without DICOM images. Give a DICOM folder, or an image file.")
    named = by_name(stacks)
    if series is None:
        chosen = list(filter(is_scan, stacks)) or [stack for stack in stacks if len(stack) > 1] or stacks
    elif str(series) in named:
        chosen = [named[str(series)]]
    else:
        asked = str(series).casefold()
        chosen = [s for s in stacks if asked in (s[0].tags.get("SeriesInstanceUID"), description(s).casefold())]
    if len(chosen) == 1:
        return chosen[0]
    problem = f"holds {len(named)} DICOM series" if series is None else f"has no single DICOM series {series!r}"
    raise InputError(f"{folder} {problem}. Choose one by its number, with the series option:{_menu(named)}")


def by_name(stacks: list[Stack]) -> dict[str, Stack]:
    """The stacks in the order of their series numbers, named "3" or, if several share that number, "3.1" and "3.2"."""
    by_number = defaultdict(list)
    for stack in stacks:
        by_number[int(stack[0].tags.get("SeriesNumber", 0))].append(stack)
    named = {}
    for number, parts in sorted(by_number.items()):
        for part, stack in enumerate(parts, 1):
            named[f"{number}.{part}" if len(parts) > 1 else str(number)] = stack
    return named


def is_scan(stack: Stack) -> bool:
    """Whether this is a scanned volume, and no scout, film of screens, segmentation or dose."""
    tags = stack[0].tags
    return (
        len(stack) > 1
        and stack[0].placed
        and tags.get("Modality") not in ("SEG", "RTDOSE")
        and "LOCALIZER" not in tags.get("ImageType", "")
    )


def description(stack: Stack) -> str:
    """Its SeriesDescription, or ""."""
    return str(stack[0].file.header.get("SeriesDescription") or "")


def _menu(named: dict[str, Stack]) -> str:
    """One line for each stack. Studies are told apart by their order, since a date may identify a patient."""
    dates = {name: (s[0].tags.get("StudyDate", ""), s[0].tags.get("StudyTime", "")) for name, s in named.items()}
    studies = sorted(set(dates.values()))
    text = ""
    for name, stack in named.items():
        text += f"\n  {name}: {stack[0].tags.get('Modality', '')} {description(stack)}, {len(stack)} slices"
        if len(studies) > 1:
            text += f", study {studies.index(dates[name]) + 1} of {len(studies)} by date"
    return text


def grouped(frames: Stack, key: Callable[[Frame], Hashable]) -> list[Stack]:
    """The frames with each value of a key, in the order in which those first appear."""
    groups = defaultdict(list)
    for frame in frames:
        groups[key(frame)].append(frame)
    return list(groups.values())


def heights_of(frames: Stack) -> np.ndarray:
    """Where parallel frames lie along their normal, in millimetres."""
    normal = np.cross(frames[0].plane[:3], frames[0].plane[3:6])
    return np.array([frame.position for frame in frames]) @ normal / np.linalg.norm(normal)


def are_even(heights: np.ndarray) -> bool:
    """Whether sorted heights are evenly spaced, to a twentieth of a step."""
    even, step = np.linspace(heights[0], heights[-1], len(heights), retstep=True)
    return bool(np.abs(heights - even).max() <= 0.05 * step)


def _phases(stack: Stack) -> list[Stack]:
    """Parallel frames of one series, split so that no stack has two at one position, if anything tells how."""
    places = grouped(stack, _place)
    count = max(map(len, places))
    if count == 1:
        return _passes(stack)
    tags = {tag for frame in places[0] for tag in frame.values if tag & 0xFFFF}  # Group lengths say nothing of a frame.
    for tag in (*_PHASE_TAGS, *sorted(tags)):
        parts = _split(stack, tag)
        if len(parts) == count and all(map(_has_each_place_once, parts)):
            return parts
    files = grouped(stack, lambda frame: frame.file)
    if stack[0].file.shape[0] > 1 and all(map(_has_each_place_once, files)):
        return files
    if min(map(len, places)) == count:  # Where each slice has a time of its own, the k-th at each place is phase k.
        for tag in _ORDER_TAGS:
            in_order = [_split(frames, tag) for frames in places]
            if all(len(times) == count for times in in_order):
                return [[times[phase][0] for times in in_order] for phase in range(count)]
    for tag in _PHASE_TAGS:  # Ranges that share some slices
        if all(len(part) > 1 and _has_each_place_once(part) for part in _split(stack, tag)):
            return _split(stack, tag)
    return [stack]


def _passes(stack: Stack) -> list[Stack]:
    """Passes over one range, each at even steps, whose slices fall between each other's."""
    if len(stack) < 4:
        return [stack]
    step = np.ptp(heights_of(stack)) / (len(stack) - 1)
    tags = stack[0].tags
    if tags.get("Modality") == "MR" and float(tags.get("SliceThickness", "inf").replace(",", ".")) < 1.1 * step:
        return [stack]  # MR fills the gaps between its slices in a second pass, as part of one scan.
    for tag in _PHASE_TAGS:
        parts = _split(stack, tag)
        if len(parts) > 1 and min(map(len, parts)) > 1:
            heights = [np.sort(heights_of(part)) for part in parts]
            shared = min(part[-1] for part in heights) - max(part[0] for part in heights)
            if shared > 0.3 * min(map(np.ptp, heights)) and all(map(are_even, heights)):
                return parts
    return [stack]


def _split(stack: Stack, tag: int) -> list[Stack]:
    """The frames with each value of an attribute, in the order of those values."""

    def order(part: Stack) -> tuple[float, bytes]:
        value = part[0].values.get(tag, b"")
        is_number = re.fullmatch(rb"\s*-?\d+(\.\d*)?\s*", value)
        return float(value) if is_number else np.inf, value

    return sorted(grouped(stack, lambda frame: frame.values.get(tag)), key=order)


def _place(frame: Frame) -> tuple[float, ...]:
    return tuple(round(coordinate, 3) for coordinate in frame.position)


def _has_each_place_once(frames: Stack) -> bool:
    return len(set(map(_place, frames))) == len(frames)
