"""Sum the doses of a treatment's fractions on the planning scan.

    gpmm accumulate planning_ct RS.dcm --fraction cbct_1 dose_1.dcm --fraction cbct_2 dose_2.dcm --output course
    gpmm accumulate planning_ct RS.dcm --fractions fractions.csv --output course

The folder gets the summed dose, and dose-volume histograms with D98, the mean and D2 as tables and a plot. Brackets
hold the 90% band of the registration's uncertainty. Run the same command again to resume, or after adding fractions.
"""

from argparse import ArgumentParser, Namespace
from fractions import Fraction

from gpmm.cli.console import show, show_progress
from gpmm.cli.settings import add_settings_arguments, given_choices
from gpmm.workflows.accumulate.run import accumulate

_FIT_OPTIONS = ("fixed_mask", "fixed_exclude", "model")


def ratio(text: str) -> float:
    """A number such as 0.04 or 1/25. argparse puts this function's name into its message."""
    try:
        return float(Fraction(text))
    except ArithmeticError as error:
        raise ValueError(text) from error


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("planning", metavar="PLANNING", help="the planning scan, as a DICOM folder or a file")
    add("structures", metavar="STRUCTURES", help="its RTSTRUCT, or any other segmentation")
    add("--output", "-o", required=True, metavar="FOLDER", help="where the results go")
    fractions = parser.add_mutually_exclusive_group(required=True).add_argument
    fractions("--fraction", nargs=2, action="append", metavar=("SCAN", "DOSE"), help="one day's; repeat it for each")
    fractions("--fractions", metavar="TABLE", help="a CSV with scan, dose and, at will, weight, transform and name")
    add("--weight", type=ratio, default=1, help="multiply each dose by this: 1/25, if it is that of all 25 fractions")
    add("--planning-series", metavar="N", help="the series to read, if the DICOM folder holds several")
    add = parser.add_argument_group("what is matched").add_argument
    add("--mask", dest="fixed_mask", metavar="FILE", help="match only this part of the planning scan")
    add("--exclude", dest="fixed_exclude", metavar="FILE", help="do not match this part of the planning scan")
    add_settings_arguments(parser)


def run(arguments: Namespace) -> None:
    options = {name: getattr(arguments, name) for name in _FIT_OPTIONS if getattr(arguments, name) is not None}
    options |= given_choices(arguments)
    with show_progress() as progress:
        result = accumulate(
            arguments.planning,
            arguments.structures,
            arguments.fraction or arguments.fractions,
            arguments.output,
            weight=arguments.weight,
            planning_series=arguments.planning_series,
            progress=progress,
            **options,
        )
    show(result)
    line = f"Fractions summed: {len(result.fractions)}"
    if resumed := sum(fraction.resumed for fraction in result.fractions):
        line += f", of which {resumed} registered in an earlier run"
    show(f"{line}. The results are in {arguments.output}.")
