import numpy as np
import pytest
from scipy.interpolate import BSpline
from scipy.stats import special_ortho_group

from gpmm.geometry.grid import Grid
from gpmm.models.bases.base import SumBasis
from gpmm.models.bases.separable import spline_basis


def dense_splines(basis, points):
    spline = BSpline.basis_element([-2, -1, 0, 1, 2], extrapolate=False)
    offsets = basis.frame.to_index(points)[:, None] - np.indices(basis.frame.shape).reshape(points.shape[1], -1).T
    return np.kron(np.eye(points.shape[1]), basis.weight * np.nan_to_num(spline(offsets)).prod(-1))


@pytest.mark.parametrize("d", [2, 3])
@pytest.mark.parametrize("where", ["parallel", "slab", "oblique", "points"])
def test_operators_agree_with_dense_algebra(d, where):
    rng = np.random.default_rng(d)
    axes = special_ortho_group.rvs(d, random_state=rng)
    origin = rng.normal(size=d)
    levels = [spline_basis(Grid((n, n + 1, n)[:d], origin, axes * h), sd) for n, h, sd in [(4, 8, 3), (7, 4, 1)]]
    lattice = Grid((6, 5, 7)[:d], origin - 3, (np.eye(d) if where == "oblique" else axes) * 5.1)
    lattice = lattice.crop(slice(4, 6)) if where == "slab" else lattice
    operator = SumBasis(tuple(levels)).at(lattice.points() if where == "points" else lattice)
    dense = np.hstack([dense_splines(level, lattice.points()) for level in levels])
    blocks = dense.reshape(d, lattice.count, -1)
    a, u = rng.normal(size=dense.shape[1]), rng.normal(size=(d, lattice.count))
    precision = rng.random((d, d, lattice.count))

    assert np.allclose(operator.matrix().toarray(), dense)
    assert np.allclose(operator.apply(a).ravel(), dense @ a)
    assert np.allclose(operator.adjoint(u), dense.T @ u.ravel())
    assert np.allclose(operator.covariance(), np.einsum("ipr,jpr->ijp", blocks, blocks))
    assert np.allclose(operator.hessian_diagonal(precision), np.einsum("ipr,ijp,jpr->r", blocks, precision, blocks))


def test_a_spline_level_has_the_requested_standard_deviation():
    basis = spline_basis(Grid((8, 8, 8), np.zeros(3), np.eye(3)), sd=2.5)
    variance = basis.at(Grid((20, 20, 20), np.full(3, 3.0), np.eye(3) / 20)).covariance()[0, 0]
    assert np.sqrt(variance.mean()) == pytest.approx(2.5, rel=1e-4)
