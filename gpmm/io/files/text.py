"""Text and JSON files, in UTF-8."""

import json
from pathlib import Path

from gpmm.errors import InputError
from gpmm.io.files.atomic import writing
from gpmm.io.files.limits import check_bytes
from gpmm.io.files.paths import PathLike


def read_text(path: Path) -> str:
    """A file's text, with its line ends as they are."""
    check_bytes(path, "text")
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f'{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as "CSV UTF-8").') from error


def split_lines(text: str) -> list[str]:
    """Split at the line ends of any system, but not, like `str.splitlines`, at other control characters."""
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def count_lines(text: str) -> int:
    """The number of lines, with the line ends of any system."""
    line_ends = max(text.count("\n"), text.count("\r"))
    return line_ends if text.endswith(("\n", "\r")) else line_ends + 1


def write_text(text: str, path: PathLike) -> None:
    """Write a whole file or none, with the line ends as they are."""
    with writing(path) as file:
        file.write_bytes(text.encode("utf-8", "replace"))


def write_json(content: object, path: PathLike) -> None:
    """Write strict JSON.

    Parameters
    ----------
    content
        Dictionaries, lists, text and numbers. Arrays become lists, paths become text, and numbers that are not finite
        become null.
    path
        The file to write.

    Examples
    --------
    >>> gpmm.io.write_json({"errors_mm": np.array([0.5, np.nan])}, "errors.json")
    """
    plain = json.dumps(content, default=lambda item: str(item) if isinstance(item, Path) else item.tolist())
    write_text(json.dumps(json.loads(plain, parse_constant=lambda _: None), indent=2) + "\n", path)
