"""Output files that appear together and complete, or not at all."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from gpmm.errors import InputError
from gpmm.io.files.native import long_name, plainly_written
from gpmm.io.files.paths import PathLike, cause_of, expanded, suffix_of

STAGE = ".gpmm-partial-"
"""How the names of the hidden folders begin in which files are written."""
_DATA_FILES = {".mhd": (".raw", ".zraw"), ".nhdr": (".raw", ".raw.gz")}


class Outputs:
    """A job's output files: checked when this is made, before the work, and written in its `with` block.

    Files are staged beside their targets and renamed when the block ends well; otherwise nothing changes.

    Parameters
    ----------
    *targets
        For each output, its path and the endings that it may have. A path of None is an output that nobody asked
        for, and no endings allow any name.
    inputs
        What no output may overwrite. Inputs that are no paths are ignored.

    Examples
    --------
    >>> outputs = gpmm.io.Outputs(("warped.nrrd", gpmm.io.IMAGE_SUFFIXES), inputs=["fixed.nrrd", "moving.nrrd"])
    >>> warped = gpmm.io.read_image("moving.nrrd") + 1
    >>> with outputs:
    ...     gpmm.io.write_image(warped, outputs["warped.nrrd"])
    """

    def __init__(self, *targets: tuple[PathLike | None, Sequence[str]], inputs: Iterable[object] = ()) -> None:
        taken: dict[object, str] = {}
        for source in inputs:
            if isinstance(source, str | os.PathLike):
                taken |= {_identity(file): f"the input {source}" for file in _input_files(expanded(source))}
        self._stages: dict[Path, Path | None] = {}
        """For each target, its hidden folder once that has been made."""
        self._current = Path()
        """The target that is being written, which a failure names."""
        for path, suffixes in targets:
            if path is None:
                continue
            target = expanded(path)
            try:
                _check(target, suffixes)
            except OSError as error:
                raise InputError(f"{path} cannot be written: {cause_of(error)}. Choose another folder.") from error
            for file in [target, *map(target.with_suffix, _DATA_FILES.get(target.suffix.lower(), ()))]:
                if _identity(file) in taken:
                    raise InputError(f"{path} would overwrite {taken[_identity(file)]}. Choose another name.")
                taken[_identity(file)] = f"the output {path}"
            self._stages[target] = None

    def __getitem__(self, path: PathLike) -> Path:
        """Where to write the file that is to become `path`."""
        target = expanded(path)
        stage = self._stages[target] or _stage_name(target)
        self._stages[target] = stage
        self._current = target
        stage.mkdir(exist_ok=True)
        return stage / target.name

    def __enter__(self) -> Outputs:
        self._current = Path()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                self._commit()
        except OSError as failure:
            error = failure
        finally:
            for stage in filter(None, self._stages.values()):
                shutil.rmtree(stage, ignore_errors=True)
            self._stages = dict.fromkeys(self._stages)
        if isinstance(error, OSError):
            raise _failure(self._current, error) from error
        if isinstance(error, InputError):
            error.args = (re.sub(rf"{re.escape(STAGE)}\w+[/\\]", "", str(error)),)

    def _commit(self) -> None:
        """Rename the staged files. Until the last is in place, a failure or Ctrl-C puts the earlier ones back."""
        moves = []  # Each staged file, its target, and a name for the file that it replaces
        for target, stage in self._stages.items():
            if stage is not None:
                for number, file in enumerate(sorted(stage.iterdir())):
                    moves.append((file, _final_name(file, target), stage.with_name(f"{stage.name}-{number}")))
        if not moves:
            return
        for file, target, _ in moves:
            self._current = target
            check_room(file)
        last = moves[-1][0]
        try:
            for file, target, backup in moves:
                self._current = target
                if target.is_file():
                    with suppress(OSError):  # Not every file system has modes.
                        shutil.copymode(target, file)
                    if file != last:
                        _rename(target, backup, target)
                _rename(file, target, target)
        finally:
            complete = not last.exists()
            for file, target, backup in moves:
                if complete:
                    with suppress(OSError):
                        backup.unlink()
                elif backup.exists():
                    backup.replace(target)
                elif not file.exists():
                    target.unlink()


@contextmanager
def writing(path: PathLike, suffixes: Sequence[str] = ()) -> Iterator[Path]:
    """For a writer: the place to write one file, which becomes `path` only if the block ends well."""
    with Outputs((path, suffixes)) as outputs:
        try:
            with plainly_written(outputs[path]) as file:
                yield file
        except RuntimeError as error:  # SimpleITK's only exception
            raise _failure(path, error) from error


def check_room(file: Path, room: int = 4096) -> None:
    """Fail if a file cannot grow. Some of ITK's and VTK's writers stop without a word when the disk is full."""
    with file.open("ab") as stream:
        size = stream.tell()
        stream.write(bytes(room))
        stream.truncate(size)


def _failure(path: PathLike, error: BaseException) -> InputError:
    return InputError(f"{path} could not be written ({cause_of(error)}). Check the disk's free space and permissions.")


def _check(target: Path, suffixes: Sequence[str]) -> None:
    """Refuse a target that could not, or should not, be written."""
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give the name of a file.")
    if suffixes and not suffix_of(target, suffixes):
        raise InputError(f"{target} has no known ending. End its name with one of {', '.join(suffixes)}.")
    if not target.parent.is_dir():
        raise InputError(f"{target} cannot be written: the folder {target.parent} does not exist. Create it first.")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise InputError(f"{target} is read-only, or no ordinary file. Choose another name.")
    if target.suffix.lower() in _DATA_FILES and re.match(r"\s|LIST|.*%", target.name):
        raise InputError(f"{target} has a name that its header cannot hold. End it with .nrrd or .mha.")
    with suppress(OSError), target.open("rb") as stream:
        if stream.read(132)[128:] == b"DICM":
            raise InputError(f"{target} is a DICOM file, which is never overwritten. Choose another name.")
    if target.exists():
        _rename(target, target, target)  # It changes nothing, but Windows refuses it for a file that is open.
    # Only trying tells: access lists, read-only mounts and full disks do not show in a folder's mode.
    stage = _stage_name(target)
    try:
        stage.mkdir()
        check_room(stage / target.name)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _final_name(file: Path, target: Path) -> Path:
    """The target, in its own letter case, which a writer cannot give it on every disk; or a data file beside it."""
    return target if file.name.casefold() == target.name.casefold() else target.with_name(file.name)


def _rename(source: Path, destination: Path, output: Path) -> None:
    try:
        source.replace(destination)
    except PermissionError as error:
        if not output.is_file():
            raise
        raise InputError(
            f"{output} cannot be replaced ({cause_of(error)}). Close it in the program that has it open."
        ) from error


def _stage_name(target: Path) -> Path:
    """A name for a target's hidden folder. On Windows, tempfile's would pass owner-only access on to the files."""
    # A writer that is given a staged file stages it again: beside the first stage, so that the path grows only once.
    folder = target.parent.parent if target.parent.name.startswith(STAGE) else target.parent
    return long_name(folder / f"{STAGE}{os.urandom(4).hex()}" / target.name).parent


def _input_files(path: Path) -> list[Path]:
    """An input, with the data files that it names if it is a detached header."""
    if path.suffix.lower() not in _DATA_FILES or not path.is_file():
        return [path]
    with suppress(OSError, ValueError, NotImplementedError), path.open(encoding="utf-8", errors="replace") as stream:
        if field := re.search(r"(?ims)^(?:ElementDataFile\s*=|data ?file:)(.+)", stream.read(1 << 20)):
            names = field[1].strip().splitlines()  # A LIST goes on to the end.
            pattern, is_numbered = re.subn(r"%\d*d(\S*)\s.*", r"*\1", names[0])
            if is_numbered:
                return [path, *path.parent.glob(pattern)]
            return [path, *(path.parent / name.strip() for name in names)]
    return [path]


def _identity(path: Path) -> object:
    """A value that is equal for two names of one file, also through links or on a disk that ignores letter case."""
    with suppress(OSError, ValueError):
        status = path.stat()
        if status.st_ino:
            return status.st_dev, status.st_ino
    path = path.absolute()
    return path if path == path.parent else (_identity(path.parent), path.name.casefold())
