"""Landmark labels as reports may show them."""

import re


def anonymous(labels: tuple[str, ...]) -> list[str]:
    """Slicer labels points "NODE-1", "NODE-2", and a node may be named after its patient. Initials such as F- stay."""
    found = [re.fullmatch(r"(.{4,})-(\d+)", label) for label in labels]
    automatic = len({match[1] for match in found if match}) == 1
    return [f"point {match[2]}" if match and automatic else label for label, match in zip(labels, found)]
