"""Grids, volumes, surfaces and landmarks, in world LPS millimetres."""
