"""Slicer's own reader opens the compressed file of an inverse."""

import numpy as np
import pytest
from deformations import random_transform

from gpmm import io
from gpmm.geometry.grid import Grid
from gpmm.transforms import invert, map_points

RAS = np.array([-1, -1, 1])


def test_slicer_undoes_a_transform_with_the_file_of_its_inverse(bare, tmp_path):
    grid = Grid.around(np.array([[0, 0, 0], [30, 30, 30]]), 1.5)
    transform = random_transform(grid)
    io.write_transform(invert(transform, grid, grid).transform, tmp_path / "inverse.h5")
    node, storage = map(bare.AddNewNodeByClass, ("vtkMRMLTransformNode", "vtkMRMLTransformStorageNode"))
    storage.SetFileName(str(tmp_path / "inverse.h5"))
    assert storage.ReadData(node)
    fixed = grid.points()[::53]
    returned = [node.GetTransformFromParent().TransformPoint(point) for point in map_points(transform, fixed) * RAS]
    assert returned * RAS == pytest.approx(fixed, abs=0.15)
