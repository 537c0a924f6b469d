"""Messages and progress on standard error, which leaves standard output to results."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gpmm.progress import Progress

_BAR = 24


def say(message: str) -> None:
    """Print a message, in place of the progress bar if there is one. Control characters from files stay text."""
    _draw("")
    print("".join(c if c.isprintable() or c == "\n" else " " for c in message), file=sys.stderr)


@contextmanager
def show_progress() -> Iterator[Progress]:
    """A progress callback: a bar on a terminal; in a log, a line at each fifth of the work, or new stage after 5 s."""
    shown, shown_stage, shown_at = -1.0, "", time.monotonic()

    def progress(fraction: float, stage: str) -> None:
        nonlocal shown, shown_stage, shown_at
        if sys.stderr.isatty():
            _draw(f"[{'#' * round(_BAR * fraction):<{_BAR}}] {fraction:4.0%} {stage}")
        elif fraction >= shown + 0.2 or (stage != shown_stage and time.monotonic() > shown_at + 5):
            shown, shown_stage, shown_at = fraction, stage, time.monotonic()
            say(f"{fraction:4.0%} {stage}")

    try:
        yield progress
    finally:
        _draw("")


def _draw(line: str) -> None:
    """Overwrite the terminal's current line."""
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        print(f"\r{line[:width]:<{width}}\r", end="", file=sys.stderr, flush=True)
