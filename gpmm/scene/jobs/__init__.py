"""What the worker runs: plain functions of the core's data and of `progress`. Nothing here imports Slicer."""
