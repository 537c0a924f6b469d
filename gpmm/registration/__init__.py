"""Fitting models to images and surfaces. docs/architecture.md follows a registration through these files."""
