"""Principal component analysis, through the Gram matrix when there are more variables than examples."""

from dataclasses import dataclass

import numpy as np

from gpmm.errors import InputError
from gpmm.parallel import chunks

_RANK_TOLERANCE = 1e-12
"""A mode with less than this share of the first one's variance is rounding."""


@dataclass(frozen=True, eq=False)
class PCA:
    """The mean of some examples, and the directions in which they vary."""

    mean: np.ndarray
    modes: np.ndarray
    """Orthonormal rows, the largest variance first. Each is signed so that its largest entry is positive."""
    spectrum: np.ndarray
    """The variances of all modes, kept or not."""

    @property
    def variances(self) -> np.ndarray:
        """The variances of the modes that are kept."""
        return self.spectrum[: len(self.modes)]

    @property
    def total(self) -> float:
        """The variance of the examples, summed over the variables."""
        return float(self.spectrum.sum())

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """The coordinates of examples along the modes."""
        return rows @ self.modes.T - self.modes @ self.mean

    def rows(self, scores: np.ndarray) -> np.ndarray:
        """The examples that have these coordinates."""
        return self.mean + scores @ self.modes


def principal_components(rows: np.ndarray, count: int | None = None, share: float = 1.0) -> PCA:
    """The modes of examples (examples, variables): at most `count`, and as few as hold `share` of the variance."""
    if len(rows) < 2:
        raise InputError("Variation takes at least two specimens.")
    mean = rows.mean(0)
    rounding = 1e-24 * len(rows) * max(mean @ mean, 1)
    squares, modes = scatter_axes(rows, mean, rounding, count, share)
    if not len(squares):
        raise InputError("The specimens do not differ, so there is no variation to analyse.")
    return PCA(mean, modes, squares / (len(rows) - 1))


def scatter_axes(
    rows: np.ndarray, centre: np.ndarray, floor: float, count: int | None = None, share: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues above `floor` of `X' X`, for `X = rows - centre`, and the leading eigenvectors as rows.

    If `X X' v = s v`, then `X' v / sqrt(s)` is a unit eigenvector of `X' X`, so the smaller matrix is decomposed.
    """
    is_wide = rows.shape[1] > len(rows)
    blocks = chunks(rows.shape[1], 8192)  # A block at a time spares a centred copy of everything.

    def centred(columns: slice) -> np.ndarray:
        return np.subtract(rows[:, columns], centre[columns], dtype=float)

    factors = map(centred, blocks) if is_wide else [centred(slice(None)).T]
    values, vectors = np.linalg.eigh(sum(factor @ factor.T for factor in factors))
    values, vectors = values[::-1], vectors[:, ::-1]
    values = values[values > max(_RANK_TOLERANCE * values[0], floor)]
    needed = np.count_nonzero(np.cumsum(values) - values < share * values.sum())
    leading = vectors[:, :needed][:, :count].T
    modes = np.empty((len(leading), rows.shape[1]), np.result_type(rows.dtype, np.float32))
    if is_wide:
        weights = leading / np.sqrt(values[: len(leading), None])
        for columns in blocks:
            modes[:, columns] = weights @ centred(columns)
    else:
        modes[:] = leading
    modes[modes.max(1) < -modes.min(1)] *= -1
    return values, modes
