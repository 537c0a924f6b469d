"""How long jobs report progress. A callback cancels its job by raising."""

from collections.abc import Callable

Progress = Callable[[float, str], None]
"""Called with the fraction done, from 0 to 1, and the name of the current stage."""


def silent(fraction: float, stage: str) -> None:
    """Report nothing."""


def part(progress: Progress, start: float, stop: float) -> Progress:
    """The callback for a sub-job that takes `progress` from `start` to `stop`."""
    return lambda fraction, stage: progress(start + fraction * (stop - start), stage)
