"""Small cases for the scene's tests, made and measured without the code under test."""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from vtkmodules.util.numpy_support import vtk_to_numpy

import gpmm.scene
from gpmm.evaluation.elastix import presets
from gpmm.evaluation.elastix.parameters import as_text, parameters
from gpmm.progress import silent
from gpmm.scene.worker import exchange


def points_of(markups):
    """World RAS."""
    return slicer.util.arrayFromMarkupsControlPoints(markups, world=True)


def error_under(transform, fixed, moving):
    """The mean distance between two point lists, when Slicer takes the moving one through a transform node."""
    mapped = [transform.GetTransformToParent().TransformPoint(point) for point in points_of(moving)]
    return np.linalg.norm(mapped - points_of(fixed), axis=1).mean()


def linear(scene, degrees=25, shift=(30, -20, 15), scale=(1, 1, 1)):
    motion = vtk.vtkTransform()
    motion.Translate(shift)
    motion.RotateWXYZ(degrees, 1, 2, 3)
    motion.Scale(scale)
    node = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    node.SetMatrixTransformToParent(motion.GetMatrix())
    return node


def bent(scene, centre, size=150):
    """A thin-plate spline that moves the middle of a cube by 10 mm."""
    corners = centre + size * np.array([(0, 0, 0), *np.ndindex(2, 2, 2)]) * 2 - size
    corners[0] = centre
    spline, ends = vtk.vtkThinPlateSplineTransform(), [vtk.vtkPoints(), vtk.vtkPoints()]
    for k, corner in enumerate(corners):
        ends[0].InsertNextPoint(corner)
        ends[1].InsertNextPoint(corner + np.array([8, -6, 0]) * (k == 0))
    spline.SetBasisToR()
    spline.SetSourceLandmarks(ends[0])
    spline.SetTargetLandmarks(ends[1])
    node = scene.AddNewNodeByClass("vtkMRMLTransformNode")
    node.SetAndObserveTransformFromParent(spline)
    return node


def put_under(transform, *nodes):
    for node in nodes:
        node.SetAndObserveTransformNodeID(transform.GetID())


def as_seen(volume, grid):
    """A volume node's voxels on another's grid, by Slicer's own resampling through its parents."""
    to_world, to_index, chain = vtk.vtkMatrix4x4(), vtk.vtkMatrix4x4(), vtk.vtkGeneralTransform()
    grid.GetIJKToRASMatrix(to_world)
    volume.GetRASToIJKMatrix(to_index)
    between = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(None, volume.GetParentTransformNode(), between)
    chain.PostMultiply()
    for step in (to_world, between, to_index):
        chain.Concatenate(step)
    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(volume.GetImageData())
    reslice.SetResliceTransform(chain)
    reslice.SetInformationInput(grid.GetImageData())
    reslice.SetInterpolationModeToLinear()
    reslice.SetOutputScalarType(vtk.VTK_FLOAT)
    reslice.SetBackgroundLevel(np.nan)
    reslice.BorderOff()
    reslice.Update()
    values = vtk_to_numpy(reslice.GetOutput().GetPointData().GetScalars())
    return values.reshape(grid.GetImageData().GetDimensions()[::-1]).copy()


def pixels(slice_logic):
    """What a slice view draws of its volumes, as (rows, columns, RGB)."""
    source = slice_logic.GetImageDataConnection().GetProducer()
    source.Update()
    image = source.GetOutputDataObject(0)
    return vtk_to_numpy(image.GetPointData().GetScalars()).reshape(*image.GetDimensions()[1::-1], -1)[..., :3].copy()


def mask_of(segmentation, name, grid):
    """A segment on a volume node's grid, by Slicer's own export."""
    labels, chosen = grid.GetScene().AddNewNodeByClass("vtkMRMLLabelMapVolumeNode"), vtk.vtkStringArray()
    chosen.InsertNextValue(segmentation.GetSegmentation().GetSegmentIdBySegmentName(name))
    assert slicer.vtkSlicerSegmentationsModuleLogic.ExportSegmentsToLabelmapNode(
        segmentation, chosen, labels, grid, slicer.vtkSegmentation.EXTENT_REFERENCE_GEOMETRY
    )
    return slicer.util.arrayFromVolume(labels) > 0


def through_file(node, path):
    """A volume or a transform node as SimpleITK reads it from the file that Slicer writes."""
    storage = slicer.vtkMRMLTransformStorageNode() if path.suffix == ".h5" else slicer.vtkMRMLNRRDStorageNode()
    storage.SetFileName(str(path))
    storage.SetUseCompression(False)
    assert storage.WriteData(node)
    return sitk.ReadTransform(path) if path.suffix == ".h5" else sitk.ReadImage(path)


def reopen(scene, folder):
    """Save the scene as a bundle, close it, and open the bundle."""
    scene.GetCacheManager().SetRemoteCacheDirectory(str(folder))
    assert scene.WriteToMRB(str(folder / "scene.mrb"))
    scene.Clear()
    assert scene.ReadFromMRB(str(folder / "scene.mrb"))


def sphere(scene, centre=(0, 0, 0), radius=20):
    source = vtk.vtkSphereSource()
    source.SetCenter(centre)
    source.SetRadius(radius)
    source.SetThetaResolution(24)
    source.SetPhiResolution(24)
    source.Update()
    node = scene.AddNewNodeByClass("vtkMRMLModelNode", "ball")
    node.SetAndObservePolyData(source.GetOutput())
    return node


def sent(value):
    """As the worker gets it."""
    with tempfile.TemporaryDirectory() as folder:
        exchange.send(value, Path(folder, "request"))
        return exchange.receive(Path(folder, "request"))


class WithoutProcess:
    """A worker that does its job at once and in this process, which saves the half second that a real one takes."""

    closed = False

    def submit(self, function, arguments):
        value = error = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", gpmm.GPMMWarning)
            try:
                value = sent(function(**sent(arguments), progress=silent))
            except gpmm.GPMMError as raised:
                error = raised
        self.answer = lambda: (value, error, exchange.warning_messages(caught))

    def close(self):
        self.closed = True


def hurry_elastix(monkeypatch, folder, iterations):
    """Make the panel's comparison stop Elastix early, which takes as long on tiny scans as on real ones."""
    files, compare = [folder / "rigid.txt", folder / "spline.txt"], gpmm.scene.compare.task
    for file, stage in zip(files, presets.preset("default", 32.0, False, False)):
        file.write_text(as_text(stage | parameters(NumberOfResolutions=2, MaximumNumberOfIterations=iterations)))
    monkeypatch.setattr(
        gpmm.scene.compare, "task", lambda *nodes, **options: compare(*nodes, **options | {"elastix_settings": files})
    )


def slow_elastix(folder):
    """A program that writes its process ID to the returned file, and then takes its time."""
    program, record = folder / "elastix", folder / "pid"
    program.write_text(
        f'#!/bin/sh\nPATH=/usr/bin:/bin\necho $$ > "{record}.new"\nmv "{record}.new" "{record}"\nexec sleep 60\n'
    )
    program.chmod(0o755)
    return program, record


def ends(pid, seconds=10):
    """Whether a process is gone, or dead and waiting to be reaped, within that time."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z":
                return True
        except OSError:
            return True
        time.sleep(0.02)
    return False
