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
    """At the line ends of any system, but not, like `str.splitlines`, at other control characters."""
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def count_lines(text: str) -> int:
    return max(text.count("\n"), text.count("\r")) + (not text.endswith(("\n", "\r")))


def write_text(text: str, path: PathLike) -> None:
    with writing(path) as file:
        file.write_bytes(text.encode("utf-8", "replace"))


def write_json(content: object, path: PathLike) -> None:
    """Write strict JSON. Arrays become lists, and numbers that are not finite become null."""
    plain = json.dumps(content, default=lambda item: str(item) if isinstance(item, Path) else item.tolist())
    write_text(json.dumps(json.loads(plain, parse_constant=lambda _: None), indent=2) + "\n", path)
