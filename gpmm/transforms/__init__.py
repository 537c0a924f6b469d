"""SimpleITK transforms from fixed to moving points: building, applying, differentiating and inverting them.

Everything here works on objects. The public functions of the same names, which also read files, have the full
documentation.
"""

from gpmm.transforms.chain import map_points
from gpmm.transforms.data import warp
from gpmm.transforms.inverse import Inverse, invert
from gpmm.transforms.itk import from_itk, to_itk
from gpmm.transforms.jacobian import JacobianRange, jacobian, jacobian_range
from gpmm.transforms.outside import background
from gpmm.transforms.spline import Spline
from gpmm.transforms.warping import displacement_field, probe, warp_image, warp_labels

__all__ = [
    "Inverse",
    "JacobianRange",
    "Spline",
    "background",
    "displacement_field",
    "from_itk",
    "invert",
    "jacobian",
    "jacobian_range",
    "map_points",
    "probe",
    "to_itk",
    "warp",
    "warp_image",
    "warp_labels",
]
