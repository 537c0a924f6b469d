"""Elastix and PICSL Greedy, as the registration benchmarks run them. Only the registration itself is timed."""

import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from cases import Case

from gpmm.evaluation.elastix.parameters import Parameters, as_text, parameters
from gpmm.evaluation.elastix.presets import REQUIRED, preset
from gpmm.evaluation.elastix.transforms import affine_parameters, read_elastix_transform
from gpmm.geometry.grid import Grid
from gpmm.transforms import to_itk

RAS = np.diag([-1.0, -1, 1, 1])


def elastix_stages(case: Case) -> list[Parameters]:
    """SlicerElastix's default. Mice get a grid of their size and a start; heads start from the centres of gravity."""
    rigid, bspline = preset("default", 1.4 if case.starters else 16, aligned=False, sparse_mask=False)
    if case.starters:
        rigid |= parameters(AutomaticTransformInitialization=False)
    if case.labels:
        rigid |= parameters(AutomaticTransformInitializationMethod="CenterOfGravity")
    return [rigid | REQUIRED, bspline | REQUIRED]


def elastix(case: Case) -> tuple[sitk.Transform, float]:
    import itk

    def converted(image: sitk.Image) -> itk.Image:
        result = itk.image_from_array(sitk.GetArrayFromImage(image).astype(np.float32))
        result.SetOrigin(image.GetOrigin())
        result.SetSpacing(image.GetSpacing())
        result.SetDirection(itk.matrix_from_array(np.reshape(image.GetDirection(), (3, 3))))
        return result

    def settings(*stages: Parameters) -> itk.ParameterObject:
        result = itk.ParameterObject.New()
        for stage in stages:
            result.AddParameterMap(stage)
        return result

    images = [converted(image) for image in case.images]
    method = itk.ElastixRegistrationMethod.New(*images, parameter_object=settings(*elastix_stages(case)))
    if case.starters:
        method.SetInitialTransformParameterObject(settings(affine_parameters(case.start, Grid.of(case.images[0]))))
    began = time.perf_counter()
    method.Update()
    seconds, found = time.perf_counter() - began, method.GetTransformParameterObject()
    stages = []
    with tempfile.TemporaryDirectory() as folder:
        for number in range(found.GetNumberOfParameterMaps()):
            stage = {name: own for name, own in found.GetParameterMap(number).items() if "Initial" not in name}
            (file := Path(folder, "stage.txt")).write_text(as_text(stage))
            stages.insert(0, read_elastix_transform(file))
    return sitk.CompositeTransform(stages), seconds


def greedy(case: Case) -> tuple[sitk.Transform, float]:
    from picsl_greedy import Greedy3D

    fixed, moving = (sitk.Cast(image, sitk.sitkFloat32) + (0 if case.starters else 1024) for image in case.images)
    program = Greedy3D()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "pose.mat")
        np.savetxt(file, np.eye(4) if case.start is None else RAS @ case.start @ RAS)
        began = time.perf_counter()
        if case.labels:
            affine = f"-V 0 -i f m -a -dof 12 -ia-image-centers -m NMI -n 100x50x0 -o {file}"
            program.execute(affine, f=fixed, m=moving)
        program.execute(f"-V 0 -i f m -it {file} -m NCC 2x2x2 -n 100x50x10 -o warp", f=fixed, m=moving, warp=None)
        seconds, pose = time.perf_counter() - began, np.loadtxt(file)
    field = sitk.DisplacementFieldTransform(sitk.Cast(program["warp"], sitk.sitkVectorFloat64))
    return sitk.CompositeTransform([to_itk(RAS @ pose @ RAS), field]), seconds


PEERS = {"elastix": elastix, "greedy": greedy}
