"""Register a moving image to a fixed one.

    gpmm register fixed.nrrd moving.nrrd --transform T.h5 --warped W.nrrd

The transform takes fixed points to moving ones, as ITK and Slicer expect. Images are files or DICOM folders.
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpmm.cli import scoring
from gpmm.cli.console import show, show_progress
from gpmm.cli.settings import add_settings_arguments, given_choices
from gpmm.errors import InputError, RegistrationError
from gpmm.io import (
    IMAGE_SUFFIXES,
    LANDMARK_SUFFIXES,
    TRANSFORM_SUFFIXES,
    VOLUME_SUFFIXES,
    Outputs,
    read_image,
    read_landmarks,
    write_image,
    write_json,
    write_landmarks,
    write_transform,
)
from gpmm.io.files.paths import suffix_of
from gpmm.io.frames_of_reference import DICOM_SUFFIX
from gpmm.mapping.lattices import thinning
from gpmm.parallel import single_threaded_blas
from gpmm.progress import part
from gpmm.registration.register import register
from gpmm.registration.result import Registration
from gpmm.transforms import displacement_field, jacobian_range
from gpmm.workflows.warp import dicom_reference_for, names_folder, write_dicom

if TYPE_CHECKING:
    from gpmm.evaluation.report.saving import Report
    from gpmm.io.dicom_rt import ReferenceSeries

_SIDES = ("fixed", "moving")
_FILES = [f"{side}_{what}" for side in _SIDES for what in ("landmarks", "mask", "exclude", "segments", "surface")]
_OUTPUTS = {
    "transform": (*TRANSFORM_SUFFIXES, DICOM_SUFFIX),
    "field": VOLUME_SUFFIXES,
    "warped": IMAGE_SUFFIXES,
    "difference": VOLUME_SUFFIXES,
    "inverse": TRANSFORM_SUFFIXES,
    "jacobian": VOLUME_SUFFIXES,
    "uncertainty": VOLUME_SUFFIXES,
    "suggest": LANDMARK_SUFFIXES,
    "report": scoring.REPORT_SUFFIXES,
}
_HEADLINES = ("landmark_error_mm", "dice", "jacobian_min", "jacobian_max", "folds")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("outputs, in any combination").add_argument
    add("--transform", metavar="T.h5", help="the mapping from fixed to moving points; as .dcm, a DICOM registration")
    add("--field", metavar="F.mha", help="the same as displacements on the fixed grid, for Plastimatch and others")
    add("--warped", metavar="IMAGE", help="the moving image on the fixed grid; in a folder, as a DICOM series")
    add("--difference", metavar="IMAGE", help="the warped moving image minus the fixed one")
    add("--inverse", metavar="I.h5", help="the mapping from moving to fixed points")
    add("--jacobian", metavar="IMAGE", help="moving volume over fixed volume, on the fixed grid")
    add("--uncertainty", metavar="IMAGE", help="the expected error in millimetres, on the fixed grid")
    add("--suggest", metavar="POINTS", help="the five fixed points at which a landmark would help most")
    add("--report", metavar="R.html", help="a page with pictures or, as .json, the settings and the outcome")
    add("--keep-failed", action="store_true", default=None, help="write them all for inspection even if the fit fails")
    add_fit_arguments(parser)
    parser.add_argument("--previous", metavar="T.h5", help="correct this result, only round the landmarks it misses")
    scoring.add_check_arguments(parser)


def add_fit_arguments(parser: ArgumentParser) -> None:
    """The inputs and options of a registration."""
    parser.add_argument("fixed", metavar="FIXED", help="the image that stays")
    parser.add_argument("moving", metavar="MOVING", help="the image that is brought to it")
    add = parser.add_argument_group("what else is known").add_argument
    for side in _SIDES:
        add(f"--{side}-landmarks", metavar="FILE", help=f"points in the {side} image, paired by label or by order")
        add(f"--{side}-mask", metavar="FILE", help=f"match only this part of the {side} image")
        add(f"--{side}-exclude", metavar="FILE", help=f"do not match this part of the {side} image")
        add(f"--{side}-segments", metavar="FILE", help="segments to bring onto those of the same name")
        add(f"--{side}-surface", metavar="MESH", help="a mesh to bring onto the other side's")
        add(f"--{side}-series", metavar="N", help="the series to read, if the DICOM folder holds several")
    add("--landmark-sd", type=float, metavar="MM", help="of each pair (default: the files', or 1/250 of the size)")
    add("--landmark-space", type=str.upper, choices=("LPS", "RAS"), help="for files that do not say (default LPS)")
    add_settings_arguments(parser)


def input_files(arguments: Namespace) -> list[str]:
    """What no output may overwrite."""
    return [getattr(arguments, name) for name in (*_SIDES, *_FILES, "model", "alignment")]


def fit_options(arguments: Namespace) -> dict[str, Any]:
    """The arguments of `gpmm.register`. Files are left to it where possible, so that its messages name them."""
    options = {name: getattr(arguments, name) for name in (*_SIDES, *_FILES, "model", "landmark_sd")}
    options |= given_choices(arguments)
    for side in _SIDES:
        series, landmarks = getattr(arguments, f"{side}_series"), options[f"{side}_landmarks"]
        if series or (landmarks and arguments.landmark_space):
            options[side] = read_image(options[side], series)
        if landmarks and arguments.landmark_space:
            options[f"{side}_landmarks"] = read_landmarks(landmarks, arguments.landmark_space, options[side])
    return options


def run(arguments: Namespace) -> None:
    paths = {name: path for name in _OUTPUTS if (path := getattr(arguments, name))}
    checked = scoring.check_files(arguments)
    if not paths and not checked:
        raise InputError("No output was asked for. Add --transform T.h5, --warped W.nrrd or --report R.html.")
    series_folder = paths.pop("warped") if arguments.warped and names_folder(arguments.warped) else None
    if suffix_of(paths.get("warped", ""), [DICOM_SUFFIX]):
        raise InputError(f"{arguments.warped} cannot hold a scan, which DICOM keeps as a series. Give a folder.")
    outputs = Outputs(
        *((path, _OUTPUTS[name]) for name, path in paths.items()),
        inputs=[*input_files(arguments), *checked, arguments.previous],
    )
    series_reference = None
    if series_folder:
        series_reference = dicom_reference_for(series_folder, arguments.fixed, arguments.fixed_series)
    registered_series = _registered_series(arguments)
    page = "report" in paths and not suffix_of(paths["report"], [".json"])
    with show_progress() as progress:
        options = fit_options(arguments)
        options["keep_failed"] = bool(arguments.keep_failed or "report" in paths)
        result, findings = register(**options, previous=arguments.previous, progress=part(progress, 0, 0.8)), None
        if result.failed and not arguments.keep_failed:
            paths, series_folder, registered_series = {"report": paths["report"]}, None, []
            outputs = Outputs((paths["report"], _OUTPUTS["report"]))
        if checked or page:
            from gpmm.workflows.evaluate import assess

            progress(0.8, "Scoring")
            findings = assess(result, inverse="report" in paths, **scoring.check_options(arguments))
        with outputs, single_threaded_blas():
            progress(0.85, "Writing")
            _write(result, findings, {name: outputs[path] for name, path in paths.items()}, page, registered_series)
            if series_folder and series_reference:  # Last, since a folder is not staged with the files.
                write_dicom(result.warp(), result.moving.image, arguments.moving, None, series_folder, series_reference)
    if result.failed:
        raise RegistrationError(next(finding.message for finding in result.diagnostics if finding.failed))
    line, summary = f"Registered in {result.seconds:.2f} s", result.summary()
    if result.fit is not None:
        line += f", down to a detail of {summary['detail_mm']:.3g} mm; agreement {summary['agreement']:.2f}"
    if "corrections" in summary:
        line += f", corrected at {sum(group['landmarks'] for group in summary['corrections'])} of the landmarks"
    if arguments.inverse:
        line += f"; the inverse is true to {result.inverse_residual:.2g} mm"
    show("\n".join([f"{line}.", _choices(result), *(findings.headlines() if findings else ())]))


def _choices(result: Registration) -> str:
    """What was taken to be so, for the user to check."""
    settings = result.settings
    choices = ["one subject" if settings.subjects == "same" else "two subjects", f"similarity {settings.similarity}"]
    if settings.bones == "rigid":
        choices.append("rigid bones")
    if settings.joints == "free":
        choices.append("free joints")
    if settings.lungs == "sliding":
        choices.append("sliding lungs")
    return f"Settings: {', '.join(choices)}; units {settings.fixed_units} and {settings.moving_units}."


def _registered_series(arguments: Namespace) -> list[ReferenceSeries]:
    """The fixed and the moving series, if the transform is to be a DICOM registration."""
    if not suffix_of(arguments.transform or "", [DICOM_SUFFIX]):
        return []
    from gpmm.io.dicom_rt import read_reference_series

    return [read_reference_series(getattr(arguments, side), getattr(arguments, f"{side}_series")) for side in _SIDES]


def _write(
    result: Registration, findings: Report | None, files: dict[str, Path], page: bool, series: list[ReferenceSeries]
) -> None:
    fixed, moving = result.fixed.image, result.moving.image
    if series:
        from gpmm.io.dicom_rt import write_registration

        write_registration(result.transform, files["transform"], *series)
    elif "transform" in files:
        write_transform(result.transform, files["transform"], fixed, moving)
    if "field" in files:
        write_image(displacement_field(result.transform, fixed), files["field"])
    if "difference" in files:
        from gpmm.workflows.evaluate import subtract

        write_image(subtract(fixed, moving, result.transform), files["difference"])
    if "warped" in files:
        write_image(result.warp(), files["warped"])
    if "jacobian" in files:
        write_image(result.jacobian(), files["jacobian"])
    if "uncertainty" in files:
        write_image(result.uncertainty(), files["uncertainty"])
    if "suggest" in files:
        write_landmarks(result.suggest_landmarks(5), files["suggest"])
    if "inverse" in files:
        write_transform(result.inverse(), files["inverse"], moving, fixed)
    if findings and page:
        findings.save(files["report"])
    elif "report" in files:
        summary = result.summary() | (_scores(findings) if findings else _plausibility(result))
        if "inverse" in files:
            summary["inverse_residual_mm"] = result.inverse_residual
        write_json(summary, files["report"])


def _scores(findings: Report) -> dict[str, Any]:
    figures = findings.after.figures()
    return {name: figures[name] for name in _HEADLINES} | {"quality": findings.summary()}


def _plausibility(result: Registration) -> dict[str, Any]:
    """Every voxel of a full-size CT would take longer than the fit, so it is sampled unless it folds."""
    grid = result.fixed.grid
    jacobians = jacobian_range(result.transform, grid.crop(*thinning(grid, 16_000_000)))
    if jacobians.folds and jacobians.voxels < grid.count:
        jacobians = jacobian_range(result.transform, grid)
    return {"jacobian_min": jacobians.minimum, "jacobian_max": jacobians.maximum, "folds": jacobians.folds}
