"""Fit a reference surface to a target, which may be partial.

    gpmm fit reference.ply target.stl --output fitted.ply
    gpmm fit femur.gpmm broken.seg.nrrd --target-segment femur --segmentation completed.seg.nrrd
    gpmm fit mandible.gpmm patient.ply --pathology chin.ply --output fitted.vtp --healthy healthy.ply

The result has the reference's vertices, in their order, in the target's frame. A .vtp or .vtk file also holds each
vertex's Distance to the target, whether it was Matched, its Uncertainty, and the size of any Pathology.
"""

from argparse import ArgumentParser, Namespace
from typing import Any

import SimpleITK as sitk

from gpmm.cli.console import show, show_progress
from gpmm.errors import InputError
from gpmm.geometry.segmentation import Segmentation
from gpmm.io import (
    IMAGE_SUFFIXES,
    SURFACE_SUFFIXES,
    TRANSFORM_SUFFIXES,
    Outputs,
    read_landmarks,
    write_json,
    write_segmentation,
    write_surface,
    write_transform,
)
from gpmm.io.files.paths import suffix_of
from gpmm.io.frames_of_reference import DICOM_SUFFIX
from gpmm.io.surfaces import is_surface_file
from gpmm.progress import part
from gpmm.registration.surfaces.fit import ALIGNMENTS, fit
from gpmm.workflows.segment.meshes import as_voxels, voxelise
from gpmm.workflows.warp import dicom_reference_for, write_dicom

_SIDES = ("reference", "target")
_LANDMARKS = [f"{side}_landmarks" for side in _SIDES]
_FILES = (*_SIDES, *_LANDMARKS, "model", "pathology")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("reference", metavar="REFERENCE", help="the mesh, segmentation or model that is deformed")
    parser.add_argument("target", metavar="TARGET", help="the mesh or segmentation that it is laid on")
    add = parser.add_argument_group("outputs, in any combination").add_argument
    add("--output", "-o", metavar="FITTED", help="the fitted surface")
    add("--segmentation", metavar="OUT", help="its inside, as a label map, a .seg.nrrd or a .dcm RTSTRUCT")
    add("--healthy", metavar="MESH", help="the fitted surface without its pathology part")
    add("--transform", metavar="T.h5", help="the mapping from the reference's space to the target's")
    add("--report", metavar="R.json", help="the settings and the outcome")
    add = parser.add_argument_group("what else is known").add_argument
    for side in _SIDES:
        add(f"--{side}-landmarks", metavar="FILE", help=f"points on the {side}, paired by label or by order")
        add(f"--{side}-segment", metavar="NAME", help=f"one of the {side}'s segments; of a scan, bone or a threshold")
    add(
        "--scan", metavar="IMAGE", help="the target's scan, on whose voxels --segmentation lies (default: the target's)"
    )
    add("--landmark-sd", type=float, metavar="MM", help="of each pair (default: the files', or 1%% of the size)")
    add("--landmark-space", type=str.upper, choices=("LPS", "RAS"), help="for files that do not say (default LPS)")
    add = parser.add_argument_group("the fit").add_argument
    add("--model", metavar="PRIOR", help="a preset, a .toml prior, or a .gpmm or Statismo model")
    add("--pathology", metavar="REGION", help="a mesh or segmentation on the reference, or a .toml prior")
    add("--alignment", type=str.lower, choices=ALIGNMENTS, default="auto", help="none keeps the stored pose")
    add_mirror_arguments(parser, "fit a left side to a right one")
    add("--grow", type=int, default=0, metavar="N", help="add N basis functions where the surfaces still differ")


def add_mirror_arguments(parser: ArgumentParser, purpose: str) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--mirror", action="store_true", help=purpose)
    add("--either-side", action="store_const", dest="mirror", const="auto", help="mirror if that fits clearly better")


def run(arguments: Namespace) -> None:
    suffixes = {
        "output": SURFACE_SUFFIXES,
        "segmentation": (*IMAGE_SUFFIXES, DICOM_SUFFIX),
        "healthy": SURFACE_SUFFIXES,
        "transform": TRANSFORM_SUFFIXES,
        "report": (".json",),
    }
    if not any(getattr(arguments, name) for name in suffixes):
        raise InputError("No output was asked for. Add --output FITTED.ply, --transform T.h5 or --report R.json.")
    if arguments.healthy and not arguments.pathology:
        raise InputError("--healthy needs a pathology to leave out. Add --pathology REGION.")
    if arguments.scan and not arguments.segmentation:
        raise InputError("--scan only gives a segmentation its voxels. Add --segmentation OUT.seg.nrrd.")
    if suffix_of(arguments.output or "", (".nrrd", ".nii", ".nii.gz", DICOM_SUFFIX)):
        raise InputError(f"--output writes a mesh. Give {arguments.output} as --segmentation.")
    passed = (*_FILES, "reference_segment", "target_segment", "landmark_sd", "alignment", "mirror", "grow")
    options: dict[str, Any] = {name: getattr(arguments, name) for name in passed}
    files = [(getattr(arguments, name), endings) for name, endings in suffixes.items()]
    outputs = Outputs(*files, inputs=[arguments.scan, *(options[name] for name in _FILES)])
    scan = arguments.scan or arguments.target
    voxels = dicom_reference = None
    if arguments.segmentation:
        voxels = _voxels(arguments)
        dicom_reference = dicom_reference_for(arguments.segmentation, scan, None)
    for name in _LANDMARKS:
        if options[name] and arguments.landmark_space:
            options[name] = read_landmarks(options[name], arguments.landmark_space)
    with show_progress() as progress:
        result = fit(**options, progress=part(progress, 0, 0.9))
        summary = result.summary()
        with outputs:
            progress(0.9, "Writing")
            if arguments.output:
                surface = result.annotated() if suffix_of(arguments.output, (".vtp", ".vtk")) else result.surface
                write_surface(surface, outputs[arguments.output])
            if arguments.segmentation:
                labels = voxelise(result.surface, voxels, _segment_name(arguments))
                if dicom_reference:
                    write_dicom(labels, labels, scan, None, outputs[arguments.segmentation], dicom_reference)
                else:
                    write_segmentation(labels, outputs[arguments.segmentation])
            if arguments.healthy:
                write_surface(result.healthy, outputs[arguments.healthy])
            if arguments.transform:
                write_transform(result.transform, outputs[arguments.transform])
            if arguments.report:
                write_json(summary, outputs[arguments.report])
    show(
        f"Fitted in {result.seconds:.2f} s; {summary['reference_matched']:.0%} of the reference and "
        f"{summary['target_matched']:.0%} of the target are matched, a mean {result.distance:.2g} mm apart."
    )


def _voxels(arguments: Namespace) -> sitk.Image | Segmentation | None:
    """What lends the segmentation its grid: the scan, or else a target that is no mesh."""
    if arguments.scan:
        return as_voxels(arguments.scan)
    if not is_surface_file(arguments.target):
        return as_voxels(arguments.target)
    if suffix_of(arguments.segmentation, [DICOM_SUFFIX]):
        raise InputError(f"{arguments.segmentation} would be an RTSTRUCT. Give its DICOM series as --scan.")
    return None


def _segment_name(arguments: Namespace) -> str:
    """That of the segment which was fitted, if the target has segments."""
    if not is_surface_file(arguments.target):
        target = as_voxels(arguments.target)
        if isinstance(target, Segmentation):
            return target.select(arguments.target_segment)[0].name
    return arguments.target_segment or "fit"
