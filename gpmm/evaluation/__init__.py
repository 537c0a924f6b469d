"""Measures of quality, Elastix, and reports."""
