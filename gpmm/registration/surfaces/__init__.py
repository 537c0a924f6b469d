"""Fitting a model to a surface. See docs/surfaces.md."""
