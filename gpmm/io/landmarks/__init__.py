"""Landmark files: Slicer's markups, tables, and the point files of elastix and Scalismo."""

import json
import os
import re
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import InputError
from gpmm.geometry.landmarks import Landmarks
from gpmm.io.files.atomic import writing
from gpmm.io.files.paths import PathLike, reading, suffix_of
from gpmm.io.files.text import read_text, write_json, write_text
from gpmm.io.frames_of_reference import lps_signs
from gpmm.io.images import ImageLike, grid_of
from gpmm.io.landmarks.markups import format_fcsv, format_markups, is_fcsv, parse_fcsv, parse_markups
from gpmm.io.landmarks.point_tables import read_point_table, write_point_table

LandmarksLike: TypeAlias = Landmarks | ArrayLike | PathLike
"""Landmarks, an (n, d) array in LPS millimetres, or the path of a point list."""

LANDMARK_SUFFIXES = (".mrk.json", ".json", ".fcsv", ".csv", ".txt")


def read_landmarks(path: PathLike, space: str | None = None, reference: ImageLike | None = None) -> Landmarks:
    """Read points, telling the format from the content.

    Parameters
    ----------
    path
        Slicer's .mrk.json or .fcsv, a table with one point a row, a point file of Elastix or transformix, or
        Scalismo's .json.
    space
        "LPS" (the default) or "RAS", for a file that does not say.
    reference
        The image that the points lie on. It places voxel indices, and makes the points 2D if it is.

    Returns
    -------
    Landmarks
        In LPS millimetres.

    Examples
    --------
    >>> gpmm.io.read_landmarks("F.mrk.json").points.shape
    (6, 3)
    """
    with reading(path, "landmarks") as file:
        text = read_text(file)
        if re.match(r"\s*(\{|\[\s*[{\]])", text):
            content = json.loads(text)
            if isinstance(content, dict):
                landmarks, stated_space = parse_markups(content, file)
            else:
                landmarks, stated_space = _scalismo(content), None
        elif is_fcsv(text):
            landmarks, stated_space = parse_fcsv(text, file)
        elif re.match(r"\s*Point\s+\d+\s*; InputIndex", text):
            landmarks, stated_space = _transformix(text, file), "LPS"
        elif re.match(r"\s*((point|index)\s+\d+|\d+)[ \t]*[\r\n]", text, re.IGNORECASE):
            landmarks, stated_space = _elastix(text, file)
        else:
            landmarks, stated_space = read_point_table(file, space)
    _check(landmarks, file)
    grid = None if reference is None else grid_of(reference)
    if grid is not None:
        landmarks = landmarks.in_dimension(grid.dimension, str(path))
    if stated_space == "index":
        if grid is None:
            raise InputError(f"{path} holds voxel indices. Give the image they refer to, or points in millimetres.")
        return Landmarks(grid.to_world(landmarks.points[:, ::-1]), landmarks.labels, landmarks.covariances)
    try:
        signs = lps_signs(stated_space, space, landmarks.points.shape[1])
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    covariances = None if landmarks.covariances is None else landmarks.covariances * np.outer(signs, signs)
    return Landmarks(landmarks.points * signs, landmarks.labels, covariances)


def as_landmarks(landmarks: LandmarksLike, space: str | None = None, reference: ImageLike | None = None) -> Landmarks:
    """Take landmarks, an array or a path.

    Parameters
    ----------
    landmarks
        `Landmarks`, an (n, d) array in LPS millimetres, or a file for `read_landmarks`.
    space, reference
        As for `read_landmarks`. `space` applies only to a file.

    Returns
    -------
    Landmarks
        In LPS millimetres.

    Examples
    --------
    >>> gpmm.io.as_landmarks([[0, 0, 0], [10, 0, 0]])
    <Landmarks: 2 points in 3D>
    """
    if isinstance(landmarks, str | os.PathLike):
        return read_landmarks(landmarks, space, reference)
    landmarks = Landmarks.of(landmarks)
    return landmarks if reference is None else landmarks.in_dimension(grid_of(reference).dimension)


def write_landmarks(landmarks: LandmarksLike, path: PathLike) -> None:
    """Write points, in LPS.

    Parameters
    ----------
    landmarks
        `Landmarks`, an (n, d) array in LPS millimetres, or a file to convert.
    path
        .mrk.json or .fcsv for Slicer, .txt for Elastix, or .csv, which alone keeps covariances.

    Examples
    --------
    >>> gpmm.io.write_landmarks("F.mrk.json", "points.csv")
    """
    landmarks = as_landmarks(landmarks)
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
    """Refuse what a file gave, unless it is points with usable coordinates and covariances."""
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
        is_covariance = finite & (variances[:, 0] >= -1e-6 * variances.sum(1))
        usable = is_covariance | np.isnan(landmarks.covariances).all((1, 2))
        if not usable.all():
            raise InputError(
                f"{path}: the uncertainty of point {usable.argmin() + 1} is incomplete or negative. "
                "Give a standard deviation, or a positive semi-definite covariance."
            )


def _elastix(text: str, path: Path) -> tuple[Landmarks, str | None]:
    """The points and the stated space of Elastix's format: the word "point" or "index", a count, and so many rows."""
    words = text.lower().split(maxsplit=2)
    kind, count = words[:2]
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
    """The points of Scalismo's JSON, whose uncertainties are standard deviations along principal axes."""
    points = np.array([entry["coordinates"] for entry in content], float)
    covariances = np.full((*points.shape, points.shape[-1]), np.nan)
    for covariance, entry in zip(covariances, content):
        if uncertainty := entry.get("uncertainty"):
            axes = np.array(uncertainty["pcvectors"], float).reshape(covariance.shape)
            covariance[:] = axes.T * np.square(uncertainty["stddevs"]).reshape(len(axes)) @ axes
    labels = tuple(str(entry["id"]) for entry in content)
    return Landmarks(points, labels, None if np.isnan(covariances).all() else covariances)
