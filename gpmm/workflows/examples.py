"""Examples to learn from: shapes in correspondence, or transforms from one reference image."""

from __future__ import annotations

import hashlib
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import listing
from gpmm.geometry.mesh import lengths
from gpmm.geometry.procrustes import apply_pose, fit_pose
from gpmm.geometry.specimens import centroid_size, chosen, in_common_unit, other_unit
from gpmm.geometry.surface import Surface
from gpmm.io import (
    SURFACE_SUFFIXES,
    TRANSFORM_SUFFIXES,
    ImageLike,
    PathLike,
    SegmentationLike,
    SurfaceLike,
    as_image,
    as_transform,
    read_surface,
)
from gpmm.io.files.paths import expanded, suffix_of
from gpmm.io.segmentations import SEGMENTATION_SUFFIX
from gpmm.mapping.chain import Chain
from gpmm.models.memory import MEMORY, check_memory
from gpmm.models.reference import checked_points
from gpmm.parallel import chunks, cores, parallel_map
from gpmm.progress import Progress, silent
from gpmm.registration.result import Registration
from gpmm.registration.surfaces.inputs import as_shape, is_path
from gpmm.registration.surfaces.result import SurfaceFit
from gpmm.transforms import map_points
from gpmm.workflows.cohort.cases import find_cases
from gpmm.workflows.cohort.folder import MANIFEST, digest
from gpmm.workflows.cohort.table import Cohort

Example: TypeAlias = PathLike | Surface | np.ndarray | sitk.Transform | Registration | SurfaceFit
"""One example, or the path of several."""
ReferenceLike: TypeAlias = ImageLike | SurfaceLike | SegmentationLike


@dataclass(frozen=True, eq=False)
class Gathered:
    """Examples that were read."""

    names: tuple[str, ...]
    values: np.ndarray
    """The vertices or displacements (count, n, d), without their poses."""
    sizes: np.ndarray
    """Centroid sizes, before the poses were removed."""
    fingerprints: np.ndarray
    """A 64-bit hash of each example's points."""

    def take(self, keep: np.ndarray) -> Gathered:
        """Those for which `keep` is true."""
        if keep.all():
            return self
        return Gathered(chosen(self.names, keep), self.values[keep], self.sizes[keep], self.fingerprints[keep])

    def in_one_unit(self, earlier_sizes: Sequence[float] = ()) -> Gathered:
        """Without those whose size suggests another unit than most of these and of some earlier examples have."""
        common = in_common_unit([*earlier_sizes, *self.sizes])[len(earlier_sizes) :]
        if not common.all():
            message = f"{other_unit(chosen(self.names, ~common))} They are left out; --doubtful keeps them."
            warnings.warn(message, GPMMWarning, stacklevel=2)
        return self.take(common)


@dataclass(frozen=True, eq=False)
class Examples:
    """Named examples, of which nothing is read until it is needed."""

    names: list[str]
    sources: Sequence[Path | Surface | np.ndarray | sitk.Transform]
    reference: ReferenceLike | None = None
    """The one that the examples came with, as an object or a path."""
    carried: Surface | None = None
    """A surface in the reference image, of which each transform makes a shape."""

    @classmethod
    def of(cls, given: Example | Iterable[Example] | Examples, doubtful: bool) -> Examples:
        """From a cohort, a folder, a table, or any number of files, shapes, transforms and results."""
        if isinstance(given, Examples):
            return given
        items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        parts = [cls._of(item, f"Example {number}", doubtful) for number, item in enumerate(items, 1)]
        names = [name for part in parts for name in part.names]
        if not names:
            raise InputError("There are no examples to learn from. Give a cohort, or meshes in correspondence.")
        references = [part.reference for part in parts if part.reference is not None]
        if len({digest(reference) for reference in references if isinstance(reference, Path)}) > 1:
            raise InputError("The cohorts have different references. Register all cases to one.")
        sources = [source for part in parts for source in part.sources]
        return cls(names, sources, references[0] if references else None)

    @classmethod
    def _of(cls, given: Example, name: str, doubtful: bool) -> Examples:
        """`name` is for an example that is no file."""
        if isinstance(given, Registration):
            return cls([name], [given.transform], given.fixed.image)
        if isinstance(given, SurfaceFit):
            return cls([name], [given.surface], given.reference)
        if not isinstance(given, str | os.PathLike):
            return cls([name], [given])
        path = expanded(given)
        if (path / MANIFEST).exists():
            cohort = Cohort.read(path)
            unused = cohort.named("failed") if doubtful else cohort.named("failed", "doubtful")
            if unused:
                warnings.warn(f"Failed or doubtful cases are left out: {listing(unused)}.", GPMMWarning, stacklevel=2)
            names = cohort.named("ok", "doubtful") if doubtful else cohort.named("ok")
            return cls(names, [*map(cohort.result, names)], cohort.reference)
        # A .txt file is a table of examples, not ITK's text transform.
        if suffix := suffix_of(path, (*SURFACE_SUFFIXES, *set(TRANSFORM_SUFFIXES) - {".txt"})):
            return cls([path.name[: -len(suffix)]], [path])
        cases = find_cases(path, None, meshes=True)
        if any(case.path.is_dir() or suffix_of(case.path, [SEGMENTATION_SUFFIX]) for case in cases):
            raise InputError(
                f"{given} holds scans or segmentations, not examples in correspondence. "
                "Register them with gpmm cohort, or give labelled scans as atlases: gpmm learn --atlases FOLDER."
            )
        return cls([case.name for case in cases], [case.path for case in cases])

    def carrying(self, reference: ReferenceLike | None, segment: str | None) -> Examples:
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
        """Whether these are deformations of an image, and not shapes."""
        first = self.sources[0]
        is_transform_file = isinstance(first, Path) and bool(suffix_of(first, TRANSFORM_SUFFIXES))
        return self.carried is None and (is_transform_file or isinstance(first, sitk.Transform))

    def surface(self, row: int) -> Surface:
        """One example as a shape."""
        source = self.sources[row]
        if self.carried is not None:
            return self.carried.moved(map_points(as_transform(source), self.carried.points))
        if isinstance(source, Path | Surface):
            return read_surface(source) if isinstance(source, Path) else source
        return Surface(checked_points(source, self.names[row]), np.zeros((0, 3), np.int64))

    def shapes(self, reference: Surface, onto: np.ndarray, pose: str, progress: Progress = silent) -> Gathered:
        """The vertices (count, n, d), which must be those of the reference, laid on `onto` by a pose of this kind."""
        corners = np.sort(reference.triangles)

        def shape(row: int) -> np.ndarray:
            example = self.surface(row)
            both_meshes = len(example.triangles) and len(corners)
            if example.points.shape != onto.shape or (both_meshes and not _same_edges(example.triangles, corners)):
                raise InputError(
                    f"{self.names[row]} ({len(example.points):,} vertices) is not in correspondence with the reference "
                    f"({len(onto):,}). Fit it first, with gpmm cohort or gpmm fit."
                )
            return example.points

        return self._gathered(shape, onto, pose, progress)

    def fields(self, lattice: Grid, pose: str, progress: Progress = silent) -> Gathered:
        """The transforms' displacements (count, n, d) on a lattice, without their poses."""
        points = lattice.points()

        def field(row: int) -> np.ndarray:
            transform = as_transform(self.sources[row])
            if transform.GetDimension() != lattice.dimension:
                raise InputError(f"{self.names[row]} is {transform.GetDimension()}D, and the reference is not.")
            return Chain.of(transform, lattice.dimension).on(lattice).T

        return self._gathered(field, points, pose, progress)

    def _gathered(self, read: Callable[[int], np.ndarray], onto: np.ndarray, pose: str, progress: Progress) -> Gathered:
        """Each example's points, laid on `onto`. Those of transforms become displacements from there."""
        count = len(self.names)
        hint = "Learn from some of them, and add the others in batches by updating."
        check_memory(3.0 * count * onto.size, 4 * MEMORY, f"{count:,} examples", hint)
        dtype, origin = (np.float32, onto) if self.are_transforms else (np.float64, 0)
        values = np.empty((count, *onto.shape), dtype)
        sizes = np.empty(count)
        fingerprints = np.empty(count, np.int64)

        def gather(row: int) -> None:
            points = read(row)
            values[row] = unposed(points, onto, pose) - origin
            sizes[row] = centroid_size(points)
            # Mesh files hold single precision. Adding 0 makes -0 the same as 0.
            hashed = hashlib.sha256(np.ascontiguousarray(points + 0.0, "<f4").data)
            fingerprints[row] = int.from_bytes(hashed.digest()[:8], signed=True)

        for rows in chunks(count, 2 * cores()):
            progress(rows.start / count, "Reading")
            parallel_map(gather, range(count)[rows])
        return Gathered(tuple(self.names), values, sizes, fingerprints)


def unposed(points: np.ndarray, reference: np.ndarray, kind: str, weights: np.ndarray | None = None) -> np.ndarray:
    """The points laid on the reference by a pose of this kind, and mirrored if they are clearly the other side."""
    if kind == "none":
        return points
    rows = slice(None, None, len(points) // 2000 | 1)

    def misfit(trial: np.ndarray) -> float:
        posed = apply_pose(fit_pose(trial[rows], reference[rows], "similarity"), trial[rows])
        return float(lengths(posed - reference[rows]).mean())

    mirrored = points * [-1, 1, 1][: points.shape[1]]
    if 2 * misfit(mirrored) < misfit(points):
        points = mirrored
    return apply_pose(np.linalg.inv(fit_pose(reference, points, kind, weights)), points)


def _same_edges(triangles: np.ndarray, sorted_triangles: np.ndarray) -> bool:
    """Whether two meshes share most edges. Programs order triangles, and split polygons, differently."""

    def edges(corners: np.ndarray) -> np.ndarray:
        return np.concatenate([corners[:, 0] * 2**31 + corners[:, 1], corners[:, 1] * 2**31 + corners[:, 2]])

    triangles = np.sort(triangles)
    if np.array_equal(triangles, sorted_triangles):
        return True
    return bool(np.isin(edges(triangles), edges(sorted_triangles)).mean() > 0.5)
