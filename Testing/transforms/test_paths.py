"""The public functions take files in place of objects, and give the same results."""

import numpy as np
import phantoms
import pytest
import SimpleITK as sitk
import treatments
from deformations import itk_points, random_transform

from gpmm import InputError, io, transforms
from gpmm.geometry.segmentation import Segmentation
from gpmm.geometry.surface import Surface

GRID = phantoms.cube(voxel=10)
TRANSFORM = random_transform(GRID, slope=0.2)
POINTS = phantoms.inner(3)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    io.write_transform(TRANSFORM, "T.h5")
    io.write_image(phantoms.scan(GRID), "scan.nrrd")


def test_warp_reads_each_kind_of_file():
    ball = phantoms.ball(GRID, (0, 0, 0), 30)
    io.write_segmentation(ball, "ball.seg.nrrd")
    io.write_surface(Surface(POINTS, np.array([[0, 1, 2]])), "mesh.vtp")
    io.write_landmarks(POINTS, "points.csv")
    warped = transforms.warp("ball.seg.nrrd", "T.h5", "scan.nrrd")
    assert isinstance(warped, Segmentation)
    truth = sitk.Resample(ball, TRANSFORM, sitk.sitkNearestNeighbor)
    assert np.array_equal(phantoms.array(warped.mask()), phantoms.array(truth))
    for name in ("mesh.vtp", "points.csv"):
        assert transforms.warp(name, "T.h5", inverse=True).points == pytest.approx(itk_points(TRANSFORM, POINTS))
    assert transforms.map_points("T.h5", "points.csv") == pytest.approx(itk_points(TRANSFORM, POINTS))


@pytest.mark.parametrize("name", ["warp", "warp_image", "warp_labels", "jacobian", "displacement_field"])
def test_images_of_files_equal_those_of_objects(name):
    function, scan = getattr(transforms, name), phantoms.scan(GRID)
    skipped = 0 if name.startswith("warp") else 1
    of_files = function(*["scan.nrrd", "T.h5", "scan.nrrd"][skipped:])
    assert np.array_equal(phantoms.array(of_files), phantoms.array(function(*[scan, TRANSFORM, GRID][skipped:])))


def test_a_dose_is_not_carried_the_wrong_way():
    scans = [treatments.series(name, name, phantoms.scan(GRID)) for name in ("Day", "Plan")]
    treatments.dose("dose.dcm", "Plan", grid=GRID)
    io.write_transform("T.h5", "noted.h5", *scans)
    io.write_transform("noted.h5", "copy.tfm")
    assert transforms.warp("dose.dcm", "copy.tfm", "Day").GetSize() == GRID.shape
    with pytest.raises(InputError, match="other way round"):
        transforms.warp("dose.dcm", "copy.tfm", "Day", inverse=True)
