"""From the fits of one round to a reference that lies in the middle of the cohort. Cases are read one at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm import transforms
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.geometry.mesh import Mesh
from gpmm.geometry.surface import Surface
from gpmm.io import read_image, read_surface, read_transform
from gpmm.models.priors.anatomy import Anatomy
from gpmm.models.priors.default import default_detail
from gpmm.registration.surfaces.inputs import carried
from gpmm.workflows.cohort.cases import Case
from gpmm.workflows.cohort.folder import Folder
from gpmm.workflows.examples import unposed


def averaged(reference: Any, landmarks: Landmarks | None, folder: Folder, cases: Sequence[Case]) -> tuple[Any, Any]:
    """The mean shape, or the mean image in the mean shape, with the reference's landmarks carried along."""
    if isinstance(reference, Surface):
        shapes = (read_surface(folder.result(case.name)).points for case in cases)
        mean = np.asarray(sum(unposed(shape, reference.points, "rigid") for shape in shapes)) / len(cases)
        if landmarks is not None:
            points, placed = landmarks.points.copy(), landmarks.placed
            points[placed] = carried(points[placed], Mesh.of(reference), mean)
            landmarks = replace(landmarks, points=points)
        return reference.moved(mean), landmarks
    image, to_mean = _mean_image(reference, folder, cases)
    return image, None if landmarks is None else transforms.warp(landmarks, to_mean, inverse=True)


def _mean_image(reference: sitk.Image, folder: Folder, cases: Sequence[Case]) -> tuple[sitk.Image, sitk.Transform]:
    grid, box = Grid.of(reference), Anatomy(reference).box
    lattice = Grid.around(grid.corners(), 2 * default_detail(box), grid.direction).pad(2)
    points, anatomy = lattice.points(), box.contains(lattice.points(), margin=2)
    places, (total, count) = np.zeros_like(points), np.zeros((2, *grid.shape), np.float32)
    for case in cases:
        transform = read_transform(folder.result(case.name))
        places += unposed(transforms.map_points(transform, points), points, "rigid", anatomy) / len(cases)
        scan = read_image(case.path)
        covered = sitk.Image(scan.GetSize(), sitk.sitkUInt8) + 1
        covered.CopyInformation(scan)
        inside = sitk.GetArrayFromImage(transforms.warp_image(covered, transform, grid, outside=0))
        total += inside * sitk.GetArrayFromImage(transforms.warp_image(scan, transform, grid))
        count += inside
    spline = transforms.Spline.through((places - points).T.reshape(-1, *lattice.shape), lattice)
    to_mean = transforms.to_itk(np.eye(grid.dimension + 1), spline)
    outside = np.float32(transforms.background(sitk.GetArrayViewFromImage(reference)))
    mean = grid.image(np.where(count > 0, total / np.maximum(count, 1), outside))
    # The mean anatomy may be larger than the reference's image.
    room = Grid.around(np.vstack([grid.corners(), places[box.contains(points)]]), grid.spacing, grid.direction)
    return transforms.warp(mean, to_mean, room, inverse=True), to_mean
