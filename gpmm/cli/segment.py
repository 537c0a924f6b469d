"""Segment a scan from atlases: scans of the same anatomy that have labels or landmarks.

    gpmm segment new.nii.gz --atlas a.nii.gz a.seg.nrrd --atlas b.nii.gz b.seg.nrrd --output new.seg.nrrd
    gpmm segment new.nii.gz --atlases FOLDER --output new.seg.nrrd --landmarks new.mrk.json

Each segment gets a confidence from 0 to 1. Check the lowest first.
"""

from argparse import ArgumentParser, Namespace

from gpmm import io
from gpmm.cli.console import show, show_progress
from gpmm.cli.settings import add_settings_arguments, given_choices
from gpmm.errors import InputError
from gpmm.io.files.paths import suffix_of
from gpmm.io.frames_of_reference import DICOM_SUFFIX
from gpmm.io.segmentations import SEGMENTATION_SUFFIX
from gpmm.workflows.segment.atlases import Atlas, as_atlases
from gpmm.workflows.segment.library import Library
from gpmm.workflows.segment.run import BEST, segment
from gpmm.workflows.warp import dicom_reference_for, write_dicom

_FIT_OPTIONS = ("fixed_mask", "fixed_exclude", "model")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("scan", metavar="SCAN", help="the scan to segment, as a file or a DICOM folder")
    add(
        "--atlas",
        nargs="+",
        action="append",
        default=[],
        metavar=("IMAGE", "LABELS"),
        help="an image, and its labels, its landmarks or both; repeat it for each atlas",
    )
    add("--atlases", metavar="FOLDER", help="a folder of atlases, or a table with image, labels and landmarks")
    add("--output", "-o", required=True, metavar="OUT", help="a label map, a .seg.nrrd, or an RTSTRUCT as .dcm")
    add("--landmarks", metavar="POINTS", help="also write the atlases' landmarks, as they lie in the scan")
    add("--report", metavar="R.json", help="also write the confidences, the volumes and what became of each atlas")
    add("--best", type=int, default=BEST, metavar="N", help=f"fuse the N atlases most like the scan (default {BEST})")
    add("--no-refine", dest="refine", action="store_false", help="do not move outlines to the scan's own edges")
    add("--series", metavar="N", help="the series to read, if the scan's DICOM folder holds several")
    add = parser.add_argument_group("what is matched").add_argument
    add("--mask", dest="fixed_mask", metavar="FILE", help="match only this part of the scan")
    add("--exclude", dest="fixed_exclude", metavar="FILE", help="do not match this part of the scan")
    add_settings_arguments(parser)


def run(arguments: Namespace) -> None:
    atlases = as_atlases(_given_atlases(arguments))
    options = {name: getattr(arguments, name) for name in _FIT_OPTIONS} | given_choices(arguments)
    labels_path, points_path = arguments.output, arguments.landmarks
    if points_path is None and suffix_of(labels_path, io.LANDMARK_SUFFIXES):
        labels_path, points_path = None, labels_path
    atlas_files = [file for atlas in atlases for file in (atlas.image, atlas.labels, atlas.landmarks)]
    outputs = io.Outputs(
        (labels_path, (*io.IMAGE_SUFFIXES, DICOM_SUFFIX)),
        (points_path, io.LANDMARK_SUFFIXES),
        (arguments.report, (".json",)),
        inputs=[arguments.scan, arguments.atlases, *atlas_files, *options.values()],
    )
    reference = labels_path and dicom_reference_for(labels_path, arguments.scan, arguments.series)
    with show_progress() as progress:
        scan = io.read_image(arguments.scan, arguments.series) if arguments.series else arguments.scan
        library = Library.of(atlases)
        _check_outputs(library, labels_path, points_path)
        result = segment(scan, library, best=arguments.best, refine=arguments.refine, progress=progress, **options)
        with outputs:
            labels = result.segmentation
            if labels and reference:
                write_dicom(labels, labels, arguments.scan, arguments.series, outputs[labels_path], reference)
            elif labels and labels_path:
                io.write_segmentation(labels, outputs[labels_path])
            if points_path and result.landmarks:
                io.write_landmarks(result.landmarks, outputs[points_path])
            if arguments.report:
                io.write_json(result.summary(), outputs[arguments.report])
    show(result)
    if result.landmarks and not points_path:
        show("To save the landmarks, add --landmarks POINTS.mrk.json.")


def _given_atlases(arguments: Namespace) -> list[Atlas | list[str]]:
    """One word after --atlas is a folder or a table too."""
    sources = [*arguments.atlas, *([[arguments.atlases]] if arguments.atlases else [])]
    if not sources:
        raise InputError("No atlas was given. Add --atlas IMAGE LABELS, or --atlases with a folder or a table.")
    return [atlas for words in sources for atlas in (as_atlases(words[0]) if len(words) == 1 else [words])]


def _check_outputs(library: Library, labels_path: str | None, points_path: str | None) -> None:
    """Refuse what could not be written, before the work."""
    if points_path and not library.landmark_labels:
        raise InputError(f"{points_path} would be empty, as no atlas has landmarks. Give them after its labels.")
    if labels_path and not library.segments:
        raise InputError(f"{labels_path} would be empty, as the atlases have only landmarks. Write a .mrk.json.")
    overlap = any(segment.layer for segment in library.segments)
    if labels_path and overlap and not suffix_of(labels_path, (SEGMENTATION_SUFFIX, DICOM_SUFFIX)):
        raise InputError(f"{labels_path} cannot hold segments that overlap. End its name with {SEGMENTATION_SUFFIX}.")
