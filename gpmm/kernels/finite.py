"""Kernels that are inner products of finitely many features."""

from abc import abstractmethod

import numpy as np

from gpmm.geometry.grid import Grid
from gpmm.kernels.base import Kernel


class FiniteKernel(Kernel):
    """`F(x) F(y)'` for finitely many features, which are its exact basis."""

    @abstractmethod
    def features(self, points: np.ndarray) -> np.ndarray:
        """The m features `F`.

        Parameters
        ----------
        points
            (n, d), in millimetres.

        Returns
        -------
        numpy.ndarray
            In millimetres: (n, m) if the kernel is scalar, and otherwise (d, n, m).

        Examples
        --------
        >>> gpmm.kernels.Constant(sd=2).features(np.zeros((1, 3)))
        array([[2.]])
        """

    def feature_count(self, dimension: int) -> int:
        """Count the features.

        Parameters
        ----------
        dimension
            2 or 3.

        Returns
        -------
        int

        Examples
        --------
        >>> gpmm.kernels.Rigid(sd=1, degrees=2, centre=[0, 0, 0]).feature_count(3)
        6
        """
        return self.features(np.zeros((1, dimension))).shape[-1]

    def field(self, points: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """A weighted sum of the features.

        Parameters
        ----------
        points
            (n, d), in millimetres.
        coefficients
            (d, m) if the kernel is scalar, and otherwise (m,).

        Returns
        -------
        numpy.ndarray
            The displacements (d, n), in millimetres.

        Examples
        --------
        >>> gpmm.kernels.Constant(sd=2).field(np.zeros((1, 2)), np.array([[1], [3]])).T
        array([[2., 6.]])
        """
        features = self.features(points)
        return coefficients @ features.T if self.scalar else features @ coefficients

    def field_on(self, grid: Grid, coefficients: np.ndarray | None = None) -> np.ndarray | None:
        """As `field`, for kernels that are quicker on a lattice.

        Parameters
        ----------
        grid
            The places.
        coefficients
            As for `field`. Without any, each feature gives its own field, one below the other.

        Returns
        -------
        numpy.ndarray or None
            (d, n) in millimetres, or None if `field` is just as fast.

        Examples
        --------
        >>> grid = gpmm.io.as_grid("fixed.nrrd")
        >>> examples = gpmm.kernels.SampleCovariance(grid, [grid.points() / 50, -grid.points() / 50])
        >>> examples.field_on(grid.crop(slice(1)), np.array([1, 0])).shape
        (3, 676)
        """
        return None

    def between(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        x_points, y_points = x.reshape(-1, x.shape[-1]), y.reshape(-1, y.shape[-1])
        at_x = self.features(x_points)
        at_y = at_x if np.array_equal(x_points, y_points) else self.features(y_points)
        if not self.scalar:
            at_x, at_y = at_x[:, None], at_y[None]
        return dot(at_x, at_y, all_pairs=x.ndim == 3)


def dot(first: np.ndarray, second: np.ndarray, all_pairs: bool) -> np.ndarray:
    """The inner products of feature rows (..., n, m): of all pairs, or of matching rows."""
    return first @ second.swapaxes(-1, -2) if all_pairs else np.einsum("...k,...k->...", first, second)
