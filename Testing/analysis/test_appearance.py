"""Appearance models and their codings, on simulated hearts."""

import numpy as np
import pytest
import SimpleITK as sitk
from cohorts import PHASES, contrast_passage

import gpmm
from gpmm.analysis.appearance import AppearanceModel
from gpmm.analysis.search import AppearanceSearch
from gpmm.analysis.textures import ImagePyramid, TextureFrame
from gpmm.analysis.wavelets import Wavelets
from gpmm.analysis.wedgelets import WedgeletTree
from gpmm.geometry.grid import Grid

SQUARE = np.array([[0, 0], [64, 0], [0, 64], [64, 66.0]])


@pytest.mark.parametrize("d", [2, 3])
def test_a_texture_reads_the_image_at_the_warped_pixels(d):
    rng = np.random.default_rng(d)
    grid = Grid((40,) * d, np.full(d, -20.0), np.eye(d)[::-1] * np.linspace(1, 1.5, d))
    slope, shape = rng.normal(0, 50, d), rng.uniform(-9, 9, (12, d))
    picture = ImagePyramid(grid.image((grid.points() @ slope).reshape(grid.shape)))
    frame = TextureFrame.of(shape, 1.0)
    expected = (0.8 * frame.grid.points()[frame.inside.ravel()] + 2) @ slope
    assert frame.texture(picture, 0.8 * shape + 2) == pytest.approx(expected, abs=0.01)


def test_the_model_finds_rebuilds_and_draws_new_hearts():
    specimens, images = contrast_passage(20, 1, phases=PHASES[2:3])
    pictures, shapes = [*map(ImagePyramid, images)], specimens.points
    search, model = AppearanceSearch.of(pictures[3:], shapes[3:]), AppearanceModel.of(pictures[3:], shapes[3:])
    for picture, truth in zip(pictures[:3], shapes):
        assert np.linalg.norm(search.find(picture).shape - truth, axis=1).mean() < 0.5
        assert np.less(model.errors(picture, truth), [0.3, 12]).all()
    shape, texture = model.instance([2])
    assert np.median(np.abs(model.frame.texture(ImagePyramid(model.synthesise([2])), shape) - texture)) < 2
    assert sitk.GetArrayFromImage(model.synthesise()).max() == pytest.approx(230, rel=0.1)


def test_wavelets_keep_what_has_most_energy():
    pytest.importorskip("pywt")
    frame = TextureFrame.of(SQUARE, 0.5)
    x, y = frame.places(SQUARE).T
    textures = np.array([100.0 * (x > at) + y for at in (20, 30, 41)], np.float32)
    for weighted in (False, True):
        coding = Wavelets(frame, textures, 10, weighted)
        assert coding.encode(textures).shape == (3, round(len(frame) / 10))
        assert np.std(coding.decode(coding.encode(textures)) - textures) < 1
    assert np.linalg.norm(Wavelets(frame, textures, 1).encode(textures)) == pytest.approx(
        np.linalg.norm(textures), 1e-4
    )


def test_wedgelets_follow_an_edge_better_than_constant_triangles():
    frame = TextureFrame.of(SQUARE, 1.0)
    texture = 100.0 * (frame.places(SQUARE) @ [1, 0.3] > 37)[None]
    tree, errors = WedgeletTree(frame, texture), []
    for wedges in (True, False):
        coding = tree.of_size(100, wedges)
        errors.append(np.std(coding.decode(coding.encode(texture)) - texture))
        assert 80 < coding.size <= 100
    assert errors[0] < 0.6 * errors[1]


def test_the_phases_of_a_contrast_passage_are_found_and_help_the_fit():
    pytest.importorskip("sklearn")
    specimens, images = contrast_passage(8, 1, seed=3)
    found = gpmm.analyze("multimodal", specimens, images=images).results
    assert (found["clusters"] == specimens.covariates["phase"] + 1).all() and found["subject_column"] == "subject"
    assert found["multimodal_error"] < found["single_error"] / 2
