"""Moved to `gpmm.geometry.grid`."""

from gpmm.geometry.grid import new_image as new_image
from gpmm.geometry.grid import writable as writable
