"""Segment a scan from atlases (scans of the same anatomy that have labels or landmarks), or with a model of them.

    gpmm segment new.nii.gz --atlas a.nii.gz a.seg.nrrd --atlas b.nii.gz b.seg.nrrd --output new.seg.nrrd
    gpmm segment new.nii.gz --atlases FOLDER --output new.seg.nrrd --landmarks new.mrk.json
    gpmm segment new.nii.gz --model learned.gpmm --output new.seg.nrrd

Each atlas costs a registration. A model from gpmm learn --atlases needs only one; beside atlases, --model is their
prior. Each segment gets a confidence from 0 to 1. Check the lowest first.
"""

from argparse import ArgumentParser, Namespace

from gpmm import io
from gpmm.cli.console import show, show_progress
from gpmm.cli.settings import add_settings_arguments, given_choices
from gpmm.errors import InputError
from gpmm.io.files.paths import suffix_of
from gpmm.io.frames_of_reference import DICOM_SUFFIX
from gpmm.io.images.pictures import PICTURES
from gpmm.io.segmentations import SEGMENTATION_SUFFIX
from gpmm.workflows.segment.atlases import Atlas, as_atlases
from gpmm.workflows.segment.library import Library
from gpmm.workflows.segment.run import FUSED_ATLASES, labelled_model, segment
from gpmm.workflows.segment.templates import library_of
from gpmm.workflows.warp import dicom_reference_for, write_dicom

_FIT_OPTIONS = ("fixed_mask", "fixed_exclude", "model")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("scan", metavar="SCAN", help="the scan to segment, as a file or a DICOM folder")
    add_atlas_arguments(parser)
    add(
        "--output",
        "-o",
        required=True,
        metavar="OUT",
        help="a label map, a .seg.nrrd, a .dcm RTSTRUCT, or landmarks",
    )
    add("--landmarks", metavar="POINTS", help="also write the landmarks; a .csv holds their covariances too")
    add("--report", metavar="R.json", help="also write the confidences, the volumes and what became of each atlas")
    add(
        "--best",
        type=int,
        default=FUSED_ATLASES,
        metavar="N",
        help=f"fuse the N atlases most like the scan (default {FUSED_ATLASES})",
    )
    add(
        "--no-refine",
        dest="refine",
        action="store_false",
        help="do not move outlines and landmarks to what the scan shows; use it for margins round a target",
    )
    add("--series", metavar="N", help="the series to read, if the scan's DICOM folder holds several")
    add = parser.add_argument_group("what is matched").add_argument
    add("--mask", dest="fixed_mask", metavar="FILE", help="match only this part of the scan")
    add("--exclude", dest="fixed_exclude", metavar="FILE", help="do not match this part of the scan")
    add_settings_arguments(parser)


def add_atlas_arguments(parser: ArgumentParser) -> None:
    """The options that give labelled scans, and say where they are registered."""
    add = parser.add_argument_group("labelled scans").add_argument
    add(
        "--atlas",
        nargs="+",
        action="append",
        default=[],
        metavar=("IMAGE", "LABELS"),
        help="an image, and its labels, its landmarks or both; repeat it for each atlas",
    )
    add("--atlases", metavar="FOLDER", help="a folder of atlases, or a table with image, labels and landmarks")
    add("--workers", type=int, metavar="N", help="register them in N local processes (default: in turn, on all cores)")
    add("--scheduler", metavar="ADDRESS", help="register them on this Dask cluster, which must see their files")


def given_atlases(arguments: Namespace) -> list[Atlas]:
    """Those of --atlas and --atlases; it may be none. One word after --atlas is a folder or a table too."""
    sources: list[Atlas | list[str]] = []
    for words in arguments.atlas:
        sources += as_atlases(words[0]) if len(words) == 1 else [words]
    if arguments.atlases:
        sources += as_atlases(arguments.atlases)
    return as_atlases(sources) if sources else []


def atlas_files(arguments: Namespace, atlases: list[Atlas]) -> list[object]:
    """What no output may overwrite."""
    tables = [arguments.atlases, *(words[0] for words in arguments.atlas)]
    return [*tables, *(file for atlas in atlases for file in (atlas.image, atlas.labels, atlas.landmarks))]


def run(arguments: Namespace) -> None:
    atlases = given_atlases(arguments)
    if not (atlases or arguments.model):
        raise InputError(
            "No atlas was given. Add --atlas IMAGE LABELS, --atlases with a folder or a table, or a learned --model."
        )
    options = {name: getattr(arguments, name) for name in _FIT_OPTIONS} | given_choices(arguments)
    labels_path, points_path = arguments.output, arguments.landmarks
    if points_path is None and suffix_of(labels_path, io.LANDMARK_SUFFIXES):
        labels_path, points_path = None, labels_path
    outputs = io.Outputs(
        (labels_path, (*io.IMAGE_SUFFIXES, DICOM_SUFFIX)),
        (points_path, io.LANDMARK_SUFFIXES),
        (arguments.report, (".json",)),
        inputs=[arguments.scan, *atlas_files(arguments, atlases), *options.values()],
    )
    options |= {name: getattr(arguments, name) for name in ("best", "refine", "workers", "scheduler")}
    dicom_reference = dicom_reference_for(labels_path, arguments.scan, arguments.series) if labels_path else None
    with show_progress() as progress:
        scan = io.read_image(arguments.scan, arguments.series) if arguments.series else arguments.scan
        if atlases:
            library = Library.of(atlases)
        else:
            options["model"] = labelled_model(arguments.model)
            library = library_of(options["model"].template)
        _check_outputs(library, labels_path, points_path)
        result = segment(scan, library if atlases else None, progress=progress, **options)
        with outputs:
            labels = result.segmentation
            if labels and dicom_reference:
                write_dicom(labels, labels, arguments.scan, arguments.series, outputs[labels_path], dicom_reference)
            elif labels and labels_path:
                io.write_segmentation(labels, outputs[labels_path])
            if points_path and result.landmarks:
                io.write_landmarks(result.landmarks, outputs[points_path])
            if arguments.report:
                io.write_json(result.summary(), outputs[arguments.report])
    show(result)
    if result.landmarks and not points_path:
        show("To save the landmarks, add --landmarks POINTS.mrk.json.")


def _check_outputs(library: Library, labels_path: str | None, points_path: str | None) -> None:
    """Refuse what could not be written, before the work."""
    if points_path and not library.landmark_labels:
        raise InputError(f"{points_path} would be empty, as no atlas has landmarks. Give them after its labels.")
    if labels_path and not library.segments:
        raise InputError(f"{labels_path} would be empty, as the atlases have only landmarks. Write a .mrk.json.")
    if labels_path and library.entries[0].dimension == 3 and suffix_of(labels_path, [*PICTURES]):
        raise InputError(f"{labels_path} would be a picture, which holds no volume. Write a .seg.nrrd or a .nii.gz.")
    overlap = any(segment.layer for segment in library.segments)
    if labels_path and overlap and not suffix_of(labels_path, (SEGMENTATION_SUFFIX, DICOM_SUFFIX)):
        raise InputError(f"{labels_path} cannot hold segments that overlap. End its name with {SEGMENTATION_SUFFIX}.")
