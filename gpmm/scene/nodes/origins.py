"""What a node knows of its DICOM origin: from Slicer's DICOM module, from SlicerRT, or from our own attributes."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import slicer

from gpmm.errors import InputError
from gpmm.geometry.metadata import frame_digest
from gpmm.io.frames_of_reference import check_frame
from gpmm.scene.jobs.data import DicomOrigin

if TYPE_CHECKING:
    from ctk import ctkDICOMDatabase

SCAN = "GPMMScan"
"""The role of an output's reference to the scan on which it lies."""
POINTS = "GPMMPoints"
"""The role of a structure set's reference to the markups that hold its points."""

_ATTRIBUTES = {"frame": "GPMM.Frame", "modality": "GPMM.Modality", "dose_header": "GPMM.DoseHeader"}
_SLICERRT_DOSE = "DicomRtImport.DoseVolume"
_SLICES = "DICOM.instanceUIDs"
_FRAME_TAG = "0020,0052"


def origin_of(node: slicer.vtkMRMLNode, is_moved: bool = False) -> DicomOrigin:
    """A node's origin. A node that a transform has moved is no longer in its frame of reference."""
    if any(map(node.GetAttribute, _ATTRIBUTES.values())):
        origin = DicomOrigin(**{field: node.GetAttribute(name) for field, name in _ATTRIBUTES.items()})
    else:
        origin = _imported(node)
    return replace(origin, frame=None) if is_moved else origin


def set_origin(node: slicer.vtkMRMLNode, origin: DicomOrigin, scan: slicer.vtkMRMLScalarVolumeNode) -> None:
    """Record an output's origin and its scan. A dose is also marked as SlicerRT marks it."""
    for field, name in _ATTRIBUTES.items():
        node.SetAttribute(name, getattr(origin, field))
    node.SetAttribute(_SLICERRT_DOSE, "1" if origin.is_dose else None)
    node.SetNodeReferenceID(SCAN, scan.GetID())
    if node.IsA("vtkMRMLSegmentationNode"):  # Segment Editor takes this for its source volume.
        node.SetNodeReferenceID(node.GetReferenceImageGeometryReferenceRole(), scan.GetID())


def carried_origin(source: slicer.vtkMRMLNode, scan: slicer.vtkMRMLScalarVolumeNode) -> DicomOrigin:
    """The origin of a copy of `source` on another scan."""
    frame = origin_of(scan, is_moved=scan.GetParentTransformNode() is not None).frame
    return replace(origin_of(source), frame=frame)


def check_belongs(node: slicer.vtkMRMLNode, scan: slicer.vtkMRMLScalarVolumeNode) -> None:
    """Refuse structures or a dose from another frame of reference than their scan, unless one has been moved."""
    origin = origin_of(node)
    if _item_attribute(node, "DICOM.Modality") == "RTDOSE" and not origin.is_dose:
        raise InputError(
            f"{node.GetName()} is an RTDOSE that was loaded as a plain image, so its values may not be in Gy. "
            "Load its file in GPMM Registration, or with SlicerRT."
        )
    same_parent = node.GetParentTransformNode() is scan.GetParentTransformNode()
    if same_parent and (origin.is_dose or node.IsA("vtkMRMLSegmentationNode")):
        check_frame(node.GetName(), origin.frame, origin_of(scan).frame)


def check_drawn_on(name: str, slices: set[str], scan: slicer.vtkMRMLScalarVolumeNode) -> None:
    """Refuse structures that refer to the DICOM slices of another volume, though that may share the scan's frame."""
    own = _slices_of(scan)
    if not own or own & slices:  # A volume without slices may be a cropped or filtered copy of any other.
        return
    for volume in slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode", scan.GetScene()):
        if _slices_of(volume) & slices:
            raise InputError(f"{name} was drawn on {volume.GetName()}, not on {scan.GetName()}. Load it for that scan.")


def dicom_file(node: slicer.vtkMRMLNode) -> str | None:
    """One of the files from which the DICOM module loaded a node, if its database still has it."""
    instance = _first_uid(node.GetAttribute(_SLICES)) or _instance_uid(node)
    database = _database()
    if not instance or database is None:
        return None
    return database.fileForInstance(instance) or None


def _slices_of(volume: slicer.vtkMRMLScalarVolumeNode) -> set[str]:
    return set((volume.GetAttribute(_SLICES) or "").split())


def _imported(node: slicer.vtkMRMLNode) -> DicomOrigin:
    """The origin of a node that the DICOM module or SlicerRT has loaded."""
    uid = _frame_uid(node)
    frame = frame_digest(uid) if uid else None
    if node.GetAttribute(_SLICERRT_DOSE):
        from gpmm.scene.jobs.radiotherapy import dose_header  # Only here is pydicom worth loading.

        file = dicom_file(node)
        return DicomOrigin(frame, "RTDOSE", dose_header(file) if file else None)
    modality = _item_attribute(node, "DICOM.Modality")
    return DicomOrigin(frame, None if modality in ("", "RTDOSE") else modality)  # For RTDOSE, see `check_belongs`.


def _frame_uid(node: slicer.vtkMRMLNode) -> str:
    if uid := _item_attribute(node, "DICOM.FrameOfReferenceUID"):
        return uid
    if (database := _database()) is None:
        return ""
    # SlicerRT notes no frame. A dose's file has one, and structures have that of the slices that they refer to.
    for instance in (_instance_uid(node), _first_uid(_item_attribute(node, "DICOM.ReferencedInstanceUIDs"))):
        if instance and (uid := database.instanceValue(instance, _FRAME_TAG)):
            return uid
    return ""


def _database() -> ctkDICOMDatabase | None:
    database = getattr(slicer, "dicomDatabase", None)
    return database if database is not None and database.isOpen else None


def _item(node: slicer.vtkMRMLNode) -> tuple[slicer.vtkMRMLSubjectHierarchyNode, int]:
    """The subject hierarchy and the node's item in it, which is 0 if there is none."""
    scene = node.GetScene()
    tree = None if scene is None else scene.GetFirstNodeByClass("vtkMRMLSubjectHierarchyNode")
    return tree, tree.GetItemByDataNode(node) if tree else 0


def _item_attribute(node: slicer.vtkMRMLNode, name: str) -> str:
    tree, item = _item(node)
    return tree.GetItemAttribute(item, name) if item else ""


def _instance_uid(node: slicer.vtkMRMLNode) -> str:
    tree, item = _item(node)
    return _first_uid(tree.GetItemUID(item, "DICOMInstanceUID")) if item else ""


def _first_uid(uids: str | None) -> str:
    return next(iter((uids or "").split()), "")
