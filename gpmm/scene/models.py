"""Models in the scene: text nodes that hold a .gpmm file in base 64, so that every Slicer can save and open them."""

import base64
import zlib
from pathlib import Path
from typing import Any

from gpmm.errors import InputError
from gpmm.io.files.paths import PathLike
from gpmm.models.model import Model
from gpmm.scene.jobs import SceneCall, SceneTask
from gpmm.scene.nodes import write_node
from gpmm.scene.work import Packed, files

MODEL = "GPMM.Model"
"""The attribute that marks such a node. Its value is a checksum of the model."""
REFERENCE = "GPMMReference"
"""The role of its reference to the node on which the model was built, if that is known."""


def store_model(scene: Any, model: Model | Packed, name: str, reference: Any = None, into: Any = None) -> Any:
    """Put a model into a new node, or into the given one, and return the node."""
    packed = model if isinstance(model, Packed) else Packed.of(model)
    node = into or scene.CreateNodeByClass("vtkMRMLTextNode")
    text = base64.b64encode(packed.content).decode()
    write_node(node, "\n".join(text[start : start + 1024] for start in range(0, len(text), 1024)))
    node.SetAttribute(MODEL, str(zlib.crc32(packed.content)))  # Selectors look for it when the node is added.
    if into is None:
        node.UnRegister(None)
        node.SetName(scene.GenerateUniqueName(name))
        scene.AddNode(node)
    if reference is not None:
        node.SetNodeReferenceID(REFERENCE, reference.GetID())
    return node


@SceneCall
def load_model(scene: Any, path: PathLike) -> SceneTask:
    """Open a .gpmm or a Statismo file as a new node."""
    name = Path(str(path).removesuffix(".json")).stem
    return SceneTask(files.load_model, {"path": path}, lambda packed: store_model(scene, packed, name))


@SceneCall
def save_model(node: Any, path: PathLike) -> SceneTask:
    """Write a node's model as a .gpmm or a Statismo file."""
    return SceneTask(files.save_model, {"model": packed_model(node), "path": path})


def packed_model(node: Any) -> Packed:
    if node is None or not node.GetAttribute(MODEL):
        raise InputError(f"{node.GetName() if node else 'Nothing'} is no GPMM model. Build or load one first.")
    try:
        return Packed(base64.b64decode(node.GetText()))
    except ValueError as error:
        raise InputError(f"The text of {node.GetName()} was edited. Build or load the model again.") from error
