"""What the manuals of commits 374671d and 6aa94cc show is still there.

A line of `released_interface.txt` is a Python name with its keyword arguments, or a command with its options.
Take one out only together with an upgrade step in the changelog.
"""

import inspect
import pkgutil
import re
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import gpmm
from gpmm.cli.main import main

LINES = [line.split() for line in Path(__file__).with_name("released_interface.txt").read_text().splitlines()]


def keywords(function):
    parameters = inspect.signature(function).parameters
    takes_settings = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {*parameters, *(field.name for field in fields(gpmm.Settings) if takes_settings)}


def test_python_names_and_their_arguments_remain():
    missing = []
    for name, *arguments in (line for line in LINES if line[0] != "gpmm"):
        owner_name, _, attribute = name.rpartition(".")
        owner = pkgutil.resolve_name(owner_name)
        if attribute not in (*dir(owner), *getattr(owner, "__dataclass_fields__", ())):
            with suppress(ImportError, AttributeError):
                pkgutil.resolve_name(name)  # A module that has not been loaded yet
                continue
            missing.append(name)
        elif arguments:
            missing += [f"{name}({key}=)" for key in arguments if key not in keywords(getattr(owner, attribute))]
    assert len(LINES) > 150 and missing == []


def test_commands_and_their_options_remain(capsys):
    missing = []
    for _, *words in (line for line in LINES if line[0] == "gpmm"):
        command = [word for word in words if not word.startswith("--")]
        with suppress(SystemExit):
            main([*command, "--help"])
        shown = set(re.findall(r"[\w-]+", capsys.readouterr().out))
        missing += [f"gpmm {command[0]} {word}" for word in words if word not in shown]
    assert missing == []
