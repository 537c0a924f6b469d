"""Gaussian Process Morphable Models. All coordinates are world LPS millimetres."""

__version__ = "0.1.0"
