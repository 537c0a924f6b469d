"""Handing files to ITK and VTK, which are particular about names and complain on standard error."""

import atexit
import ctypes
import locale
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
_EXTENDED = "\\\\?\\"
_WINDOWS_PATH_LIMIT = 240
"""Characters. Windows stops at 247 for a folder and 259 for a file, and a header's data file has a longer ending."""

if sys.platform == "win32":
    # SimpleITK hands names to the C runtime in UTF-8, which otherwise takes them to be in the system's code page.
    with suppress(locale.Error):  # Before Windows 10
        locale.setlocale(locale.LC_CTYPE, ".UTF8")


def native_name(path: Path) -> str:
    """The name to give to ITK or VTK, which encode it as UTF-8. SimpleITK aborts the program if that fails."""
    try:
        return os.fsencode(path).decode()
    except UnicodeError:
        raise InputError(f"{path} has a name that is not UTF-8. Rename the file or its folder.") from None


def long_name(path: Path) -> Path:
    """The path, in Windows' extended form if it is too long for the ordinary one."""
    full = os.path.abspath(path)  # noqa: PTH100
    if sys.platform != "win32" or len(full) <= _WINDOWS_PATH_LIMIT or full.startswith(_EXTENDED):
        return path
    return Path(_EXTENDED + (f"UNC{full[1:]}" if full.startswith("\\\\") else full))


@contextmanager
def plainly_named(path: Path, suffix: str) -> Iterator[str]:
    """A name by which ITK reads this very file. It wants endings in lower case, and takes a.nii for a.nii.gz."""
    mistaken = suffix == ".nii.gz" and path.with_suffix("").exists()
    if path.name.endswith(suffix) and not mistaken and not _needs_ascii(path):
        yield native_name(path)
        return
    with _temporary_folder() as folder:
        alias = folder / f"file{suffix}"
        if sys.platform == "win32":  # It keeps links for administrators.
            shutil.copyfile(path, alias)
        else:
            alias.symlink_to(path.resolve())
        yield native_name(alias)


@contextmanager
def plainly_written(path: Path) -> Iterator[Path]:
    """A place where ITK can write what is to be this file."""
    if _needs_ascii(path):
        with _temporary_folder() as folder:
            yield folder / f"file{path.suffix}"
            shutil.copyfile(folder / f"file{path.suffix}", path)
    elif str(path).startswith(_EXTENDED):  # Not every library takes that form.
        with _temporary_folder() as folder:
            yield folder / path.name
            for file in folder.iterdir():  # A header has its data file beside it.
                shutil.copyfile(file, path.with_name(file.name))
    else:
        yield path


def _needs_ascii(path: Path) -> bool:
    """Whether the name must be ASCII and is not. On Windows, the TIFF library never takes names as UTF-8."""
    return sys.platform == "win32" and path.suffix.lower() in (".tif", ".tiff") and not str(path).isascii()


@contextmanager
def _temporary_folder() -> Iterator[Path]:
    """A temporary folder. On Windows its path holds the user's name, so it is given in the short form, in ASCII."""
    with tempfile.TemporaryDirectory() as folder:
        if sys.platform == "win32":
            short = ctypes.create_unicode_buffer(32768)
            ctypes.windll.kernel32.GetShortPathNameW(folder, short, len(short))
            folder = short.value or folder
        yield Path(folder)


@contextmanager
def hushed() -> Iterator[None]:
    """Hold back standard error, one thread at a time. If the block fails, its error takes that text's place."""
    with _STDERR, ExitStack() as stack:
        saved = None
        with suppress(OSError):  # A windowed program may have no standard error.
            log = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            saved = os.dup(2)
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
