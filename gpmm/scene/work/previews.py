"""A model's deformations and variance, sampled on a lattice that keeps them quick to draw."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import Window
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.models.model import Model
from gpmm.parallel import single_threaded_blas
from gpmm.progress import Progress
from gpmm.scene.work import Packed
from gpmm.transforms import Spline, jacobian_range, to_itk
from gpmm.transforms.chain import thinning

MODES = 5
SD = "Standard deviation"
_LATTICE, _OUTLINE_VOXELS = 60_000, 2_000_000


@dataclass(frozen=True)
class PriorPreview:
    mean: Spline
    modes: list[np.ndarray]
    """What one standard deviation of each adds to the mean's coefficients."""
    sd: sitk.Image
    surface: Surface | None
    """The anatomy's outline, with the standard deviation at each vertex."""
    prior_sd: float
    """Nearly the largest that the anatomy has without landmarks."""
    mean_sd: float


def spline_on(lattice: Grid, model: Model, coefficients: np.ndarray) -> Spline:
    """The spline that has the model's displacement at the lattice's points, and two steps beyond."""
    wide = lattice.pad(2)
    return Spline.through(model.displacement(coefficients, wide).T.reshape(3, *wide.shape), wide)


def folds(spline: Spline) -> bool:
    """Whether a spline from `spline_on` folds space on its lattice."""
    return jacobian_range(to_itk(np.eye(4), spline), spline.knots.pad(-3)).folds > 0


@single_threaded_blas()
def survey(
    model: Packed, reference: Any, pairs: LandmarkPairs | None, sd: float | None, progress: Progress
) -> PriorPreview:
    progress(0, "Measuring the variance")
    prior = model.unpack()
    prior.reference.check_same(reference, "The reference")
    given, lattice = _given(prior, pairs, sd), prior.reference.lattice(_LATTICE)
    surface = reference if isinstance(reference, Surface) else _outline(reference)
    places = prior.points if surface is None else surface.points
    before, after = (np.sqrt(own.variance(places)) for own in (prior, given))
    image = lattice.image(np.sqrt(given.variance(lattice)).astype(np.float32).reshape(lattice.shape))
    progress(0.4, "Finding the modes")
    mean = spline_on(lattice, given, given.mean_coefficients)
    modes = [spline_on(lattice, given, given.mean_coefficients + own) for own in given.modes(MODES).coefficients]
    surface = None if surface is None else replace(surface, point_data={SD: after})
    top = float(np.percentile(before, 99))
    return PriorPreview(
        mean, [own.coefficients - mean.coefficients for own in modes], image, surface, top, float(after.mean())
    )


@single_threaded_blas()
def sample(
    model: Packed, pairs: LandmarkPairs | None, sd: float | None, seed: int, progress: Progress
) -> tuple[Spline, bool]:
    """A random deformation, and whether it folds."""
    progress(0, "Drawing a sample")
    given = _given(model.unpack(), pairs, sd)
    spline = spline_on(given.reference.lattice(8 * _LATTICE), given, given.draw(seed))
    return spline, folds(spline)


def _given(model: Model, pairs: LandmarkPairs | None, sd: float | None) -> Model:
    return model if pairs is None else model.posterior(pairs, sd=sd, pose=model.pose)


def _outline(reference: sitk.Image | Segmentation) -> Surface | None:
    """The surface of the segments, or of a scan's brighter half: in CT, its bones or else its skin."""
    from vtkmodules.util.numpy_support import numpy_to_vtk
    from vtkmodules.vtkCommonDataModel import vtkImageData
    from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D

    from gpmm.geometry.polydata import from_polydata

    image = reference.mask() if isinstance(reference, Segmentation) else reference
    if image.GetNumberOfComponentsPerPixel() > 1:
        return None
    every = thinning(Grid.of(image), _OUTLINE_VOXELS)
    voxels, grid = sitk.GetArrayViewFromImage(image)[every], Grid.of(image).crop(*every).pad(4)
    if voxels.min() == voxels.max():
        return None
    values = voxels if isinstance(reference, Segmentation) else Window.of(voxels, "The reference").apply(voxels)
    smooth = sitk.SmoothingRecursiveGaussian(sitk.GetImageFromArray(np.pad(values.astype(np.float32), 4)), 0.8)
    data, contour = vtkImageData(), vtkFlyingEdges3D()
    data.SetDimensions(grid.shape[::-1])
    data.GetPointData().SetScalars(numpy_to_vtk(sitk.GetArrayViewFromImage(smooth).ravel(), deep=True))
    contour.SetInputData(data)
    contour.SetValue(0, 0.5)
    contour.Update()
    if not contour.GetOutput().GetNumberOfPoints():
        return None
    found = from_polydata(contour.GetOutput())
    outward = 1 if np.linalg.det(grid.steps[:, ::-1]) > 0 else -1
    return Surface(grid.to_world(found.points[:, ::-1]), found.triangles[:, ::outward])
