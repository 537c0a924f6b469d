"""Textures as their strongest wavelet coefficients (Wolstenholme and Taylor; Stegmann)."""

import numpy as np

from gpmm.analysis.extras import extra
from gpmm.analysis.textures import TextureFrame
from gpmm.errors import InputError
from gpmm.parallel import chunks

LEVELS = 3
FEWEST = 500
"""The coarse levels of a search keep this many coefficients, whatever the ratio."""
EMPHASIS = 2**0.5
"""With weighting, each octave of detail counts this many times more than the one below it."""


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
        for own in chunks(len(textures), 16):
            coefficients, self.bands = self._transform(textures[own])
            energy += np.sum(coefficients**2, axis=0)
        self.shape = coefficients.shape[1:]
        count = max(round(len(frame) / ratio), min(FEWEST, len(frame)))
        self.kept = np.sort(np.argsort(-np.ravel(energy), kind="stable")[:count]).astype(np.int32)
        octaves = np.zeros(coefficients[:1].shape, np.float32)
        for octave, bands in enumerate(self.bands[1:], 1):
            for band in bands.values():
                octaves[band] = octave
        self.weights = (EMPHASIS if weighted else 1) ** octaves.ravel()[self.kept]

    def encode(self, textures: np.ndarray) -> np.ndarray:
        parts = (self._transform(textures[own])[0] for own in chunks(len(textures), 16))
        return np.vstack([part.reshape(len(part), -1)[:, self.kept] for part in parts]) * self.weights

    def decode(self, codes: np.ndarray) -> np.ndarray:
        pywt, coefficients = extra("pywt"), np.zeros((len(codes), *self.shape), np.float32)
        coefficients.reshape(len(codes), -1)[:, self.kept] = codes / self.weights
        arrays = pywt.waverecn(pywt.array_to_coeffs(coefficients, self.bands), "haar", "periodization", self.axes)
        return arrays[:, *map(slice, self.frame.grid.shape)][:, self.frame.inside]

    def _transform(self, textures: np.ndarray) -> tuple[np.ndarray, list]:
        pywt, padding = extra("pywt"), [(0, -length % 2**LEVELS) for length in self.frame.grid.shape]
        arrays = np.pad(self.frame.painted(textures), [(0, 0), *padding])
        return pywt.coeffs_to_array(pywt.wavedecn(arrays, "haar", "periodization", LEVELS, self.axes), axes=self.axes)
