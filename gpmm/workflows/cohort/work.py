"""Registering one case. As a program, this is a local worker, which takes one task a line from standard input."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import gpmm
from gpmm.errors import GPMMError, GPMMWarning, InputError
from gpmm.geometry.segmentation import is_label_map
from gpmm.io import read_image, read_landmarks, write_surface, write_transform
from gpmm.io.files.paths import cause_of
from gpmm.workflows.cohort.cases import Case
from gpmm.workflows.cohort.folder import MANIFEST, Folder, Record

Task = dict[str, Any]
"""Plain JSON, so that it can go to another process or machine."""
_ONE_AT_A_TIME = threading.Lock()


def task_of(case: Case, folder: Folder, prior: str | None, mirror: bool | str) -> Task:
    """`prior` is a preset's name or a prior file. The case's own `mirror` comes first."""
    landmarks = case.landmarks if folder.file("landmarks") else None
    mirror = mirror if case.mirror is None else case.mirror
    sizes: list[Any] = [mirror]
    for path in filter(None, (case.path, landmarks)):
        with suppress(OSError):
            endings = (".img",) if path.suffix.lower() == ".hdr" else (".raw", ".zraw")
            files = sorted(path.rglob("*")) if path.is_dir() else [path, *map(path.with_suffix, endings)]
            sizes += [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()]
    return {
        "folder": str(folder.path),
        "name": case.name,
        "path": str(case.path),
        "landmarks": landmarks and str(landmarks),
        "mirror": mirror,
        "prior": prior,
        "stamp": hashlib.sha256(json.dumps(sizes).encode()).hexdigest(),
    }


def is_done(task: Task, folder: Folder) -> bool:
    """Whether an earlier run has registered these very files. A result outlasts its scan, as on an unplugged disk."""
    stamp = folder.record(task["name"]).get("stamp")
    if stamp is None or not folder.result(task["name"]).exists():
        return False
    if stamp != task["stamp"] and not Path(task["path"]).exists():
        warnings.warn(f"{task['path']} is gone. Its earlier result is kept.", GPMMWarning, stacklevel=2)
        return True
    return stamp == task["stamp"]


def run_case(task: Task) -> None:
    """Write a case's result and then its record, which tells of any failure."""
    folder = Folder(Path(task["folder"]))
    if not (folder.path / MANIFEST).exists():
        raise InputError(f"A worker cannot see {folder.path}. Put the cases and the results on a shared file system.")
    folder.forget(task["name"])
    # Catching warnings is not safe among threads.
    with _ONE_AT_A_TIME, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GPMMWarning)
        try:
            record = _registered(task, folder)
        except Exception as error:  # Whatever is wrong with one case, the others must go on.
            cause = str(error) if isinstance(error, GPMMError) else f"{type(error).__name__}: {cause_of(error)}"
            return fail(task, cause)
    notes = [_without_paths(str(one.message), task) for one in caught if one.category is GPMMWarning]
    status = "doubtful" if record.pop("doubts") else "ok"
    folder.finish(task["name"], {"status": status, "notes": notes, "stamp": task["stamp"], **record})


def fail(task: Task, cause: str) -> None:
    folder = Folder(Path(task["folder"]))
    folder.forget(task["name"])
    folder.finish(task["name"], {"status": "failed", "notes": [_without_paths(cause, task)]})


def _registered(task: Task, folder: Folder) -> Record:
    manifest, model = folder.manifest, folder.file("model") or task["prior"]
    first = second = None
    if task["landmarks"]:
        first, second = folder.file("landmarks"), read_landmarks(task["landmarks"], manifest["landmark_space"])
    if folder.surfaces:
        fitted = gpmm.fit(
            folder.reference,
            task["path"],
            model=model,
            mirror=task["mirror"],
            reference_landmarks=first,
            target_landmarks=second,
            target_segment=manifest["segment"],
        )
        write_surface(fitted.surface, folder.result(task["name"]))
        return fitted.summary()
    fixed, moving = read_image(folder.reference), read_image(task["path"])
    if is_label_map(moving) and not is_label_map(fixed):
        raise InputError("It is a label map, and the reference is a scan. Pick the scans with a pattern or a table.")
    if task["mirror"] == "auto":
        raise InputError("The side of an image is not found automatically. Set mirror to yes or no.")
    settings = gpmm.Settings(**(manifest.get("settings") or {}), mirror=task["mirror"])
    result = gpmm.register(
        fixed, moving, model=model, fixed_landmarks=first, moving_landmarks=second, settings=settings
    )
    write_transform(result.transform, folder.result(task["name"]))
    return result.summary() | ({"status": "failed"} if result.failed else {})


def _without_paths(message: str, task: Task) -> str:
    """Folders and files are often named after patients, and a case's name need not be."""
    case = Path(task["path"])
    labels = {task["prior"]: "The prior", task["landmarks"]: "Its landmark file", task["folder"]: "."}
    labels = {path: label for path, label in labels.items() if path and Path(path).is_absolute()}
    with suppress(OSError):
        if f"{case.parent}{os.sep}" in message.replace(f"{case} ", ""):  # A slice of a DICOM series
            slices = case.rglob("*") if case.is_dir() else case.parent.glob("*")
            labels = dict.fromkeys(map(str, slices), "One of its files") | labels
    for path, label in sorted((labels | {str(case): "Its file"}).items(), key=lambda item: -len(item[0])):
        message = message.replace(path, label)
    message = re.sub(rf"^{re.escape(case.name)} ", "Its file ", message)  # Warnings give the name alone.
    return re.sub(r"data file .+ is missing", "data file is missing", message)


def serve() -> None:
    """Answer each task with a line. The worker ends when its parent does, since its input closes."""
    with os.fdopen(os.dup(1), "wb", buffering=0) as answers, suppress(BrokenPipeError, KeyboardInterrupt):
        os.dup2(2, 1)  # What libraries print must not pass for an answer.
        for line in sys.stdin:
            run_case(json.loads(line))
            answers.write(b"\n")


if __name__ == "__main__":
    serve()
