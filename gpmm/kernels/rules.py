"""The earlier home of these names. Import them from `gpmm.kernels.base`."""

from gpmm.kernels.base import Sum as Sum
from gpmm.kernels.base import Wrapper as Wrapper
