"""What to do about missing landmarks. Nothing is done unasked, since each choice biases the result its own way."""

import warnings
from dataclasses import replace

import numpy as np

from gpmm.errors import GPMMWarning, InputError
from gpmm.geometry.landmarks import listing
from gpmm.geometry.procrustes import generalised_procrustes
from gpmm.geometry.specimens import Specimens, chosen

TREATMENTS = ("refuse", "drop-specimens", "drop-landmarks", "estimate")


def complete(specimens: Specimens, missing: str = "refuse") -> Specimens:
    """Specimens with every point placed. Estimates come from the mean of the complete ones, by a thin-plate spline."""
    if missing not in TREATMENTS:
        raise InputError(f"Unknown treatment {missing!r} of missing landmarks. Choose from {', '.join(TREATMENTS)}.")
    if np.isfinite(specimens.points.sum()):
        return specimens
    is_placed = np.isfinite(specimens.points).all(axis=2)
    whole_specimens = is_placed.all(axis=1)
    whole_landmarks = is_placed.all(axis=0)
    names = listing(chosen(specimens.names, ~whole_specimens), 5)
    problem = (
        f"{(~is_placed).sum()} landmarks are missing, "
        f"in {(~whole_specimens).sum()} of {len(specimens)} specimens ({names})"
    )
    if missing == "refuse":
        raise InputError(
            f"{problem}. Choose with --missing: drop-specimens (leaves {whole_specimens.sum()}), "
            f"drop-landmarks (leaves {whole_landmarks.sum()} of {len(whole_landmarks)}) or estimate."
        )
    if missing == "drop-specimens":
        result = specimens.take(whole_specimens)
        treatment = "Those specimens are left out"
    elif missing == "drop-landmarks":
        labels = chosen(specimens.labels, whole_landmarks)
        result = replace(specimens, points=specimens.points[:, whole_landmarks], labels=labels)
        treatment = f"Landmarks {listing(chosen(specimens.labels, ~whole_landmarks))} are left out of all"
    else:
        result = replace(specimens, points=_estimated(specimens, is_placed))
        treatment = "They are estimated"
    warnings.warn(f"{problem}. {treatment}.", GPMMWarning, stacklevel=2)
    return result


def _estimated(specimens: Specimens, is_placed: np.ndarray) -> np.ndarray:
    from gpmm.analysis.thin_plate import thin_plate  # scipy.interpolate is slow to import.

    is_whole = is_placed.all(axis=1)
    if not is_whole.any():
        raise InputError("Estimating landmarks takes a specimen that has them all. Use drop-landmarks instead.")
    points = specimens.points.copy()
    mean = generalised_procrustes(points[is_whole]).mean
    for index in np.flatnonzero(~is_whole):
        present = is_placed[index]
        try:
            points[index, ~present] = thin_plate(mean[present], points[index, present], mean[~present])
        except InputError as error:
            raise InputError(f"Specimen {specimens.names[index]}: {error}") from error
    return points
