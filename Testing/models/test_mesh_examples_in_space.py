"""A mesh's examples as a transform."""

import numpy as np
import pytest

import gpmm
from gpmm import kernels as k
from gpmm.geometry.grid import Grid
from gpmm.models.export import as_spline

BOX = Grid((30, 30), np.full(2, -14.5), np.eye(2))


def rippled_ring(radius):
    """Ripples too fine for the smooth extension, which leaves them to the vertices."""
    angles = np.linspace(0, 2 * np.pi, 1000, endpoint=False)[:, None]
    points = radius * np.hstack([np.cos(angles), np.sin(angles)])
    return points, np.stack([scale * 0.3 * np.sin(20 * angles + [0, scale]) for scale in (0.5, 1, 1.5)])


@pytest.mark.parametrize("radius", [10, 17, 30], ids=["inside the box", "partly inside", "outside"])
def test_the_spline_follows_the_examples_at_the_vertices_in_its_box(radius):
    points, examples = rippled_ring(radius)
    model = gpmm.build(k.SampleCovariance(points, examples), BOX)
    coefficients = np.array([1.0, -0.5, 0.2])
    spline = as_spline(model.basis, coefficients, model.prior_mean, BOX, 1, 1e-4)
    mean = examples.mean(0)
    wanted = mean + np.tensordot(coefficients, examples - mean, 1) / 2**0.5
    assert np.abs(spline.at(points) - wanted)[BOX.contains(points, margin=0)].max(initial=0) < 0.002
    assert np.isfinite(spline.coefficients).all()
    assert spline.knots.spacing.min() > 0.49 * min(model.basis.scale, 1)


def test_each_centre_is_the_vertex_furthest_from_the_earlier_ones():
    points = np.random.default_rng(0).normal(size=(1000, 3)) * [1, 5, 2]
    centres, gap = k.SampleCovariance(points, np.zeros((2, 1000, 3)))._centres
    gaps = np.minimum.accumulate(np.linalg.norm(centres[:, None] - points, axis=2))
    assert np.array_equal(centres[1:], points[gaps.argmax(1)[:-1]])
    assert gap == pytest.approx(gaps[-2].max())
