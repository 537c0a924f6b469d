"""The options that make a registration's `Settings`, for every command that registers images."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields
from typing import Any

from gpmm.registration.settings import CHOICES, Settings

_HELP = {
    "subjects": "whether the scans show one person",
    "similarity": "how intensities are compared; none matches segments alone",
    "amplitudes": "whether the pair sets the prior's standard deviations",
    "bones": "whether bone in CT keeps its shape",
    "joints": "whether each bone gets a rigid motion of its own, as across a bent elbow",
    "lungs": "whether the lungs of a CT may slide along the ribs",
    "directions": "whether to fit from moving to fixed too, and average",
    "fixed_units": "how the fixed scan is stored, if it is a CT",
    "moving_units": "the same for the moving scan",
}


def add_settings_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("the fit; what is left out is chosen from the images").add_argument
    add("--model", metavar="PRIOR", help="a preset, a .toml prior or a .gpmm model (default: multi-scale B-splines)")
    add("--detail", type=float, metavar="MM", help="the finest scale (default: it follows the size of the anatomy)")
    add("--alignment", metavar="KIND", help="auto, rigid, similarity, affine, none, or a linear transform's file")
    add("--alignment-only", dest="deformable", action="store_false", default=None, help="stop after the alignment")
    add("--mirror", action="store_true", default=None, help="register a left side to a right one")
    for name, words in CHOICES.items():
        add(f"--{name.replace('_', '-')}", type=str.lower, choices=words, help=_HELP[name])
    add("--grow", type=int, metavar="N", help="add N functions to a Newton basis where they are needed")


def given_choices(arguments: Namespace) -> dict[str, Any]:
    """The fields of `Settings` that the command line gave."""
    values = {field.name: getattr(arguments, field.name, None) for field in fields(Settings)}
    return {name: value for name, value in values.items() if value is not None}
