"""Slicer's end of a worker process. Each does one job, so that its memory and its files always go with it."""

from __future__ import annotations

import atexit
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from gpmm.errors import GPMMError, InputError
from gpmm.scene.worker.exchange import (
    ANSWER,
    NO_WINDOW,
    PROGRESS,
    REQUEST,
    Answer,
    kill_tree,
    receive,
    send,
    using_temporary_files,
)

Value = TypeVar("Value")

_spare: list[Worker] = []
_transfers = ThreadPoolExecutor(2)
"""Writes requests and reads answers, which for large scans would hold Slicer's window for seconds."""


def in_background(function: Callable[..., Value], *arguments: object) -> Future[Value]:
    return _transfers.submit(function, *arguments)


def is_done(work: Future[Value]) -> bool:
    """Slicer lets other threads run only while the main one is in Python, and so this waits a little."""
    return bool(wait([work], timeout=0.02).done)


def warm_up() -> None:
    """Start the next job's process now, so that the job does not wait for its libraries."""
    if not _spare:
        with suppress(GPMMError):  # The job will say what is wrong.
            _spare.append(Worker())


def cool_down() -> None:
    """End the process that `warm_up` started."""
    while _spare:
        _spare.pop().close()


def take_worker() -> Worker:
    """The process that `warm_up` started, if it is still alive, or else a new one."""
    if _spare and _spare[0].process.poll() is None:
        return _spare.pop()
    cool_down()
    return Worker()


class Worker:
    """One process for one job: `submit` it, ask for the `answer` until there is one, and `close`."""

    folder: Path
    _transfer: Future[Answer | None]
    """The writing of the request, or the reading of the answer."""

    def __init__(self) -> None:
        with using_temporary_files():
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [shutil.which("PythonSlicer") or sys.executable, "-m", "gpmm.scene.worker"],
            cwd=Path(__file__).parents[3],
            env=os.environ | {"ITK_AUTOLOAD_PATH": ""},
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            bufsize=0,
            start_new_session=True,
            creationflags=NO_WINDOW,
        )
        assert self.process.stdin is not None
        self._lifeline = self.process.stdin
        atexit.register(self.close)

    @property
    def closed(self) -> bool:
        return self._log.closed

    def submit(self, function: Callable[..., object], arguments: Mapping[str, object]) -> None:
        with using_temporary_files():
            self.folder = Path(tempfile.mkdtemp(prefix="gpmm-job-"))
        self._say(json.dumps(str(self.folder)))
        self._transfer = in_background(self._send, (function, arguments, Path.cwd()))

    def progress(self) -> tuple[float, str]:
        """The fraction done, and the stage."""
        file = self.folder / PROGRESS
        whole_lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return tuple(json.loads(whole_lines[-1])) if whole_lines else (0.0, "Starting")

    def answer(self) -> Answer | None:
        """The answer, or None while the job runs."""
        if not is_done(self._transfer):
            return None
        if (answer := self._transfer.result()) is not None:
            return answer
        if (self.folder / ANSWER).exists():
            self._transfer = in_background(receive, self.folder / ANSWER)
            return self.answer()
        if self.process.poll() is None:
            return None
        error = GPMMError(
            f"The worker process stopped with status {self.process.returncode}, and the scene is unchanged. "
            "If memory or disk space ran out, crop the volumes or close other programs."
        )
        self._log.seek(0)
        error.add_note(self._log.read().decode(errors="replace")[-3000:])
        return Answer(None, error, [])

    def close(self) -> None:
        """End the process with its children, and delete its files."""
        if self.closed:
            return
        atexit.unregister(self.close)
        with suppress(OSError, subprocess.TimeoutExpired):
            kill_tree(self.process.pid)
        self.process.kill()  # In case that failed. Behind a launcher, the worker then ends when its input does.
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        if hasattr(self, "_transfer"):
            wait([self._transfer])
        self._lifeline.close()
        self._log.close()
        deadline = time.monotonic() + 0.8
        while hasattr(self, "folder") and self.folder.exists() and time.monotonic() < deadline:
            shutil.rmtree(self.folder, ignore_errors=True)  # A dying child may still hold or write a file.

    def _send(self, request: object) -> None:
        try:
            with using_temporary_files():
                send(request, self.folder / REQUEST)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InputError(
                f"An argument cannot be sent to the worker process ({error}). "
                "For a kernel with a function of your own, use gpmm.register on gpmm.scene.read_node's data."
            ) from error
        self._say("go")

    def _say(self, line: str) -> None:
        with suppress(OSError):  # `answer` reports a process that has ended.
            self._lifeline.write(f"{line}\n".encode())
