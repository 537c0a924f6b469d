"""Register many images or surfaces to one reference.

    gpmm cohort femurs --reference femurs/a.ply --either-side --output results
    gpmm cohort scans --pattern "*_ct.nii.gz" --template --output results
    gpmm cohort cases.csv --reference atlas.nrrd --output results --scheduler tcp://HOST:8786

CASES is a folder, or a CSV table with a column path and, at will, name, landmarks and mirror. Run the same command
again to resume, or after adding cases. Of the options of the fit, surfaces take only --model and --mirror.
The exit status is 3 if no case could be registered.
"""

from argparse import ArgumentParser, Namespace

from gpmm.cli.console import say, show_progress
from gpmm.cli.settings import add_settings_arguments, given_choices
from gpmm.errors import InputError, RegistrationError
from gpmm.registration.settings import Settings
from gpmm.workflows.cohort.folder import TABLE
from gpmm.workflows.cohort.run import cohort

_PASSED = (
    *("cases", "output", "reference", "template", "pattern", "segment", "model"),
    *("reference_landmarks", "landmark_space", "workers", "scheduler"),
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("cases", metavar="CASES", help="a folder or a CSV table")
    add("--output", "-o", required=True, metavar="FOLDER", help="where the results go")
    add("--reference", metavar="IMAGE_OR_MESH", help="what the cases are registered to")
    add("--template", action="store_true", help="build an unbiased reference, starting from that or the first case")
    add("--pattern", help="which of the folder's files to take")
    add("--segment", metavar="NAME", help="fit the surface of this segment; of scans, bone or a threshold")
    add("--reference-landmarks", metavar="FILE", help="use these, and those of each case")
    add("--landmark-space", type=str.upper, choices=("LPS", "RAS"), help="for files that do not say (default LPS)")
    add("--either-side", action="store_true", help="mirror each surface if that fits clearly better")
    add("--workers", type=int, metavar="N", help="the number of local processes (default: one a core, up to 8)")
    add("--scheduler", metavar="ADDRESS", help="use this Dask cluster in their place")
    add_settings_arguments(parser)


def run(arguments: Namespace) -> None:
    if arguments.mirror and arguments.either_side:
        raise InputError("Give --mirror or --either-side, not both.")
    options = {name: getattr(arguments, name) for name in _PASSED}
    settings = Settings(**given_choices(arguments))
    mirror = "auto" if arguments.either_side else False
    with show_progress() as progress:
        result = cohort(**options, mirror=mirror, settings=settings, progress=progress)
    for row in result.rows:
        if row["notes"]:
            say(f"{row['name']} ({row['status']}): {row['notes']}")
    counts = ", ".join(f"{len(result.named(status))} {status}" for status in ("ok", "doubtful", "failed"))
    if result.resumed:
        counts += f"; {result.resumed} from an earlier run"
    if mirrored := sum(bool(row["mirror"]) for row in result.rows):
        counts += f"; {mirrored} mirrored"
    print(f"{len(result.rows)} cases: {counts}. The table is {result.folder / TABLE}.")
    if not result.named("ok", "doubtful"):
        raise RegistrationError("No case could be registered. The table gives each cause.")
