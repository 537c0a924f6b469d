"""HDF5 files and their JSON form, as flat dictionaries: "group/dataset" names an array.

"group@attribute" is written too. Attributes are not read.
"""

from __future__ import annotations

import io
import json
import uuid
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from gpmm.errors import InputError
from gpmm.io.files.limits import check_bytes

Tree = dict[str, np.ndarray]
_TYPES = {
    "f": {"class": "H5T_FLOAT", "base": "H5T_IEEE_F32LE"},
    "i": {"class": "H5T_INTEGER", "base": "H5T_STD_I32LE"},
    "S": {"class": "H5T_STRING", "charSet": "H5T_CSET_ASCII", "strPad": "H5T_STR_NULLPAD"},
}


def _h5py() -> ModuleType:
    try:
        import h5py
    except ImportError:
        raise InputError(
            "Statismo's .h5 files need the package h5py. Install it with: pip install h5py "
            "(in Slicer: slicer.util.pip_install('h5py')). A .h5.json file needs nothing."
        ) from None
    return h5py


def read_hdf5(path: Path) -> Tree:
    """The datasets of an HDF5 file. No links to other files are followed."""
    h5py = _h5py()
    items: dict[str, object] = {}
    with h5py.File(path, "r") as file:
        file.visititems(items.__setitem__)
        datasets = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
        check_bytes(path, "model", sum(item.nbytes for item in datasets.values()))
        return {name: np.asarray(item[()]) for name, item in datasets.items() if not (item.external or item.is_virtual)}


def write_hdf5(tree: Tree, path: Path) -> None:
    """Write datasets, and then their attributes."""
    check_bytes(path, "model", sum(array.nbytes for array in tree.values()))
    image = io.BytesIO()  # HDF5 can crash once a write to a disk has failed.
    with _h5py().File(image, "w") as file:
        for key, array in sorted(tree.items(), key=lambda item: "@" in item[0]):
            name, _, attribute = key.partition("@")
            if attribute:
                file[name].attrs[attribute] = array
            else:
                file.create_dataset(name, data=array, track_times=False)
    path.write_bytes(image.getbuffer())


def read_hdf5_json(path: Path) -> Tree:
    """The datasets of an HDF5 file in the HDF Group's JSON form."""
    check_bytes(path, "model")
    content = json.loads(path.read_bytes())
    tree: Tree = {}
    waiting = [("", "groups", content["root"])]
    visited = set()
    while waiting:
        name, collection, identifier = waiting.pop()
        if identifier not in visited:
            visited.add(identifier)
            item = content[collection][identifier]
            if collection == "datasets":
                tree[name] = np.asarray(item["value"])
            links = [link for link in item.get("links", ()) if "id" in link]
            waiting += [(f"{name}/{link['title']}".lstrip("/"), link["collection"], link["id"]) for link in links]
    return tree


def write_hdf5_json(tree: Tree, path: Path) -> None:
    """Write HDF5's JSON form. Arrays are float32, int32 or bytes."""
    collections: dict[str, dict[str, Any]] = {"groups": {}, "datasets": {}}

    def item(name: str) -> dict[str, Any]:
        """The entry of a group or dataset, which is added and linked to its parent if it is new."""
        collection = "datasets" if name in tree else "groups"
        identifier = _identifier(name)
        if identifier not in collections[collection]:
            collections[collection][identifier] = {"alias": [f"/{name}"]}
            parent, _, title = name.rpartition("/")
            if name:
                link = {"class": "H5L_TYPE_HARD", "collection": collection, "id": identifier, "title": title}
                item(parent).setdefault("links", []).append(link)
        return collections[collection][identifier]

    for key, array in tree.items():
        is_text = array.dtype.kind == "S"
        value = {
            "type": _TYPES[array.dtype.kind] | ({"length": array.itemsize} if is_text else {}),
            "shape": {"class": "H5S_SIMPLE", "dims": array.shape} if array.ndim else {"class": "H5S_SCALAR"},
            "value": (array.astype(str) if is_text else array).tolist(),
        }
        name, _, attribute = key.partition("@")
        if attribute:
            item(name).setdefault("attributes", []).append({"name": attribute, **value})
        else:
            item(name).update(value)
    content = {"apiVersion": "1.1.1", "root": _identifier(""), **collections}
    whole = json.dumps(content, separators=(",", ":"), allow_nan=False)
    check_bytes(path, "model", len(whole))
    path.write_text(whole, "utf-8")


def _identifier(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))
