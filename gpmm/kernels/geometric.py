"""The earlier home of these names. Import them from `gpmm.kernels`."""

from gpmm.kernels.base import Symmetric as Symmetric
from gpmm.kernels.base import Warped as Warped
