"""A stand-in for Slicer's desktop application: real MRML and logics from slicer-core, under a strict PySide6 `qt`."""
