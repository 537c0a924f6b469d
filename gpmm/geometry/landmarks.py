"""Named points, and pairs of them."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.grid import Grid
from gpmm.geometry.labels import counted, label_key
from gpmm.geometry.labels import listing as listing
from gpmm.geometry.procrustes import fit_pose

_SLICER_DEFAULT = re.compile(r"(f|markupsfiducial)(_\d+)?-\d+")


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Points with their labels.

    Attributes
    ----------
    points : numpy.ndarray
        (n, d), in LPS millimetres. An unplaced point is a row of NaN.
    labels : tuple of str
        One for each point; "" for an unnamed one.
    covariances : numpy.ndarray or None
        The uncertainty of each point, (n, d, d) in square millimetres, where it is known; NaN elsewhere.

    Examples
    --------
    >>> Landmarks(np.array([[0.0, 0, 0], [np.nan] * 3]), ("nasion", "bregma"))
    <Landmarks: 2 points in 3D, 1 not placed>
    """

    points: np.ndarray
    labels: tuple[str, ...]
    covariances: np.ndarray | None = None

    def __repr__(self) -> str:
        unplaced = np.count_nonzero(~self.placed)
        note = f", {unplaced:,} not placed" if unplaced else ""
        return f"<Landmarks: {counted(len(self), 'point')} in {self.points.shape[1]}D{note}>"

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook, tables

        header = ["Number", "Label", *(f"{axis} (mm)" for axis in "LPS"[: self.points.shape[1]])]
        rows = [
            [str(number), label, *(f"{value:.2f}" if np.isfinite(value) else "" for value in point)]
            for number, (label, point) in enumerate(zip(self.labels, self.points), 1)
        ]
        picture = notebook.shape_picture(notebook.Drawn(self.points, numbered=True))
        return notebook.summary(repr(self)[1:-1], None, picture, tables.TextTable(header, rows))

    @classmethod
    def of(cls, points: Landmarks | ArrayLike) -> Landmarks:
        """Take landmarks or an array.

        Parameters
        ----------
        points
            Landmarks, which are returned as they are, or (n, d) in LPS millimetres.

        Returns
        -------
        Landmarks
            Those of an array are unnamed.
        """
        if isinstance(points, Landmarks):
            return points
        try:
            array = np.array(points, float)
        except (TypeError, ValueError) as error:
            raise InputError(f"Landmarks must be an (n, 2) or (n, 3) array of numbers: {error}") from error
        if array.ndim != 2 or array.shape[1] not in (2, 3):
            raise InputError(f"Landmarks must be an (n, 2) or (n, 3) array, not one of shape {array.shape}.")
        return cls(array, ("",) * len(array))

    def __len__(self) -> int:
        return len(self.points)

    @property
    def placed(self) -> np.ndarray:
        """Which points have a position."""
        return np.isfinite(self.points).all(axis=1)

    def in_dimension(self, dimension: int, name: str = "The landmarks") -> Landmarks:
        """Suit the points to a 2D or 3D image. Slicer gives points on a 2D image a constant third coordinate.

        Parameters
        ----------
        dimension
            The image's. Points that cannot have it are refused.
        name
            What the refusal calls them.

        Returns
        -------
        Landmarks
            With so many coordinates.

        Examples
        --------
        >>> Landmarks.of([[1, 2, 0], [3, 4, 0]]).in_dimension(2)
        <Landmarks: 2 points in 2D>
        """
        if self.points.shape[1] == dimension:
            return self
        heights = self.points[self.placed, -1]
        if dimension != 2 or not np.allclose(heights, heights[:1], atol=1e-3):
            raise InputError(f"{name}: the points are {self.points.shape[1]}D, but {dimension}D points are needed.")
        covariances = None if self.covariances is None else self.covariances[:, :2, :2]
        return Landmarks(self.points[:, :2], self.labels, covariances)


@dataclass(frozen=True, eq=False)
class LandmarkPairs:
    """Corresponding points of the fixed and the moving side.

    Attributes
    ----------
    fixed, moving : numpy.ndarray
        (n, d) in LPS millimetres, all finite. Row i of one corresponds to row i of the other.
    labels : tuple of str
        One for each pair.
    covariances : numpy.ndarray or None
        The uncertainty of each pair, (n, d, d) in square millimetres along the fixed image's world axes.

    Examples
    --------
    >>> pairs = LandmarkPairs(np.zeros((2, 3)), np.array([[3.0, 4, 0], [0, 0, 5]]), ("apex", "base"))
    >>> pairs
    <LandmarkPairs: 2 pairs, 5 mm apart on average>
    >>> pairs.selected(np.array([1])).exchanged().fixed
    array([[0., 0., 5.]])
    """

    fixed: np.ndarray
    moving: np.ndarray
    labels: tuple[str, ...]
    covariances: np.ndarray | None = None

    def __repr__(self) -> str:
        distances = np.linalg.norm(self.moving - self.fixed, axis=1)
        note = f", {distances.mean():.3g} mm apart on average" if len(distances) else ""
        return f"<LandmarkPairs: {counted(len(distances), 'pair')}{note}>"

    def _repr_html_(self) -> str:
        from gpmm.pictures import notebook, tables

        distances = np.linalg.norm(self.moving - self.fixed, axis=1)
        rows = [[str(row + 1), label, f"{distances[row]:.2f}"] for row, label in enumerate(self.labels)]
        picture = notebook.shape_picture(
            notebook.Drawn(self.fixed, name="Fixed", numbered=True),
            notebook.Drawn(self.moving, name="Moving", numbered=True),
        )
        table = tables.TextTable(["Number", "Label", "Distance (mm)"], rows)
        return notebook.summary(repr(self)[1:-1], None, picture, table)

    def exchanged(self, pose: np.ndarray | None = None) -> LandmarkPairs:
        """Exchange the sides.

        Parameters
        ----------
        pose
            The matrix (d + 1, d + 1) from fixed to moving points, by which the covariances are turned.

        Returns
        -------
        LandmarkPairs
            With the moving points as the fixed ones.
        """
        covariances = self.covariances
        if pose is not None and covariances is not None:
            covariances = pose[:-1, :-1] @ covariances @ pose[:-1, :-1].T
        return LandmarkPairs(self.moving, self.fixed, self.labels, covariances)

    def selected(self, rows: np.ndarray) -> LandmarkPairs:
        """Take some of the pairs.

        Parameters
        ----------
        rows
            Their numbers, from 0.

        Returns
        -------
        LandmarkPairs
            In that order.
        """
        covariances = None if self.covariances is None else self.covariances[rows]
        return LandmarkPairs(self.fixed[rows], self.moving[rows], tuple(self.labels[row] for row in rows), covariances)


def pair(fixed: Landmarks | ArrayLike, moving: Landmarks | ArrayLike) -> LandmarkPairs:
    """Pair points by label, or by order when the two lists share no label and are equally long.

    Points that are unplaced or have no partner are dropped, and named in a warning.
    """
    first, second = Landmarks.of(fixed), Landmarks.of(moving)
    dimension = min(first.points.shape[1], second.points.shape[1])
    first = first.in_dimension(dimension, "The fixed landmarks")
    second = second.in_dimension(dimension, "The moving landmarks")
    rows, partners = _match(first.labels, second.labels)
    names = [label or f"point {row + 1}" for row, label in enumerate(first.labels)]
    placed = first.placed[rows] & second.placed[partners]
    if not placed.any():
        raise InputError("No landmark is placed in both the fixed and the moving list. Place at least one pair.")
    dropped = {
        "not placed in both lists": [names[row] for row in rows[~placed]],
        "only in the fixed list": np.delete(names, rows).tolist(),
        "only in the moving list": [label or "unnamed" for label in np.delete(second.labels, partners).tolist()],
    }
    if reasons := [f"{listing(labels)} ({reason})" for reason, labels in dropped.items() if labels]:
        warnings.warn(f"Landmarks left out: {'; '.join(reasons)}.", GPMMWarning, stacklevel=2)
    rows, partners = rows[placed], partners[placed]
    covariances = _pair_covariances(first, rows, second, partners)
    return LandmarkPairs(first.points[rows], second.points[partners], tuple(names[row] for row in rows), covariances)


def check_space(points: np.ndarray, grid: Grid, name: str) -> None:
    """Refuse points that miss their image (or the box round their mesh), and say so if they look like RAS."""
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return
    margin = 0.5 + 0.05 * min(grid.shape)
    flip = np.array([-1, -1, 1])[: grid.dimension]
    inside, flipped = (np.mean(grid.contains(candidate, margin)) for candidate in (points, points * flip))
    if inside <= 0.5 and flipped >= 0.9:
        raise InputError(
            f"{name}: the points miss the anatomy as LPS coordinates, and fit it as RAS. "
            "Name their columns x_ras, y_ras and z_ras, or give their space as RAS."
        )
    if inside == 0:
        raise InputError(f"{name}: no point lies on the anatomy. Check that the files belong together, in millimetres.")


def _match(fixed: Sequence[str], moving: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each list that belong together."""
    fixed_keys = [label_key(label) for label in fixed]
    moving_keys = [label_key(label) for label in moving]
    shared = (set(fixed_keys) & set(moving_keys)) - {""}
    if not shared or fixed_keys == moving_keys:
        if len(fixed_keys) != len(moving_keys):
            raise InputError(
                f"There are {len(fixed_keys)} fixed and {len(moving_keys)} moving landmarks, and they share no label. "
                "Give partners the same label, or list equally many in the same order."
            )
        return np.arange(len(fixed_keys)), np.arange(len(fixed_keys))
    for side, keys, labels in (("fixed", fixed_keys, fixed), ("moving", moving_keys, moving)):
        counts = Counter(keys)
        if repeated := sorted({label for key, label in zip(keys, labels) if key in shared and counts[key] > 1}):
            raise InputError(f"The {side} landmarks repeat the label {listing(repeated)}. Give each its own label.")
    if len(shared) < len(fixed_keys) == len(moving_keys) and all(
        map(_SLICER_DEFAULT.fullmatch, fixed_keys + moving_keys)
    ):
        raise InputError(
            "The landmarks have Slicer's automatic labels, numbered differently in the two lists, so pairing by label "
            "and by order disagree. Give partners the same label."
        )
    row_of = {key: row for row, key in enumerate(moving_keys)}
    rows = [row for row, key in enumerate(fixed_keys) if key in shared]
    return np.array(rows), np.array([row_of[fixed_keys[row]] for row in rows])


def _pair_covariances(fixed: Landmarks, rows: np.ndarray, moving: Landmarks, partners: np.ndarray) -> np.ndarray | None:
    """The sum of both sides' covariances. A pair that has none gets the median variance of the others."""
    dimension = fixed.points.shape[1]
    total = np.zeros((len(rows), dimension, dimension))
    is_stated = np.zeros(len(rows), bool)
    for side, side_rows in ((fixed, rows), (moving, partners)):
        if side.covariances is not None:
            rotation = fit_pose(side.points[side_rows], fixed.points[rows])[:-1, :-1]
            total += rotation @ np.nan_to_num(side.covariances[side_rows]) @ rotation.T
            is_stated |= np.isfinite(side.covariances[side_rows]).all(axis=(1, 2))
    if not is_stated.any():
        return None
    total[~is_stated] = np.median(np.trace(total[is_stated], axis1=1, axis2=2)) / dimension * np.eye(dimension)
    return total
