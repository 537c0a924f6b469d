"""Is the uncertainty calibrated, does it rank errors, and do suggested landmarks help?

    python benchmarks/uncertainty.py DATA {lung,mice} [--suggest] [--every N]
    python benchmarks/uncertainty.py DATA hard

No scored landmark takes part in its fit.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from cases import SETS, Case, mapped
from hard_cases import hard_case
from scipy.stats import chi2, mannwhitneyu, spearmanr

import gpmm
from gpmm.geometry.procrustes import apply_pose

NOISE_MM = {"lung": 0.5, "mice": 0.09}
RANDOM_SETS = 3
HARD_SEEDS = range(1000, 1020)
"""Those below 1000 were used for tuning."""


def log_score(misses: np.ndarray, covariances: np.ndarray) -> tuple[float, float]:
    """The mean log density of the misses, and the share of them inside their 90% regions."""
    distances = np.einsum("pi,pij,pj->p", misses, np.linalg.inv(covariances), misses)
    density = -0.5 * (distances + np.linalg.slogdet(2 * np.pi * covariances)[1])
    return float(density.mean()), float(np.mean(distances < chi2.ppf(0.9, 3)))


def gain(case: Case, plain: np.ndarray, rows: np.ndarray, noise: float) -> float:
    """By how much fitting these landmarks lowers the mean error of the others, in millimetres."""
    fixed, moving = case.points
    found = gpmm.register(*case.images, fixed_landmarks=fixed[rows], moving_landmarks=moving[rows], landmark_sd=noise)
    return float(np.delete(plain - np.linalg.norm(found.to_moving(fixed) - moving, axis=1), rows).mean())


def detection(data: Path) -> None:
    """How well the uncertainty finds errors over 5 mm, on scans under known deformations."""
    errors, variances, at_suggested = [], [], []
    for seed in HARD_SEEDS:
        pair, truth = hard_case(data, seed)
        result = gpmm.register(*pair.images, keep_failed=True)
        errors.append(np.linalg.norm(result.to_moving(pair.points[0]) - pair.points[1], axis=1))
        variances.append(np.einsum("pii->p", result.covariance(pair.points[0])))
        suggested = result.suggest_landmarks(5).points
        at_suggested.append(np.linalg.norm(result.to_moving(suggested) - mapped(truth, suggested), axis=1))
    wrong, variance = np.concatenate(errors) > 5, np.concatenate(variances)
    area = mannwhitneyu(variance[wrong], variance[~wrong]).statistic / wrong.sum() / (~wrong).sum()
    print(f"{wrong.sum()} of {len(wrong)} points are over 5 mm off; area under the ROC curve {area:.3f}")
    print(
        f"there, the median error is {np.median(np.concatenate(errors)[wrong]):.1f} mm "
        f"and the median uncertainty {np.median(variance[wrong]) ** 0.5:.1f} mm"
    )
    everywhere, suggested = np.concatenate(errors), np.concatenate(at_suggested)
    print(
        f"median error at suggested landmarks: {np.median(suggested):.1f} mm; anywhere: {np.median(everywhere):.1f} mm"
    )
    worst = np.mean([error > np.percentile(of_pair, 95) for error, of_pair in zip(at_suggested, errors)])
    print(f"{worst:.0%} of them lie where the error is among the pair's largest 5%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", choices=[*NOISE_MM, "hard"])
    parser.add_argument("--suggest", action="store_true", help="also fit five suggested and five random landmarks")
    parser.add_argument("--every", type=int, default=1, help="use every Nth case")
    arguments = parser.parse_args()
    if arguments.cases == "hard":
        return detection(arguments.data)
    noise, rng, found, costs, gains = NOISE_MM[arguments.cases], np.random.default_rng(0), [], [], []
    for case in list(SETS[arguments.cases](arguments.data))[:: arguments.every]:
        (fixed, moving), result = case.points, gpmm.register(*case.images)
        began = time.perf_counter()
        result.uncertainty()
        costs.append((time.perf_counter() - began) / result.seconds)
        landed = result.to_moving(fixed)
        found.append((landed - moving, result.covariance(fixed), landed - apply_pose(result.pose, fixed)))
        if arguments.suggest:
            chosen = result.suggest_landmarks(5, fixed).points
            sets = [np.flatnonzero((fixed[:, None] == chosen).all(2).any(1))]
            sets += [rng.choice(len(fixed), 5, replace=False) for _ in range(RANDOM_SETS)]
            gains.append([gain(case, np.linalg.norm(landed - moving, axis=1), rows, noise) for rows in sets])

    misses, covariances, displacements = map(np.concatenate, zip(*found))
    errors, score = np.linalg.norm(misses, axis=1), log_score(misses, covariances + noise**2 * np.eye(3))
    constant = log_score(misses, np.broadcast_to(np.mean(misses**2) * np.eye(3), covariances.shape))
    ranks = [spearmanr(own, errors)[0] for own in (np.einsum("pii->p", covariances), (displacements**2).sum(1))]
    print(f"inside the 90% regions: {score[1]:.1%} of {len(errors)} landmarks")
    print(f"log score: {score[0]:.2f}; of the best constant uncertainty: {constant[0]:.2f}")
    print(f"rank correlation with the error: {ranks[0]:.2f}; of the displacement's size: {ranks[1]:.2f}")
    print(f"time of the map over that of the registration: {np.median(costs):.2f}")
    if gains:
        suggested, *random = np.mean(gains, axis=0)
        print(
            f"error removed by five suggested landmarks: {suggested:.4f} mm; by random ones: {np.mean(random):.4f} mm"
        )


if __name__ == "__main__":
    main()
