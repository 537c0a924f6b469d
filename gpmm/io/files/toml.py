"""TOML as people type it: keys in any case and spelling, and messages that name the slip."""

import json
import re
import tomllib
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np

from gpmm.errors import InputError
from gpmm.io.files.paths import check_limit
from gpmm.io.files.text import read_text, split_lines

Table = dict[str, Any]
"""By key, whatever was typed. Its readers check each value."""

MAX_BYTES = 1_000_000
MAX_NESTING = 12

_SYNONYMS = {
    "center": "centre",
    "terms": "term",
    "segment": "segments",
    "localized": "localised",
    "edgestrain": "edge_strain",
}
_DOTTED_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*"|'[^'\n]*+')[ \t]*+)+""")
_HINTS = {
    "\N{NO-BREAK SPACE}": "Replace the no-break spaces in that line",
    "[\u2018-\u201e]": "Use straight quotes",
    r'"[^"]*\\': "Put a path with backslashes in single quotes",
    r"=\s*(True|TRUE|False|FALSE)\b": "Write true and false in lower case",
    r"=\s*[-+]?\d+,\d": "Write decimals with a point",
    r"=\s*[-+]?\.\d": "Put a 0 before the point",
    r"=\s*[-+]?[\d.]+\s*[a-z]": "Leave out the unit: lengths are millimetres",
    "": "Write key = value, with text in quotes",
}
"""For a line that cannot be parsed, the hint of the first pattern that it matches."""


def read_toml(path: Path) -> Table:
    """The file's tables, with every key as a `word`."""
    _check_size(path, path.stat().st_size)
    return parse_toml("\n".join(split_lines(read_text(path))), path)


def parse_toml(text: str, path: Path) -> Table:
    """As `read_toml`, for the text of the file at `path`."""
    _check_size(path, len(text.encode("utf-8", "replace")))
    try:
        # The parser's time and memory grow with the square of a dotted key's length.
        if sum(key.count(".") ** 2 for key in _DOTTED_KEY.findall(text)) > 2 * MAX_BYTES:
            raise RecursionError
        return _with_plain_keys(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1][:200] if place else ""
        hint = next(hint for pattern, hint in _HINTS.items() if re.search(pattern, line))
        raise InputError(f"{path} is not valid TOML: {error}. {hint}.") from error
    except RecursionError:
        raise InputError(f"{path} nests deeper than the limit of {MAX_NESTING} levels. Simplify it.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def format_toml(table: Table) -> str:
    """The text of a table whose list under "term" becomes `[[term]]` tables, to any depth. None is left out."""
    return "\n".join(_lines(table, "term")).lstrip("\n") + "\n"


def entries(table: Table, required: Sequence[str], optional: Sequence[str], ignored: Sequence[str] = ()) -> Table:
    """The required and optional entries, after checking that nothing is missing and nothing is unknown."""
    allowed = [*required, *optional, *ignored]
    if unknown := [key for key in table if key not in allowed]:
        guesses = get_close_matches(unknown[0], allowed, 1)
        hint = f"Did you mean {guesses[0]}?" if guesses else f"The keys here are {', '.join(allowed)}."
        raise InputError(f"Unknown key {', '.join(map(repr, unknown[:10]))}. {hint}")
    if missing := [key for key in required if key not in table]:
        raise InputError(f"It needs {' and '.join(missing)}.")
    return {key: table[key] for key in (*required, *optional) if key in table}


def as_table(value: object, name: str) -> Table:
    """The value of the key `name`, which must be a table."""
    if not isinstance(value, dict):
        raise InputError(f"{name} must be a table such as {{ key = value }}, not {value!r}.")
    return value


def as_list(value: object) -> list[Any]:
    """A list as it is, and any other value as a list of one."""
    return value if isinstance(value, list) else [value]


def word(text: object) -> str:
    """Text in lower case without separators, and without the accents of Matérn and Nyström."""
    return str(text).casefold().translate(str.maketrans("éö", "eo", " -_"))


def _check_size(path: Path, size: int) -> None:
    check_limit(path, size, MAX_BYTES, "bytes", "A prior is a short TOML text; check the file's name.")


def _with_plain_keys(value: object, depth: int = 0) -> Any:
    """The same value, with every key in lower case and in one spelling."""
    if depth > MAX_NESTING:
        raise RecursionError
    if isinstance(value, list):
        return [_with_plain_keys(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    table = {}
    for key, item in value.items():
        name = _SYNONYMS.get(word(key), word(key))
        if name in table:
            raise InputError(f"The key {key!r} is given twice, in different spellings. Keep to one.")
        table[name] = _with_plain_keys(item, depth + 1)
    return table


def _lines(table: Table, header: str) -> list[str]:
    lines = _assignments({key: value for key, value in table.items() if key != "term"})
    for inner in table.get("term", ()):
        lines += ["", f"[[{header}]]", *_lines(inner, f"{header}.term")]
    return lines


def _assignments(table: Table) -> list[str]:
    return [f"{key} = {_inline(value)}" for key, value in table.items() if value is not None]


def _inline(value: object) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return f"{{ {', '.join(_assignments(value))} }}" if value else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, float):
        return repr(float(f"{value:.12g}"))  # 57.6, and not 57.599999999999994
    return json.dumps(value, ensure_ascii=False)  # JSON spells text, numbers and truth as TOML does.
