"""Principal components, through the Gram matrix when there are more variables than examples."""

from dataclasses import dataclass

import numpy as np

from gpmm.errors import InputError
from gpmm.parallel import chunks


@dataclass(frozen=True, eq=False)
class Components:
    mean: np.ndarray
    modes: np.ndarray
    """Orthonormal rows, the largest variance first. Each is signed so that its largest entry is positive."""
    spectrum: np.ndarray
    """The variances of all modes, kept or not."""

    @property
    def variances(self) -> np.ndarray:
        return self.spectrum[: len(self.modes)]

    @property
    def total(self) -> float:
        return float(self.spectrum.sum())

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.modes.T - self.modes @ self.mean

    def rows(self, scores: np.ndarray) -> np.ndarray:
        return self.mean + scores @ self.modes


def principal_components(rows: np.ndarray, count: int | None = None, share: float = 1.0) -> Components:
    """The modes of examples (examples, variables): at most `count`, and as few as hold `share` of the variance."""
    if len(rows) < 2:
        raise InputError("Variation takes at least two specimens.")
    mean, wide = rows.mean(0), rows.shape[1] > len(rows)
    if wide:
        gram = np.zeros((len(rows), len(rows)))
        for columns in chunks(rows.shape[1], 8192):  # A block at a time spares a centred copy of everything.
            block = np.subtract(rows[:, columns], mean[columns], dtype=float)
            gram += block @ block.T
    else:
        gram = np.atleast_2d(np.cov(rows.T)) * (len(rows) - 1)
    values, vectors = np.linalg.eigh(gram)
    values, vectors = values[::-1], vectors[:, ::-1]
    if not values[0] > 1e-24 * len(rows) * max(mean @ mean, 1):
        raise InputError("The specimens do not differ, so there is no variation to analyse.")
    values = values[values > 1e-11 * values[0]]
    modes = vectors[:, : np.sum(np.cumsum(values) - values < share * values.sum())][:, :count].T
    if wide:
        modes = ((modes - modes.mean(1, keepdims=True)) / np.sqrt(values[: len(modes), None])).astype(rows.dtype) @ rows
    modes = modes * np.sign(modes[np.arange(len(modes)), np.abs(modes).argmax(1)])[:, None]
    return Components(mean, modes.astype(rows.dtype), values / (len(rows) - 1))
