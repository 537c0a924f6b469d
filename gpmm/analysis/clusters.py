"""Unsupervised clustering of textures, for images that one Gaussian describes badly, as during a contrast passage."""

import numpy as np

from gpmm.analysis.extras import extra
from gpmm.analysis.pca import principal_components
from gpmm.errors import InputError

MOST, SMALLEST = 8, 3


def texture_clusters(textures: np.ndarray, count: int | None = None) -> tuple[np.ndarray, float]:
    """A cluster for each texture by k-means, numbered in order of appearance, and the clusters' mean silhouette.

    By default, the count is the one with the best silhouette among those that leave no cluster too small for a model.
    """
    scores = principal_components(textures, share=0.99).scores(textures)
    found = []
    for k in range(2, MOST + 1) if count is None else [count]:
        if 2 <= k <= len(textures) // SMALLEST:
            labels = extra("sklearn.cluster").KMeans(k, n_init=10, random_state=0).fit_predict(scores)
            if np.bincount(labels, minlength=k).min() >= SMALLEST:
                order = np.unique(labels, return_index=True)[1].argsort().argsort()
                found.append((order[labels], float(extra("sklearn.metrics").silhouette_score(scores, labels))))
    if not found:
        raise InputError(
            f"The {len(textures)} textures do not fall into {count or 'two or more'} clusters of at least {SMALLEST}. "
            "Add images, or ask for another number from 2."
        )
    return max(found, key=lambda item: item[1])
