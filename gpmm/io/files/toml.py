"""TOML as people type it: keys in any case and spelling, and messages that name the slip."""

import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from gpmm.errors import InputError
from gpmm.io.files.paths import check_limit
from gpmm.io.files.text import read_text, split_lines

MAX_BYTES = 1_000_000
MAX_NESTING = 12

_SYNONYMS = {"center": "centre", "terms": "term", "segment": "segments", "localized": "localised"}
_DOTTED = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*"|'[^'\n]*+')[ \t]*+)+""")
_SLIPS = {
    "\N{NO-BREAK SPACE}": "Replace the no-break spaces in that line",
    "[\u2018-\u201e]": "Use straight quotes",
    r'"[^"]*\\': "Put a path with backslashes in single quotes",
    r"=\s*(True|TRUE|False|FALSE)\b": "Write true and false in lower case",
    r"=\s*[-+]?\d+,\d": "Write decimals with a point",
    r"=\s*[-+]?\.\d": "Put a 0 before the point",
    r"=\s*[-+]?[\d.]+\s*[a-z]": "Leave out the unit: lengths are millimetres",
    "": "Write key = value, with text in quotes",
}


def read_toml(path: Path) -> dict[str, Any]:
    """The file's tables, with every key as a `word`."""
    check_limit(path, path.stat().st_size, MAX_BYTES, "bytes", "A prior is a short TOML text; check the file's name.")
    text = "\n".join(split_lines(read_text(path)))
    try:
        # The parser's time and memory grow with the square of a dotted key's length.
        if sum(key.count(".") ** 2 for key in _DOTTED.findall(text)) > 2 * MAX_BYTES:
            raise RecursionError
        return _tidied(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1][:200] if place else ""
        cure = next(cure for slip, cure in _SLIPS.items() if re.search(slip, line))
        raise InputError(f"{path} is not valid TOML: {error}. {cure}.") from error
    except RecursionError:
        raise InputError(f"{path} nests deeper than the limit of {MAX_NESTING} levels. Simplify it.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def entries(table: dict[str, Any], needed: str, optional: str, ignored: str = "") -> dict[str, Any]:
    """The needed and optional entries, after checking that nothing is missing and nothing is unknown."""
    own = f"{needed} {optional}".split()
    known = own + ignored.split()
    if unknown := [key for key in table if key not in known]:
        guess = get_close_matches(unknown[0], known, 1)
        cure = f"Did you mean {guess[0]}?" if guess else f"The keys here are {', '.join(known)}."
        raise InputError(f"Unknown key {', '.join(map(repr, unknown[:10]))}. {cure}")
    if missing := [key for key in needed.split() if key not in table]:
        raise InputError(f"It needs {' and '.join(missing)}.")
    return {key: table[key] for key in own if key in table}


def as_table(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a table such as {{ key = value }}, not {value!r}.")
    return value


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def word(text: Any) -> str:
    return str(text).casefold().translate({ord(c): None for c in " -_"} | {ord("é"): "e", ord("ö"): "o"})


def _tidied(value: Any, depth: int = 0) -> Any:
    """The same, with every key in lower case and in one spelling."""
    if depth > MAX_NESTING:
        raise RecursionError
    if not isinstance(value, dict):
        return [_tidied(item, depth + 1) for item in value] if isinstance(value, list) else value
    table = {}
    for key, item in value.items():
        name = _SYNONYMS.get(word(key), word(key))
        if name in table:
            raise InputError(f"The key {key!r} is given twice, in different spellings. Keep to one.")
        table[name] = _tidied(item, depth + 1)
    return table
