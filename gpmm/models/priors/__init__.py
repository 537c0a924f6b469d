"""Priors that size themselves from the anatomy."""
