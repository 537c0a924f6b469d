"""Partial least squares: the modes of shape that go with covariates, or with another block of variables."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpmm.analysis.covariates import folds
from gpmm.analysis.extras import extra
from gpmm.analysis.pca import principal_components

MAX_COMPONENTS = 10


@dataclass(frozen=True, eq=False)
class Regression:
    scores: np.ndarray
    """(count, components). The first rises with the first covariate."""
    predicted: np.ndarray
    """(count, m): each specimen's covariates, predicted from its shape by a model that never saw its subject."""
    r2: np.ndarray
    """(components tried, m): the share of each covariate's variance that such predictions explain."""
    slopes: np.ndarray
    """(m, variables): how the part of shape that the components hold changes with each covariate, the others fixed."""


@dataclass(frozen=True, eq=False)
class TwoBlocks:
    singular_values: np.ndarray
    vectors: tuple[np.ndarray, np.ndarray]
    """For each block, its side of each pair as a row."""
    scores: tuple[np.ndarray, np.ndarray]
    validated: float
    """The correlation of the first pair's scores, for subjects left out when the pair was found."""


def pls_regression(
    shapes: np.ndarray, covariates: np.ndarray, subjects: np.ndarray, components: int | None = None
) -> Regression:
    """Regress covariates (count, m) on shape vectors, by default with the fewest components near the best R2."""
    space = principal_components(shapes)
    x, y = space.scores(shapes), (covariates - covariates.mean(0)) / covariates.std(0)
    left_out = folds(subjects)
    most = max(1, min(components or MAX_COMPONENTS, x.shape[1], min((~out).sum() for out in left_out) - 2))
    predicted = np.empty((most, *y.shape))
    for out in left_out:
        fit = _fit(x[~out], y[~out], most)
        # The components are nested, so one fit gives the prediction of each number of them.
        parts = fit.transform(x[out]).T[:, :, None] * fit.y_loadings_.T[:, None]
        predicted[:, out] = y[~out].mean(0) + np.cumsum(parts, axis=0)
    r2 = 1 - np.mean((predicted - y) ** 2, axis=1)
    count = most if components else int(np.argmax(r2.mean(1) >= r2.mean(1).max() - 0.01)) + 1
    fit = _fit(x, y, count)
    slopes = np.linalg.lstsq(y, fit.x_scores_)[0] @ fit.x_loadings_.T @ space.modes / covariates.std(0)[:, None]
    scores = fit.x_scores_ * np.where(y[:, 0] @ fit.x_scores_ < 0, -1, 1)
    return Regression(scores, predicted[count - 1] * covariates.std(0) + covariates.mean(0), r2, slopes)


def two_blocks(first: np.ndarray, second: np.ndarray, subjects: np.ndarray) -> TwoBlocks:
    """The pairs of directions, one in each block (count, variables), whose scores have the greatest covariance."""
    spaces = principal_components(first), principal_components(second)
    x, y = spaces[0].scores(first), spaces[1].scores(second)
    left, values, right = np.linalg.svd(x.T @ y / (len(x) - 1), full_matrices=False)
    unseen = np.empty((2, len(x)))
    for out in folds(subjects):
        a, b = x - x[~out].mean(0), y - y[~out].mean(0)
        u, _, v = np.linalg.svd(a[~out].T @ b[~out], full_matrices=False)
        unseen[:, out] = np.copysign(1, u[:, 0] @ left[:, 0]) * np.stack([a[out] @ u[:, 0], b[out] @ v[0]])
    vectors = left.T @ spaces[0].modes, right @ spaces[1].modes
    return TwoBlocks(values, vectors, (x @ left, y @ right.T), float(np.asarray(np.corrcoef(unseen))[0, 1]))


def _fit(x: np.ndarray, y: np.ndarray, count: int) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "[yY] residual is constant")  # A perfect fit needs no further components.
        return extra("sklearn.cross_decomposition").PLSRegression(count, scale=False, max_iter=5000).fit(x, y)
