"""Every method on every set: running them, keeping each case's result, and the tables."""

import argparse
import json
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from itertools import zip_longest
from pathlib import Path

import numpy as np
import peers
from cases import SETS, Case, is_held_out, lungs

import gpmm
from gpmm.geometry.grid import Grid
from gpmm.io.files.atomic import writing
from gpmm.transforms import jacobian_range, to_itk


def ours(case: Case) -> peers.Outcome:
    images, began = case.images, time.perf_counter()
    transform = gpmm.register(*images).transform
    return peers.Outcome(transform, Grid.of(images[0]), time.perf_counter() - began)


METHODS = {
    "gpmm": ours,
    "elastix": peers.elastix,
    "greedy": peers.greedy,
    "convexadam": peers.convex_adam,
    "tuned-elastix": peers.tuned_elastix,
}
TITLES = {
    "before": "Before",
    "gpmm": "GPMM",
    "elastix": "Elastix",
    "greedy": "Greedy",
    "convexadam": "ConvexAdam",
    "tuned-elastix": "Tuned Elastix",
}


@dataclass(frozen=True)
class Run:
    """What one method made of one case."""

    set_name: str
    index: int
    case: str
    method: str
    scores: dict[str, float]
    refusal: str = ""
    """Why the method gave no transform. The scores are then those from before registration."""
    folded_share: float = 0
    seconds: float | None = None

    @property
    def key(self) -> tuple[str, int, str]:
        return self.set_name, self.index, self.method


class Results:
    """Runs, kept in a JSON file if there is one. It is read before each use, since other processes may add to it."""

    def __init__(self, file: Path | None) -> None:
        self.file = file
        self._runs: list[Run] = []

    def runs(self) -> list[Run]:
        if self.file and self.file.exists():
            self._runs = [Run(**fields) for fields in json.loads(self.file.read_text())]
        return self._runs

    def holds(self, case: Case, index: int, method: str) -> bool:
        return any(run.key == (case.set_name, index, method) for run in self.runs())

    def add(self, run: Run) -> None:
        self._runs = [*(other for other in self.runs() if other.key != run.key), run]
        if self.file:
            with writing(self.file) as staged:
                staged.write_text(json.dumps([asdict(run) for run in self._runs], indent=1))


def schedule(data: Path, sets: Sequence[str], which: str, first: int | None) -> Iterator[tuple[int, Case]]:
    """Cases with their index, from each set in turn and held-out ones first, so that a partial run covers every set."""
    queues = []
    for name in sets:
        cases = list(enumerate(SETS[name](data)))
        if which != "all":
            cases = [(index, case) for index, case in cases if is_held_out(index) == (which == "held-out")]
        queues.append(sorted(cases[:first], key=lambda numbered: not is_held_out(numbered[0])))
    for turn in zip_longest(*queues):
        yield from filter(None, turn)


def score_sets(arguments: argparse.Namespace, results: Results) -> None:
    for index, case in schedule(arguments.data, arguments.sets, arguments.cases, arguments.first):
        if time.process_time() > 60 * arguments.cpu_minutes:
            return
        if not results.holds(case, index, "before"):
            results.add(Run(case.set_name, index, case.name, "before", case.scores(to_itk(case.before))))
        for method in arguments.methods:
            if method == "tuned-elastix" and case.set_name != "lung":
                continue
            if arguments.again or not results.holds(case, index, method):
                if method == "gpmm" and not arguments.untimed:
                    _warm_up(arguments.data)
                results.add(run := measure(case, index, method, timed=not arguments.untimed))
                figures = [f"{score:.3f}" for score in run.scores.values()]
                print(case.set_name, index, case.name, method, *figures, run.refusal, file=sys.stderr, flush=True)
        vars(case).pop("images", None)  # Or every case's scans would stay in memory.


def measure(case: Case, index: int, method: str, timed: bool) -> Run:
    identity = (case.set_name, index, case.name, method)
    try:
        transform, domain, seconds = METHODS[method](case)
    except RuntimeError as error:  # GPMM's refusals, and ITK's exceptions.
        return Run(*identity, case.scores(to_itk(case.before)), refusal=str(error) or "failed")
    scores = case.scores(transform)
    if case.starters and method == "gpmm":
        scores[f"{case.set_name}, with the landmarks that start the peers, mm"] = case.score(transform)
    jacobians = jacobian_range(transform, domain)
    return Run(*identity, scores, "", jacobians.folds / jacobians.voxels, seconds if timed else None)


@cache
def _warm_up(data: Path) -> None:
    """Imports are not part of anyone's time."""
    small = next(lungs(data)).images[0][::4, ::4, ::4]
    gpmm.register(small, small)


def tables(runs: list[Run], methods: Sequence[str]) -> str:
    """In Markdown. Each row compares its methods on the cases that all of them have, and says how many those are."""
    runs = sorted(runs, key=lambda run: (list(SETS).index(run.set_name), run.index))
    untuned = [method for method in methods if method != "tuned-elastix"]
    held_out = [run for run in runs if is_held_out(run.index)]
    sections = {
        "All cases": _score_table(runs, untuned),
        "Held-out cases": _score_table(held_out, untuned),
        "Mean seconds": _time_table([run for run in runs if run.seconds is not None], methods),
    }
    if "tuned-elastix" in methods and any(run.method == "tuned-elastix" for run in runs):
        sections["With a tuned Elastix"] = _score_table([run for run in runs if run.set_name == "lung"], methods)
    return "\n\n".join(f"{title}\n\n{table}" for title, table in sections.items() if table)


def _on_common_cases(runs: list[Run], methods: Sequence[str]) -> dict[str, list[Run]]:
    """For each of the methods that has any of one set's runs, those on the cases that all such methods have."""
    by_method = {method: [run for run in runs if run.method == method] for method in methods}
    indices = [{run.index for run in method_runs} for method_runs in by_method.values() if method_runs]
    common = set.intersection(*indices) if indices else set()
    return {method: [run for run in method_runs if run.index in common] for method, method_runs in by_method.items()}


def _score_table(runs: list[Run], methods: Sequence[str]) -> str:
    def cell(row: str, method_runs: list[Run]) -> str:
        if not method_runs:
            return ""
        mean = np.mean([run.scores[row] for run in method_runs])
        notes = []
        if refusals := sum(bool(run.refusal) for run in method_runs):
            notes.append(f"{refusals} refused")
        if folded := [run.folded_share for run in method_runs if run.folded_share]:
            notes.append(f"{len(folded)} folded, up to {100 * max(folded):.2g}%")
        figure = f"{mean:.2f}" if mean >= 1 else f"{mean:.3f}"
        return f"{figure} ({'; '.join(notes)})" if notes else figure

    columns = [method for method in ("before", *methods) if any(run.method == method for run in runs)]
    lines = []
    for row in dict.fromkeys(row for run in runs if run.method in methods for row in run.scores):
        compared = _on_common_cases([run for run in runs if row in run.scores], columns)
        if count := max(map(len, compared.values())):
            lines.append([row, str(count), *(cell(row, method_runs) for method_runs in compared.values())])
    return _markdown(["Set", "Cases", *(TITLES[method] for method in columns)], lines)


def _time_table(runs: list[Run], methods: Sequence[str]) -> str:
    columns = [method for method in methods if any(run.method == method for run in runs)]
    lines = []
    for name in dict.fromkeys(run.set_name for run in runs):
        compared = _on_common_cases([run for run in runs if run.set_name == name], columns).values()
        if count := max(map(len, compared), default=0):
            means = [f"{np.mean([run.seconds for run in timed]):.3g}" if timed else "" for timed in compared]
            lines.append([name, str(count), *means])
    return _markdown(["Set", "Cases", *(TITLES[method] for method in columns)], lines)


def _markdown(header: list[str], lines: list[list[str]]) -> str:
    if not lines:
        return ""
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])
