"""From the fits to one reference to a new one that lies in the middle of the cases. They are read one at a time."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from gpmm import transforms
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.mesh import Mesh
from gpmm.geometry.metadata import modality, set_modality
from gpmm.geometry.surface import Surface
from gpmm.models.priors.anatomy import Anatomy
from gpmm.models.priors.default import default_detail
from gpmm.registration.surfaces.inputs import carried
from gpmm.workflows.examples import unposed
from gpmm.workflows.segment.regions import Intensities


def mean_surface(
    reference: Surface, landmarks: Landmarks | None, fits: Iterable[Surface]
) -> tuple[Surface, Landmarks | None]:
    """The mean shape in the reference's pose, and the reference's landmarks on it."""
    total, count = np.zeros(reference.points.shape), 0
    for fit in fits:
        total += unposed(fit.points, reference.points, "rigid")
        count += 1
    mean = total / count
    if landmarks is not None:
        points, placed = landmarks.points.copy(), landmarks.placed
        points[placed] = carried(points[placed], Mesh.of(reference), mean)
        landmarks = replace(landmarks, points=points)
    return reference.moved(mean), landmarks


def mean_image(
    reference: sitk.Image, cases: Iterable[tuple[sitk.Image, sitk.Transform]], min_scans: int = 1
) -> tuple[sitk.Image, sitk.Transform]:
    """The mean intensity in the mean shape, and the mapping from the reference to that.

    Each case is a scan and the transform from the reference to it. A scan counts where it holds data, in the
    reference's units. Where fewer than `min_scans` do, the mean is background.
    """
    grid, box = Grid.of(reference), Anatomy(reference).box
    window = Intensities.of(reference, "The reference").window
    lattice = Grid.around(grid.corners(), 2 * default_detail(box), grid.direction).pad(2)
    points = lattice.points()
    in_anatomy = box.contains(points, margin=2)
    mean_points, count = np.zeros_like(points), 0
    total, scans = np.zeros((2, *grid.shape), np.float32)
    for scan, transform in cases:
        mean_points += unposed(transforms.map_points(transform, points), points, "rigid", in_anatomy)
        count += 1
        values, has_data = Intensities.of(scan, "A case").in_units_of(window)
        share = sitk.GetArrayFromImage(transforms.warp_image(has_data, transform, grid, outside=0))
        total += sitk.GetArrayFromImage(transforms.warp_image(values, transform, grid, outside=0))
        scans += share
    mean_points /= count
    spline = transforms.Spline.through((mean_points - points).T.reshape(-1, *lattice.shape), lattice)
    to_mean = transforms.to_itk(np.eye(grid.dimension + 1), spline)
    background = transforms.background(sitk.GetArrayViewFromImage(reference))
    mean = np.where(scans > min_scans - 0.5, total / np.maximum(scans, 0.5), np.float32(background))
    # The mean anatomy may be larger than the reference's image.
    corners = np.vstack([grid.corners(), mean_points[box.contains(points)]])
    room = Grid.around(corners, grid.spacing, grid.direction)
    image = transforms.warp_image(grid.image(mean), to_mean, room, outside=background, inverse=True)
    if name := modality(reference):
        set_modality(image, name)
    return image, to_mean
