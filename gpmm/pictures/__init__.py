"""Tables, charts, slices and shapes, for reports and notebooks.

This package takes arrays and SimpleITK images, and knows none of our classes, so that every layer can draw with it.
"""
