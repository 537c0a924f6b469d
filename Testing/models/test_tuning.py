import numpy as np
import pytest
from scipy.stats import multivariate_normal
from shapes_and_kernels import box, inside

import gpmm
from gpmm import kernels as k
from gpmm.models.learning.tuning import log_marginal_likelihood

X = inside(box(3), 80)


def fields(kernel, count):
    rng = np.random.default_rng(0)
    covariance = kernel.matrix(X, X) + 0.01 * np.eye(240)
    return (rng.normal(size=(count, 240)) @ np.linalg.cholesky(covariance).T).reshape(count, 3, 80).swapaxes(1, 2)


@pytest.mark.parametrize("kernel", [k.Matern(20, 2), k.Matern(20, 2) + k.Rigid()])
def test_the_marginal_likelihood_of_examples_is_scipys(kernel):
    seen, normal = fields(kernel, 3), multivariate_normal(cov=kernel.matrix(X, X) + 0.04 * np.eye(240))
    wanted = normal.logpdf(seen.swapaxes(1, 2).reshape(3, -1)).sum()
    assert log_marginal_likelihood(kernel, X, seen, 0.2) == pytest.approx(wanted)


def test_example_fields_give_back_the_scales_that_made_them():
    seen = fields(k.Gaussian(30, 4) + k.Gaussian(8, 0.7), 12)
    wide, fine = gpmm.tune(k.Gaussian(50, 1) + k.Gaussian(12, 2), X, seen, sd=0.1).parts
    assert [wide.sigma, wide.sd, fine.sigma, fine.sd] == pytest.approx([30, 4, 8, 0.7], rel=0.12)


def test_landmarks_tune_a_posteriors_kernel():
    moving = X + fields(k.BSpline(15, 3), 1)[0]
    before = gpmm.build(k.BSpline(15, 0.5, np.zeros(3), np.eye(3)), box(3)).posterior(X, moving, sd=0.1, pose=None)
    after = gpmm.build(before.tuned_kernel(), box(3)).posterior(before.pairs, pose=None)
    assert after.kernel.sd == pytest.approx(3, rel=0.15)
    assert after.log_marginal_likelihood() > before.log_marginal_likelihood() + 100
