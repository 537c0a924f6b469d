"""Registration of two volume nodes."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from inspect import signature
from typing import Any

import numpy as np
import slicer

from gpmm.errors import InputError
from gpmm.evaluation.elastix import Elastix
from gpmm.io.files.atomic import writing
from gpmm.io.files.paths import PathLike
from gpmm.io.files.text import write_text
from gpmm.registration.diagnostics import Diagnostic
from gpmm.registration.register import register as register_images
from gpmm.registration.settings import Settings
from gpmm.scene.jobs import SceneCall, SceneTask, nodes_in
from gpmm.scene.models import packed_model
from gpmm.scene.nodes import checked, read_node
from gpmm.scene.origins import carried_origin, check_belongs, set_origin
from gpmm.scene.outputs import OutputNodes, copy_look, false_colours, limits_of
from gpmm.scene.space import Placement, ancestors
from gpmm.scene.transforms import read_steps
from gpmm.scene.views import Row, assign_row
from gpmm.scene.volumes import grid_of, read_volume
from gpmm.scene.work.carrying import carry_all
from gpmm.scene.work.registration import register_pair
from gpmm.transforms.itk import compose
from gpmm.workflows.compare import STARTS

OUTPUTS = ("warped", "jacobian", "uncertainty", "suggested", "quality", "report")
_AUTOMATIC = "GPMM.Automatic"
_SIDE_INPUTS = ("landmarks", "mask", "exclude", "segments")
_NAMES = {
    "transform": "transform",
    "warped": "registered",
    "suggested": "suggested landmarks",
    "quality": "quality",
    "volumes": "volumes",
    "report": "report",
    "elastix_transform": "transform by Elastix",
    "elastix_warped": "registered by Elastix",
}


@dataclass(frozen=True)
class RegistrationNodes:
    """What `register` and `compare` return. An output that was not asked for is None."""

    transform: Any
    """Takes the moving volume, as it is seen, onto the fixed one."""
    summary: dict[str, Any]
    warped: Any = None
    jacobian: Any = None
    uncertainty: Any = None
    suggested: Any = None
    quality: Any = None
    volumes: Any = None
    """A table of the carried and the check segments' volumes on both scans."""
    report: Any = None
    """A text node with the HTML page."""
    carried: list[Any] = field(default_factory=list)
    carried_back: list[Any] = field(default_factory=list)
    elastix_transform: Any = None
    elastix_warped: Any = None
    elastix_carried: list[Any] = field(default_factory=list)
    plot: Any = None
    conclusions: list[str] = field(default_factory=list)
    settings: Settings | None = None
    """The choices that were made."""
    diagnostics: tuple[Diagnostic, ...] = ()


@SceneCall
def register(
    fixed: Any,
    moving: Any,
    *,
    initial: Any = None,
    check_landmarks: Sequence[Any] | None = None,
    check_segments: Sequence[Any] | None = None,
    carry: Sequence[Any] = (),
    carry_back: Sequence[Any] = (),
    outputs: Collection[str] = ("warped",),
    output_transform: Any = None,
    output_volume: Any = None,
    **options: Any,
) -> SceneTask:
    """Register two volume nodes as they are seen, and return `RegistrationNodes`. The inputs stay as they are.

    initial: a linear transform node that roughly aligns the moving volume.
    check_landmarks, check_segments: (fixed, moving) nodes that score the result and take no part in the fit.
    carry, carry_back: nodes to copy from the moving side to the fixed one, and the other way round.
    outputs: any of "warped", "jacobian", "uncertainty", "suggested", "quality" and "report".
    output_transform, output_volume: nodes to overwrite. By default a pair gets new nodes, and reuses them.
    Further `options` are those of `gpmm.register`, with nodes for its landmarks, masks, segments and model.
    """
    for role, node in (("fixed", fixed), ("moving", moving)):
        if checked(node, "vtkMRMLScalarVolumeNode", f"The {role} input", "a volume").IsA("vtkMRMLLabelMapVolumeNode"):
            raise InputError(f"{node.GetName()} is a label map. Give its scan here, and it as the {role} segments.")
    options = with_settings(options)
    wanted = {outputs} if isinstance(outputs, str) else set(outputs)
    if unknown := wanted - {"transform", *OUTPUTS}:
        raise InputError(f"There is no output {min(unknown)!r}. Choose from {', '.join(OUTPUTS)}.")
    if wanted & {"uncertainty", "suggested"} and not options["settings"].deformable:
        raise InputError("An alignment alone has no uncertainty and suggests no landmarks. Leave those outputs out.")
    carry, carry_back = list(nodes_in(carry)), list(nodes_in(carry_back))
    given = nodes_in([fixed, moving, initial, check_landmarks, check_segments, carry, carry_back, options])
    target = results_of(fixed, moving, keep=[*given, *ancestors(fixed)])
    chosen = _chosen_outputs(output_transform, output_volume, target.keep)
    wanted |= chosen.keys()
    pairs: dict[str, Any] = {"check_landmarks": check_landmarks, "check_segments": check_segments}
    pairs = {name: _both(name, pair) for name, pair in pairs.items() if pair is not None}
    companions = [carry, [options.get(f"moving_{kind}") for kind in _SIDE_INPUTS], [own for _, own in pairs.values()]]
    below = {"fixed": None, "moving": left_out(output_transform or target.find("transform"), moving, companions)}
    inputs = dict(options, model=read_prior(options.get("model")))
    for side, node in (("fixed", fixed), ("moving", moving)):
        inputs[side] = read_volume(node, Placement.of(node, below[side]), lend=True)
        for name in (f"{side}_{kind}" for kind in _SIDE_INPUTS):
            inputs[name] = read_node(options.get(name), below[side], lend=True)
    if initial is not None:
        inputs["settings"] = replace(options["settings"], alignment=_pose(initial, moving))
    checks = {name: [read_node(*own, lend=True) for own in zip(pair, below.values())] for name, pair in pairs.items()}
    wanted |= {"quality"} if checks else set()
    cargo = _read_cargo(fixed, moving, carry, carry_back, below["moving"])

    def deliver(made: dict[str, Any]) -> RegistrationNodes:
        for role, node in chosen.items():
            target.adopt(role, node)
        return _delivered(made, target, carry, carry_back)

    arguments = {"inputs": inputs, "checks": checks, "wanted": wanted, "cargo": cargo, "elastix": None}
    return SceneTask(register_pair, arguments, deliver)


@SceneCall
def compare(
    fixed: Any,
    moving: Any,
    *,
    elastix: Any = None,
    elastix_settings: Any = "default",
    elastix_start: str = "own",
    outputs: Collection[str] = (),
    **options: Any,
) -> SceneTask:
    """As `register`, and run Elastix on the same inputs. The `elastix` arguments are those of `gpmm.compare`."""
    if elastix_start not in STARTS:
        raise InputError(f"Elastix cannot start from {elastix_start!r}. Choose {' or '.join(STARTS)}.")
    peer = {"peer": Elastix(elastix_settings, elastix), "aligned": elastix_start == "gpmm"}
    more = [outputs] if isinstance(outputs, str) else outputs
    task = register.task(fixed, moving, outputs={"warped", "quality", "report", *more}, **options)
    if not task.arguments["inputs"]["settings"].deformable:
        raise InputError("An alignment alone cannot be compared with Elastix's deformable fit. Leave that option out.")
    return replace(task, arguments={**task.arguments, "elastix": peer})


@SceneCall
def carry(fixed: Any, moving: Any, carry: Sequence[Any] = (), carry_back: Sequence[Any] = ()) -> SceneTask:
    """Copy nodes from one scan to the other through the pair's last result, without registering again.

    Parameters
    ----------
    fixed, moving
        Volume nodes that `register` has been run on.
    carry, carry_back
        Nodes on the moving and on the fixed side: segmentations, doses and other volumes, models and markups.

    Returns
    -------
    RegistrationNodes
        With `carried`, `carried_back` and, if there are segments, the table `volumes`.

    Examples
    --------
    >>> structures_today, dose_today = gpmm.scene.carry(cbct, planning_ct, [structures, dose]).carried  # doctest: +SKIP
    """
    for role, node in (("fixed", fixed), ("moving", moving)):
        checked(node, "vtkMRMLScalarVolumeNode", f"The {role} input", "a volume")
    forth, back = list(nodes_in(carry)), list(nodes_in(carry_back))
    target = results_of(fixed, moving, keep=[*forth, *back])
    if (transform := target.latest("transform")) is None:
        raise InputError(f"{moving.GetName()} has not been registered to {fixed.GetName()}. Register first.")
    if not (steps := read_steps(Placement.under(transform).transform.GetInverse())):
        raise InputError(f"{transform.GetName()} has been changed since it was made. Register again.")
    below = left_out(transform, moving, forth)

    def deliver(made: dict[str, Any]) -> RegistrationNodes:
        nodes = _put_cargo(made, target, forth, back)
        if "volumes" in made:
            nodes["volumes"] = target.put("volumes", f"{moving.GetName()} volumes", made["volumes"])
        return RegistrationNodes(transform, {}, **nodes)

    arguments = {
        "cargo": _read_cargo(fixed, moving, forth, back, below),
        "transform": compose(steps),
        "fixed": grid_of(fixed, Placement.of(fixed)),
        "moving": grid_of(moving, Placement.of(moving, below)),
    }
    return SceneTask(carry_all, arguments, deliver)


def save_report(report: Any, path: PathLike) -> None:
    """Write a report node's page as an HTML file."""
    with writing(path, (".html", ".htm")) as file:
        write_text(checked(report, "vtkMRMLTextNode", "The report", "a text").GetText(), file)


def results_of(fixed: Any, moving: Any, keep: Sequence[Any] = ()) -> OutputNodes:
    """The outputs of this pair's registration, whose roles are the fields of `RegistrationNodes`."""
    return OutputNodes("registration", fixed, moving, keep=keep, folder=f"{moving.GetName()} to {fixed.GetName()}")


def left_out(result: Any, moving: Any, companions: Any) -> Any:
    """The last result's transform, which a run replaces. So the moving side is read without it, if it is under it."""
    for node in nodes_in(companions):
        if result in ancestors(moving) and result not in ancestors(node):
            raise InputError(
                f"{moving.GetName()} is under {result.GetName()}, and {node.GetName()} is not. If that was placed on "
                "the volume as it was scanned, put it under the transform too. If it was placed on the volume as it "
                "is shown now, harden the volume's transform."
            )
    return result


def read_prior(model: Any) -> Any:
    """A model node's content, or any other prior as it is."""
    return packed_model(model) if isinstance(model, slicer.vtkMRMLNode) else model


def with_settings(options: Mapping[str, Any], defaults: Settings | None = None) -> dict[str, Any]:
    """Options of `gpmm.register`, with those that are single fields of `Settings` gathered into "settings"."""
    choices = {name: options[name] for name in options.keys() & {setting.name for setting in fields(Settings)}}
    rest = {name: value for name, value in options.items() if name not in choices}
    if unknown := rest.keys() - (signature(register_images).parameters.keys() - {"choices"}):
        raise InputError(f"There is no option {min(unknown)!r}. See help(gpmm.register) for the options.")
    return rest | {"settings": replace(options.get("settings") or defaults or Settings(), **choices)}


def automatic_choices(transform: Any) -> dict[str, Any]:
    """The fields of `Settings` that the run which made this node left to the images, with the values that they got."""
    return json.loads(transform.GetAttribute(_AUTOMATIC) or "{}")


def _chosen_outputs(transform: Any, volume: Any, inputs: Sequence[Any]) -> dict[str, Any]:
    """The nodes that the caller wants overwritten, by their roles."""
    chosen = {}
    if transform is not None:
        chosen["transform"] = checked(transform, "vtkMRMLTransformNode", "The output transform", "a transform")
    if volume is not None:
        chosen["warped"] = checked(volume, "vtkMRMLScalarVolumeNode", "The output volume", "a volume")
    for node in chosen.values():
        if node in inputs:
            raise InputError(f"{node.GetName()} is an input, so it cannot take the result. Choose another output.")
        if node.GetClassName() not in ("vtkMRMLTransformNode", "vtkMRMLScalarVolumeNode"):
            raise InputError(f"{node.GetName()} is a {node.GetClassName()}, which cannot take the result.")
    return chosen


def _both(name: str, pair: Any) -> Sequence[Any]:
    if not isinstance(pair, list | tuple) or len(pair) != 2 or None in pair:
        raise InputError(f"Give the {name.replace('_', ' ')} for both sides, fixed and moving, or for neither.")
    return pair


def _pose(initial: Any, moving: Any) -> np.ndarray:
    checked(initial, "vtkMRMLTransformNode", "The initial transform", "a transform")
    if initial in ancestors(moving):
        return np.eye(4)  # It has been applied already.
    matrix = Placement.under(initial).matrix
    if matrix is None:
        raise InputError(f"{initial.GetName()} is not linear. Put the moving volume under it, and register that.")
    if np.linalg.cond(matrix[:3, :3]) > 1e12:
        raise InputError(f"{initial.GetName()} flattens space. Choose another initial transform.")
    return np.linalg.inv(matrix)


def _read_cargo(fixed: Any, moving: Any, forth: list[Any], back: list[Any], below: Any) -> list[tuple[Any, bool]]:
    """The data of the nodes to carry, and whether each goes back."""
    cargo = []
    for nodes, scan, is_back in ((forth, moving, False), (back, fixed, True)):
        for node in nodes:
            name = node.GetName()
            if node.IsA("vtkMRMLMarkupsROINode") or node.IsA("vtkMRMLMarkupsPlaneNode") or node.IsA("vtkMRMLTextNode"):
                raise InputError(f"{name} cannot be deformed. Leave it out, and put it under the transform instead.")
            data = read_node(node, None if is_back else below, lend=True)
            check_belongs(node, scan)
            cargo.append((data, is_back))
    return cargo


def _put_cargo(made: dict[str, Any], target: OutputNodes, forth: list[Any], back: list[Any]) -> dict[str, Any]:
    """The copies, by their fields of `RegistrationNodes`."""
    fixed, moving = target.sources
    routes: dict[str, tuple[list[Any], Any, str, Row]] = {
        "carried": (forth, fixed, f"on {fixed.GetName()}", "GPMM"),
        "carried_back": (back, moving, f"on {moving.GetName()}", "moving"),
        "elastix_carried": (forth, fixed, "by Elastix", "Elastix"),
    }
    nodes: dict[str, Any] = {role: [] for role in routes}
    for role, (sources, scan, ending, row) in routes.items():
        for source, data in zip(sources, made.get(role, ())):
            copy = target.put(role, f"{source.GetName()} {ending}", data, source)
            origin = carried_origin(source, scan)
            set_origin(copy, origin, scan)
            if origin.is_dose:
                false_colours(copy, "Dose")
            assign_row(copy, row)
            nodes[role].append(copy)
    return nodes


def _delivered(made: dict[str, Any], target: OutputNodes, carry: list[Any], carry_back: list[Any]) -> RegistrationNodes:
    fixed, moving = target.sources
    nodes = {}
    for role, ending in _NAMES.items():
        if role in made:
            like = moving if role.endswith("warped") else None
            nodes[role] = target.put(role, f"{moving.GetName()} {ending}", made[role], like)
            if like is not None:
                copy_look(like, nodes[role])
                set_origin(nodes[role], carried_origin(like, fixed), fixed)
    if "jacobian" in made:
        reach = float(np.clip(np.abs(np.subtract(limits_of(made["jacobian"]), 1)).max(), 0.05, 1))
        name, title = f"{moving.GetName()} Jacobian", "Jacobian"
        nodes["jacobian"] = target.put_map(
            "jacobian", name, made["jacobian"], title, (1 - reach, 1 + reach), "diverging"
        )
    if "uncertainty" in made:
        name, limits = f"{moving.GetName()} uncertainty", (0, limits_of(made["uncertainty"])[1])
        nodes["uncertainty"] = target.put_map("uncertainty", name, made["uncertainty"], "SD (mm)", limits)
    if "plot" in made:
        nodes["plot"] = target.put_plot("plot", f"{moving.GetName()} comparison", made["plot"])
    nodes |= _put_cargo(made, target, carry, carry_back)
    target.mark_others()
    if "suggested" in nodes:
        assign_row(nodes["suggested"], "GPMM")
    nodes["transform"].SetAttribute(_AUTOMATIC, json.dumps(made["automatic"]))
    told = {name: made[name] for name in ("summary", "conclusions", "settings", "diagnostics") if name in made}
    return RegistrationNodes(**told, **nodes)
