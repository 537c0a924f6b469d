"""Small changes of pose, as linear modes that a least-squares step can find."""

from __future__ import annotations

import numpy as np

from gpmm.geometry.procrustes import homogeneous
from gpmm.geometry.rotations import nearest_rotation, rotation_generators
from gpmm.kernels.finite import FiniteKernel
from gpmm.kernels.node import node


@node
class Motions(FiniteKernel):
    """Shifts by `reach` millimetres, then the linear maps of a kind of pose about `centre`, each times `amount`."""

    kind: str
    centre: np.ndarray
    reach: float
    amount: float = 0.1

    @property
    def scalar(self) -> bool:
        return False

    @property
    def scale(self) -> float:
        return np.inf

    def features(self, points: np.ndarray) -> np.ndarray:
        d = len(self.centre)
        shifts = np.broadcast_to(self.reach * np.eye(d)[:, None], (d, len(points), d))
        return np.concatenate([shifts, (points - self.centre) @ self._generators.transpose(1, 2, 0)], axis=2)

    def pose(self, coefficients: np.ndarray) -> np.ndarray:
        """The exact pose of this kind for which coefficients (..., m) stand."""
        d = len(self.centre)
        linear = np.eye(d) + np.tensordot(coefficients[..., d:], self._generators, 1)
        if self.kind != "affine":
            linear = nearest_rotation(linear, reflections=True) * np.exp(linear[..., :1, :1] - 1)
        return homogeneous(linear, self.reach * coefficients[..., :d] + self.centre - linear @ self.centre)

    @property
    def _generators(self) -> np.ndarray:
        d = len(self.centre)
        turns = list(rotation_generators(d))
        kinds = {"rigid": turns, "similarity": [*turns, np.eye(d)], "affine": list(np.eye(d * d).reshape(-1, d, d))}
        return self.amount * np.array(kinds[self.kind])
