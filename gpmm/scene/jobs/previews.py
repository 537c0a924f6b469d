"""A model's deformations and variance, sampled on a lattice that keeps them quick to draw."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.intensities import Window
from gpmm.geometry.landmarks import LandmarkPairs
from gpmm.geometry.sampling import interpolate
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface
from gpmm.kernels.varying import amplitude_maps
from gpmm.mapping.lattices import thinning
from gpmm.models.model import Model
from gpmm.parallel import single_threaded_blas
from gpmm.progress import Progress
from gpmm.scene.jobs.data import PackedModel, ReferenceData
from gpmm.transforms import Spline, jacobian_range, to_itk

MODES = 5
SD = "Standard deviation"
_LATTICE_POINTS = 60_000
_OUTLINE_VOXELS = 2_000_000


@dataclass(frozen=True)
class PriorPreview:
    mean: Spline
    modes: list[np.ndarray]
    """What one standard deviation of each adds to the mean's coefficients."""
    sd: sitk.Image
    surface: Surface | None
    """The anatomy's outline, with the standard deviation at each vertex."""
    prior_sd: float
    """Nearly the largest standard deviation that the anatomy has without landmarks."""
    mean_sd: float
    amplitudes: dict[str, sitk.Image]
    """The standard deviation of each level of a learned kernel. The surface holds them too, under the same names."""
    scan: sitk.Image | None
    """The reference if it is a scan, or the template that the model holds."""


def spline_on(lattice: Grid, model: Model, coefficients: np.ndarray) -> Spline:
    """The spline that has the model's displacement at the lattice's points, and two steps beyond."""
    wide = lattice.pad(2)
    return Spline.through(model.displacement(coefficients, wide).T.reshape(3, *wide.shape), wide)


def folds(spline: Spline) -> bool:
    """Whether a spline from `spline_on` folds space on its lattice."""
    return jacobian_range(to_itk(np.eye(4), spline), spline.knots.pad(-3)).folds > 0


@single_threaded_blas()
def preview_prior(
    model: PackedModel,
    reference: ReferenceData | None,
    pairs: LandmarkPairs | None,
    sd: float | None,
    progress: Progress,
) -> PriorPreview:
    """The mean, modes and variance of a model held at `pairs`. With no reference, it lies on its own anatomy."""
    progress(0, "Measuring the variance")
    prior = model.unpack()
    scan = reference if isinstance(reference, sitk.Image) else None
    if reference is not None:
        prior.reference.check_same(reference, "The reference")
    elif prior.surface is not None:
        reference = prior.surface
    elif prior.template is not None:
        scan = prior.template.image
        reference = prior.template.segmentation or scan
    else:
        raise InputError("This model does not hold its anatomy. Choose the reference on which it was built.")
    posterior = _posterior(prior, pairs, sd)
    lattice = prior.reference.lattice(_LATTICE_POINTS)
    surface = reference if isinstance(reference, Surface) else _outline(reference)
    places = prior.points if surface is None else surface.points
    prior_sd = np.sqrt(prior.variance(places))
    posterior_sd = np.sqrt(posterior.variance(places))
    image = lattice.image(np.sqrt(posterior.variance(lattice)).astype(np.float32).reshape(lattice.shape))
    progress(0.4, "Finding the modes")
    mean = spline_on(lattice, posterior, posterior.mean_coefficients)
    modes = []
    for mode in posterior.modes(MODES).coefficients:
        modes.append(spline_on(lattice, posterior, posterior.mean_coefficients + mode).coefficients - mean.coefficients)
    amplitudes = amplitude_maps(prior.kernel)
    if surface is not None:
        at_vertices = {name: _values_at(amplitude, surface.points) for name, amplitude in amplitudes.items()}
        surface = replace(surface, point_data={SD: posterior_sd, **at_vertices})
    highest = float(np.percentile(prior_sd, 99))
    return PriorPreview(mean, modes, image, surface, highest, float(posterior_sd.mean()), amplitudes, scan)


@single_threaded_blas()
def sample(
    model: PackedModel, pairs: LandmarkPairs | None, sd: float | None, seed: int, progress: Progress
) -> tuple[Spline, bool]:
    """A random deformation, and whether it folds."""
    progress(0, "Drawing a sample")
    posterior = _posterior(model.unpack(), pairs, sd)
    spline = spline_on(posterior.reference.lattice(8 * _LATTICE_POINTS), posterior, posterior.draw(seed))
    return spline, folds(spline)


def _posterior(model: Model, pairs: LandmarkPairs | None, sd: float | None) -> Model:
    return model if pairs is None else model.posterior(pairs, sd=sd, pose=model.pose)


def _values_at(image: sitk.Image, points: np.ndarray) -> np.ndarray:
    return interpolate(sitk.GetArrayViewFromImage(image), Grid.of(image).to_index(points).T)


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
    voxels = sitk.GetArrayViewFromImage(image)[every]
    grid = Grid.of(image).crop(*every).pad(4)
    if voxels.min() == voxels.max():
        return None
    values = voxels if isinstance(reference, Segmentation) else Window.of(voxels, "The reference").apply(voxels)
    smooth = sitk.SmoothingRecursiveGaussian(sitk.GetImageFromArray(np.pad(values.astype(np.float32), 4)), 0.8)
    data = vtkImageData()
    data.SetDimensions(grid.shape[::-1])
    data.GetPointData().SetScalars(numpy_to_vtk(sitk.GetArrayViewFromImage(smooth).ravel(), deep=True))
    contour = vtkFlyingEdges3D()
    contour.SetInputData(data)
    contour.SetValue(0, 0.5)
    contour.Update()
    if not contour.GetOutput().GetNumberOfPoints():
        return None
    mesh = from_polydata(contour.GetOutput())
    outward = 1 if np.linalg.det(grid.steps[:, ::-1]) > 0 else -1
    return Surface(grid.to_world(mesh.points[:, ::-1]), mesh.triangles[:, ::outward])
