"""Segmenting with a model that was learned from labelled scans. Scoring uses SimpleITK alone.

    python benchmarks/learned_model.py DATA [--sets vertebra mice heads] [--most N] [--keep FOLDER]

The model is learned from two thirds of a set, and scored on the others: every third scan, which no tuning has seen.
For vertebrae it is learned from one person's three, and scored on the other's. "default prior" registers the same
template, with the same fused labels, under the default prior. "carried" leaves out the refining by the scan.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from cases import MANDIBLE, is_held_out
from segmentation import Labelled, dices, line, targets

import gpmm


def split(set_name: str, data: Path) -> tuple[list[Labelled], list[Labelled]]:
    """The scans to learn from, and those to score."""
    scans = [scan for scan, _ in targets(set_name, data)]
    if set_name == "vertebra":
        return scans[::2], scans[1::2]
    held_out = [scan for index, scan in enumerate(scans) if is_held_out(index)]
    return [scan for scan in scans if scan not in held_out], held_out


def score(set_name: str, result: gpmm.Segmented, truth_file: Path) -> float:
    """The mean landmark error in millimetres, or the Dice of the mandible or of the vertebra."""
    if set_name == "mice":
        return np.linalg.norm(result.landmarks.points - gpmm.io.read_landmarks(truth_file).points, axis=1).mean()
    truth, labels = sitk.ReadImage(truth_file, sitk.sitkUInt8), result.labels()
    if set_name == "vertebra":
        return dices(truth > 0, labels > 0, [1])[0]
    return dices(truth, labels, [MANDIBLE])[0]


def learned(set_name: str, atlases: list[Labelled], folder: Path | None) -> gpmm.Model:
    if folder and (folder / f"{set_name}.gpmm").exists():
        return gpmm.read_model(folder / f"{set_name}.gpmm")
    if set_name == "vertebra":  # Each level has its own value.
        atlases = [(image, sitk.ReadImage(labels) > 0) for image, labels in atlases]
    began = time.process_time()
    model = gpmm.learn(atlases=atlases)
    print(f"Learned from {len(atlases)} scans in {time.process_time() - began:.0f} CPU seconds", flush=True)
    if folder:
        gpmm.write_model(model, folder / f"{set_name}.gpmm")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=("vertebra", "mice", "heads"), default=["vertebra"])
    parser.add_argument("--most", type=int, help="scans of each set to score (default: all that are held out)")
    parser.add_argument("--keep", type=Path, help="a folder in which the models are kept for the next run")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", gpmm.GPMMWarning)
    for set_name in arguments.sets:
        atlases, held_out = split(set_name, arguments.data)
        model = learned(set_name, atlases, arguments.keep)
        plain = gpmm.build("general", model.template.image).with_template(model.template)
        rows = []
        for scan, truth in held_out[: arguments.most]:
            began = time.process_time()
            result = gpmm.segment(scan, model=model)
            seconds = time.process_time() - began
            figures = {
                "model": score(set_name, result, truth),
                "model, carried": score(set_name, gpmm.segment(scan, model=model, refine=False), truth),
                "default prior, carried": score(set_name, gpmm.segment(scan, model=plain, refine=False), truth),
                "CPU seconds": seconds,
            }
            if result.confidence:
                figures["confidence"] = result.confidence["1"]
            print(line(f"  {scan.name}", figures), flush=True)
            rows.append(figures)
        means = {name: np.mean([row[name] for row in rows]) for name in rows[0]}
        print(line(f"{set_name}, {'mm' if set_name == 'mice' else 'Dice'}", means), flush=True)


if __name__ == "__main__":
    main()
