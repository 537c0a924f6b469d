import numpy as np
import phantoms
import pytest
import SimpleITK as sitk
from scipy.ndimage import gaussian_filter
from scipy.stats import chi2

import gpmm
from gpmm import kernels
from gpmm.geometry.grid import Grid
from gpmm.models.bases.separable import spline_basis
from gpmm.registration.images import uncertainty
from gpmm.transforms import map_points


def test_covariances_agree_with_dense_algebra(monkeypatch):
    monkeypatch.setattr(uncertainty, "DRAWS", 200)
    monkeypatch.setattr(uncertainty, "POOLED_CELLS", 150)
    grid = Grid((32, 32), np.zeros(2), np.eye(2))
    terms = [spline_basis(Grid((31 // h + 4,) * 2, np.full(2, -h), np.eye(2) * h), h**0.3) for h in (8, 4, 2, 1)]
    weights = np.where(grid.points()[:, 0] < 16, [[2.0], [0.1]], 0)
    precision = (np.eye(2)[..., None] * weights).astype(np.float32)

    rows = np.hstack([term.rows(grid.points()).toarray() for term in terms])
    prior = rows @ rows.T
    exact = [np.diag(np.linalg.solve(np.eye(grid.count) + prior * own, prior)) for own in weights]
    ratios = np.sqrt(np.einsum("iip->ip", uncertainty._covariance(terms, grid, precision)) / exact)
    assert np.median(ratios, axis=1) == pytest.approx([1, 1], abs=0.15)
    assert np.percentile(np.abs(np.log(ratios)), 95) < np.log(1.5)


@pytest.fixture(scope="module")
def images():
    """Texture on the left, stripes in the middle, and nothing on the right."""
    rng, y = np.random.default_rng(0), np.arange(120)[:, None]
    texture = gaussian_filter(rng.normal(size=(120, 80)), 2) * 1500
    scene = np.hstack([texture, np.tile(250 * np.sin(y / 1.2), 80), np.zeros((120, 80))])
    scene = np.pad(scene + 1000, 6)
    return [sitk.GetImageFromArray(np.roll(scene, k, 0) + rng.normal(0, 8, scene.shape)) for k in (0, 1)]


@pytest.fixture(scope="module")
def result(images):
    return gpmm.register(*images, alignment="none", amplitudes="given")


PLACES = np.array([[45.0, 60], [130, 60], [205, 60]])


def test_it_is_sure_only_in_the_directions_that_the_images_show(result):
    texture, stripes, nothing = result.covariance(PLACES)
    assert stripes[0, 0] > 2 * stripes[1, 1]
    assert nothing.trace() > 4 * texture.trace()


def test_the_map_is_the_root_of_the_trace_on_any_grid(result):
    oblique = Grid((30, 30), np.array([100.0, -40]), np.array([[4.0, -3], [3, 4]]))
    for grid, image in ((result.fixed.grid, result.uncertainty()), (oblique, result.uncertainty(oblique))):
        assert Grid.of(image).matches(grid)
        expected = np.sqrt(np.einsum("pii->p", result.covariance(grid.points())))
        assert np.allclose(sitk.GetArrayFromImage(image).ravel(), expected, rtol=1e-3)


def test_alternatives_differ_most_where_it_is_unsure(result):
    draws = np.array([map_points(own, PLACES) for own in result.alternatives(12, seed=3)]) - result.to_moving(PLACES)
    texture, _, nothing = (draws**2).sum(2).mean(0)
    assert nothing > 3 * texture > 0
    assert np.array_equal(map_points(result.alternatives(1, seed=3)[0], PLACES) - result.to_moving(PLACES), draws[0])


def test_a_landmark_is_suggested_where_it_is_unsure_and_then_helps(result, images):
    suggested = result.suggest_landmarks(1, PLACES).points
    assert np.array_equal(suggested, PLACES[2:])
    landmarks = {"fixed_landmarks": suggested, "moving_landmarks": np.add(suggested, [0, 1]), "landmark_sd": 0.02}
    better = gpmm.register(*images, alignment="none", amplitudes="given", **landmarks)
    assert better.covariance(suggested)[0].trace() < 0.5 * result.covariance(suggested)[0].trace()
    assert len(np.unique(result.suggest_landmarks(5).points, axis=0)) == 5


def test_no_landmark_is_suggested_in_noisy_air():
    rng = np.random.default_rng(0)
    images = [phantoms.scan(phantoms.cube(140, 1, 2), mapping) for mapping in (phantoms.bend, phantoms.same)]
    noisy = [phantoms.changed(image, lambda values: values + rng.normal(0, 40, values.shape)) for image in images]
    assert phantoms.depth(gpmm.register(*noisy).suggest_landmarks(10).points).min() > -3


def test_any_prior_has_an_uncertainty(images):
    found = gpmm.register(*images, alignment="none", model=kernels.Gaussian(25, 2))
    texture, _, nothing = np.einsum("pii->p", found.covariance(PLACES))
    assert nothing > 4 * texture > 0


def test_an_alignment_alone_has_none(images):
    with pytest.raises(gpmm.InputError, match="alignment alone"):
        gpmm.register(*images, alignment="none", deformable=False).uncertainty()


def test_ninety_percent_regions_hold_about_that_share_of_lung_landmarks(data):
    case = data / "lung_4dct" / "dirlab09"
    found = gpmm.register(case / "T00.nii.gz", case / "T50.nii.gz")
    fixed, moving = (np.loadtxt(case / f"{phase}_lps.csv", delimiter=",", skiprows=1) for phase in ("T00", "T50"))
    misses, covariances = found.to_moving(fixed) - moving, found.covariance(fixed) + 0.25 * np.eye(3)
    assert (
        0.85
        <= np.mean(np.einsum("pi,pij,pj->p", misses, np.linalg.inv(covariances), misses) < chi2.ppf(0.9, 3))
        <= 0.96
    )
