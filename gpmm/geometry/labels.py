"""The names of points, segments and specimens: as they are compared, and as messages and reports show them."""

import re
import unicodedata
from collections.abc import Sequence


def label_key(label: str) -> str:
    """A text that is equal for labels that differ only in letter case, spacing, or how their accents are stored."""
    return " ".join(unicodedata.normalize("NFC", label).casefold().split())


def anonymous(labels: tuple[str, ...]) -> list[str]:
    """The labels, with "point 1" for Slicer's automatic "NODE-1", since a node may be named after its patient.

    Initials such as "F-1" stay.
    """
    matches = [re.fullmatch(r"(.{4,})-(\d+)", label) for label in labels]
    nodes = [match[1] for match in matches if match]
    numbers = [match[2] for match in matches if match]
    # Slicer counts on when a node is renamed, whereas "left rib-1" and "right rib-1" were typed by a person.
    automatic = len(set(nodes)) == 1 or len(set(numbers)) == len(numbers)
    return [f"point {match[2]}" if match and automatic else label for label, match in zip(labels, matches)]


def listing(labels: Sequence[str], most: int = 20) -> str:
    """The first labels with commas between them, and the number of the others."""
    text = ", ".join(labels[:most])
    return f"{text} and {len(labels) - most} more" if len(labels) > most else text


def counted(count: int, noun: str) -> str:
    """A number with its noun, such as "1 point" or "1,200 points"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
