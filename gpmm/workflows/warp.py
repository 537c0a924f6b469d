"""Applying a saved transform to a file of any kind."""

from collections.abc import Sequence
from dataclasses import replace

import SimpleITK as sitk

from gpmm import io
from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.segmentation import Segmentation, is_label_map
from gpmm.io.images import read_with_fields
from gpmm.io.paths import PathLike, suffix_of
from gpmm.io.segmentations import SEGMENTATION_SUFFIX, segmentation_in
from gpmm.transforms import warp


def warp_file(
    source: PathLike,
    transform: PathLike,
    output: PathLike,
    reference: PathLike | None = None,
    *,
    inverse: bool = False,
    labels: bool | None = None,
    space: str | None = None,
    index_image: PathLike | None = None,
    series: Sequence[str | None] = (None, None),
) -> str:
    """Carry a moving file to the fixed side or, with `inverse`, the other way round, and say what it was taken for.

    Images land on the grid of `reference`; `labels` overrides the guess whether one is a label map. `series` picks
    DICOM series for the source and the reference. `index_image` places points that are given as voxel indices.
    """
    is_mesh, is_points = suffix_of(source, io.SURFACE_SUFFIXES), suffix_of(source, (*io.LANDMARK_SUFFIXES, ".tsv"))
    suffixes = io.SURFACE_SUFFIXES if is_mesh else io.LANDMARK_SUFFIXES if is_points else io.IMAGE_SUFFIXES
    io.Outputs((output, suffixes), inputs=[source, transform, reference, index_image])  # Checks the path first.
    mapping = io.read_transform(transform)
    if is_points:
        points = io.read_landmarks(source, space, None if index_image is None else io.read_image(index_image))
        points = warp(points.in_dimension(mapping.GetDimension(), str(source)), mapping, inverse=inverse)
        io.write_landmarks(points, output)
        return f"{points.placed.sum()} points"
    if is_mesh:
        surface = io.read_surface(source, space)
        vertices = Landmarks.of(surface.points).in_dimension(mapping.GetDimension(), str(source))
        io.write_surface(warp(replace(surface, points=vertices.points), mapping, inverse=inverse), output)
        return f"a mesh of {len(vertices)} vertices"
    if reference is None:
        raise InputError(
            f"{source} is an image, and needs a grid to land on. "
            f"Give the {'moving' if inverse else 'fixed'} image as the reference."
        )
    grid = Grid.of(io.read_image(reference, series[1], channels=True))
    data = _read(source, series[0], labels, bool(suffix_of(output, [SEGMENTATION_SUFFIX])))
    own = data.grid if isinstance(data, Segmentation) else Grid.of(data)
    for path, dimension in ((source, own.dimension), (reference, grid.dimension)):
        if dimension != mapping.GetDimension():
            raise InputError(f"{path} is {dimension}D, and {transform} is not. Give files of one registration.")
    if isinstance(data, Segmentation):
        io.write_segmentation(warp(data, mapping, grid, inverse), output)
        return "labels (nearest neighbour)"
    io.write_image(warp(data, mapping, grid, inverse), output)
    return "an image (linear interpolation)"


def _read(path: PathLike, series: str | None, labels: bool | None, to_segments: bool) -> sitk.Image | Segmentation:
    image, fields = read_with_fields(path, series)
    if segmentation := segmentation_in(image, fields, path):
        return segmentation
    if to_segments:
        return Segmentation.of(image, str(path))
    # Without named segments, the labels keep their pixel type.
    return Segmentation((image,), ()) if (is_label_map(image) if labels is None else labels) else image
