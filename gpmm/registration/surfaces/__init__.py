"""Fitting a model to a surface. See docs/method.md."""
