"""Examples to learn from: shapes in correspondence, or transforms from one reference image."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.mesh import lengths
from gpmm.geometry.procrustes import apply_pose, fit_pose
from gpmm.geometry.surface import Surface
from gpmm.io import SURFACE_SUFFIXES, TRANSFORM_SUFFIXES, as_transform, read_surface
from gpmm.io.paths import suffix_of
from gpmm.models.memory import MEMORY, check_memory
from gpmm.models.reference import checked_points
from gpmm.parallel import parallel_map
from gpmm.transforms import map_points
from gpmm.workflows.cohort.cases import find_cases, stem
from gpmm.workflows.cohort.folder import MANIFEST
from gpmm.workflows.cohort.table import Cohort


@dataclass(frozen=True, eq=False)
class Examples:
    """Nothing is read until it is needed."""

    names: list[str]
    sources: list[Any]
    reference: Any = None
    """The one that the examples came with, as an object or a path."""

    @classmethod
    def of(cls, given: Any, doubtful: bool) -> Examples:
        """From a cohort, a folder, a table, or any number of files, shapes, transforms and results."""
        if isinstance(given, Examples):
            return given
        single = isinstance(given, str | os.PathLike | Surface | sitk.Transform) or hasattr(given, "summary")
        parts = [cls._of(own, k, doubtful) for k, own in enumerate([given] if single else given, 1)]
        names, sources = ([item for own in parts for item in getattr(own, key)] for key in ("names", "sources"))
        if not names:
            raise InputError("There are no examples to learn from. Give a cohort, or meshes in correspondence.")
        references = [own.reference for own in parts if own.reference is not None]
        if len({Path(own).read_bytes() for own in references if isinstance(own, Path)}) > 1:
            raise InputError("The cohorts have different references. Register all cases to one.")
        return cls(names, sources, references[0] if references else None)

    @classmethod
    def _of(cls, given: Any, number: int, doubtful: bool) -> Examples:
        if hasattr(given, "summary"):
            found = (
                (given.surface, given.reference) if hasattr(given, "surface") else (given.transform, given.fixed.image)
            )
            return cls([f"Example {number}"], [found[0]], found[1])
        if not isinstance(given, str | os.PathLike):
            return cls([f"Example {number}"], [given])
        path = Path(given).expanduser()
        if (path / MANIFEST).exists():
            cohort = Cohort.read(path)
            if left := cohort.named("failed", *["doubtful"] * (not doubtful)):
                listing = ", ".join(left[:20]) + " and more" * (len(left) > 20)
                warnings.warn(f"Failed or doubtful cases are left out: {listing}.", GPMMWarning, stacklevel=2)
            names = cohort.named("ok", *["doubtful"] * doubtful)
            return cls(names, [*map(cohort.result, names)], cohort.reference)
        if suffix_of(path, (*SURFACE_SUFFIXES, *set(TRANSFORM_SUFFIXES) - {".txt"})):
            return cls([stem(path)], [path])
        cases = find_cases(path, None, meshes=True)
        return cls([case.name for case in cases], [case.path for case in cases])

    @property
    def are_transforms(self) -> bool:
        first = self.sources[0]
        return isinstance(first, sitk.Transform) or (
            isinstance(first, Path) and bool(suffix_of(first, TRANSFORM_SUFFIXES))
        )

    def surface(self, row: int) -> Surface:
        source = self.sources[row]
        if isinstance(source, Path | Surface):
            return read_surface(source) if isinstance(source, Path) else source
        return Surface(checked_points(source, self.names[row]), np.zeros((0, 3), np.int64))

    def shapes(self, reference: Surface) -> np.ndarray:
        """The vertices (count, n, d), which must be those of the reference."""
        shapes, corners = self._room(reference.points, float), np.sort(reference.triangles)
        for row, name in enumerate(self.names):
            own = self.surface(row)
            meshed = len(own.triangles) and len(corners)
            if own.points.shape != shapes.shape[1:] or (meshed and not _same_edges(own.triangles, corners)):
                raise InputError(
                    f"{name} ({len(own.points):,} vertices) is not in correspondence with the reference "
                    f"({len(reference.points):,}). Fit it first, with gpmm cohort or gpmm fit."
                )
            shapes[row] = own.points
        return shapes

    def fields(self, lattice: Grid, pose: str) -> np.ndarray:
        """The transforms' displacements (count, n, d) on a lattice, without their poses."""
        points = lattice.points()
        fields = self._room(points, np.float32)
        for row, source in enumerate(self.sources):
            transform = as_transform(source)
            if transform.GetDimension() != lattice.dimension:
                raise InputError(f"{self.names[row]} is {transform.GetDimension()}D, and the reference is not.")
            fields[row] = unposed(map_points(transform, points), points, pose) - points
        return fields

    def _room(self, points: np.ndarray, dtype: Any) -> np.ndarray:
        cure = "Learn from some of them, and add the others in batches by updating."
        check_memory(3.0 * len(self.names) * points.size, 4 * MEMORY, f"{len(self.names):,} examples", cure)
        return np.empty((len(self.names), *points.shape), dtype)


def unposed(points: np.ndarray, reference: np.ndarray, kind: str, weights: np.ndarray | None = None) -> np.ndarray:
    """The points laid on the reference by a pose of this kind, and mirrored if they are clearly the other side."""
    if kind == "none":
        return points
    flip, rows = np.where(np.arange(points.shape[1]), 1, -1), slice(None, None, len(points) // 2000 | 1)
    trials = [own[rows] for own in (points, points * flip)]
    plain, mirrored = (
        lengths(apply_pose(fit_pose(own, reference[rows], "similarity"), own) - reference[rows]).mean()
        for own in trials
    )
    points = points * flip if 2 * mirrored < plain else points
    return apply_pose(np.linalg.inv(fit_pose(reference, points, kind, weights)), points)


def all_unposed(shapes: np.ndarray, reference: np.ndarray, kind: str) -> np.ndarray:
    return np.array(parallel_map(lambda shape: unposed(shape, reference, kind), shapes))


def _same_edges(triangles: np.ndarray, corners: np.ndarray) -> bool:
    """Whether many triangles are among these sorted ones. Programs order triangles, and split polygons, differently."""
    if np.array_equal(own := np.sort(triangles), corners):
        return True
    keys = [
        np.concatenate([part[:, 0] * 2**31 + part[:, 1], part[:, 1] * 2**31 + part[:, 2]]) for part in (own, corners)
    ]
    return bool(np.isin(keys[0], keys[1]).mean() > 0.5)
