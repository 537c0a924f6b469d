"""Labels as they are compared, and as reports may show them."""

import re
import unicodedata


def label_key(label: str) -> str:
    """Equal for labels that differ only in letter case, spacing, or how their accents are stored."""
    return " ".join(unicodedata.normalize("NFC", label).casefold().split())


def anonymous(labels: tuple[str, ...]) -> list[str]:
    """Slicer labels points "NODE-1", "NODE-2", and a node may be named after its patient. Initials such as F- stay."""
    found = [re.fullmatch(r"(.{4,})-(\d+)", label) for label in labels]
    names, numbers = ([match[k] for match in found if match] for k in (1, 2))
    # Slicer counts on when a node is renamed, whereas "left rib-1" and "right rib-1" are a person's own.
    automatic = len(set(names)) == 1 or len(set(numbers)) == len(numbers)
    return [f"point {match[2]}" if match and automatic else label for label, match in zip(labels, found)]
