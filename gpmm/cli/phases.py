"""Fit the phases of a breathing cycle together, and follow structures through it.

    gpmm phases 4dct --mid-position mid.nrrd --ventilation ventilation.nrrd
    gpmm phases 4dct --structures RS.dcm --segment GTV --path path.csv --envelope ITV.dcm
    gpmm phases T00.nrrd T25.nrrd T50.nrrd T75.nrrd --reference 50 --transform 0 T_0.h5 --transform 12.5 T_12.h5

Times are percentages of the cycle. The reference phase is the fixed image, on which structures and masks are drawn.
With DICOM phases, an envelope that ends in .dcm is an RTSTRUCT, and a folder gets the mid-position scan as a series.
"""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from gpmm import io
from gpmm.cli.console import show, show_progress
from gpmm.cli.settings import add_settings_arguments, given_choices
from gpmm.errors import InputError
from gpmm.io.frames_of_reference import DICOM_SUFFIX
from gpmm.io.tables import write_table
from gpmm.progress import part
from gpmm.registration.settings import Settings
from gpmm.workflows.phases.inputs import choose_reference, list_phases, read_structures
from gpmm.workflows.phases.result import StructurePath
from gpmm.workflows.phases.run import fit_phases
from gpmm.workflows.warp import dicom_reference_for, names_folder, write_dicom

_MID = "mid"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("phases", nargs="+", metavar="PHASE", help="files or DICOM folders in the order of time, or one folder of all")
    add("--reference", "-r", type=percentage, metavar="PERCENT", help="default: that of the structures, or the first")
    add("--percentages", type=percentage, nargs="+", metavar="P", help="default: as DICOM says, or at even steps")
    add("--series", nargs="+", default=(), metavar="N", help="the phases among a DICOM folder's series, in order")
    add("--structures", metavar="FILE", help="an RTSTRUCT or any other segmentation, of the reference phase")
    add("--segment", action="append", metavar="NAME", help="follow only this structure; repeat it for several")
    add("--lung-mask", metavar="FILE", help="for the ventilation (default: the lungs are found in the CT)")
    add = parser.add_argument_group("outputs").add_argument
    add(
        "--transform",
        nargs=2,
        action="append",
        default=[],
        metavar=("PERCENT", "FILE"),
        help=f"from the reference to any time, or to {_MID} for the mid-position; repeat it for several",
    )
    add("--mid-position", metavar="FILE", help="the mean of all phases, at the anatomy's mean position")
    add("--path", metavar="CSV", help="each structure's centre and volume at each phase")
    add("--envelope", metavar="FILE", help="all that each structure covers in a cycle (ITV)")
    add("--ventilation", metavar="FILE", help="the lungs' local growth from exhalation to inhalation")
    add = parser.add_argument_group("what is matched").add_argument
    add("--mask", metavar="FILE", help="match only this part of the reference")
    add("--exclude", metavar="FILE", help="do not match this part of the reference")
    add_settings_arguments(parser)


def percentage(text: str) -> float:
    """A number, with or without its percent sign."""
    value = float(text.strip().removesuffix("%"))
    if not np.isfinite(value):
        raise ValueError(text)
    return value


def run(arguments: Namespace) -> None:
    _check_outputs(arguments)
    times = [_time(word) for word, _ in arguments.transform]
    phases = list_phases(arguments.phases, arguments.percentages, arguments.series)
    number = choose_reference(phases, arguments.reference, arguments.structures)
    source, series = phases[number].source, phases[number].series
    series_folder = arguments.mid_position if arguments.mid_position and names_folder(arguments.mid_position) else None
    given = [arguments.structures, arguments.lung_mask, arguments.mask, arguments.exclude, arguments.model]
    outputs = io.Outputs(
        *((file, io.TRANSFORM_SUFFIXES) for _, file in arguments.transform),
        (None if series_folder else arguments.mid_position, io.IMAGE_SUFFIXES),
        (arguments.path, [".csv"]),
        (arguments.envelope, (*io.IMAGE_SUFFIXES, DICOM_SUFFIX)),
        (arguments.ventilation, io.VOLUME_SUFFIXES),
        inputs=[*(phase.source for phase in phases), *given],
    )
    assert isinstance(source, str | os.PathLike)
    series_reference = dicom_reference_for(series_folder, source, series) if series_folder else None
    envelope_reference = dicom_reference_for(arguments.envelope, source, series) if arguments.envelope else None
    if arguments.structures:  # A misspelt name is refused before the fit.
        structures = read_structures(arguments.structures, io.read_image(source, series))
        structures.select(arguments.segment)
    settings = Settings(**given_choices(arguments))
    with show_progress() as progress:
        fitting = part(progress, 0, 0.8)
        breathing = fit_phases(phases, number, settings, arguments.model, arguments.mask, arguments.exclude, fitting)
        progress(0.8, "Writing")
        paths = breathing.paths(structures, arguments.segment) if arguments.structures else []
        with outputs:
            for time, (_, file) in zip(times, arguments.transform):
                transform = breathing.mid_transform if time is None else breathing.transform(time)
                io.write_transform(transform, outputs[file], breathing.images[number], breathing.images[number])
            if arguments.ventilation:
                io.write_image(breathing.ventilation(arguments.lung_mask), outputs[arguments.ventilation])
            if arguments.path:
                _write_paths(paths, outputs[arguments.path])
            if arguments.envelope:
                envelope, file = breathing.envelope(structures, arguments.segment), outputs[arguments.envelope]
                if envelope_reference:
                    write_dicom(envelope, structures, arguments.structures, None, file, envelope_reference)
                else:
                    io.write_segmentation(envelope, file)
            if series_reference:  # Last, since a folder is not staged with the files.
                mid = breathing.mid_position()
                write_dicom(mid, breathing.images[number], source, series, arguments.mid_position, series_reference)
            elif arguments.mid_position:
                io.write_image(breathing.mid_position(), outputs[arguments.mid_position])
    listing = ", ".join(f"{time:.3g}" for time in breathing.percentages)
    show(f"Fitted the phases at {listing}% to that at {breathing.reference:.3g}%, in {breathing.seconds:.2f} s.")
    for path in paths:
        ranges = ", ".join(
            f"{length:.1f} {axis}" for length, axis in zip(np.ptp(path.centres, axis=0), ("LR", "AP", "SI"))
        )
        show(f"{path.name} moves {path.excursion:.1f} mm ({ranges}).")


def _check_outputs(arguments: Namespace) -> None:
    if not arguments.structures and (arguments.path or arguments.envelope or arguments.segment):
        raise InputError("--path, --envelope and --segment need structures. Give them with --structures.")
    if not (arguments.structures or arguments.transform or arguments.mid_position or arguments.ventilation):
        raise InputError("Nothing would be kept. Give --transform, --mid-position, --ventilation or --structures.")


def _time(word: str) -> float | None:
    """A percentage, or None for the mid-position."""
    try:
        return None if word.lower() == _MID else percentage(word)
    except ValueError as error:
        raise InputError(f"--transform takes a percentage or {_MID}, and then a file; not {word!r}.") from error


def _write_paths(paths: list[StructurePath], file: Path) -> None:
    axes = "lps"[: paths[0].centres.shape[1]]
    rows = [
        [path.name, round(time, 2), *centre.round(3).tolist(), round(volume, 4)]
        for path in paths
        for time, centre, volume in zip(path.percentages.tolist(), path.centres, path.volumes.tolist())
    ]
    write_table(["structure", "phase_percent", *(f"{axis}_mm" for axis in axes), "volume_ml"], rows, file)
