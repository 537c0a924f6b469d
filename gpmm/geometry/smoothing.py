"""Moved to `gpmm.geometry.sampling`."""

from gpmm.geometry.sampling import blurs as blurs
from gpmm.geometry.sampling import gaussian as gaussian
from gpmm.geometry.sampling import smoothed as smoothed
