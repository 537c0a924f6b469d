"""Priors from examples."""
