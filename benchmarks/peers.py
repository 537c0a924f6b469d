"""Elastix, PICSL Greedy and ConvexAdam, as the registration benchmarks run them. Only the registration is timed.

All start from the case's pose before registration, since Greedy's affine stage often diverges. There are two
exceptions, in the peers' favour: mice start from four landmarks, and heads are aligned as each function says.
"""

import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from cases import Case, cropped_to_data
from scipy import ndimage

from gpmm.evaluation.elastix.parameters import as_text, parameters
from gpmm.evaluation.elastix.presets import REQUIRED, grid_spacing, preset
from gpmm.evaluation.elastix.transforms import affine_parameters, read_elastix_transform
from gpmm.geometry.grid import Grid
from gpmm.io.transforms.elastix import Parameters
from gpmm.transforms import to_itk

RAS = np.diag([-1.0, -1, 1, 1])
AIR_HU = -1024
LUNG_HU = -400
CROP_MARGIN_MM = 15
CONVEX_ADAM_VOXEL_MM = {"abdomen-mr": 3, "abdomen-ct-mr": 3, "mice": 0.2, "any-mice": 0.2}
"""It is 2 mm on the other sets."""


class Outcome(NamedTuple):
    transform: sitk.Transform
    domain: Grid
    """Where the transform is defined, and folds are counted."""
    seconds: float


def peer_images(case: Case) -> tuple[sitk.Image, sitk.Image]:
    """The scans in floats, with 0 for air or no signal. The pancreas is cropped round the cone-beam CT's data."""
    images = [sitk.Clamp(image, sitk.sitkFloat32, AIR_HU) for image in case.images]
    images = [image - float(sitk.GetArrayViewFromImage(image).min()) for image in images]
    if case.set_name != "pancreas":
        return images[0], images[1]
    cone_beam = images[[file.name for file in case.files].index("cbct")]
    corners = Grid.of(cropped_to_data(cone_beam, CROP_MARGIN_MM)).corners()
    cropped = []
    for image in images:
        indices = np.array([image.TransformPhysicalPointToIndex(corner) for corner in corners.tolist()])
        cropped.append(image[tuple(slice(max(int(axis.min()), 0), int(axis.max()) + 1) for axis in indices.T)])
    return cropped[0], cropped[1]


def start(case: Case) -> np.ndarray:
    return case.start if case.starters else case.before


def elastix_start(case: Case) -> np.ndarray | None:
    """None where Elastix aligns the centres of gravity itself."""
    return None if case.set_name == "heads" else start(case)


def elastix_stages(case: Case) -> list[Parameters]:
    """SlicerElastix's default, with a finer grid for small objects, and allowing for scans that overlap little."""
    spacing = 1.4 if case.starters else grid_spacing(Grid.of(case.images[0]))
    rigid, bspline = preset("default", spacing, aligned=False, sparse_mask=False)
    rigid |= parameters(
        AutomaticTransformInitialization=elastix_start(case) is None,
        AutomaticTransformInitializationMethod="CenterOfGravity",
    )
    return [stage | parameters(RequiredRatioOfValidSamples=0.05) | REQUIRED for stage in (rigid, bspline)]


def elastix(case: Case) -> Outcome:
    return _run_elastix(case, elastix_stages(case))


def tuned_elastix(case: Case) -> Outcome:
    """For lungs, with a lung mask: the affine and first B-spline stage of the model zoo's Par0011 (Staring et al.
    2010), and a further stage with knots 8 mm apart."""
    affine, bspline = preset("default", 10, aligned=False, sparse_mask=False)
    common = parameters(
        Metric="AdvancedNormalizedCorrelation",
        NumberOfResolutions=5,
        MaximumNumberOfIterations=1000,
        ImageSampler="RandomCoordinate",
        NumberOfSpatialSamples=2000,
        MaximumNumberOfSamplingAttempts=50,
    )
    affine |= common | parameters(Transform="AffineTransform", AutomaticTransformInitialization=False)
    bspline |= common | parameters(
        Registration="MultiMetricMultiResolutionRegistration",
        Metric=["AdvancedNormalizedCorrelation", "TransformBendingEnergyPenalty"],
        UseRelativeWeights=True,
        Metric0RelativeWeight=1,
        Metric1RelativeWeight=0.05,
        GridSpacingSchedule=[8, 8, 4, 2, 1],
    )
    finer = bspline | parameters(FinalGridSpacingInPhysicalUnits=8, NumberOfResolutions=2, GridSpacingSchedule=[2, 1])
    return _run_elastix(case, [stage | REQUIRED for stage in (affine, bspline, finer)], lung_mask(case.images[0]))


def lung_mask(image: sitk.Image) -> sitk.Image:
    """The air that the body encloses in each axial slice, without small pockets, and closed over the vessels."""
    tissue = sitk.GetArrayViewFromImage(image) > LUNG_HU
    enclosed = np.array([ndimage.binary_fill_holes(plane) for plane in tissue]) & ~tissue
    parts, _ = ndimage.label(enclosed)
    sizes = np.bincount(parts[enclosed], minlength=1)
    lungs = ndimage.binary_closing((sizes > sizes.max() / 4)[parts], iterations=3)
    return Grid.of(image).image(lungs.astype(np.uint8))


def greedy(case: Case) -> Outcome:
    """Heads get its affine stage first."""
    from picsl_greedy import Greedy3D

    fixed, moving = peer_images(case)
    metric = "NMI" if case.set_name.endswith("ct-mr") else "NCC 2x2x2"
    program = Greedy3D()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "pose.mat")
        np.savetxt(file, RAS @ start(case) @ RAS)
        began = time.perf_counter()
        if case.set_name == "heads":
            affine = f"-V 0 -i f m -a -dof 12 -ia-image-centers -m NMI -n 100x50x0 -o {file}"
            program.execute(affine, f=fixed, m=moving)
        program.execute(f"-V 0 -i f m -it {file} -m {metric} -n 100x50x10 -o warp", f=fixed, m=moving, warp=None)
        seconds, pose = time.perf_counter() - began, np.loadtxt(file)
    field = sitk.DisplacementFieldTransform(sitk.Cast(program["warp"], sitk.sitkVectorFloat64))
    return Outcome(sitk.CompositeTransform([to_itk(RAS @ pose @ RAS), field]), Grid.of(fixed), seconds)


def convex_adam(case: Case) -> Outcome:
    """Its defaults, on an isotropic grid over the fixed scan's data. Heads start from their centres of gravity."""
    import torch
    from convexAdam.convex_adam_MIND import convex_adam_pt

    fixed, moving = peer_images(case)
    pose, voxel = start(case), CONVEX_ADAM_VOXEL_MM.get(case.set_name, 2)
    if case.set_name == "heads":
        pose[:3, 3] = _centre_of_gravity(moving) - _centre_of_gravity(fixed)
    box = Grid.of(cropped_to_data(fixed, CROP_MARGIN_MM))
    grid = Grid.around(box.corners(), voxel, box.direction)
    reference = grid.image(np.zeros(grid.shape, np.uint8))
    resampled = [
        sitk.Resample(fixed, reference, sitk.Transform(), useNearestNeighborExtrapolator=True),
        sitk.Resample(moving, reference, to_itk(pose)),
    ]
    began = time.perf_counter()
    voxel_shifts = convex_adam_pt(*resampled, dtype=torch.float32, device=torch.device("cpu"))
    seconds = time.perf_counter() - began
    field = sitk.GetImageFromArray(voxel_shifts @ grid.steps.T, isVector=True)
    field.CopyInformation(reference)
    return Outcome(sitk.CompositeTransform([to_itk(pose), sitk.DisplacementFieldTransform(field)]), grid, seconds)


def _centre_of_gravity(image: sitk.Image) -> np.ndarray:
    return Grid.of(image).to_world(np.array(ndimage.center_of_mass(sitk.GetArrayViewFromImage(image))))


def _run_elastix(case: Case, stages: list[Parameters], fixed_mask: sitk.Image | None = None) -> Outcome:
    import itk

    def converted(image: sitk.Image) -> itk.Image:
        result = itk.image_from_array(sitk.GetArrayFromImage(image))
        result.SetOrigin(image.GetOrigin())
        result.SetSpacing(image.GetSpacing())
        result.SetDirection(itk.matrix_from_array(np.reshape(image.GetDirection(), (3, 3))))
        return result

    def settings(*stages: Parameters) -> itk.ParameterObject:
        result = itk.ParameterObject.New()
        for stage in stages:
            result.AddParameterMap(stage)
        return result

    fixed, moving = peer_images(case)
    images = [converted(fixed), converted(moving)]
    method = itk.ElastixRegistrationMethod.New(*images, parameter_object=settings(*stages))
    if fixed_mask is not None:
        method.SetFixedMask(converted(fixed_mask))
    if (pose := elastix_start(case)) is not None:
        method.SetInitialTransformParameterObject(settings(affine_parameters(pose, Grid.of(fixed))))
    began = time.perf_counter()
    method.Update()
    seconds, fitted = time.perf_counter() - began, method.GetTransformParameterObject()
    transforms = []
    with tempfile.TemporaryDirectory() as folder:
        for number in range(fitted.GetNumberOfParameterMaps()):
            stage = {name: values for name, values in fitted.GetParameterMap(number).items() if "Initial" not in name}
            (file := Path(folder, "stage.txt")).write_text(as_text(stage))
            transforms.insert(0, read_elastix_transform(file))
    return Outcome(sitk.CompositeTransform(transforms), Grid.of(fixed), seconds)
