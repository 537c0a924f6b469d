"""What every reader and writer does with a path."""

import os
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gpmm.errors import InputError

PathLike = str | os.PathLike[str]

_MALFORMED = (
    OSError,
    EOFError,
    zlib.error,
    struct.error,
    RuntimeError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
)


def expanded(path: PathLike) -> Path:
    """The path with the home folder for ~. Other names that start with it, such as ~a.csv, stay as they are."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def suffix_of(path: PathLike, suffixes: Sequence[str]) -> str | None:
    """The longest of these endings that the file's name has, in any letter case."""
    name = Path(path).name.lower()
    return max((suffix for suffix in suffixes if name.endswith(suffix)), key=len, default=None)


@contextmanager
def reading(path: PathLike, kind: str) -> Iterator[Path]:
    """Give an existing path, and turn a library's failure to read it into one message that names the file."""
    file = expanded(path)
    try:
        if not file.exists():
            raise InputError(f"{path} does not exist. Check its name and folder.")
        if not file.is_dir():
            if not file.is_file():
                raise InputError(f"{path} is a pipe or a device. Give an ordinary file.")
            with file.open("rb") as stream:
                if not stream.read(1):
                    raise InputError(f"{path} is empty. Save or copy it again.")
        with np.errstate(all="ignore"):  # Readers check the numbers that come out.
            yield file
    except InputError:
        raise
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Give a file that you may read.") from error
    except _MALFORMED as error:
        check_memory(error)
        raise InputError(
            f"{path} cannot be read as {kind} ({cause_of(error)}). "
            "It is damaged, incomplete or in another format: save or copy it again."
        ) from error


def check_memory(error: Exception) -> None:
    """Raise a MemoryError if that is what a library's error amounts to, so that a sound file is not called damaged."""
    if re.search(r"(?i)(fail\w*|unable|cannot|can't|couldn't)( to)? [cm]?alloc|alloc\S* failed|bad_alloc", str(error)):
        raise MemoryError from error


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    """Say which file is meant, in the refusals of code that knows no files."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path} cannot be used. {error}") from error


def cause_of(error: BaseException) -> str:
    """The last line of a library's message, without ITK's source locations and object addresses."""
    if isinstance(error, KeyError):
        return f"{error} is missing"
    lines = [line for line in (getattr(error, "strerror", None) or str(error)).splitlines() if line.strip()]
    last = lines[-1] if lines else type(error).__name__
    return re.sub(r"^.*(ERROR:|\(0x\w+\):|\[nrrd\] \w+:)", "", last).strip(" .")[:200]


def natural_key(name: PathLike) -> list[int | str]:
    """The key that sorts a name or a path with "case 2" before one with "case 10", in any letter case."""
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", str(name).casefold()))]


def check_written(thing: object, kind: type, path: object, or_path: bool = False) -> None:
    """Refuse a writer's arguments unless they are a thing of this kind, or with `or_path` its path, and a path."""
    is_usable = isinstance(thing, kind) or (or_path and isinstance(thing, str | os.PathLike))
    if not is_usable or not isinstance(path, str | os.PathLike):
        given = f"{type(thing).__name__} and {type(path).__name__}"
        raise InputError(f"Give the {kind.__name__} to write and then a path, not {given}.")


def check_limit(path: PathLike, count: int, limit: int, things: str, hint: str) -> None:
    """Refuse a file that has more than `limit` things. `hint` says what to do about it."""
    if count > limit:
        raise InputError(f"{path} has {count:,} {things}, above the limit of {limit:,}. {hint}")
