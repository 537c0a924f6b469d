"""Named regions of an image, which may overlap."""

from __future__ import annotations

import colorsys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Box, Grid, new_image
from gpmm.geometry.labels import counted, listing
from gpmm.geometry.metadata import are_whole, frame_digest, frame_of_reference, set_frame_of_reference, value_kind


@dataclass(frozen=True)
class Segment:
    """The voxels that hold `value` in one layer of a segmentation.

    Attributes
    ----------
    name : str
        What users call it.
    value : int
        Its label in that layer.
    colour : tuple of float
        Red, green and blue, from 0 to 1.
    layer : int
        The number of that layer, from 0.
    identifier : str
        Slicer's segment ID, if it has one.
    tags : str
        Slicer's tags, such as the segment's terminology.

    Examples
    --------
    >>> Segment("liver", 1, (0.8, 0.4, 0.3))
    <Segment 'liver': value 1 in layer 0>
    """

    name: str
    value: int
    colour: tuple[float, ...]
    layer: int = 0
    identifier: str = ""
    tags: str = ""

    def __repr__(self) -> str:
        return f"<Segment {self.name!r}: value {self.value} in layer {self.layer}>"


@dataclass(frozen=True, eq=False)
class Marker:
    """A structure without volume: a point, such as an isocentre, or an open line, such as an applicator."""

    name: str
    colour: tuple[float, ...]
    points: np.ndarray
    """(n, 3), in LPS millimetres."""
    tags: str = ""


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Named regions of an image, which may overlap.

    Attributes
    ----------
    layers : tuple of SimpleITK.Image
        Label images on one grid, with 0 for the background. Segments that overlap lie in different layers.
    segments : tuple of Segment
        The regions, with their names and colours.
    markers : tuple
        An RTSTRUCT's points and open lines, each with its `name`, `colour` and `points` (n, 3) in LPS millimetres.

    Examples
    --------
    >>> bones = gpmm.io.read_segmentation("F.seg.nrrd")
    >>> bones
    <Segmentation: 1 segment (ulna)>
    >>> bones.mask("Ulna").GetSize()
    (26, 26, 26)
    >>> bones.drawn(), np.unique(sitk.GetArrayViewFromImage(bones.labels())).tolist()
    ([<Segment 'ulna': value 1 in layer 0>], [0, 1])
    """

    layers: tuple[sitk.Image, ...]
    segments: tuple[Segment, ...]
    markers: tuple[Marker, ...] = ()

    def __repr__(self) -> str:
        names = [" ".join(segment.name.split()) for segment in self.segments]
        note = f" ({listing(names, 5)})" if names else ""
        return f"<Segmentation: {counted(len(names), 'segment')}{note}>"

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook

        outlines = [notebook.Outlined(self.layers[s.layer], s.value, s.name, s.colour) for s in self.segments]
        facts = {"Grid": repr(self.grid)[len("<Grid: ") : -1], "Markers": len(self.markers) or None}
        return notebook.summary(repr(self)[1:-1], facts, notebook.scan_picture(None, outlines))

    @classmethod
    def of(cls, labels: sitk.Image, name: str = "The label image") -> Segmentation:
        """Make a segmentation of a label image.

        Parameters
        ----------
        labels
            One whole number a voxel. Any other image is refused.
        name
            What the refusal calls it.

        Returns
        -------
        Segmentation
            With a segment for each value but 0, named by that value.
        """
        values = np.unique(_run_values(sitk.GetArrayViewFromImage(labels)))
        if labels.GetNumberOfComponentsPerPixel() > 1 or not are_whole(values):
            raise InputError(f"{name} is not a label map, which holds one whole number a voxel. Threshold it first.")
        if values.dtype.kind == "f":
            labels = sitk.Cast(labels, sitk.sitkUInt8 if values[0] >= 0 and values[-1] < 256 else sitk.sitkInt32)
        return cls((labels,), tuple(Segment(str(int(v)), int(v), default_colour(int(v))) for v in values if v))

    @property
    def grid(self) -> Grid:
        """The grid of the layers."""
        return Grid.of(self.layers[0])

    @property
    def frame_of_reference(self) -> str | None:
        """The digest of its DICOM frame of reference, if it was read from DICOM."""
        return frame_of_reference(self.layers[0])

    def drawn(self) -> list[Segment]:
        """Find the segments that are not empty.

        Returns
        -------
        list of Segment
            Those that have any voxel.
        """
        values = [set(np.unique(_run_values(sitk.GetArrayViewFromImage(layer))).tolist()) for layer in self.layers]
        return [segment for segment in self.segments if segment.value in values[segment.layer]]

    def select(self, segments: Iterable[str | int] | str | int | None = None) -> list[Segment]:
        """Look segments up.

        Parameters
        ----------
        segments
            Names, in any letter case, or label values; by default all. One that names no segment is refused.

        Returns
        -------
        list of Segment
            In the order asked for.
        """
        if segments is None:
            return list(self.segments)
        chosen = []
        for key in [segments] if isinstance(segments, str | int) else segments:
            matches = [segment for segment in self.segments if segment.name.casefold() == str(key).casefold()]
            if not matches:
                matches = [segment for segment in self.segments if str(segment.value) == str(key)]
            if not matches or len({segment.name.casefold() for segment in matches}) > 1:
                names = ", ".join(segment.name for segment in self.segments[:50]) or "none"
                raise InputError(f"{key!r} does not name one segment. The segments are: {names}.")
            chosen += matches
        return chosen

    def mask(self, segments: Iterable[str | int] | str | int | None = None) -> sitk.Image:
        """Unite segments into a mask.

        Parameters
        ----------
        segments
            As for `select`.

        Returns
        -------
        SimpleITK.Image
            1 inside any of them, and 0 elsewhere.
        """
        chosen = self.select(segments)
        inside = np.zeros(self.grid.shape, bool)
        for index, layer in enumerate(self.layers):
            values = [segment.value for segment in chosen if segment.layer == index]
            labels = sitk.GetArrayViewFromImage(layer)
            if segments is None:
                inside |= labels != 0
            else:
                for value in values:  # np.isin would take eight bytes a voxel.
                    inside |= labels == value
        return self.grid.image(inside.view(np.uint8))

    def labels(self) -> sitk.Image:
        """Merge the layers.

        Returns
        -------
        SimpleITK.Image
            One label image. Several layers are renumbered from 1, and a later segment covers an earlier one.
        """
        if len(self.layers) == 1:
            return self.layers[0]
        labels = np.zeros(self.grid.shape, np.min_scalar_type(len(self.segments)))
        for number, segment in enumerate(self.segments, 1):
            labels[sitk.GetArrayViewFromImage(self.layers[segment.layer]) == segment.value] = number
        return self.grid.image(labels)


def layered(
    segments: Sequence[Segment], masks: Iterable[tuple[Box, np.ndarray]], grid: Grid, frame_uid: str | None
) -> Segmentation:
    """Put each segment's mask, which fills a box of the grid, into the first layer that has room for it."""
    dtype = np.min_scalar_type(max((segment.value for segment in segments), default=1))
    layers = [new_image(grid.shape[::-1], dtype)]
    placed = []
    for segment, (box, mask) in zip(segments, masks):
        free = (k for k, (_, labels) in enumerate(layers) if not np.any(labels[box], where=mask))
        index = next(free, len(layers))
        if index == len(layers):
            layers.append(new_image(grid.shape[::-1], dtype))
        np.copyto(layers[index][1][box], segment.value, where=mask)
        placed.append(replace(segment, layer=index))
    images = tuple(grid.place(image) for image, _ in layers)
    if frame_uid:
        for image in images:
            set_frame_of_reference(image, frame_digest(frame_uid))
    return Segmentation(images, tuple(placed))


def is_label_map(image: sitk.Image) -> bool:
    """Whether an image holds labels, by what its file states or else by its content."""
    return value_kind(image) == "labels"


def _run_values(array: np.ndarray) -> np.ndarray:
    """The value of each run of equal voxels: all that occur, and for labels far fewer than there are voxels."""
    flat = array.reshape(-1)
    return np.append(flat[0], flat[1:][flat[1:] != flat[:-1]])


def default_colour(value: int) -> tuple[float, ...]:
    """A colour for a label value. Golden-ratio steps in hue keep neighbouring values apart."""
    return tuple(round(part, 3) for part in colorsys.hsv_to_rgb(value * 0.618034 % 1, 0.55, 0.9))
