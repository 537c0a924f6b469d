"""The calls that `gpmm.scene` exports. Each reads nodes, names a job for the worker, and writes its value to nodes."""
