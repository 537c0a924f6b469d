"""Moved to `gpmm.geometry.specimens`."""

from gpmm.geometry.specimens import centroid_size as centroid_size
from gpmm.geometry.specimens import in_common_unit as in_common_unit
from gpmm.geometry.specimens import other_unit as other_unit
