"""Nodes in and out: between the scene's nodes, in RAS under their parents, and the core's data, in world LPS."""
