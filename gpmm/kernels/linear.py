"""Kernels of shifts, small rotations and affine maps."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.kernels.base import FiniteKernel, Kernel
from gpmm.kernels.node import node


@node
class Constant(FiniteKernel):
    """One shift for all points, of `sd` millimetres along each axis."""

    sd: float
    tunable = ("sd",)

    def __post_init__(self) -> None:
        self._positive("sd")

    @property
    def scale(self) -> float:
        return np.inf

    def features(self, points: np.ndarray) -> np.ndarray:
        return np.full((len(points), 1), self.sd)


class _Centred(FiniteKernel):
    centre: np.ndarray | None

    @property
    def dimension(self) -> int | None:
        return None if self.centre is None else len(self.centre)

    @property
    def scale(self) -> float:
        return np.inf

    def placed(self, domain: Grid) -> Kernel:
        centred: Any = {"centre": domain.centre}
        return replace(self, **centred) if self.centre is None else self

    def _arms(self, points: np.ndarray) -> np.ndarray:
        """From the centre to each point, (d, n)."""
        return (points if self.centre is None else points - self.centre).T


@node
class Affine(_Centred):
    """`t + G (x - centre)`, where each entry of `t` has the standard deviation `sd`, and each of `G` has `strain`."""

    sd: float = 10.0
    strain: float = 0.1
    centre: np.ndarray | None = None
    tunable = ("sd", "strain")

    def __post_init__(self) -> None:
        self._positive("sd", "strain", or_zero=True)
        if self.centre is not None:
            self._point("centre")

    def features(self, points: np.ndarray) -> np.ndarray:
        features = np.full((1 + points.shape[1], len(points)), self.sd)
        np.multiply(self._arms(points), self.strain, out=features[1:])
        return features.T


@node
class Rigid(_Centred):
    """Shifts of `sd` millimetres and linearised rotations of `degrees` about `centre`: six modes, or three in 2D.

    A linearised rotation by `a` radians also stretches by `a**2 / 2`: 0.4% at 5 degrees, and 1.5% at 10.
    """

    sd: float = 10.0
    degrees: float = 5.0
    centre: np.ndarray | None = None
    tunable = ("sd", "degrees")

    def __post_init__(self) -> None:
        self._positive("sd", "degrees", or_zero=True)
        if self.centre is not None:
            self._point("centre")

    @property
    def scalar(self) -> bool:
        return False

    def features(self, points: np.ndarray) -> np.ndarray:
        d, arms = points.shape[1], np.radians(self.degrees) * self._arms(points)
        planes = [(0, 1)] if d == 2 else [(1, 2), (2, 0), (0, 1)]
        features = np.zeros((d + len(planes), d, len(points)))
        features[range(d), range(d)] = self.sd
        for rotation, (i, j) in zip(features[d:], planes):
            rotation[i], rotation[j] = -arms[j], arms[i]
        return features.transpose(1, 2, 0)
