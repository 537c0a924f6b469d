"""What a set of atlases holds: which segments and landmarks, and which of them are the same."""

from __future__ import annotations

import os
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import combinations, count

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.intensities import Window
from gpmm.geometry.labels import anonymous, label_key
from gpmm.geometry.landmarks import Landmarks, listing
from gpmm.geometry.segmentation import Marker, Segment, Segmentation, is_label_map
from gpmm.io import as_image
from gpmm.progress import Progress, silent
from gpmm.registration.inputs import Side
from gpmm.workflows.segment.atlases import Atlas, Atlases, as_atlases

MAX_SEGMENTS = 1000


@dataclass(frozen=True, eq=False)
class Entry:
    """One atlas, checked, without its voxels."""

    atlas: Atlas
    dimension: int
    segments: dict[str, list[Segment]]
    """Those that it has drawn, by the `label_key` of their names in the result."""
    overlaps: list[tuple[Segment, Segment]]
    """The pairs of its segments that share a voxel."""
    landmarks: Landmarks | None
    markers: tuple[Marker, ...]

    def read(self) -> Side:
        """The atlas with its voxels."""
        return _read(self.atlas)

    def keyed(self, segmentation: Segmentation) -> Segmentation:
        """The atlas's segmentation with its drawn segments alone, each named by its key."""
        renamed = [replace(segment, name=key) for key, segments in self.segments.items() for segment in segments]
        return Segmentation(segmentation.layers, tuple(renamed))


@dataclass(frozen=True, eq=False)
class Library:
    """Atlases that have each been read once, so that a bad file is refused before any registration."""

    entries: list[Entry]
    segments: list[Segment]
    """As the result will have them. Those that overlap in any atlas lie in different layers."""
    landmark_labels: tuple[str, ...]
    landmark_rows: list[list[int]]
    """For each atlas, the place of each of its landmarks in `landmark_labels`."""

    @classmethod
    def of(cls, atlases: Atlases | Library, progress: Progress = silent) -> Library:
        if isinstance(atlases, Library):
            return atlases
        listed = as_atlases(atlases)
        entries = []
        for number, atlas in enumerate(listed):
            progress(number / len(listed), "Reading the atlases")
            entries.append(_entry(atlas))
        entries = _with_numbers_named(entries)
        _warn_of_unshared(entries)
        return cls(entries, _merged_segments(entries), *_merged_landmarks(entries))

    def check_dimension(self, dimension: int, other: str) -> None:
        """Refuse atlases of another dimension than the image that is called `other`."""
        for entry in self.entries:
            if entry.dimension != dimension:
                raise InputError(
                    f"Atlas {entry.atlas.name} is {entry.dimension}D, but {other} is {dimension}D. "
                    "Give volumes or slices throughout."
                )

    def check_segment(self, name: str) -> None:
        """Refuse a segment that no atlas has, by its name or its value."""
        if not any(label_key(name) in (label_key(segment.name), str(segment.value)) for segment in self.segments):
            names = listing([segment.name for segment in self.segments]) or "none"
            raise InputError(f"The atlases have no segment {name!r}. Their segments are: {names}.")

    def contents(self, index: int) -> set[str | int]:
        """The keys of one atlas's segments, and the rows of the landmarks that it has placed."""
        entry = self.entries[index]
        placed = np.zeros(0, bool) if entry.landmarks is None else entry.landmarks.placed
        return {*entry.segments, *(row for row, is_placed in zip(self.landmark_rows[index], placed) if is_placed)}


def _read(atlas: Atlas) -> Side:
    image = as_image(atlas.image)
    return Side.read(f"atlas {atlas.name}", atlas.image, image, atlas.landmarks, None, None, atlas.labels)


def _entry(atlas: Atlas) -> Entry:
    side = _read(atlas)
    Window.of(sitk.GetArrayViewFromImage(side.image), side.name)  # Refuses a constant image, by its name.
    segments = defaultdict(list)
    overlaps = []
    markers: tuple[Marker, ...] = ()
    if side.segments is not None:
        is_exchanged = is_label_map(side.image) and not is_label_map(side.segments.layers[0])
        if is_exchanged or len(side.segments.segments) > MAX_SEGMENTS:
            labels = atlas.labels if isinstance(atlas.labels, str | os.PathLike) else f"The labels of {atlas.name}"
            raise InputError(
                f"{labels}: {len(side.segments.segments):,} values look like a scan's. "
                f"Give the image first, and then its labels, with at most {MAX_SEGMENTS:,} segments."
            )
        for segment in side.segments.drawn():
            segments[label_key(segment.name)].append(segment)
        overlaps, markers = _overlaps(side.segments), side.segments.markers
    return Entry(atlas, side.grid.dimension, dict(segments), overlaps, side.landmarks, markers)


def _overlaps(segmentation: Segmentation) -> list[tuple[Segment, Segment]]:
    by_place = {(segment.layer, segment.value): segment for segment in segmentation.segments}
    layers = list(map(sitk.GetArrayViewFromImage, segmentation.layers))
    pairs = []
    for lower, upper in combinations(range(len(layers)), 2):
        both = (layers[lower] != 0) & (layers[upper] != 0)
        first, second = layers[lower][both], layers[upper][both]
        for value in np.unique(first).tolist():
            for other in np.unique(second[first == value]).tolist():
                if (lower, value) in by_place and (upper, other) in by_place:
                    pairs.append((by_place[lower, value], by_place[upper, other]))
    return pairs


def _is_numbered(segment: Segment) -> bool:
    return segment.name == str(segment.value)


def _with_numbers_named(entries: list[Entry]) -> list[Entry]:
    """A plain label map's values stand for the segments that have those values in the atlases with names."""
    names = defaultdict(set)
    for entry in entries:
        for key, segments in entry.segments.items():
            for segment in segments:
                if not _is_numbered(segment):
                    names[segment.value].add(key)
    renamed = []
    for entry in entries:
        by_key: dict[str, list[Segment]] = defaultdict(list)
        for key, segments in entry.segments.items():
            meanings = sorted(names[segments[0].value]) if _is_numbered(segments[0]) else []
            if len(meanings) > 1:
                raise InputError(
                    f"Label {key} of atlas {entry.atlas.name} has no name, and in the other atlases that value is "
                    f"{' or '.join(meanings)}. Save its labels with names, as .seg.nrrd."
                )
            by_key[meanings[0] if meanings else key] += segments
        renamed.append(replace(entry, segments=dict(by_key)))
    return renamed


def _warn_of_unshared(entries: list[Entry]) -> None:
    """Two spellings of one organ would make two segments, each from a part of the atlases."""
    labelled = [entry for entry in entries if entry.segments]
    counts = Counter(key for entry in labelled for key in entry.segments)
    if len(labelled) > 1 and (single := [key for key, atlases in counts.items() if atlases == 1]):
        message = f"Only one atlas has each of these segments: {listing(single)}. Segments are matched by name."
        warnings.warn(message, GPMMWarning, stacklevel=2)


def _merged_segments(entries: list[Entry]) -> list[Segment]:
    """Each as the first atlas that names it has it. It keeps its value unless that is taken in its layer."""
    prototypes: dict[str, Segment] = {}
    overlapping = defaultdict(set)
    for entry in entries:
        keys = {segment: key for key, segments in entry.segments.items() for segment in segments}
        for segment, key in keys.items():
            if key not in prototypes or (_is_numbered(prototypes[key]) and not _is_numbered(segment)):
                prototypes[key] = segment
        for first, second in entry.overlaps:
            overlapping[keys[first]].add(keys[second])
            overlapping[keys[second]].add(keys[first])
    if all(map(_is_numbered, prototypes.values())):
        prototypes = dict(sorted(prototypes.items(), key=lambda item: item[1].value))
    merged: dict[str, Segment] = {}
    for key, prototype in prototypes.items():
        blocked = {merged[other].layer for other in overlapping[key] if other in merged}
        layer = next(layer for layer in count() if layer not in blocked)
        value = prototype.value
        if any((segment.layer, segment.value) == (layer, value) for segment in merged.values()):
            taken = {segment.value for segment in (*prototypes.values(), *merged.values())}
            value = next(value for value in count(1) if value not in taken)
        merged[key] = replace(prototype, layer=layer, value=value, identifier="")
    return list(merged.values())


def _merged_landmarks(entries: list[Entry]) -> tuple[tuple[str, ...], list[list[int]]]:
    """By label or, for a list that shares none with those before it, by order."""
    labels: list[str] = []
    keys: list[str] = []
    rows = []
    for entry in entries:
        given = () if entry.landmarks is None else entry.landmarks.labels
        given_keys = list(map(label_key, given))
        if not keys:
            labels, keys = list(given), given_keys
        if not given or given_keys == keys:
            rows.append(list(range(len(given))))
        elif not set(given_keys) & set(keys) - {""}:
            if len(given) != len(keys):
                raise InputError(
                    f"Atlas {entry.atlas.name} has {len(given)} landmarks and those before it {len(keys)}, and they "
                    "share no label. Give partners the same label, or list equally many in the same order."
                )
            labels = anonymous(tuple(labels))  # Labels that differ between atlases may name a patient.
            rows.append(list(range(len(given))))
        elif len(set(given_keys)) < len(given_keys) or len(set(keys)) < len(keys):
            raise InputError(
                f"The landmarks of atlas {entry.atlas.name} cannot be matched with those before it, as a list repeats "
                "a label. Give each point its own label."
            )
        else:
            labels += [label for label, key in zip(given, given_keys) if key not in keys]
            keys += [key for key in given_keys if key not in keys]
            rows.append([keys.index(key) for key in given_keys])
    return tuple(labels), rows
