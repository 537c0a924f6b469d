"""Partial least squares: the modes of shape that go with covariates, or with another block of variables."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpmm.analysis.covariates import folds
from gpmm.analysis.extras import extra
from gpmm.models.learning.pca import principal_components

if TYPE_CHECKING:
    from sklearn.cross_decomposition import PLSRegression

MAX_COMPONENTS = 10
R2_TOLERANCE = 0.01
"""By default a regression has the fewest components whose cross-validated R2 is within this of the best."""


@dataclass(frozen=True, eq=False)
class ShapeRegression:
    """The regression of m covariates on the shapes of `count` specimens."""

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
    """The singular value decomposition of the covariance between two blocks of variables."""

    singular_values: np.ndarray
    vectors: tuple[np.ndarray, np.ndarray]
    """For each block, its side of each pair as a row."""
    scores: tuple[np.ndarray, np.ndarray]
    validated_correlation: float
    """The correlation of the first pair's scores, for subjects left out when the pair was found."""


def pls_regression(
    shapes: np.ndarray, covariates: np.ndarray, subjects: np.ndarray, components: int | None = None
) -> ShapeRegression:
    """Regress covariates (count, m) on shape vectors, and cross-validate that by subject."""
    pca = principal_components(shapes)  # Its scores hold all that the shapes do, in fewer columns.
    x = pca.scores(shapes)
    means, deviations = covariates.mean(axis=0), covariates.std(axis=0)
    y = (covariates - means) / deviations

    test_sets = folds(subjects)
    smallest_training_set = min(int(np.count_nonzero(~test)) for test in test_sets)
    tried = max(1, min(components or MAX_COMPONENTS, x.shape[1], smallest_training_set - 2))
    predicted = np.empty((tried, *y.shape))
    for test in test_sets:
        fit = _fit(x[~test], y[~test], tried)
        # The components are nested, so one fit gives the prediction of each number of them.
        by_component = fit.transform(x[test]).T[:, :, None] * fit.y_loadings_.T[:, None]
        predicted[:, test] = y[~test].mean(axis=0) + np.cumsum(by_component, axis=0)
    r2 = 1 - np.mean((predicted - y) ** 2, axis=1)
    count = tried
    if components is None:
        mean_r2 = r2.mean(axis=1)
        count = int(np.argmax(mean_r2 >= mean_r2.max() - R2_TOLERANCE)) + 1

    fit = _fit(x, y, count)
    score_slopes = np.linalg.lstsq(y, fit.x_scores_)[0]
    slopes = score_slopes @ fit.x_loadings_.T @ pca.modes / deviations[:, None]
    scores = fit.x_scores_ * np.where(y[:, 0] @ fit.x_scores_ < 0, -1, 1)
    return ShapeRegression(scores, predicted[count - 1] * deviations + means, r2, slopes)


def two_blocks(first: np.ndarray, second: np.ndarray, subjects: np.ndarray) -> TwoBlocks:
    """The pairs of directions, one in each block (count, variables), whose scores have the greatest covariance.

    See Rohlf and Corti, Systematic Biology 49(4), 2000.
    """
    first_pca, second_pca = principal_components(first), principal_components(second)
    x, y = first_pca.scores(first), second_pca.scores(second)
    left, singular_values, right = np.linalg.svd(x.T @ y / (len(x) - 1), full_matrices=False)
    test_scores = np.empty((2, len(x)))
    for test in folds(subjects):
        x_centred, y_centred = x - x[~test].mean(axis=0), y - y[~test].mean(axis=0)
        fold_left, _, fold_right = np.linalg.svd(x_centred[~test].T @ y_centred[~test], full_matrices=False)
        sign = np.copysign(1, fold_left[:, 0] @ left[:, 0])  # A pair may come out reversed in any fold.
        test_scores[0, test] = sign * x_centred[test] @ fold_left[:, 0]
        test_scores[1, test] = sign * y_centred[test] @ fold_right[0]
    vectors = left.T @ first_pca.modes, right @ second_pca.modes
    validated_correlation = float(np.asarray(np.corrcoef(test_scores))[0, 1])
    return TwoBlocks(singular_values, vectors, (x @ left, y @ right.T), validated_correlation)


def _fit(x: np.ndarray, y: np.ndarray, count: int) -> "PLSRegression":
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "[yY] residual is constant")  # A perfect fit needs no further components.
        return extra("sklearn.cross_decomposition").PLSRegression(count, scale=False, max_iter=5000).fit(x, y)
