"""Which deformations are plausible: an immutable expression tree. Lengths and standard deviations are millimetres."""

from gpmm.kernels.base import Kernel, Named, Product, Scaled, Sum, Symmetric, Transformed, Warped, Weighted
from gpmm.kernels.bspline import BSpline, MultiScaleBSpline
from gpmm.kernels.components import PrincipalComponents
from gpmm.kernels.examples import SampleCovariance
from gpmm.kernels.linear import Affine, Constant, Rigid
from gpmm.kernels.regions import Box, Outside, Region, Sphere, WeightFunction, WeightMap, region
from gpmm.kernels.segments import rigid_segments
from gpmm.kernels.shapes import principal_axes
from gpmm.kernels.stationary import Custom, Gaussian, Matern, Wendland
from gpmm.kernels.varying import VaryingBSpline, amplitude_maps

__all__ = [
    "Affine",
    "BSpline",
    "Box",
    "Constant",
    "Custom",
    "Gaussian",
    "Kernel",
    "Matern",
    "MultiScaleBSpline",
    "Named",
    "Outside",
    "PrincipalComponents",
    "Product",
    "Region",
    "Rigid",
    "SampleCovariance",
    "Scaled",
    "Sphere",
    "Sum",
    "Symmetric",
    "Transformed",
    "VaryingBSpline",
    "Warped",
    "WeightFunction",
    "WeightMap",
    "Weighted",
    "Wendland",
    "amplitude_maps",
    "principal_axes",
    "region",
    "rigid_segments",
]
