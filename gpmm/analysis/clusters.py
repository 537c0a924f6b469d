"""Unsupervised clustering of textures, for images that one Gaussian describes badly, as during a contrast passage."""

import numpy as np

from gpmm.analysis.extras import extra
from gpmm.errors import InputError
from gpmm.models.learning.pca import principal_components

MAX_CLUSTERS = 8
MIN_CLUSTER_SIZE = 3


def texture_clusters(textures: np.ndarray, count: int | None = None) -> tuple[np.ndarray, float]:
    """A cluster for each texture by k-means, numbered in order of appearance, and the clusters' mean silhouette.

    By default, the count is the one with the best silhouette among those that leave no cluster too small for a model.
    """
    scores = principal_components(textures, share=0.99).scores(textures)
    clusterings = []
    for tried in range(2, MAX_CLUSTERS + 1) if count is None else [count]:
        if not 2 <= tried <= len(textures) // MIN_CLUSTER_SIZE:
            continue
        labels = extra("sklearn.cluster").KMeans(tried, n_init=10, random_state=0).fit_predict(scores)
        if np.bincount(labels, minlength=tried).min() >= MIN_CLUSTER_SIZE:
            silhouette = float(extra("sklearn.metrics").silhouette_score(scores, labels))
            clusterings.append((labels, silhouette))
    if not clusterings:
        raise InputError(
            f"The {len(textures)} textures do not fall into {count or 'two or more'} clusters of at least "
            f"{MIN_CLUSTER_SIZE}. Add images, or ask for another number from 2."
        )
    labels, silhouette = max(clusterings, key=lambda clustering: clustering[1])
    _, first_members = np.unique(labels, return_index=True)
    rank_of_label = first_members.argsort().argsort()
    return rank_of_label[labels], silhouette
