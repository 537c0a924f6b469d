"""The start of a registration: a pose found from the images or from landmarks. See docs/alignment.md."""

from gpmm.registration.alignment.search import Alignment, align

__all__ = ["Alignment", "align"]
