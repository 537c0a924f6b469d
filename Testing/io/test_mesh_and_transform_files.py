from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from vtkmodules.vtkIOPLY import vtkPLYReader, vtkPLYWriter

from gpmm import io
from gpmm.errors import InputError
from gpmm.geometry.surface import Surface

POINTS = np.array([[0, 0, 1], [4, 0, 1], [4, 3, 1], [0, 3, 1], [2, 1, 6.5]])
PYRAMID = Surface(POINTS, np.array([[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]]))
OBJ = (
    "".join(f"v {x} {y} {z}\n" for x, y, z in POINTS) + "vn 0 0 1\nvn 0 1 0\nf 4//1 3//1 2//1 1//1\nf 1//2 2//2 -1//2\n"
)


@pytest.mark.parametrize("suffix", io.SURFACE_SUFFIXES)
def test_meshes_state_their_space_and_a_cut_off_one_is_refused(tmp_path, suffix, capfd):
    path = tmp_path / f"Jörg 骨{suffix}"
    io.write_surface(PYRAMID, path)
    found = io.read_surface(path, space="RAS")
    assert np.array_equal(found.points[found.triangles], POINTS[PYRAMID.triangles])
    path.write_bytes(path.read_bytes()[: -60 if suffix == ".vtp" else -5])
    with pytest.raises(InputError, match="incomplete"):
        io.read_surface(path)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("suffix", [".obj", ".ply", ".vtk", ".vtp"])
def test_polygons_and_vertex_order_survive(tmp_path, suffix):
    (tmp_path / "a.obj").write_text("# SPACE=RAS\n" + OBJ)
    surface = io.read_surface(tmp_path / "a.obj")
    assert surface.triangles.tolist() == [[3, 2, 1], [3, 1, 0], [0, 1, 4]]
    io.write_surface(surface.moved(surface.points + 1), tmp_path / f"b{suffix}")
    found = io.read_surface(tmp_path / f"b{suffix}")
    assert np.array_equal(found.points, POINTS * [-1, -1, 1] + 1)
    assert [part.tolist() for part in found.cells["Polys"]] == [[0, 4, 7], [3, 2, 1, 0, 0, 1, 4]]


@pytest.mark.parametrize("suffix", [".ply", ".vtk", ".vtp"])
def test_point_data_survives(tmp_path, suffix):
    colours = np.arange(15, dtype=np.uint8).reshape(5, 3)
    io.write_surface(Surface(POINTS, PYRAMID.triangles, {"RGB": colours}), tmp_path / f"a{suffix}")
    assert np.array_equal(io.read_surface(tmp_path / f"a{suffix}").point_data["RGB"], colours)


def test_we_and_vtk_read_each_others_ply(tmp_path):
    (tmp_path / "a.obj").write_text(OBJ)
    surface = replace(io.read_surface(tmp_path / "a.obj"), cell_data={"RGB": np.eye(2, 3, dtype=np.uint8)})
    io.write_surface(replace(surface, point_data={"mean curvature": POINTS[:, 0]}), tmp_path / "ours.ply")
    assert np.array_equal(io.read_surface(tmp_path / "ours.ply").point_data["mean_curvature"], POINTS[:, 0])
    reader, writer = vtkPLYReader(file_name=str(tmp_path / "ours.ply")), vtkPLYWriter(file_name=str(tmp_path / "b.ply"))
    writer.SetInputConnection(reader.GetOutputPort())
    writer.SetArrayName("RGB")
    for choose in (writer.SetDataByteOrderToBigEndian, writer.SetFileTypeToASCII):
        choose()
        writer.Write()
        found = io.read_surface(tmp_path / "b.ply")
        assert np.array_equal(found.points[found.triangles], POINTS[surface.triangles])
        assert np.array_equal(found.cell_data["RGB"], np.eye(2, 3))


def test_a_mesh_saved_in_ras_meets_its_landmarks(data):
    surface = io.read_surface(data / "femur/z001_L.ply")
    landmarks = io.read_landmarks(data / "femur/z001_L.csv", space="RAS")
    assert np.median(np.linalg.norm(surface.points - landmarks.points[:, None], axis=2).min(1)) < 3


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.vtk", "# vtk DataFile Version 3.0\nmesh\nASCII\nDATASET POLYDATA\nPOINTS 3 float\n1 2 3 4 5 6 7"),
        ("a.stl", "solid a\nfacet normal 0 0 1\nouter loop\n" + "vertex 1 2 3\n" * 3 + "endloop\nendfacet\n"),
    ],
)
def test_a_cut_off_text_mesh_is_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="incomplete"):
        io.read_surface(tmp_path / name)


def test_a_huge_mesh_is_refused_from_its_header(tmp_path):
    (tmp_path / "a.ply").write_text("ply\nformat ascii 1.0\nelement vertex 900000000\nproperty float x\nend_header\n")
    with pytest.raises(InputError, match="900,000,000 vertices"):
        io.read_surface(tmp_path / "a.ply")


@pytest.mark.parametrize("suffix", [".h5", ".tfm"])
def test_transforms_open_in_simpleitk_and_a_cut_off_one_is_refused(tmp_path, suffix, capfd):
    spline = sitk.BSplineTransform(3)
    spline.SetParameters(np.random.default_rng(0).normal(size=spline.GetNumberOfParameters()).tolist())
    transform = sitk.CompositeTransform([sitk.CompositeTransform([sitk.TranslationTransform(3, (1, 2, 3))]), spline])
    path = tmp_path / f"Jörg 骨{suffix}"
    io.write_transform(transform, path)
    for found in (sitk.ReadTransform(path), io.read_transform(path)):
        assert found.TransformPoint((0.2, 0.5, 0.7)) == pytest.approx(transform.TransformPoint((0.2, 0.5, 0.7)))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="incomplete"):
        io.read_transform(path)
    assert not capfd.readouterr().err
