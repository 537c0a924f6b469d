"""Moved to `gpmm.geometry.segmentation`."""

from gpmm.geometry.segmentation import layered as layered
