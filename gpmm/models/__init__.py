"""Kernels made finite: bases, models and posteriors."""
