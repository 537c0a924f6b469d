"""Models in the scene: text nodes that hold a .gpmm file in base 64, so that every Slicer can save and open them."""

from __future__ import annotations

import base64
import zlib

import slicer
import vtk

from gpmm.errors import InputError
from gpmm.models.model import Model
from gpmm.registration.prior import PriorLike
from gpmm.scene.jobs.data import PackedModel, PriorData

MODEL = "GPMM.Model"
"""The attribute that marks such a node. Its value is a checksum of the model."""
REFERENCE = "GPMMReference"
"""The role of its reference to the node on which the model was built, if that is known."""
HOLDS_ANATOMY = "GPMM.HoldsAnatomy"
"""The attribute that marks a model which holds its mesh or a template, and so can be shown without a reference."""
_LINE_LENGTH = 1024


def store_model(
    scene: slicer.vtkMRMLScene,
    model: Model | PackedModel,
    name: str,
    reference: slicer.vtkMRMLNode | None = None,
    into: slicer.vtkMRMLTextNode | None = None,
) -> slicer.vtkMRMLTextNode:
    """Put a model into a node, which is saved with the scene and which both modules offer.

    Parameters
    ----------
    scene
        The MRML scene.
    model
        A `gpmm.Model`.
    name
        The name of a new node.
    reference
        The node on which the model was built, so that the builder can show it there.
    into
        A model's node to overwrite, in place of a new one.

    Returns
    -------
    slicer.vtkMRMLTextNode
        The model's node. `read_node` gives the model back.

    Examples
    --------
    >>> model = gpmm.build(gpmm.kernels.Gaussian(80, 2), gpmm.scene.read_node(fixed.volume))
    >>> gpmm.scene.store_model(slicer.mrmlScene, model, "Smooth", fixed.volume).GetName()
    'Smooth'
    """
    packed = model if isinstance(model, PackedModel) else PackedModel.of(model)
    node = scene.CreateNodeByClass("vtkMRMLTextNode") if into is None else into
    text = base64.b64encode(packed.content).decode()
    write_text(node, "\n".join(text[start : start + _LINE_LENGTH] for start in range(0, len(text), _LINE_LENGTH)))
    node.SetAttribute(MODEL, str(zlib.crc32(packed.content)))  # Selectors look for it when the node is added.
    node.SetAttribute(HOLDS_ANATOMY, "1" if packed.holds_anatomy else None)
    if into is None:
        node.UnRegister(None)
        node.SetName(scene.GenerateUniqueName(name))
        scene.AddNode(node)
    if reference is not None:
        node.SetNodeReferenceID(REFERENCE, reference.GetID())
    return node


def packed_model(node: slicer.vtkMRMLTextNode | None) -> PackedModel:
    """The model that a node holds, as the worker takes it."""
    if node is None or not node.GetAttribute(MODEL):
        raise InputError(f"{node.GetName() if node else 'Nothing'} is no GPMM model. Build or load one first.")
    try:
        return PackedModel(base64.b64decode(node.GetText()))
    except ValueError as error:
        raise InputError(f"The text of {node.GetName()} was edited. Build or load the model again.") from error


def pack_prior(prior: slicer.vtkMRMLTextNode | PriorLike | None) -> PriorData:
    """A model's node as the worker takes it, and any other prior, such as a kernel or a preset's name, as it is."""
    return packed_model(prior) if isinstance(prior, slicer.vtkMRMLNode) else prior


def write_text(node: slicer.vtkMRMLTextNode, text: str) -> None:
    """Give a node a text, which is saved in a file of its own."""
    node.SetForceCreateStorageNode(True)
    node.SetText(text, vtk.VTK_ENCODING_UTF_8)
