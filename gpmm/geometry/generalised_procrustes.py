"""Moved to `gpmm.geometry.procrustes`."""

from gpmm.geometry.procrustes import generalised_procrustes as generalised_procrustes
from gpmm.geometry.procrustes import similarity_motions as similarity_motions
