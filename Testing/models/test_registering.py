"""Any model drives an image registration."""

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from shapes_and_kernels import ball

import gpmm
from gpmm import kernels as k
from gpmm.geometry.grid import Grid

GRID = Grid((128, 128), np.full(2, -63.5), np.eye(2)[:, ::-1])
X = GRID.points()
INNER = X[np.abs(X).max(1) < 50]
SPOT = np.array([18.0, -12])


def wide(x):
    return np.exp(-(x**2).sum(1, keepdims=True) / 50**2) * [0.5, 3]


def bump(x):
    return np.exp(-((x - SPOT) ** 2).sum(1, keepdims=True) / 10**2) * [2.5, 0]


def pair(field):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=GRID.shape), 2)
    moving = GRID.image((500 + 1000 * texture).astype(np.float32))
    truth = sitk.DisplacementFieldTransform(GRID.image(field(X).reshape(*GRID.shape, 2)))
    return sitk.Resample(moving, truth, sitk.sitkBSpline, 500), moving


def miss(result, field, x=INNER):
    return np.linalg.norm(result.to_moving(x) - x - field(x), axis=1)


MODELS = {
    "gaussian": lambda fixed: k.Gaussian(40, 3).along([0, 1], 2),
    "newton": lambda fixed: gpmm.build(k.Matern(50, 3), fixed, 0.001),
    "nystrom": lambda fixed: gpmm.build(k.Gaussian(40, 3), fixed, rank=100, method="nystrom"),
    "regional": lambda fixed: k.MultiScaleBSpline(32, 2, 2).within(k.Sphere([0, 0], 70, 30)),
    "examples": lambda fixed: k.SampleCovariance(GRID, np.stack([0.3 * wide(X), 0.7 * wide(X)])),
    "symmetric": lambda fixed: gpmm.preset("symmetric", fixed, point=[0, 0], normal=[1, 0.2]),
    "lung": lambda fixed: "Lung",
    "long-bone": lambda fixed: "long-bone",
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_recovers_a_warp_and_its_transform_is_its_fit(name):
    fixed, moving = pair(wide)
    result = gpmm.register(fixed, moving, model=MODELS[name](fixed), alignment="none")
    assert miss(result, wide).mean() < 0.12
    assert np.abs(result.to_moving(INNER) - result.model.instance(result.coefficients, INNER)).max() < 0.06


def test_a_model_or_a_prior_comes_from_a_file(tmp_path):
    fixed, moving = pair(wide)
    (tmp_path / "p.toml").write_text('kernel = "gaussian"\nsigma = 40\nsd = 3\nname = "mine"')
    gpmm.write_model(gpmm.build(gpmm.read_prior(tmp_path / "p.toml", fixed).kernel, fixed), tmp_path / "m.gpmm")
    for name in ("p.toml", "m.gpmm"):
        result = gpmm.register(fixed, moving, model=tmp_path / name, alignment="none")
        assert result.model.names == ("mine",) and miss(result, wide).mean() < 0.12
    elsewhere = gpmm.build(k.Affine(), Grid(GRID.shape, GRID.origin + 300, GRID.steps))
    with pytest.raises(gpmm.InputError, match="another reference"):
        gpmm.register(fixed, moving, model=elsewhere)


def test_a_fit_splits_into_a_wide_and_a_regional_part():
    prior = k.Gaussian(50, 3).named("wide") + k.Gaussian(10, 2).within(k.Sphere(SPOT, 18)).named("spot")
    parts = gpmm.register(*pair(lambda x: wide(x) + bump(x)), model=prior, alignment="none").parts(INNER)
    assert np.abs(parts["spot"] - bump(INNER)).max() < 0.5 and np.abs(parts["wide"] - wide(INNER)).max() < 0.3


def test_a_basis_that_grows_where_the_images_ask_beats_one_of_the_same_rank():
    fixed, moving = pair(bump)
    start, near = gpmm.build(k.Gaussian(60, 2) + k.Gaussian(8, 1), fixed, rank=20), X[ball(GRID, SPOT, 10).ravel()]
    grown = gpmm.register(fixed, moving, model=start, alignment="none", grow=60)
    plain = gpmm.register(fixed, moving, model=start.refine(rank=80), alignment="none")
    assert start.rank < grown.model.rank <= 80
    assert miss(grown, bump, near).mean() < min(0.3, miss(plain, bump, near).mean() / 2)
