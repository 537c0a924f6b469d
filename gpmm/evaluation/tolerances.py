"""The tolerances of AAPM TG-132: Brock et al., Medical Physics 44(7), e43-e76, 2017, Table III.

Distances are held to the largest voxel dimension, which the report expects to be 2 to 3 mm.
"""

from dataclasses import dataclass

from gpmm.evaluation.quality import Quality

MIN_DICE = 0.8
"""The low end of the report's 0.80 to 0.90, which stands for the uncertainty of contouring."""
USUAL_VOXEL_MM = 3.0


@dataclass(frozen=True)
class Criterion:
    """One measure against its tolerance. `within` is None if nothing was measured."""

    measure: str
    value: float | None
    limit: float
    limit_is_minimum: bool
    within: bool | None


def criteria(quality: Quality, tolerance_mm: float, exchanged_failed: bool = False) -> list[Criterion]:
    """The report's five measures. Data that the fit saw meet no tolerance."""
    rows = [_at_most("Target registration error, mean (mm)", quality.landmark_error, tolerance_mm)]
    for score in quality.check_segments:
        measure = f"Mean distance to agreement, {score.name} (mm)"
        rows.append(_at_most(measure, score.surface_mean_mm, tolerance_mm, failed=score.warped_volume == 0))
        rows.append(_dice(f"Dice, {score.name}", score.dice))
    if not quality.check_segments:
        rows.append(_at_most("Mean distance to agreement (mm)", None, tolerance_mm))
        rows.append(_dice("Dice", None))
    jacobian = quality.jacobian
    rows.append(Criterion("Jacobian, smallest", jacobian.minimum, 0, limit_is_minimum=True, within=not jacobian.folds))
    consistency = quality.inverse_consistency.percentile_95_mm if quality.inverse_consistency else None
    rows.append(_at_most("Inverse consistency, 95th percentile (mm)", consistency, tolerance_mm, exchanged_failed))
    return rows


def _dice(measure: str, value: float | None) -> Criterion:
    within = None if value is None else value >= MIN_DICE
    return Criterion(measure, value, MIN_DICE, limit_is_minimum=True, within=within)


def _at_most(measure: str, value: float | None, limit: float, failed: bool = False) -> Criterion:
    """A distance against its limit. `failed` says that the value is missing because the registration went wrong."""
    within: bool | None = None
    if value is not None:
        within = value <= limit
    elif failed:
        within = False
    return Criterion(measure, value, limit, limit_is_minimum=False, within=within)
