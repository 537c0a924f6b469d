"""What a node knows of its DICOM origin: from Slicer's DICOM module, from SlicerRT, or from our own attributes."""

from dataclasses import replace
from typing import Any

import slicer

from gpmm.errors import InputError
from gpmm.geometry.metadata import frame_digest
from gpmm.io.frames_of_reference import check_frame
from gpmm.scene.work import Origin

SCAN = "GPMMScan"
"""The role of an output's reference to the scan on which it lies."""

_ATTRIBUTES = {"frame": "GPMM.Frame", "modality": "GPMM.Modality", "dose_header": "GPMM.DoseHeader"}
_SLICERRT_DOSE = "DicomRtImport.DoseVolume"
_FRAME_TAG = "0020,0052"


def origin_of(node: Any, is_moved: bool = False) -> Origin:
    """A node that a transform has moved is no longer in its frame of reference."""
    if any(map(node.GetAttribute, _ATTRIBUTES.values())):
        origin = Origin(**{field: node.GetAttribute(name) for field, name in _ATTRIBUTES.items()})
    else:
        origin = _imported(node)
    return replace(origin, frame=None) if is_moved else origin


def set_origin(node: Any, origin: Origin, scan: Any) -> None:
    """Record an output's origin and its scan. A dose is also marked as SlicerRT marks it."""
    for field, name in _ATTRIBUTES.items():
        node.SetAttribute(name, getattr(origin, field))
    node.SetAttribute(_SLICERRT_DOSE, "1" if origin.is_dose else None)
    node.SetNodeReferenceID(SCAN, scan.GetID())


def carried_origin(source: Any, scan: Any) -> Origin:
    """That of a copy of `source` on another scan."""
    return replace(origin_of(source), frame=origin_of(scan, scan.GetParentTransformNode() is not None).frame)


def check_belongs(node: Any, scan: Any) -> None:
    """Refuse structures or a dose from another frame of reference than their scan, unless one has been moved."""
    origin = origin_of(node)
    if _item_attribute(node, "DICOM.Modality") == "RTDOSE" and not origin.is_dose:
        raise InputError(
            f"{node.GetName()} is an RTDOSE that was loaded as a plain image, so its values may not be in Gy. "
            "Load its file in GPMM Registration, or with SlicerRT."
        )
    is_placed_alike = node.GetParentTransformNode() is scan.GetParentTransformNode()
    if is_placed_alike and (origin.is_dose or node.IsA("vtkMRMLSegmentationNode")):
        check_frame(node.GetName(), origin.frame, origin_of(scan).frame)


def dicom_file(node: Any) -> str | None:
    """One of the files from which the DICOM module loaded a node, if its database still has it."""
    instance = _first_uid(node.GetAttribute("DICOM.instanceUIDs")) or _own_instance(node)
    database = _database()
    return (instance and database and database.fileForInstance(instance)) or None


def _imported(node: Any) -> Origin:
    modality = "RTDOSE" if node.GetAttribute(_SLICERRT_DOSE) else _item_attribute(node, "DICOM.Modality")
    uid = _item_attribute(node, "DICOM.FrameOfReferenceUID")
    if not uid and (database := _database()):
        # SlicerRT notes no frame. A dose's file has one, and structures have that of the slices that they refer to.
        instances = _own_instance(node), _first_uid(_item_attribute(node, "DICOM.ReferencedInstanceUIDs"))
        uid = next(
            filter(None, (database.instanceValue(instance, _FRAME_TAG) for instance in instances if instance)), ""
        )
    header = None
    if modality == "RTDOSE" and not node.GetAttribute(_SLICERRT_DOSE):
        modality = ""  # See `check_belongs`.
    elif modality == "RTDOSE" and (file := dicom_file(node)):
        from gpmm.scene.work.radiotherapy import dose_header

        header = dose_header(file)
    return Origin(frame_digest(uid) if uid else None, modality or None, header)


def _database() -> Any:
    database = getattr(slicer, "dicomDatabase", None)
    return database if database is not None and database.isOpen else None


def _item(node: Any) -> tuple[Any, int]:
    """The subject hierarchy and the node's item in it, which is 0 if there is none."""
    tree = node.GetScene() and node.GetScene().GetFirstNodeByClass("vtkMRMLSubjectHierarchyNode")
    return tree, tree.GetItemByDataNode(node) if tree else 0


def _item_attribute(node: Any, name: str) -> str:
    tree, item = _item(node)
    return tree.GetItemAttribute(item, name) if item else ""


def _own_instance(node: Any) -> str:
    tree, item = _item(node)
    return _first_uid(tree.GetItemUID(item, "DICOMInstanceUID")) if item else ""


def _first_uid(uids: str | None) -> str:
    return next(iter((uids or "").split()), "")
