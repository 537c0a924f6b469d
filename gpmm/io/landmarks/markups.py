"""Slicer's point lists: .mrk.json and the older .fcsv."""

import csv
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.io.tables.delimited import format_rows, restore

_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
)
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_STATUS_COLUMN = 14
_DEFINED = "2"
_UNPLACED = [np.nan] * 3


def parse_markups(content: dict[str, Any], path: Path) -> tuple[Landmarks, str]:
    """The control points of a .mrk.json file, and their coordinate system."""
    markups = content["markups"]
    spaces = {str(markup.get("coordinateSystem", "LPS")) for markup in markups} or {"LPS"}
    if len(spaces) > 1:
        raise InputError(f"{path} mixes coordinate systems. Save each point list in a file of its own.")
    units = [markup.get("coordinateUnits", "mm") for markup in markups]
    if others := {unit if isinstance(unit, str) else unit[0] for unit in units} - {"mm"}:
        warnings.warn(
            f"{path.name} gives its unit as {min(others)}. As in Slicer, its numbers are not converted: "
            "they must be in the unit of the image or mesh.",
            GPMMWarning,
            stacklevel=2,
        )
    points = [point for markup in markups for point in markup.get("controlPoints", [])]
    positions = [_position(point) for point in points]
    labels = tuple("" if point.get("label") is None else str(point["label"]) for point in points)
    return Landmarks(np.array(positions, float).reshape(len(points), 3), labels), spaces.pop()


def _position(point: dict[str, Any]) -> list[float]:
    is_placed = point.get("positionStatus", "defined") == "defined" and point.get("position")
    return point["position"] if is_placed else _UNPLACED


def is_fcsv(text: str) -> bool:
    """Whether a text has one of the comments that start an .fcsv file."""
    return bool(re.search(r'(?i)(^|[\r\n])[ "]*#\s*(markups\s+fiducial|fiducial\s+list|columns\s*=)', text[:2000]))


def parse_fcsv(text: str, path: Path) -> tuple[Landmarks, str]:
    """The points of an .fcsv file, and their coordinate system: RAS unless it says otherwise."""
    # Slicer can leave a carriage return in the middle of a row.
    lines = (text.replace("\r", "") if "\n" in text else text.replace("\r", "\n")).split("\n")
    settings = {}
    for line in lines:
        if setting := re.match(r'\s*"?#\s*(\w+)\s*=(.*)', line):
            settings[setting[1].lower()] = setting[2].strip().strip(' \t,;"').lower()
    columns = [name.strip('"') for name in re.split(r"[\s,;]+", settings.get("columns", _FCSV_COLUMNS))]
    separator = next((mark for mark in ";\t" if mark in settings.get("columns", "")), ",")
    positions, labels = [], []
    for number, line in enumerate(lines, 1):
        if not line.strip(' \t,;"') or line.lstrip(' "').startswith("#"):
            continue
        try:
            row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            status = row[_STATUS_COLUMN].strip() if len(row) > _STATUS_COLUMN else ""
            placed = status == _DEFINED or not status.isdigit()
            position = [row[columns.index(axis)].replace(",", ".") for axis in "xyz"]
            positions.append([float(value) for value in position] if placed else _UNPLACED)
            labels.append(restore(row[columns.index("label")]) if "label" in columns else "")
        except (csv.Error, ValueError, IndexError) as error:
            raise InputError(
                f"{path}, line {number}: this is not a point with the columns {','.join(columns)}. "
                "The file is damaged or incomplete: save it again from Slicer."
            ) from error
    space = settings.get("coordinatesystem", "ras")
    return Landmarks(np.reshape(positions, (-1, 3)), tuple(labels)), {"0": "RAS", "1": "LPS"}.get(space, space)


def format_markups(landmarks: Landmarks) -> dict[str, Any]:
    """The content of a .mrk.json file."""
    points = [
        {
            "id": str(number),
            "label": label,
            "position": point if placed else "",
            "positionStatus": "defined" if placed else "undefined",
        }
        for number, label, point, placed in _rows(landmarks)
    ]
    markup = {"type": "Fiducial", "coordinateSystem": "LPS", "coordinateUnits": "mm", "controlPoints": points}
    return {"@schema": _SCHEMA, "markups": [markup]}


def format_fcsv(landmarks: Landmarks) -> str:
    """The text of an .fcsv file."""
    rows = [
        [number, *point, 0, 0, 0, 1, 1, 1, 0, " ".join(label.splitlines()), "", "", _DEFINED if placed else 0, 0]
        for number, label, point, placed in _rows(landmarks)
    ]
    header = f"# Markups fiducial file version = 5.6\n# CoordinateSystem = LPS\n# columns = {_FCSV_COLUMNS}\n"
    return header + format_rows(rows).replace("\r\n", "\n")


def _rows(landmarks: Landmarks) -> list[tuple[int, str, list[float], bool]]:
    """Number, label, 3D position and whether it is placed, for each point."""
    points = np.pad(np.nan_to_num(landmarks.points), ((0, 0), (0, 3 - landmarks.points.shape[1])))
    return list(zip(range(1, len(points) + 1), landmarks.labels, points.tolist(), landmarks.placed))
