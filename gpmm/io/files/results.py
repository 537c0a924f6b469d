"""A folder of results, which a later run may replace only while nobody has changed them.

People type notes into tables and correct landmarks in place. So a hidden file records the digest of each result as it
was written, and a file that differs from its record, or has none, is never replaced.
"""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from gpmm.errors import InputError
from gpmm.io.files.atomic import Outputs
from gpmm.io.files.paths import PathLike, cause_of, expanded
from gpmm.io.files.text import write_json

RECORD = ".gpmm-results.json"
EARLIER = "earlier"


def adopt_earlier_results(folder: Path, names: Iterable[str]) -> None:
    """Make the results of a version that kept no record replaceable. They may have been edited, so copies are kept."""
    present = [name for name in names if (folder / name).is_file()]
    if not present or (folder / RECORD).exists() or (folder / EARLIER).exists():
        return
    try:
        for name in present:
            (folder / EARLIER / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(folder / name, folder / EARLIER / name)
    except OSError as error:
        raise InputError(f"The results in {folder} cannot be copied: {cause_of(error)}. Choose another.") from error
    write_json({name: _digest(folder / name) for name in present}, folder / RECORD)


def check_replaceable(folder: Path, names: Iterable[str] | None = None) -> None:
    """Refuse if any of these files, by default the recorded ones, is not as it was written."""
    recorded = _recorded(folder)
    changed = [
        name
        for name in (recorded if names is None else names)
        if (folder / name).is_file() and _digest(folder / name) != recorded.get(name)
    ]
    if changed:
        raise InputError(
            f"{folder} holds files that were edited, or are not recorded as GPMM's results: {', '.join(changed[:5])}. "
            "They would be lost. Rename or move them, or choose another folder."
        )


@contextmanager
def writing_results(
    folder: Path, names: Sequence[str], *others: tuple[PathLike | None, Sequence[str]], inputs: Iterable[object] = ()
) -> Iterator[Outputs]:
    """`Outputs` for the files of these names in a folder, which are recorded, and for any `others`."""
    targets = [(folder / name, ()) for name in (*names, RECORD)]
    with Outputs(*targets, *others, inputs=inputs) as outputs:
        yield outputs
        digests = {name: _digest(outputs[folder / name]) for name in names}
        replaced = [name for name in names if (folder / name).is_file() and _digest(folder / name) != digests[name]]
        check_replaceable(folder, replaced)
        write_json(_recorded(folder) | digests, outputs[folder / RECORD])


@contextmanager
def new_folder(path: PathLike) -> Iterator[None]:
    """Make a folder for outputs, unless it exists. If it is new and stays empty, it is removed again."""
    folder = expanded(path)
    try:
        is_new = not folder.is_dir()
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"The folder {path} cannot be made: {cause_of(error)}. Choose another.") from error
    try:
        yield
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def _recorded(folder: Path) -> dict[str, str]:
    """The digest of each result by its name. A record that is missing or damaged vouches for nothing."""
    try:
        return dict(json.loads((folder / RECORD).read_bytes()))
    except (OSError, TypeError, ValueError):
        return {}


def _digest(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{file} cannot be read: {cause_of(error)}. Close it, or choose another folder.") from error
