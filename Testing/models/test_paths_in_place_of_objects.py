"""Priors, examples, places and models may be given as files."""

import numpy as np
import phantoms
import pytest
from bones import bone

import gpmm
from gpmm import InputError, io, kernels


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    io.write_surface(bone(), "bone.vtp")


def test_a_prior_file_is_built_with_its_settings_unless_others_are_given(tmp_path):
    gpmm.write_prior(kernels.Gaussian(40, 2), "prior.toml", rank=12, method="eigen")
    for prior in ("prior.toml", tmp_path / "prior.toml", gpmm.read_prior("prior.toml", "bone.vtp")):
        model = gpmm.build(prior, "bone.vtp")
        assert (repr(model.kernel), model.rank, model.method) == ("Gaussian(sigma=40, sd=2)", 12, "eigen")
    model = gpmm.build("prior.toml", "bone.vtp", rank=6, method="newton")
    assert (model.rank, model.method) == (6, "newton")


def test_a_model_file_can_be_written_again_but_not_built():
    model = gpmm.build(kernels.Gaussian(40, 2), "bone.vtp")
    gpmm.write_model(model, "a.gpmm")
    gpmm.write_model("a.gpmm", "b.gpmm")
    assert np.array_equal(gpmm.read_model("b.gpmm").sample(), model.sample())
    with pytest.raises(InputError, match="read_model"):
        gpmm.build("a.gpmm", "bone.vtp")


def test_places_may_be_a_point_list():
    points = bone().points[::60].round(3)
    io.write_landmarks(points, "points.mrk.json")
    model = gpmm.build(kernels.Gaussian(40, 2), "bone.vtp")
    assert np.allclose(model.sample(0, "points.mrk.json"), model.sample(0, points))
    tuned = [
        gpmm.tune(kernels.Constant(1), given, np.full(points.shape, 3), 0.1) for given in (points, "points.mrk.json")
    ]
    assert tuned[0].sd == pytest.approx(tuned[1].sd)


def test_examples_may_be_files():
    io.write_surface(bone(1), "other.vtp")
    meshes = kernels.SampleCovariance.of_meshes("bone.vtp", ["bone.vtp", "other.vtp"])
    assert np.allclose(meshes.displacements[1], bone(1).points - bone().points)
    grid, shifts = gpmm.Grid.around(bone().points, 20), np.array([[1.0, 2, 3], [4, 5, 6]])
    for name, shift in zip("ab", shifts):
        io.write_image(grid.image(np.tile(shift, (*grid.shape, 1))), f"{name}.nrrd")
    assert np.array_equal(kernels.SampleCovariance.of_fields(["a.nrrd", "b.nrrd"]).displacements[:, 0], shifts)
    assert io.as_grid("a.nrrd").matches(grid)


def test_terms_are_built_as_their_kernel():
    terms = gpmm.preset_terms("long-bone", "bone.vtp")
    assert np.array_equal(gpmm.build(terms, "bone.vtp").sample(), gpmm.build("long-bone", "bone.vtp").sample())


def test_a_segmentation_lends_its_grid_and_shows_on_its_template():
    scan = phantoms.scan(phantoms.cube(voxel=8))
    ball = io.as_segmentation(phantoms.ball(io.as_grid(scan), (0, 0, 0), 20))
    for warp in (gpmm.transforms.warp, gpmm.transforms.warp_image):
        assert io.as_grid(warp(scan[2:], gpmm.transforms.to_itk(np.eye(4)), ball)).matches(ball.grid)
    assert "<img" in gpmm.Template(scan, ball)._repr_html_()
