"""What `register_phases` returns."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import bounding_box
from gpmm.geometry.metadata import copy_metadata, set_value_kind
from gpmm.geometry.segmentation import Segment, Segmentation
from gpmm.mapping.lattices import thinning
from gpmm.models.model import Model
from gpmm.models.priors.lungs import lung_region
from gpmm.registration.export import to_spline
from gpmm.registration.images.periodic import Cycle
from gpmm.registration.settings import Settings
from gpmm.transforms import Spline, jacobian, map_points, to_itk, warp_image, warp_labels
from gpmm.workflows.phases.inputs import Phase, Structures, choose_reference, read_structures

PATH_POINTS = 100_000
"""A structure is followed by at most this many voxels of its box."""
MIN_ENVELOPE_TIMES = 20
"""An envelope takes in at least this many times of the cycle."""

Names = Iterable[str | int] | str | int | None


@dataclass(frozen=True, eq=False)
class Deformation:
    """The prior in space, and its coefficients (phases, rank) at each phase but the reference."""

    model: Model
    coefficients: np.ndarray
    box: Grid
    detail: float

    def spline(self, weights: np.ndarray, reference: Grid) -> Spline:
        return to_spline(self.model, weights.astype(np.float32) @ self.coefficients, self.box, self.detail, reference)


@dataclass(frozen=True, eq=False)
class StructurePath:
    """Where one structure is at each phase."""

    name: str
    percentages: np.ndarray
    centres: np.ndarray
    """(phases, d): its centre of volume, in LPS millimetres."""
    volumes: np.ndarray
    """In millilitres; 0 for a point."""

    @property
    def excursion(self) -> float:
        """The largest distance between two of its centres, in millimetres."""
        return float(np.linalg.norm(self.centres[:, None] - self.centres, axis=-1).max())


@dataclass(frozen=True, eq=False, repr=False)
class Breathing:
    """The motion over one cycle. Times are percentages of it, and the reference phase is the fixed image.

    Attributes
    ----------
    phases : tuple of Phase
        Each has its `source` and its `percentage`.
    images : tuple of SimpleITK.Image
        Of the phases, in the order in which they were given.
    reference_number : int
        The reference's place among them.
    cycle : Cycle
        The periodic process that interpolates between them.
    poses : numpy.ndarray
        A (d + 1, d + 1) matrix for each phase but the reference.
    deformation : Deformation or None
        The prior in space, with its coefficients at each phase. None for an alignment alone.
    settings : Settings
        The choices that were made.
    seconds : float
        The time of the fit, without reading files.

    Examples
    --------
    >>> breathing = gpmm.register_phases("4dct")
    >>> gpmm.io.write_transform(breathing.transform(35), "T35.h5")
    >>> gpmm.io.write_image(breathing.mid_position(), "mid.nrrd")
    >>> paths = breathing.paths("F.seg.nrrd")
    >>> gpmm.io.write_segmentation(breathing.envelope("F.seg.nrrd"), "itv.seg.nrrd")
    >>> gpmm.io.write_image(breathing.ventilation(lungs="F.seg.nrrd"), "ventilation.nrrd")
    """

    phases: tuple[Phase, ...]
    images: tuple[sitk.Image, ...]
    reference_number: int
    cycle: Cycle
    poses: np.ndarray
    deformation: Deformation | None
    settings: Settings
    seconds: float

    def __repr__(self) -> str:
        return f"<Breathing of {len(self.phases)} phases, from that at {self.reference:.3g}%>"

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook
        from gpmm.pictures.charts import Chart, Series

        points, times = self.grid.crop(*thinning(self.grid, 4000)).points(), np.sort(self.percentages)
        shifts = [np.linalg.norm(map_points(self.transform(time), points) - points, axis=1) for time in times]
        motion = Series("95th percentile", times, np.percentile(shifts, 95, axis=1))
        figures = {"Phases": len(self.phases), "Reference (%)": self.reference, "Seconds": self.seconds}
        return notebook.summary("Breathing", figures, Chart([motion], "Phase (%)", "Distance from the reference (mm)"))

    @property
    def percentages(self) -> tuple[float, ...]:
        """The time of each of `images`."""
        return tuple(phase.percentage for phase in self.phases)

    @property
    def reference(self) -> float:
        """The time of the reference phase."""
        return self.percentages[self.reference_number]

    @property
    def grid(self) -> Grid:
        """That of the reference phase."""
        return Grid.of(self.images[self.reference_number])

    def transform(self, percentage: float) -> sitk.Transform:
        """The mapping from points of the reference to where they are at any time.

        Parameters
        ----------
        percentage
            Of the cycle, at a phase or between two. It repeats after 100.

        Returns
        -------
        SimpleITK.Transform
            As that of `gpmm.register`, with the reference as the fixed image.
        """
        if not np.isfinite(percentage):
            raise InputError(f"{percentage} is no time of the cycle. Give a percentage.")
        return self._transform(self.cycle.weights((percentage - self.reference) / 100 % 1)[0])

    @cached_property
    def transforms(self) -> tuple[sitk.Transform, ...]:
        """The `transform` to each of `images`."""
        return tuple(map(self.transform, self.percentages))

    @cached_property
    def mid_transform(self) -> sitk.Transform:
        """From points of the reference to their mean position over the time of a cycle."""
        return self._transform(self.cycle.weights(np.arange(360) / 360).mean(0))

    def mid_position(self) -> sitk.Image:
        """The mean of all phases, each carried to the anatomy's mean position.

        Returns
        -------
        SimpleITK.Image
            On the reference's grid and in its pixel type. It is sharp, and less noisy than one phase.
        """
        grid, reference = self.grid, self.images[self.reference_number]
        lattice = self._lattice(grid)
        in_reference = map_points(self.mid_transform, lattice.points(), inverse=True)
        total, count = np.zeros((2, *grid.shape), np.float32)
        for image, transform in zip(self.images, self.transforms):
            # One mapping from the mid-position to the phase, so that its voxels are interpolated once.
            direct = _through(lattice, map_points(transform, in_reference))
            values = sitk.GetArrayFromImage(warp_image(sitk.Cast(image, sitk.sitkFloat32), direct, grid, np.nan))
            has_data = np.isfinite(values)
            np.add(total, values, out=total, where=has_data)
            count += has_data
        mean = sitk.GetArrayFromImage(reference)
        total /= np.maximum(count, 1)
        np.copyto(mean, total if mean.dtype.kind == "f" else np.rint(total), "unsafe", where=count > 0)
        return copy_metadata(reference, grid.image(mean))

    def paths(self, structures: Structures, names: Names = None) -> list[StructurePath]:
        """The centre and the volume of structures at each phase.

        Parameters
        ----------
        structures
            A segmentation, a label image, an RTSTRUCT or a SEG, drawn on the reference phase.
        names
            The segments to follow. By default all, and any point ROIs too.

        Returns
        -------
        list of StructurePath
            Each has `centres` in LPS millimetres and `volumes` in millilitres, in the order of time.
        """
        segmentation, order = self._read(structures), np.argsort(self.percentages)
        percentages, transforms = np.take(self.percentages, order), [self.transforms[number] for number in order]
        paths = []
        for segment, inside, box in _masks(segmentation, names):
            thinned = thinning(box, PATH_POINTS) if np.count_nonzero(inside) > PATH_POINTS else ()
            samples, chosen = box.crop(*thinned), inside[thinned]
            points, centres, growths = samples.to_world(np.argwhere(chosen)), [], []
            for transform in transforms:
                determinants = sitk.GetArrayFromImage(jacobian(transform, samples))[chosen]
                centres.append(np.average(map_points(transform, points), 0, determinants))
                growths.append(determinants.mean(dtype=float))
            volume = np.count_nonzero(inside) * box.spacing.prod() / 1000
            paths.append(StructurePath(segment.name, percentages, np.array(centres), volume * np.array(growths)))
        markers = segmentation.markers if names is None else ()
        for marker in markers:
            centres = [map_points(transform, marker.points).mean(0) for transform in transforms]
            paths.append(StructurePath(marker.name, percentages, np.array(centres), np.zeros(len(centres))))
        return paths

    def envelope(self, structures: Structures, names: Names = None) -> Segmentation:
        """All that each structure covers at some time of the cycle, also between phases: for a tumour, its ITV.

        Parameters
        ----------
        structures, names
            As for `paths`.

        Returns
        -------
        Segmentation
            On the reference's grid: for each segment, one named "NAME envelope". No margin is added.
        """
        from gpmm.geometry.segmentation import layered

        segmentation, times = self._read(structures), np.sort(np.mod(self.percentages, 100))
        gaps = np.diff(times, append=times[0] + 100)
        counts = np.ceil(gaps * MIN_ENVELOPE_TIMES / 100 - 1e-6).astype(int)
        between = [
            time + gap * step / count for time, gap, count in zip(times, gaps, counts) for step in range(1, count)
        ]
        transforms = [*self.transforms, *map(self.transform, between)]
        masks = list(_masks(segmentation, names))
        if not masks:
            raise InputError("The structures are only points, which have a path but no envelope. Give a volume.")
        segments = [
            Segment(f"{segment.name} envelope", value, segment.colour) for value, (segment, _, _) in enumerate(masks, 1)
        ]
        swept = (self._swept(inside, box, transforms) for _, inside, box in masks)
        envelope = layered(segments, swept, self.grid, None)
        drawn = envelope.drawn()
        if empty := ", ".join(segment.name for segment in envelope.segments if segment not in drawn):
            warnings.warn(f"These miss the reference's voxels, and are empty: {empty}.", GPMMWarning, stacklevel=2)
        return envelope

    def ventilation(self, lungs: Structures | None = None) -> sitk.Image:
        """The local change of volume from exhalation to inhalation, as a share of the volume in exhalation.

        Those two are the phases at which the lungs are smallest and largest.

        Parameters
        ----------
        lungs
            Their segmentation on the reference phase. By default they are found in the CT.

        Returns
        -------
        SimpleITK.Image
            On the reference's grid, and 0 outside the lungs. Where it is 0.2, tissue grows by a fifth.
        """
        inside = self._lungs(lungs)
        thinned = thinning(self.grid, 10 * PATH_POINTS)
        volumes = [
            sitk.GetArrayFromImage(jacobian(transform, self.grid.crop(*thinned)))[inside[thinned]].sum()
            for transform in self.transforms
        ]
        exhaled, inhaled = (
            sitk.GetArrayFromImage(jacobian(self.transforms[number], self.grid))
            for number in (np.argmin(volumes), np.argmax(volumes))
        )
        return set_value_kind(self.grid.image((inhaled / exhaled - 1) * inside), "quantity")

    def _read(self, structures: Structures) -> Segmentation:
        """Structures as a `Segmentation`, unless they are known to belong to another scan or phase."""
        choose_reference(self.phases, self.reference, structures)
        return read_structures(structures, self.images[self.reference_number])

    def _swept(
        self, inside: np.ndarray, box: Grid, transforms: Sequence[sitk.Transform]
    ) -> tuple[tuple[slice, ...], np.ndarray]:
        """A box of the reference, and which of its voxels a mask on another box covers under any of the transforms."""
        points, labels = self._lattice(box).points(), box.image(inside.view(np.uint8))
        reached = self.grid.to_index(np.vstack([map_points(transform, points) for transform in transforms]))
        ends = np.clip([np.floor(reached.min(0)), np.ceil(reached.max(0))], 0, np.array(self.grid.shape) - 1)
        place = tuple(slice(first, last + 1) for first, last in ends.astype(int).T)
        target = self.grid.crop(*place)
        lattice, covered = self._lattice(target), np.zeros(target.shape, bool)
        for transform in transforms:
            back = _through(lattice, map_points(transform, lattice.points(), inverse=True))
            covered |= sitk.GetArrayFromImage(warp_labels(labels, back, target)) > 0
        return place, covered

    def _lattice(self, grid: Grid) -> Grid:
        """Points round a grid that are close enough to describe the motion."""
        assert self.settings.detail is not None
        return Grid.around(grid.corners(), self.settings.detail, grid.direction).pad(1)

    def _lungs(self, lungs: Structures | None) -> np.ndarray:
        if lungs is not None:
            mask = warp_labels(self._read(lungs).mask(), self.transform(self.reference), self.grid)
            if not (inside := sitk.GetArrayFromImage(mask) > 0).any():
                raise InputError("The lungs' segmentation is empty within the reference. Give that phase's.")
            return inside
        assert self.settings.detail is not None
        region = lung_region(
            self.images[self.reference_number], self.grid, self.settings.detail, self.settings.fixed_units
        )
        if region is None:
            raise InputError("No lungs were found in the reference phase. Give a segmentation of them.")
        # The region ends just outside the lungs, where the prior lets them slide.
        return region.on(self.grid).reshape(self.grid.shape) > 0.9

    def _transform(self, weights: np.ndarray) -> sitk.Transform:
        identity = np.eye(self.grid.dimension + 1)
        pose = identity + np.tensordot(weights, self.poses - identity, 1)
        if self.deformation is None or not weights.any():
            return to_itk(pose)
        return to_itk(pose, self.deformation.spline(weights, self.grid))


def _through(lattice: Grid, mapped: np.ndarray) -> sitk.Transform:
    """The spline that takes a lattice's points to these, (n, d)."""
    shifts = (mapped - lattice.points()).T.reshape(-1, *lattice.shape)
    return to_itk(np.eye(lattice.dimension + 1), Spline.through(shifts, lattice))


def _masks(segmentation: Segmentation, names: Names) -> Iterator[tuple[Segment, np.ndarray, Grid]]:
    """The chosen segments that have voxels, each as a mask on the box round it."""
    drawn = segmentation.drawn()
    segments = [segment for segment in segmentation.select(names) if segment in drawn]
    if not segments and (names is not None or not segmentation.markers):
        raise InputError("The structures are empty. Choose one that is drawn on the reference phase.")
    for segment in segments:
        inside = sitk.GetArrayViewFromImage(segmentation.layers[segment.layer]) == segment.value
        box = bounding_box(inside)
        yield segment, np.ascontiguousarray(inside[box]), segmentation.grid.crop(*box)
