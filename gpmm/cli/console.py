"""Messages and progress on standard error, which leaves standard output to results."""

import io
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TextIO

from gpmm.progress import Progress, silent

_BAR_WIDTH = 24

quiet = ContextVar("quiet", default=False)
"""Whether progress is left out."""


def print_any_text() -> None:
    """Let no name fail to print. Files and pipes get UTF-8, and a terminal gets escapes for letters that it lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")


def show(result: object) -> None:
    """Print a result on standard output."""
    print(_printable(str(result)))


def say(message: str) -> None:
    """Print a message, in place of the progress bar if there is one. The work goes on if nobody reads any more."""
    _draw("")
    try:
        print(_printable(message), file=sys.stderr)
    except BrokenPipeError:
        discard(sys.stderr)


def discard(stream: TextIO) -> None:
    """Send what is left of a closed pipe's output nowhere, so that Python does not fail on it as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def show_progress() -> Iterator[Progress]:
    """A progress callback: a bar on a terminal; in a log, a line at each fifth of the work, or new stage after 5 s."""
    logged_fraction = -1.0
    logged_stage = ""
    logged_at = time.monotonic()

    def progress(fraction: float, stage: str) -> None:
        nonlocal logged_fraction, logged_stage, logged_at
        if sys.stderr.isatty():
            bar = "#" * round(_BAR_WIDTH * fraction)
            _draw(f"[{bar:<{_BAR_WIDTH}}] {fraction:4.0%} {stage}")
        elif fraction >= logged_fraction + 0.2 or (stage != logged_stage and time.monotonic() > logged_at + 5):
            logged_fraction = fraction
            logged_stage = stage
            logged_at = time.monotonic()
            say(f"{fraction:4.0%} {stage}")

    try:
        yield silent if quiet.get() else progress
    finally:
        _draw("")


def _printable(text: str) -> str:
    """The text without control characters, with which a file could steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def _draw(line: str) -> None:
    """Overwrite the terminal's current line."""
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        print(f"\r{_printable(line)[:width]:<{width}}\r", end="", file=sys.stderr, flush=True)
