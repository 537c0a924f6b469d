"""Handing files to ITK and VTK, which are particular about names and complain on standard error."""

import atexit
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from gpmm.errors import InputError

_STDERR = threading.RLock()


def native_name(path: Path) -> str:
    """SimpleITK aborts the program when it is given a name that is not Unicode."""
    try:
        return str(path).encode().decode()
    except UnicodeError:
        raise InputError(f"{path} has a name that is not UTF-8. Rename the file or its folder.") from None


@contextmanager
def plainly_named(path: Path, suffix: str) -> Iterator[str]:
    """A name by which ITK reads this very file. It wants endings in lower case, and takes a.nii for a.nii.gz."""
    if path.name.endswith(suffix) and not (suffix == ".nii.gz" and path.with_suffix("").exists()):
        yield native_name(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        alias = Path(folder, f"file{suffix}")
        try:
            alias.symlink_to(path.resolve())
        except OSError:  # Windows keeps links for administrators.
            shutil.copyfile(path, alias)
        yield str(alias)


@contextmanager
def hushed() -> Iterator[None]:
    """Hold back standard error, one thread at a time. If the block fails, its error takes that text's place."""
    with _STDERR, ExitStack() as stack:
        saved = None
        with suppress(OSError):  # A windowed program may have no standard error.
            log, saved = stack.enter_context(tempfile.TemporaryFile(buffering=0)), os.dup(2)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, 2)
            os.dup2(log.fileno(), 2)
        yield
        if saved is not None and log.tell():
            log.seek(0)
            os.write(saved, log.read())


@cache
def hush_at_exit() -> None:
    """Keep libraries, but not Python, off standard error while the program ends."""

    def hush() -> None:
        with suppress(OSError):
            sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)

    atexit.register(hush)
