"""Register with GPMM and with Elastix, from the same masks and landmarks, and score both with the same code.

    gpmm compare fixed.nrrd moving.nrrd --check-landmarks F.mrk.json M.mrk.json --report R.html --table T.csv

Without landmarks or segments to check, accuracy is unknown and no winner is named.
"""

from argparse import ArgumentParser, Namespace

from gpmm.cli import scoring
from gpmm.cli.console import show_progress
from gpmm.cli.register import add_fit_arguments, fit_options
from gpmm.evaluation.elastix import PRESETS
from gpmm.evaluation.report.saving import Report
from gpmm.workflows.compare import STARTS, compare


def add_arguments(parser: ArgumentParser) -> None:
    scoring.add_output_arguments(parser)
    scoring.add_check_arguments(parser)
    add = parser.add_argument_group("Elastix").add_argument
    add("--elastix", metavar="PROGRAM", help="the executable or its folder (default: SlicerElastix's, then PATH)")
    add(
        "--elastix-settings",
        action="append",
        metavar="SETTINGS",
        help=f"a preset ({', '.join(PRESETS)}) or a parameter file; repeat it for several files (default: default)",
    )
    add(
        "--elastix-start",
        type=str.lower,
        choices=STARTS,
        default="own",
        help="whose alignment it starts from (default own)",
    )
    add_fit_arguments(parser)


def run(arguments: Namespace) -> None:
    def work() -> Report:
        with show_progress() as progress:
            return compare(
                **fit_options(arguments),
                **scoring.check_options(arguments),
                elastix=arguments.elastix,
                elastix_settings=arguments.elastix_settings or "default",
                elastix_start=arguments.elastix_start,
                progress=progress,
            )

    scoring.report(arguments, work)
