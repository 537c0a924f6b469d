"""Alignment, components, correlations and regression, against dense algebra and published values."""

import numpy as np
import pytest
from cohorts import posed
from scipy.linalg import subspace_angles

import gpmm
from gpmm.analysis.canonical import canonical_correlations
from gpmm.analysis.l1_procrustes import l1_procrustes
from gpmm.analysis.shape_space import shape_space
from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.procrustes import apply_pose, fit_pose, generalised_procrustes
from gpmm.geometry.specimens import Specimens
from gpmm.io.specimens import read_specimens
from gpmm.models.learning.pca import principal_components


def cohort(d, count=30, n=12, noise=0.05):
    rng = np.random.default_rng(d)
    return rng.normal(size=(n, d)) + rng.normal(0, noise, (count, n, d)), rng


def misfit(found, truth):
    found, truth = found.reshape(-1, found.shape[-1]), truth.reshape(-1, found.shape[-1])
    return np.linalg.norm(apply_pose(fit_pose(found, truth, "similarity"), found) - truth, axis=1).mean()


def test_the_planar_mean_is_the_leading_complex_eigenvector():
    shapes, rng = cohort(2, noise=0.3)
    z = (shapes - shapes.mean(1, keepdims=True)) @ [1, 1j]
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    mean = generalised_procrustes(posed(shapes, rng)).mean @ [1, 1j]
    assert abs(np.vdot(np.linalg.eigh(z.T @ z.conj())[1][:, -1], mean)) == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("d", [2, 3])
def test_mirror_images_are_named_and_turned_over_only_on_request(d):
    shapes, rng = cohort(d)
    mixed = posed(shapes, rng)
    mixed[[0, 7], :, 1] *= -1
    found = generalised_procrustes(mixed)
    assert (np.linalg.det(found.poses) > 0).all() and np.flatnonzero(found.mirrored).tolist() == [0, 7]
    assert apply_pose(found.poses[7], mixed[7]) == pytest.approx(found.shapes[7])
    with pytest.warns(GPMMWarning, match="1, 8. They were mirrored"):
        variances = gpmm.analyze("pca", mixed, mirror=True).results["explained_variance"]
    assert variances == pytest.approx(gpmm.analyze("pca", shapes).results["explained_variance"], rel=1e-5)
    assert len(variances) == min(29, 12 * d - (4 if d == 2 else 7))


@pytest.mark.parametrize("size", [(9, 40), (40, 9)])
def test_components_are_the_singular_vectors(size):
    rows = np.random.default_rng(0).normal(100, 1, size)
    found, (_, values, vectors) = principal_components(rows, 4), np.linalg.svd(rows - rows.mean(0))
    assert found.variances == pytest.approx(values[:4] ** 2 / (len(rows) - 1))
    assert np.abs(found.modes @ vectors[:4].T) == pytest.approx(np.eye(4), abs=1e-9)


def test_l1_aligns_the_densely_marked_sides_of_the_papers_triangles():
    rng = np.random.default_rng(0)
    base = np.tile(np.column_stack([np.linspace(0, 1, 21), np.zeros(21)]), (10, 1, 1))
    triangles = posed(np.hstack([base, rng.normal([0.5, 1], 0.2, (10, 1, 2))]), rng)
    assert np.ptp(l1_procrustes(triangles)[1][:, :21], axis=0).max() < 1e-5
    assert np.ptp(generalised_procrustes(triangles).shapes[:, :21], axis=0).max() > 0.03


@pytest.mark.parametrize("d", [2, 3])
def test_l1_resists_wrong_landmarks_in_any_frame(d, monkeypatch):
    shapes, rng = cohort(d, 10, 20, 0.02)
    wrong = rng.random(shapes.shape[:2]) < 0.1
    spoilt = posed(shapes + wrong[..., None] * rng.normal(0, 1.5, shapes.shape), rng)
    robust, plain = l1_procrustes(spoilt)[1], generalised_procrustes(spoilt).shapes
    assert misfit(robust[~wrong], shapes[~wrong]) < misfit(plain[~wrong], shapes[~wrong]) / 3
    turned = posed(spoilt, rng)
    frame_dependence = misfit(l1_procrustes(turned)[1], robust)
    monkeypatch.setattr("gpmm.analysis.l1_procrustes._directions", np.eye)  # Plain city-block distances.
    assert frame_dependence < misfit(*(l1_procrustes(s)[1] for s in (turned, spoilt))) / 2


def test_canonical_correlations_find_blocks_in_any_frame():
    shapes, rng = cohort(3, 60, 9, 0.01)
    shapes += np.repeat(rng.normal(0, 0.1, (60, 3, 3)), 3, axis=1)
    centred = shapes - shapes.mean(0)
    assert canonical_correlations(shapes)[0, 5] == pytest.approx(
        np.cos(subspace_angles(centred[:, 0], centred[:, 5])[-1])
    )
    first, second = (gpmm.analyze("cca", own) for own in (shapes, posed(shapes, rng)))
    assert first.results["linkage"] == pytest.approx(second.results["linkage"], abs=1e-7)
    assert first.figures["Heat map"]() == second.figures["Heat map"]()
    clusters = gpmm.analyze("cca", shapes, align="none").results["clusters"].reshape(3, 3)
    assert not np.ptp(clusters, axis=1).any() and len(set(clusters[:, 0])) == 3
    with pytest.raises(InputError, match="at least 12 specimens"):
        gpmm.analyze("cca", shapes[:7])


def test_a_slider_predicts_the_shape_of_each_covariate():
    pytest.importorskip("sklearn")
    shapes, rng = cohort(2, 80, noise=1e-3)
    age, sex, effects = rng.uniform(1, 20, 80), rng.choice(["f", "M"], 80), rng.normal(0, 0.1, (2, 12, 2))
    grown = shapes + np.tensordot(np.column_stack([np.log(age), sex == "M"]), effects, 1)
    result = gpmm.analyze("pls", Specimens.of(grown, age=age, sex=sex), on=["log:age", "sex"], align="none")
    assert result.results["cross_validated_r2"].min() > 0.99
    assert result.sliders.at(10, 1).points == pytest.approx(
        shapes.mean(0) + np.log(10) * effects[0] + effects[1], abs=2e-3
    )


def test_repeated_scans_do_not_make_noise_look_predictable():
    pytest.importorskip("sklearn")
    shapes, rng = cohort(3, 15, 20)
    scans = np.repeat(shapes, 4, axis=0) + rng.normal(0, 1e-3, (60, 20, 3))
    known = Specimens.of(scans, luck=np.repeat(rng.normal(size=15), 4), dog=np.repeat(np.arange(15.0), 4))
    honest, leaky = (
        gpmm.analyze("pls", own, on=["luck"]).results
        for own in (known, Specimens.of(scans, luck=known.covariates["luck"]))
    )
    assert (
        honest["subject_column"] == "dog" and honest["cross_validated_r2"] < 0.4 and leaky["cross_validated_r2"] > 0.9
    )


def test_missing_landmarks_are_treated_only_as_asked():
    shapes, rng = cohort(3, noise=1e-4)
    whole = posed(shapes, rng)
    holed = whole.copy()
    holed[[2, 5], [1, 4]] = np.nan
    with pytest.raises(InputError, match=r"2 landmarks are missing, in 2 of 30 specimens \(3, 6\)"):
        gpmm.analyze("pca", holed)
    with pytest.warns(GPMMWarning, match="missing"):
        found = [
            shape_space(Specimens.of(holed), missing=own) for own in ("drop-specimens", "drop-landmarks", "estimate")
        ]
    assert [own.aligned.shape[:2] for own in found] == [(28, 12), (30, 10), (30, 12)]
    assert found[2].specimens.points == pytest.approx(whole, abs=5e-3)


def test_published_values(data):
    def means(*names):
        return [generalised_procrustes(read_specimens(folder / name).points).mean for name in names]

    folder = data / "morphometrics"
    ratios = gpmm.analyze("pca", folder / "rats.csv").results["explained_variance_ratio"]
    assert ratios[:3] == pytest.approx([0.8228, 0.0801, 0.0240], abs=5e-5)
    female, male = (mean @ [1, 1j] for mean in means("gorf.csv", "gorm.csv"))
    assert np.sqrt(1 - abs(np.vdot(female, male)) ** 2) == pytest.approx(0.058630, abs=4e-5)
    values = gpmm.analyze("two-block-pls", folder / "gorf.csv", block="1-4").results["singular_values"]
    assert values[:3] == pytest.approx([2.7515e-4, 1.7005e-4, 7.3147e-5], rel=5e-5)
    nose = np.loadtxt(folder / "reference/morpho_nose_bone_meanshape.csv", delimiter=",", skiprows=1)
    assert misfit(*means("nose_bone.csv"), nose) < 2e-6
    variances = gpmm.analyze("pca", data / "mandibles", align="none").results["explained_variance"]
    assert variances[[0, 1, -1]] == pytest.approx([18606.686, 4350.127, 57.094], rel=1e-4)
    pytest.importorskip("sklearn")
    growth = gpmm.analyze("pls", folder / "rats.csv", on=["log:age_days"]).results
    assert growth["first_score_correlation"] == pytest.approx([0.978], abs=5e-4) and growth["subjects"] == 18
