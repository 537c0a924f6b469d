"""Registration of two volume nodes."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np
import slicer

from gpmm.errors import InputError
from gpmm.evaluation.elastix import Elastix
from gpmm.io.files.atomic import writing
from gpmm.io.files.paths import PathLike
from gpmm.io.files.text import write_text
from gpmm.registration.settings import Settings
from gpmm.scene.calls.base import SceneCall, SceneTask, nodes_in
from gpmm.scene.calls.carrying import put_copies, read_to_carry
from gpmm.scene.calls.options import CompareOptions, PairOptions, with_settings
from gpmm.scene.calls.pairs import RegistrationNodes, check_pair, check_under_result, results_of
from gpmm.scene.calls.refitting import EarlierFit, FitHistory, fingerprint, landmark_options
from gpmm.scene.jobs.data import AutomaticChoices
from gpmm.scene.jobs.refitting import LANDMARK_OPTIONS
from gpmm.scene.jobs.registration import RegistrationData, register_pair
from gpmm.scene.nodes.changes import content_version
from gpmm.scene.nodes.convert import checked, checked_volume, read_node
from gpmm.scene.nodes.looks import copy_look, limits_of
from gpmm.scene.nodes.models import pack_prior
from gpmm.scene.nodes.origins import carried_origin, set_origin
from gpmm.scene.nodes.outputs import OutputNodes
from gpmm.scene.nodes.placement import Placement, ancestors
from gpmm.scene.nodes.segmentations import Segments
from gpmm.scene.views.layouts import assign_row
from gpmm.workflows.compare import STARTS

OUTPUTS = ("warped", "jacobian", "uncertainty", "suggested", "quality", "report")
_AUTOMATIC = "GPMM.Automatic"
_SIDE_INPUTS = ("landmarks", "mask", "exclude", "segments", "surface")
_NAME_ENDINGS = {
    "transform": "transform",
    "warped": "registered",
    "suggested": "suggested landmarks",
    "quality": "quality",
    "report": "report",
    "elastix_transform": "transform by Elastix",
    "elastix_warped": "registered by Elastix",
}


@SceneCall
def register(
    fixed: slicer.vtkMRMLScalarVolumeNode,
    moving: slicer.vtkMRMLScalarVolumeNode,
    *,
    previous: RegistrationNodes | None = None,
    initial: slicer.vtkMRMLTransformNode | None = None,
    check_landmarks: Sequence[slicer.vtkMRMLMarkupsNode] | None = None,
    check_segments: Sequence[slicer.vtkMRMLNode | Segments] | None = None,
    carry: Sequence[slicer.vtkMRMLNode] = (),
    carry_back: Sequence[slicer.vtkMRMLNode] = (),
    outputs: Collection[str] = ("warped",),
    output_transform: slicer.vtkMRMLTransformNode | None = None,
    output_volume: slicer.vtkMRMLScalarVolumeNode | None = None,
    **options: Unpack[PairOptions],
) -> SceneTask[RegistrationNodes]:
    """Register two volumes as they are seen, under their parent transforms. The inputs stay as they are.

    Parameters
    ----------
    fixed, moving
        The two scans.
    previous
        An earlier result to correct. If only the landmarks differ from its inputs, the images are fitted again only
        round the pairs that are new, have moved or have gone. If anything else differs, or a pair of its full fit has
        changed, the whole is registered again. An uncertainty, suggestions or a report also need a full fit.
    initial
        A linear transform that roughly aligns the moving volume.
    check_landmarks, check_segments
        A fixed and a moving node, which score the result and take no part in the fit.
    carry, carry_back
        Nodes to copy from the moving side to the fixed one, and the other way round.
    outputs
        Any of "warped", "jacobian", "uncertainty", "suggested", "quality" and "report".
    output_transform, output_volume
        Nodes to overwrite. By default a pair gets new nodes, and reuses them when it is registered again.
    **options
        Those of `gpmm.register`, with nodes for its landmarks, masks, segments, surfaces and model.

    Returns
    -------
    RegistrationNodes
        The `transform`, which takes the moving volume onto the fixed one; a node under the name of each of the
        `outputs`; the copies `carried` and `carried_back`; the table `volumes`, if there are carried or check
        segments; and the `summary`, `settings` and `diagnostics` of `gpmm.Registration`.

    Examples
    --------
    >>> result = gpmm.scene.register(fixed.volume, moving.volume, outputs=["warped", "jacobian"], detail=20)
    >>> result
    <RegistrationNodes: Moving forearm transform, Moving forearm registered, Moving forearm Jacobian>
    >>> points = {"fixed_landmarks": fixed.landmarks, "moving_landmarks": moving.landmarks}
    >>> gpmm.scene.register(fixed.volume, moving.volume, previous=result, **points, detail=20).summary["start"]
    'previous'
    """
    check_pair(fixed, moving)
    for side, node in (("fixed", fixed), ("moving", moving)):
        if node.IsA("vtkMRMLLabelMapVolumeNode"):
            raise InputError(f"{node.GetName()} is a label map. Give its scan here, and it as the {side} segments.")
    given = with_settings(options)
    checks = _checks(check_landmarks=check_landmarks, check_segments=check_segments)
    to_fixed, to_moving = list(nodes_in(carry)), list(nodes_in(carry_back))
    input_nodes = nodes_in([fixed, moving, initial, checks, to_fixed, to_moving, given])
    results = results_of(fixed, moving, keep=[*input_nodes, *ancestors(fixed)])
    overwritten = _nodes_to_overwrite(output_transform, output_volume, results.keep)
    roles = _roles(outputs, given["settings"].deformable) | overwritten.keys()
    if checks:
        roles.add("quality")
    last_result = output_transform or results.find("transform")
    moving_side = [given.get(f"moving_{kind}") for kind in _SIDE_INPUTS] + [pair[1] for pair in checks.values()]
    check_under_result(last_result, moving, [to_fixed, moving_side])

    inputs = dict(given, model=pack_prior(given.get("model")))
    for side, volume, without in (("fixed", fixed, None), ("moving", moving, last_result)):
        inputs[side] = read_node(volume, without, deferred=True)
        for kind in _SIDE_INPUTS:
            inputs[f"{side}_{kind}"] = read_node(given.get(f"{side}_{kind}"), without, deferred=True)
    if initial is not None:
        inputs["settings"] = replace(given["settings"], alignment=_pose(initial, moving))
    other_inputs = {name: value for name, value in given.items() if name not in LANDMARK_OPTIONS}
    inputs_now = fingerprint({"fixed": fixed, "moving": moving, "initial": initial, **other_inputs}, last_result)
    history = None if previous is None else previous.history
    earlier_fits = () if history is None else history.fits_to_keep(inputs_now, inputs)
    warped = output_volume or results.latest("warped")
    arguments = {
        "inputs": inputs,
        "start": history.start(earlier_fits, warped) if history and earlier_fits else None,
        "checks": {
            name: [read_node(on_fixed, deferred=True), read_node(on_moving, last_result, deferred=True)]
            for name, (on_fixed, on_moving) in checks.items()
        },
        "outputs": roles,
        "to_fixed": read_to_carry(to_fixed, moving, without=last_result),
        "to_moving": read_to_carry(to_moving, fixed),
    }

    def deliver(data: RegistrationData) -> RegistrationNodes:
        for role, node in overwritten.items():
            results.adopt(role, node)
        nodes = _put_outputs(data, results)
        is_unedited = history is not None and history.can_patch(warped)  # The user may have changed it meanwhile.
        if data.patch is not None and is_unedited:
            results.put_patch(warped, data.patch)
            nodes["warped"] = warped
        automatic = earlier_fits[0].automatic if earlier_fits else data.automatic
        nodes["transform"].SetAttribute(_AUTOMATIC, json.dumps(automatic))
        fits = (*earlier_fits, EarlierFit(data.registration, automatic, landmark_options(inputs)))
        written = (nodes["warped"], content_version(nodes["warped"])) if "warped" in nodes else None
        result = RegistrationNodes(
            summary=data.summary,
            conclusions=data.conclusions,
            settings=data.registration.settings,
            diagnostics=data.registration.diagnostics,
            history=FitHistory(inputs_now, fits, written),
            **nodes,
        )
        result = put_copies(data.copies, result, results, to_fixed, to_moving)
        results.mark_outdated()
        return result

    return SceneTask(register_pair, arguments, deliver)


@SceneCall
def compare(
    fixed: slicer.vtkMRMLScalarVolumeNode,
    moving: slicer.vtkMRMLScalarVolumeNode,
    *,
    elastix: PathLike | None = None,
    elastix_settings: str | Sequence[PathLike] = "default",
    elastix_start: str = "own",
    outputs: Collection[str] = (),
    **options: Unpack[CompareOptions],
) -> SceneTask[RegistrationNodes]:
    """Register two volumes with GPMM and with Elastix, on the same inputs, and score both.

    Parameters
    ----------
    fixed, moving
        The two scans.
    elastix
        The executable, or its folder. By default it is looked for as `gpmm.compare` does.
    elastix_settings
        The name of a preset of `gpmm.compare`, or Elastix's parameter files.
    elastix_start
        "own" lets Elastix align the scans itself, and "gpmm" starts it from GPMM's alignment.
    outputs
        Those of `register`. The warped volumes, the quality table and the report are always made.
    **options
        Those of `register`.

    Returns
    -------
    RegistrationNodes
        As from `register`, with `elastix_transform`, `elastix_warped`, `elastix_carried`, a `plot` of the scores, and
        `conclusions` in words.

    Examples
    --------
    >>> checks = fixed.landmarks, moving.landmarks
    >>> both = gpmm.scene.compare(fixed.volume, moving.volume, check_landmarks=checks, detail=20)
    >>> both.plot.GetTitle()
    'Error at the check landmarks'
    """
    if elastix_start not in STARTS:
        raise InputError(f"Elastix cannot start from {elastix_start!r}. Choose {' or '.join(STARTS)}.")
    if options.get("previous") is not None:
        raise InputError("A comparison runs both methods from the start. Leave the previous result out.")
    peer = {"peer": Elastix(elastix_settings, elastix), "aligned": elastix_start == "gpmm"}
    if not options.get("deformable", (options.get("settings") or Settings()).deformable):
        raise InputError("An alignment alone cannot be compared with Elastix's deformable fit. Leave that option out.")
    task = register.task(fixed, moving, outputs={"warped", "quality", "report", *_roles(outputs, True)}, **options)
    return replace(task, arguments={**task.arguments, "elastix": peer})


def save_report(report: slicer.vtkMRMLTextNode, path: PathLike) -> None:
    """Write a registration's report as a web page.

    Parameters
    ----------
    report
        The `report` of a result of `register` or `compare`.
    path
        A file that ends in `.html`.

    Examples
    --------
    >>> result = gpmm.scene.register(fixed.volume, moving.volume, outputs="report", deformable=False)
    >>> gpmm.scene.save_report(result.report, "report.html")
    """
    with writing(path, (".html", ".htm")) as file:
        write_text(checked(report, "vtkMRMLTextNode", "The report", "a text").GetText(), file)


def automatic_choices(transform: slicer.vtkMRMLTransformNode) -> AutomaticChoices:
    """The fields of `Settings` that the run which made this node left to the images, with the values that they got."""
    return json.loads(transform.GetAttribute(_AUTOMATIC) or "{}")


def _roles(outputs: Collection[str], deformable: bool) -> set[str]:
    roles = {outputs} if isinstance(outputs, str) else set(outputs)
    if unknown := roles - {"transform", *OUTPUTS}:
        raise InputError(f"There is no output {min(unknown)!r}. Choose from {', '.join(OUTPUTS)}.")
    if roles & {"uncertainty", "suggested"} and not deformable:
        raise InputError("An alignment alone has no uncertainty and suggests no landmarks. Leave those outputs out.")
    return roles


def _checks(
    **pairs: Sequence[slicer.vtkMRMLNode | Segments] | None,
) -> dict[str, Sequence[slicer.vtkMRMLNode | Segments]]:
    """Those of the pairs of nodes that were given."""
    checks = {name: pair for name, pair in pairs.items() if pair is not None}
    for name, pair in checks.items():
        if not isinstance(pair, list | tuple) or len(pair) != 2 or None in pair:
            raise InputError(f"Give the {name.replace('_', ' ')} for both sides, fixed and moving, or for neither.")
    return checks


def _nodes_to_overwrite(
    transform: slicer.vtkMRMLTransformNode | None,
    volume: slicer.vtkMRMLScalarVolumeNode | None,
    inputs: Sequence[slicer.vtkMRMLNode],
) -> dict[str, slicer.vtkMRMLNode]:
    """The nodes that the caller has chosen as outputs, by their roles."""
    nodes = {}
    if transform is not None:
        nodes["transform"] = checked(transform, "vtkMRMLTransformNode", "The output transform", "a transform")
    if volume is not None:
        nodes["warped"] = checked_volume(volume, "The output volume")
    for node in nodes.values():
        if node in inputs:
            raise InputError(f"{node.GetName()} is an input, so it cannot take the result. Choose another output.")
        if node.GetClassName() not in ("vtkMRMLTransformNode", "vtkMRMLScalarVolumeNode"):
            raise InputError(f"{node.GetName()} is a {node.GetClassName()}, which cannot take the result.")
    return nodes


def _pose(initial: slicer.vtkMRMLTransformNode, moving: slicer.vtkMRMLScalarVolumeNode) -> np.ndarray:
    """The initial transform as a matrix from fixed to moving points."""
    checked(initial, "vtkMRMLTransformNode", "The initial transform", "a transform")
    if initial in ancestors(moving):
        return np.eye(4)  # It has been applied already.
    matrix = Placement.under(initial).matrix
    if matrix is None:
        raise InputError(f"{initial.GetName()} is not linear. Put the moving volume under it, and register that.")
    if np.linalg.cond(matrix[:3, :3]) > 1e12:
        raise InputError(f"{initial.GetName()} flattens space. Choose another initial transform.")
    return np.linalg.inv(matrix)


def _put_outputs(data: RegistrationData, results: OutputNodes) -> dict[str, slicer.vtkMRMLNode]:
    """Write all but the carried copies, and return the nodes by their fields of `RegistrationNodes`."""
    fixed, moving = results.sources
    name, outputs = moving.GetName(), data.outputs
    nodes = {}
    for role, ending in _NAME_ENDINGS.items():
        if role not in outputs:
            continue
        if role.endswith("warped"):
            nodes[role] = results.put(role, f"{name} {ending}", outputs[role], like=moving)
            copy_look(moving, nodes[role])
            set_origin(nodes[role], carried_origin(moving, fixed), fixed)
        else:
            nodes[role] = results.put(role, f"{name} {ending}", outputs[role])
    if "suggested" in nodes:
        assign_row(nodes["suggested"], "GPMM")
    if (jacobian := outputs.get("jacobian")) is not None:
        low, high = limits_of(jacobian)
        reach = float(np.clip(max(1 - low, high - 1), 0.05, 1))  # The colours are symmetric about no change.
        limits = 1 - reach, 1 + reach
        nodes["jacobian"] = results.put_map("jacobian", f"{name} Jacobian", jacobian, "Jacobian", limits, "diverging")
    if (uncertainty := outputs.get("uncertainty")) is not None:
        limits = 0, limits_of(uncertainty)[1]
        nodes["uncertainty"] = results.put_map("uncertainty", f"{name} uncertainty", uncertainty, "SD (mm)", limits)
    if data.plot is not None:
        nodes["plot"] = results.put_plot("plot", f"{name} comparison", data.plot)
    return nodes
