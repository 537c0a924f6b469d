"""Ways to compare patches. Each turns a comparison into a wanted shift and its precision."""

from gpmm.registration.similarity.base import Similarity
from gpmm.registration.similarity.correlation import Correlation, UnsignedCorrelation
from gpmm.registration.similarity.difference import Overlap, SquaredDifference

SIMILARITIES: dict[str, type[Similarity]] = {
    "correlation": Correlation,
    "difference": SquaredDifference,
    "multimodal": UnsignedCorrelation,
}

__all__ = ["SIMILARITIES", "Correlation", "Overlap", "Similarity"]
