"""The numerics of transforms: applying, differentiating and inverting them, on objects in memory.

`gpmm.transforms` is their public face, which also reads files. That needs `gpmm.io`, which needs this package.
"""
