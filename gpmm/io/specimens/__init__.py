"""Cohorts of shapes: from tables, TPS files, and folders with one markups file or mesh a specimen."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeGuard, cast

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.labels import label_key, listing
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.specimens import Specimens, numbered
from gpmm.geometry.surface import Surface
from gpmm.io.files.paths import PathLike, natural_key, reading, suffix_of
from gpmm.io.frames_of_reference import lps_signs
from gpmm.io.images import IMAGE_SUFFIXES
from gpmm.io.landmarks import LANDMARK_SUFFIXES, read_landmarks
from gpmm.io.specimens.covariates import with_covariates
from gpmm.io.specimens.tables import is_wide_table, read_specimen_table
from gpmm.io.specimens.tps import read_tps
from gpmm.io.surfaces import SURFACE_SUFFIXES, read_surface
from gpmm.io.tables.coordinates import without_codes

MARKUPS = (".mrk.json", ".fcsv", ".json")
TABLES = (".csv", ".tsv", ".txt")
Paths = PathLike | Sequence[PathLike]


def read_specimens(source: Paths, space: str | None = None, covariates: PathLike | None = None) -> Specimens:
    """Read a table, a TPS file, a folder or several files. Of a folder, the markups are read, or else the meshes.

    `space` is "LPS" (the default) or "RAS", for files that do not say. `covariates` is a table of further columns.
    """
    files = files_of(source, MARKUPS, SURFACE_SUFFIXES, (".tps",), TABLES)
    if all(suffix_of(file, SURFACE_SUFFIXES) for file in files):
        specimens = of_meshes([*map(name_of, files)], (read_surface(file, space) for file in files))
    elif all(suffix_of(file, (".tps",)) for file in files):
        specimens = _tps(files, space)
    elif len(files) > 1 and (wide := [file for file in files if suffix_of(file, TABLES) and is_wide_table(file)]):
        if others := [file.name for file in files if file not in wide]:
            warnings.warn(f"Left out, as they hold no specimens in rows: {listing(others)}.", GPMMWarning, stacklevel=2)
        specimens = _stacked({file: read_specimen_table(file, space) for file in wide})
    elif len(files) > 1:
        specimens = of_landmarks([*map(name_of, files)], [read_landmarks(file, space) for file in files])
        specimens.points[:] = without_codes(specimens.points)
    elif suffix_of(files[0], MARKUPS):
        raise InputError(f"{files[0]} is one specimen. Give the folder that holds them all.")
    else:
        specimens = read_specimen_table(files[0], space)
    if (np.abs(specimens.points) > 1e12).any():
        raise InputError(f"{files[0]}: a coordinate is too large to be a position. Correct it.")
    return specimens if covariates is None else with_covariates(specimens, covariates)


def as_specimens(
    source: Specimens | ArrayLike | Paths, space: str | None = None, covariates: PathLike | None = None
) -> Specimens:
    """Specimens as they are, from an array (count, n, d), or from files."""
    if is_paths(source):
        return read_specimens(source, space, covariates)
    specimens = Specimens.of(cast(Specimens | np.ndarray, source))
    return specimens if covariates is None else with_covariates(specimens, covariates)


def is_paths(source: object) -> TypeGuard[Paths]:
    """Whether this is a path, or a list of them."""
    parts = source if isinstance(source, list | tuple) else [source]
    return all(isinstance(part, str | os.PathLike) for part in parts)


def files_of(source: Paths, *kinds: Sequence[str]) -> list[Path]:
    """These files, and of each folder those of the first kind that it holds, in the order of their numbers."""
    files: list[Path] = []
    for part in [source] if isinstance(source, str | os.PathLike) else source:
        with reading(part, "a folder") as path:
            if not path.is_dir():
                files.append(path)
                continue
            visible = [file for file in path.iterdir() if not file.name.startswith((".", "~$"))]
            inside = sorted(visible, key=natural_key)
        for kind in kinds:
            if of_kind := [file for file in inside if suffix_of(file, kind)]:
                files += of_kind
                break
        else:
            suffixes = ", ".join(suffix for kind in kinds for suffix in kind)
            raise InputError(f"{part} holds no {suffixes} files. Give another folder.")
    if not files:
        raise InputError("No files were given.")
    if repeated := [name for name, count in Counter((f.parent, name_of(f)) for f in files).items() if count > 1]:
        raise InputError(f"{repeated[0][0]} has several files for {repeated[0][1]}. Name one file for each specimen.")
    return files


def files_named(names: Sequence[str], source: Paths, *kinds: Sequence[str]) -> list[Path]:
    """The file in a folder that goes with each specimen."""
    by_name = {label_key(name_of(file)): file for file in files_of(source, *kinds)}
    keys = [label_key(name_of(name)) for name in names]
    if absent := [name for name, key in zip(names, keys) if key not in by_name]:
        raise InputError(f"{source} has no file for {listing(absent, 5)}. Name each file like its specimen.")
    return [by_name[key] for key in keys]


def name_of(path: PathLike) -> str:
    """A file's name without its ending."""
    name = Path(path).name
    suffix = suffix_of(path, (*LANDMARK_SUFFIXES, *SURFACE_SUFFIXES, *IMAGE_SUFFIXES, ".tps"))
    return name[: len(name) - len(suffix or "")]


def _stacked(tables: dict[Path, Specimens]) -> Specimens:
    """Several cohorts as one. It keeps the covariates that all have, and "file" says which each specimen is from."""
    parts = list(tables.values())
    first = parts[0]
    if len(parts) == 1:
        return first
    for name, part in tables.items():
        if part.points.shape[1:] != first.points.shape[1:] or part.labels != first.labels:
            raise InputError(f"The tables {next(iter(tables))} and {name} have different landmarks. Give only one.")
    shared = [name for name in first.covariates if all(name in part.covariates for part in parts)]
    # Row numbers repeat from table to table, and would pass for repeated scans of one subject.
    shared = [name for name in shared if name.lower() != "id"]
    covariates = {name: np.concatenate([part.covariates[name] for part in parts]) for name in shared}
    stems = [file.stem for file in tables]
    if len(set(stems)) < len(stems):
        stems = [file.parent.name for file in tables]
    covariates["file"] = np.repeat(stems, [len(part) for part in parts])
    names = tuple(f"{file} {name}" for file, part in zip(stems, parts) for name in part.names)
    return Specimens(np.vstack([part.points for part in parts]), names, first.labels, covariates)


def of_meshes(names: Sequence[str], meshes: Iterable[Surface]) -> Specimens:
    """Specimens of meshes, whose vertices must correspond."""
    first, points = None, []
    for name, mesh in zip(names, meshes):
        first = first or mesh
        same_triangles = np.array_equal(np.sort(mesh.triangles), np.sort(first.triangles))
        if mesh.points.shape != first.points.shape or not same_triangles:
            raise InputError(
                f"{name} ({len(mesh.points):,} vertices) is not in correspondence with {names[0]} "
                f"({len(first.points):,}). Fit one template to them all first, or give their landmark files instead."
            )
        points.append(mesh.points)
    return Specimens(flattened(np.array(points)), tuple(names), numbered(len(points[0])), mesh=first)


def _tps(files: list[Path], space: str | None) -> Specimens:
    """The specimens of TPS files: their landmarks or, without any, their curves."""
    specimens = []
    for file in files:
        with reading(file, "TPS"):
            specimens += read_tps(file)
    names = [specimen.name or number for specimen, number in zip(specimens, numbered(len(specimens)))]
    if any(len(specimen.blocks[0]) and specimen.blocks[1:] for specimen in specimens):
        warnings.warn("The TPS landmarks are used, and the curves left out.", GPMMWarning, stacklevel=3)
    blocks = [specimen.blocks[0] if len(specimen.blocks[0]) else np.vstack(specimen.blocks) for specimen in specimens]
    if not all(map(len, blocks)):
        raise InputError(f"{files[0]}: specimen {names[np.argmin([*map(len, blocks)])]} has no points. Delete it.")
    matched = of_landmarks(names, [Landmarks.of(block * lps_signs(None, space, block.shape[1])) for block in blocks])
    one_unit = len({"scale" in specimen.fields for specimen in specimens}) == 1
    return Specimens(matched.points, matched.names, matched.labels, one_unit=one_unit)


def of_landmarks(names: Sequence[str], lists: Sequence[Landmarks]) -> Specimens:
    """Specimens of point lists, matched to the longest by label, or by order where no label speaks against that."""
    all_keys = [[label_key(label) for label in landmarks.labels] for landmarks in lists]
    longest = max(range(len(lists)), key=lambda index: len(lists[index]))
    reference_keys = all_keys[longest]
    points = np.full((len(lists), *lists[longest].points.shape), np.nan)
    row_of = {key: row for row, key in enumerate(reference_keys) if key}
    count = len(reference_keys)
    labels_are_unique = len(row_of) == count
    for name, landmarks, keys, target in zip(names, lists, all_keys, points):
        by_order = len(keys) == count and all(a == b or a not in row_of for a, b in zip(keys, reference_keys))
        by_label = labels_are_unique and len(row_of.keys() & keys) == len(keys)
        if not (by_order or by_label) or landmarks.points.shape[1] != target.shape[1]:
            raise InputError(
                f"The {len(keys)} points of {name} cannot be matched with the {count} of {names[longest]}. "
                "Give all specimens the same labels, or equally many points in the same order and dimension."
            )
        target[slice(None) if by_order else [row_of[key] for key in keys]] = landmarks.points
    labels = lists[longest].labels if labels_are_unique else numbered(count)
    return Specimens(flattened(points), tuple(names), labels)


def flattened(points: np.ndarray) -> np.ndarray:
    """Points (..., n, d) without z if it is constant in each shape, as for outlines and points on photographs."""
    heights = points[..., -1]
    if points.shape[-1] == 2 or (np.fmax.reduce(heights, -1) - np.fmin.reduce(heights, -1) > 1e-6).any():
        return points
    return np.ascontiguousarray(points[..., :2])
