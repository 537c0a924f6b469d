"""Functions of many small symmetric matrices at once."""

import numpy as np


def matrix_power(matrices: np.ndarray, exponent: float) -> np.ndarray:
    """The symmetric power of positive semi-definite matrices (..., d, d): that of each eigenvalue."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * np.maximum(values, 0)[..., None, :] ** exponent) @ vectors.swapaxes(-1, -2)
