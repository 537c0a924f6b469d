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
    placed = np.isfinite(specimens.points).all(2)
    whole, everywhere = placed.all(1), placed.all(0)
    partial = listing(chosen(specimens.names, ~whole), 5)
    found = f"{(~placed).sum()} landmarks are missing, in {(~whole).sum()} of {len(whole)} specimens ({partial})"
    if missing == "refuse":
        raise InputError(
            f"{found}. Choose with --missing: drop-specimens (leaves {whole.sum()}), "
            f"drop-landmarks (leaves {everywhere.sum()} of {len(everywhere)}) or estimate."
        )
    if missing == "drop-specimens":
        result, done = specimens.take(whole), "Those specimens are left out"
    elif missing == "drop-landmarks":
        result = replace(specimens, points=specimens.points[:, everywhere], labels=chosen(specimens.labels, everywhere))
        done = f"Landmarks {listing(chosen(specimens.labels, ~everywhere))} are left out of all"
    else:
        result, done = replace(specimens, points=_estimated(specimens, placed)), "They are estimated"
    warnings.warn(f"{found}. {done}.", GPMMWarning, stacklevel=2)
    return result


def _estimated(specimens: Specimens, placed: np.ndarray) -> np.ndarray:
    from gpmm.analysis.thin_plate import thin_plate

    if not placed.all(1).any():
        raise InputError("Estimating landmarks takes a specimen that has them all. Use drop-landmarks instead.")
    points = specimens.points.copy()
    mean = generalised_procrustes(points[placed.all(1)]).mean
    for index in np.flatnonzero(~placed.all(1)):
        own = placed[index]
        try:
            points[index, ~own] = thin_plate(mean[own], points[index, own], mean[~own])
        except InputError as error:
            raise InputError(f"Specimen {specimens.names[index]}: {error}") from error
    return points
