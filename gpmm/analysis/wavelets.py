"""Textures as their strongest wavelet coefficients (Wolstenholme and Taylor, MICCAI 1999)."""

import numpy as np

from gpmm.analysis.extras import extra
from gpmm.analysis.textures import TextureFrame
from gpmm.errors import InputError
from gpmm.parallel import chunks

LEVELS = 3
MIN_COEFFICIENTS = 500
"""The coarse levels of a search keep this many coefficients, whatever the ratio."""
OCTAVE_WEIGHT = 2**0.5
"""With weighting, each octave of detail counts this many times more than the one below it."""
_BATCH = 16


class Wavelets:
    """An orthonormal Haar transform, of which one coefficient is kept for every `ratio` pixels.

    Those of most energy in the training textures are kept. `weighted` makes a model attend more to the fine ones.
    """

    def __init__(self, frame: TextureFrame, textures: np.ndarray, ratio: float = 10, weighted: bool = False) -> None:
        if not 1 <= ratio < np.inf:
            raise InputError(f"A compression ratio must be 1 or more, not {ratio:g}.")
        self.frame = frame
        self.axes = tuple(range(1, frame.grid.dimension + 1))
        energy = 0
        for rows in chunks(len(textures), _BATCH):
            coefficients, self.bands = self._transform(textures[rows])
            energy += np.sum(coefficients**2, axis=0)
        self.shape = coefficients.shape[1:]
        count = max(round(len(frame) / ratio), min(MIN_COEFFICIENTS, len(frame)))
        self.kept = np.sort(np.argsort(-np.ravel(energy), kind="stable")[:count]).astype(np.int32)
        octaves = np.zeros((1, *self.shape), np.float32)
        for octave, bands in enumerate(self.bands[1:], 1):
            for band in bands.values():
                octaves[band] = octave
        self.weights = (OCTAVE_WEIGHT if weighted else 1) ** octaves.ravel()[self.kept]

    def encode(self, textures: np.ndarray) -> np.ndarray:
        codes = []
        for rows in chunks(len(textures), _BATCH):
            coefficients, _ = self._transform(textures[rows])
            codes.append(coefficients.reshape(len(coefficients), -1)[:, self.kept])
        return np.vstack(codes) * self.weights

    def decode(self, codes: np.ndarray) -> np.ndarray:
        pywt = extra("pywt")
        coefficients = np.zeros((len(codes), *self.shape), np.float32)
        coefficients.reshape(len(codes), -1)[:, self.kept] = codes / self.weights
        padded = pywt.waverecn(pywt.array_to_coeffs(coefficients, self.bands), "haar", "periodization", self.axes)
        arrays = padded[:, *map(slice, self.frame.grid.shape)]
        return arrays[:, self.frame.inside]

    def _transform(self, textures: np.ndarray) -> tuple[np.ndarray, list]:
        """All coefficients of each texture as one array, and where in it each band lies."""
        pywt = extra("pywt")
        padding = [(0, -length % 2**LEVELS) for length in self.frame.grid.shape]
        arrays = np.pad(self.frame.painted(textures), [(0, 0), *padding])
        return pywt.coeffs_to_array(pywt.wavedecn(arrays, "haar", "periodization", LEVELS, self.axes), axes=self.axes)
