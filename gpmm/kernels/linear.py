"""Kernels of shifts, small rotations and affine maps."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.geometry.rotations import cross_matrix
from gpmm.kernels.base import Kernel
from gpmm.kernels.finite import FiniteKernel
from gpmm.kernels.node import node


@node
class Constant(FiniteKernel):
    """One shift for all points: `k(x, y) = sd^2 I`.

    Parameters
    ----------
    sd
        The standard deviation along each axis, in millimetres.

    Examples
    --------
    >>> gpmm.kernels.Constant(3)([0, 0], [500, 500])[0, 0]
    array([[9., 0.],
           [0., 9.]])
    """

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
    """A kernel that is linear in the offset from a centre, which is by default the domain's."""

    centre: np.ndarray | None

    @property
    def dimension(self) -> int | None:
        return None if self.centre is None else len(self.centre)

    @property
    def scale(self) -> float:
        return np.inf

    def placed(self, domain: Grid) -> Kernel:
        if self.centre is not None:
            return self
        return replace(self, centre=domain.centre)  # type: ignore[call-arg]

    def _arms(self, points: np.ndarray) -> np.ndarray:
        """From the centre to each point, (d, n)."""
        return (points if self.centre is None else points - self.centre).T


@node
class Affine(_Centred):
    """A random affine displacement `t + G (x - c)`, all of whose entries are independent::

        k(x, y) = (sd^2 + strain^2 (x - c) . (y - c)) I

    Parameters
    ----------
    sd
        The standard deviation of each entry of the shift `t`, in millimetres.
    strain
        That of each entry of the matrix `G`: 0.1 stretches and shears by about 10%.
    centre
        `c`, in LPS millimetres. By default, building takes the middle of the domain.

    Examples
    --------
    >>> gpmm.kernels.Affine(sd=3, strain=0.1, centre=[0, 0]).diagonal([[0, 0], [40, 0]])[:, 0, 0]
    array([ 9., 25.])
    """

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
    """A shift and a linearised rotation, `t + r x (x - c)`: six modes, or three in 2D.

    With `a = x - c`, `b = y - c` and the angle `s` in radians::

        k(x, y) = sd^2 I + s^2 ((a . b) I - b a')

    A linearised rotation by `s` also stretches by `s^2 / 2`: 0.4% at 5 degrees, and 1.5% at 10.

    Parameters
    ----------
    sd
        The standard deviation of the shift along each axis, in millimetres.
    degrees
        That of the rotation about each axis.
    centre
        `c`, in LPS millimetres. By default, building takes the middle of the domain.

    Examples
    --------
    >>> turn = gpmm.kernels.Rigid(sd=0, degrees=np.degrees(0.1), centre=[0, 0])
    >>> turn.diagonal([[50, 0]])[0].diagonal().round(3)
    array([ 0., 25.])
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
        d = points.shape[1]
        generators = np.radians(self.degrees) * cross_matrix(np.eye(3 if d == 3 else 1))
        features = np.zeros((d + len(generators), d, len(points)))
        features[range(d), range(d)] = self.sd
        np.matmul(generators, self._arms(points), out=features[d:])
        return features.transpose(1, 2, 0)
