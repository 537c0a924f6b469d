"""Examples to learn from: shapes in correspondence, or transforms from one reference image."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import listing
from gpmm.geometry.mesh import lengths
from gpmm.geometry.procrustes import apply_pose, fit_pose
from gpmm.geometry.surface import Surface
from gpmm.io import SURFACE_SUFFIXES, TRANSFORM_SUFFIXES, as_image, as_transform, read_surface
from gpmm.io.paths import expanded, suffix_of
from gpmm.models.memory import MEMORY, check_memory
from gpmm.models.reference import checked_points
from gpmm.parallel import chunks, cores, parallel_map
from gpmm.progress import Progress, silent
from gpmm.registration.surfaces.inputs import as_shape, is_path
from gpmm.transforms import map_points
from gpmm.transforms.chain import Chain
from gpmm.workflows.cohort.cases import find_cases
from gpmm.workflows.cohort.folder import MANIFEST, digest
from gpmm.workflows.cohort.table import Cohort


@dataclass(frozen=True, eq=False)
class Examples:
    """Nothing is read until it is needed."""

    names: list[str]
    sources: list[Any]
    reference: Any = None
    """The one that the examples came with, as an object or a path."""
    carried: Surface | None = None
    """A surface in the reference image, of which each transform makes a shape."""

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
        if len({digest(own) for own in references if isinstance(own, Path)}) > 1:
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
        path = expanded(given)
        if (path / MANIFEST).exists():
            cohort = Cohort.read(path)
            if left := cohort.named("failed", *["doubtful"] * (not doubtful)):
                warnings.warn(f"Failed or doubtful cases are left out: {listing(left)}.", GPMMWarning, stacklevel=2)
            names = cohort.named("ok", *["doubtful"] * doubtful)
            return cls(names, [*map(cohort.result, names)], cohort.reference)
        if suffix := suffix_of(path, (*SURFACE_SUFFIXES, *set(TRANSFORM_SUFFIXES) - {".txt"})):
            return cls([path.name[: -len(suffix)]], [path])
        cases = find_cases(path, None, meshes=True)
        return cls([case.name for case in cases], [case.path for case in cases])

    def carrying(self, reference: Any, segment: str | None) -> Examples:
        """Transforms as shapes: those of a mesh or a segment in their reference image, by default of that image."""
        if not self.are_transforms:
            raise InputError("The examples are shapes already. Leave the segment out.")
        if reference is None and self.reference is None:
            raise InputError("A segment needs the scan or the segmentation that holds it. Give that as the reference.")
        surface = as_shape(self.reference if reference is None else reference, segment, "reference")
        image = None if self.reference is None else Grid.of(as_image(self.reference))
        if image is not None and image.contains(surface.points, margin=2).mean() < 0.9:
            raise InputError(
                f"{reference if is_path(reference) else 'The reference'} does not lie in the image to which the "
                "cases were registered. Make it from that image, and save it in LPS."
            )
        return replace(self, reference=surface, carried=surface)

    @property
    def are_transforms(self) -> bool:
        first = self.sources[0]
        named = isinstance(first, Path) and bool(suffix_of(first, TRANSFORM_SUFFIXES))
        return self.carried is None and (named or isinstance(first, sitk.Transform))

    def surface(self, row: int) -> Surface:
        source = self.sources[row]
        if self.carried is not None:
            return self.carried.moved(map_points(as_transform(source), self.carried.points))
        if isinstance(source, Path | Surface):
            return read_surface(source) if isinstance(source, Path) else source
        return Surface(checked_points(source, self.names[row]), np.zeros((0, 3), np.int64))

    def shapes(self, reference: Surface, onto: np.ndarray, pose: str, progress: Progress = silent) -> np.ndarray:
        """The vertices (count, n, d), which must be those of the reference, laid on `onto` by a pose of this kind."""
        corners = np.sort(reference.triangles)

        def shape(row: int) -> np.ndarray:
            own = self.surface(row)
            meshed = len(own.triangles) and len(corners)
            if own.points.shape != onto.shape or (meshed and not _same_edges(own.triangles, corners)):
                raise InputError(
                    f"{self.names[row]} ({len(own.points):,} vertices) is not in correspondence with the reference "
                    f"({len(onto):,}). Fit it first, with gpmm cohort or gpmm fit."
                )
            return unposed(own.points, onto, pose)

        return self._gathered(shape, onto.shape, float, progress)

    def fields(self, lattice: Grid, pose: str, progress: Progress = silent) -> np.ndarray:
        """The transforms' displacements (count, n, d) on a lattice, without their poses."""
        points = lattice.points()

        def field(row: int) -> np.ndarray:
            transform = as_transform(self.sources[row])
            if transform.GetDimension() != lattice.dimension:
                raise InputError(f"{self.names[row]} is {transform.GetDimension()}D, and the reference is not.")
            return unposed(Chain.of(transform, lattice.dimension).on(lattice).T, points, pose) - points

        return self._gathered(field, points.shape, np.float32, progress)

    def _gathered(
        self, read: Callable[[int], np.ndarray], shape: tuple[int, ...], dtype: Any, progress: Progress
    ) -> np.ndarray:
        count, cure = len(self.names), "Learn from some of them, and add the others in batches by updating."
        check_memory(3.0 * count * np.prod(shape, dtype=float), 4 * MEMORY, f"{count:,} examples", cure)
        found = np.empty((count, *shape), dtype)
        for rows in chunks(count, 2 * cores()):
            progress(rows.start / count, "Reading")
            found[rows] = parallel_map(read, range(count)[rows])
        return found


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


def _same_edges(triangles: np.ndarray, corners: np.ndarray) -> bool:
    """Whether many triangles are among these sorted ones. Programs order triangles, and split polygons, differently."""
    if np.array_equal(own := np.sort(triangles), corners):
        return True
    keys = [
        np.concatenate([part[:, 0] * 2**31 + part[:, 1], part[:, 1] * 2**31 + part[:, 2]]) for part in (own, corners)
    ]
    return bool(np.isin(keys[0], keys[1]).mean() > 0.5)
