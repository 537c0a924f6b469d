"""Running the real Elastix, for comparison."""

from gpmm.evaluation.elastix.presets import PRESETS
from gpmm.evaluation.elastix.program import ElastixError, find_elastix
from gpmm.evaluation.elastix.registration import Elastix, ElastixResult
from gpmm.io.transforms.elastix import read_elastix_transform

__all__ = ["PRESETS", "Elastix", "ElastixError", "ElastixResult", "find_elastix", "read_elastix_transform"]
