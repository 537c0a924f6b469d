"""Ways to compare patches. Each turns a comparison into a shift and its precision."""

from gpmm.registration.images.similarity.base import Similarity
from gpmm.registration.images.similarity.correlation import BlurTolerantCorrelation, Correlation
from gpmm.registration.images.similarity.difference import Brightness, Overlap, SquaredDifference

__all__ = ["BlurTolerantCorrelation", "Brightness", "Correlation", "Overlap", "Similarity", "SquaredDifference"]
