"""Alignment, observations, the solver and results."""
