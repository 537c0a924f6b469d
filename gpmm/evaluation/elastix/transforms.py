"""Transforms to and from Elastix."""

import numpy as np

from gpmm.evaluation.elastix.parameters import Parameters, parameters
from gpmm.geometry.grid import Grid
from gpmm.io.transforms.elastix import read_elastix_transform
from gpmm.io.transforms.itk import UnsupportedTransform

__all__ = ["UnsupportedTransform", "affine_parameters", "read_elastix_transform"]


def affine_parameters(pose: np.ndarray, grid: Grid) -> Parameters:
    """A (d + 1, d + 1) matrix as an initial transform for a fixed image on the given grid."""
    d = grid.dimension
    return parameters(
        Transform="AffineTransform",
        NumberOfParameters=d * (d + 1),
        TransformParameters=np.append(pose[:d, :d], pose[:d, d]),
        CenterOfRotationPoint=np.zeros(d),
        InitialTransformParametersFileName="NoInitialTransform",
        HowToCombineTransforms="Compose",
        FixedImageDimension=d,
        MovingImageDimension=d,
        Size=grid.shape[::-1],
        Index=[0] * d,
        Spacing=grid.spacing[::-1],
        Origin=grid.origin,
        Direction=grid.direction[:, ::-1].T,
        UseDirectionCosines=True,
    )
