"""Landmark files: Slicer's markups, tables, and the point files of elastix and Scalismo."""

import json
import os
import re
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.landmarks import Landmarks
from gpmm.io.files.atomic import writing
from gpmm.io.files.paths import PathLike, reading, suffix_of
from gpmm.io.files.text import read_text, write_json, write_text
from gpmm.io.landmarks.markups import format_fcsv, format_markups, is_fcsv, parse_fcsv, parse_markups
from gpmm.io.landmarks.point_tables import read_point_table, write_point_table
from gpmm.io.space import lps_signs

LandmarksLike: TypeAlias = Landmarks | ArrayLike | PathLike
"""Landmarks, an (n, d) array in LPS millimetres, or the path of a point list."""

LANDMARK_SUFFIXES = (".mrk.json", ".json", ".fcsv", ".csv", ".txt")


def read_landmarks(path: PathLike, space: str | None = None, reference: sitk.Image | None = None) -> Landmarks:
    """Read points, telling the format from the content.

    `space` is "LPS" (the default) or "RAS", for a file that does not say. `reference` is the image that the points
    lie on: it places voxel indices, and makes the points 2D if it is.
    """
    with reading(path, "landmarks") as file:
        text = read_text(file)
        if re.match(r"\s*(\{|\[\s*[{\]])", text):
            content = json.loads(text)
            found, stated = parse_markups(content, file) if isinstance(content, dict) else (_scalismo(content), None)
        elif is_fcsv(text):
            found, stated = parse_fcsv(text, file)
        elif re.match(r"\s*Point\s+\d+\s*; InputIndex", text):
            found, stated = _transformix(text, file), "LPS"
        elif re.match(r"\s*((point|index)\s+\d+|\d+)[ \t]*[\r\n]", text, re.IGNORECASE):
            found, stated = _elastix(text, file)
        else:
            found, stated = read_point_table(file, space)
    _check(found, file)
    if reference is not None:
        found = found.in_dimension(reference.GetDimension(), str(path))
    if stated == "index":
        if reference is None:
            raise InputError(f"{path} holds voxel indices. Give the image they refer to, or points in millimetres.")
        return Landmarks(Grid.of(reference).to_world(found.points[:, ::-1]), found.labels, found.covariances)
    try:
        signs = lps_signs(stated, space, found.points.shape[1])
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    covariances = None if found.covariances is None else found.covariances * np.outer(signs, signs)
    return Landmarks(found.points * signs, found.labels, covariances)


def as_landmarks(landmarks: LandmarksLike, space: str | None = None, reference: sitk.Image | None = None) -> Landmarks:
    """Landmarks as they are, from an (n, d) array in LPS, or from a file."""
    if isinstance(landmarks, str | os.PathLike):
        return read_landmarks(landmarks, space, reference)
    found = Landmarks.of(landmarks)
    return found if reference is None else found.in_dimension(reference.GetDimension())


def write_landmarks(landmarks: Landmarks | ArrayLike, path: PathLike) -> None:
    """Write points in LPS: as Slicer's markups, as a table (the one format that keeps covariances), or for elastix."""
    landmarks = Landmarks.of(landmarks)
    suffix = suffix_of(path, LANDMARK_SUFFIXES)
    with writing(path, LANDMARK_SUFFIXES) as file:
        if suffix == ".csv":
            write_point_table(landmarks, file)
        elif suffix == ".fcsv":
            write_text(format_fcsv(landmarks), file)
        elif suffix == ".txt":
            if not landmarks.placed.all():
                raise InputError(f"{path}: elastix's format cannot hold unplaced points. Write .mrk.json or .csv.")
            rows = "".join(" ".join(map(str, point)) + "\n" for point in landmarks.points.tolist())
            write_text(f"point\n{len(landmarks)}\n{rows}", file)
        else:
            write_json(format_markups(landmarks), file)


def _check(landmarks: Landmarks, path: Path) -> None:
    if not len(landmarks):
        raise InputError(f"{path} holds no points. Place some, and save it again.")
    if landmarks.points.shape[1:] not in ((2,), (3,)):
        raise InputError(f"{path}: each point must have two or three coordinates.")
    usable = (np.abs(landmarks.points) <= 1e12).all(1) | np.isnan(landmarks.points).all(1)
    if not usable.all():
        raise InputError(f"{path}: a coordinate of point {usable.argmin() + 1} is missing or too large. Correct it.")
    if landmarks.covariances is not None:
        finite = np.isfinite(landmarks.covariances).all(axis=(1, 2))
        variances = np.linalg.eigvalsh(np.where(finite[:, None, None], landmarks.covariances, 0))
        usable = (finite & (variances[:, 0] >= -1e-6 * variances.sum(1))) | np.isnan(landmarks.covariances).all((1, 2))
        if not usable.all():
            raise InputError(
                f"{path}: the uncertainty of point {usable.argmin() + 1} is incomplete or negative. "
                "Give a standard deviation, or a positive semi-definite covariance."
            )


def _elastix(text: str, path: Path) -> tuple[Landmarks, str | None]:
    """The word "point" or "index", a count, and that many rows."""
    kind, count, *_ = words = text.lower().split(maxsplit=2)
    if kind.isdecimal():
        raise InputError(f'{path} does not say what its numbers are. Add "point" or "index" as its first line.')
    rows = [line.replace(",", ".").split() for line in "".join(words[2:]).splitlines() if line.strip()]
    if len(rows) != int(count) or len({len(row) for row in rows}) > 1:
        raise InputError(
            f"{path} announces {count} points, but has {len(rows)} rows, or rows of different lengths. "
            "Correct the count, or copy the whole file again."
        )
    if rows and len(rows[0]) == 1:
        raise InputError(f"{path}: elastix's format needs spaces between the coordinates. Put them in.")
    return Landmarks(np.array(rows, float), ("",) * len(rows)), "index" if kind == "index" else None


def _transformix(text: str, path: Path) -> Landmarks:
    """The transformed points of an outputpoints.txt."""
    rows = [point.split() for point in re.findall(r"OutputPoint = \[([^][]*)\]", text)]
    if len(rows) != sum(bool(line.strip()) for line in text.splitlines()):
        raise InputError(f"{path} has a line without its OutputPoint. Run transformix again.")
    return Landmarks(np.array(rows, float), ("",) * len(rows))


def _scalismo(content: list[dict[str, Any]]) -> Landmarks:
    points = np.array([entry["coordinates"] for entry in content], float)
    covariances = np.full((*points.shape, points.shape[-1]), np.nan)
    for covariance, entry in zip(covariances, content):
        if uncertainty := entry.get("uncertainty"):
            axes = np.array(uncertainty["pcvectors"], float).reshape(covariance.shape)
            covariance[:] = axes.T * np.square(uncertainty["stddevs"]).reshape(len(axes)) @ axes
    labels = tuple(str(entry["id"]) for entry in content)
    return Landmarks(points, labels, None if np.isnan(covariances).all() else covariances)
