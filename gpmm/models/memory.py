"""Stopping before memory runs out."""

from gpmm.errors import InputError

MEMORY = 2.0
"""The gigabytes that one term of a model may take, unless the user allows more."""


class TooLarge(InputError):
    """A request that would not fit in memory."""


def check_memory(numbers: float, limit: float, what: str, hint: str) -> None:
    """Refuse to hold this many 8-byte numbers if they take more than `limit` gigabytes."""
    needed = 8e-9 * numbers
    if needed > limit:
        amount = f"{needed:,.1f}" if 1 < needed < 1e9 else f"{needed:.2g}"
        raise TooLarge(f"{what} would need about {amount} GB of memory, above the limit of {limit:g} GB. {hint}")
