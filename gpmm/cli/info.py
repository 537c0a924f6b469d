"""Describe a model: its kernel and domain, and the rank and achieved error of each term.

gpmm info femur.gpmm
gpmm info prior.toml --reference fixed.nrrd --json
"""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from gpmm.cli.console import show_progress
from gpmm.cli.priors import PriorSource, add_prior_arguments


def add_arguments(parser: ArgumentParser) -> None:
    add_prior_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def run(arguments: Namespace) -> None:
    with show_progress() as progress:
        model = PriorSource(arguments).model(progress)
        accuracy = model.accuracy
    corners = model.domain.corners()
    low, high = (" ".join(f"{x:.4g}" for x in corner) for corner in (corners.min(0), corners.max(0)))
    facts = {
        "reference": model.reference.description,
        "domain": f"from ({low}) to ({high}), LPS mm",
        "method": model.method,
        "tolerance": model.tolerance or None,
        "landmarks": 0 if model.pairs is None else len(model.pairs.fixed),
        "template": None if model.template is None else model.template.description,
        "kernel": repr(model.kernel),
    }
    if arguments.json:
        measured = {key: value for key, value in asdict(accuracy).items() if key != "name"}
        print(json.dumps(facts | measured, indent=2))
    else:
        lines = [f"{key:<10} {value}" for key, value in facts.items() if value]
        print(*lines, "", accuracy, sep="\n")
