"""The worker process: `python -m gpmm.scene.worker`. It loads the libraries, does one job and ends.

Its standard input names the job's folder, and then says that the request is there. If that input ends, Slicer is gone.
"""

import json
import os
import shutil
import sys
import tempfile
import threading
import traceback
import warnings
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO

from gpmm.errors import GPMMError, GPMMWarning
from gpmm.scene.worker.exchange import (
    ANSWER,
    PROGRESS,
    REQUEST,
    Answer,
    kill_tree,
    receive,
    send,
    using_temporary_files,
    warning_messages,
)

_LIKELY_MODULES = (
    "gpmm.scene.jobs.registration",
    "gpmm.scene.jobs.models",
    "gpmm.scene.jobs.previews",
    "gpmm.workflows.evaluate",
    "gpmm.geometry.polydata",
    "vtkmodules.vtkFiltersCore",
)
"""What the commonest jobs need, which is loaded for as long as the process waits for its job."""


def main() -> None:
    # On Windows, a library cannot load while a thread waits on descriptor 0.
    lifeline = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    ready = SimpleQueue[Path]()
    threading.Thread(target=_watch, args=(lifeline, ready), daemon=True).start()
    for module in _LIKELY_MODULES:
        if ready.empty():
            import_module(module)
    folder = ready.get()
    tempfile.tempdir = str(folder)  # So that Elastix's copies of the scans go with the job's.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GPMMWarning)
        value, error = _outcome(folder)
    messages = warning_messages(caught)
    tempfile.tempdir = str(folder.parent)  # A message must name a folder that will still be there.
    try:
        with using_temporary_files():
            send(Answer(value, error, messages), folder / ANSWER)
    except GPMMError as no_room:
        for file in folder.glob(f"{ANSWER}.*"):
            file.unlink()
        send(Answer(None, no_room, []), folder / ANSWER)
    threading.Event().wait()  # Slicer ends the process when it has the answer.


def _outcome(folder: Path) -> tuple[object, GPMMError | None]:
    """The job's value, or its error."""
    try:
        with (folder / PROGRESS).open("w", buffering=1) as file:

            def progress(done: float, stage: str) -> None:
                print(json.dumps([done, stage]), file=file)

            function, arguments, directory = receive(folder / REQUEST)
            os.chdir(directory)
            return function(**arguments, progress=progress), None
    except GPMMError as error:
        return None, error
    except MemoryError:
        return None, GPMMError("The job ran out of memory. Crop the volumes, or close other programs.")
    except Exception as error:
        failure = GPMMError(f"The job failed unexpectedly ({type(error).__name__}: {error}). Please report this.")
        failure.add_note(traceback.format_exc())
        return None, failure


def _watch(lifeline: BinaryIO, ready: SimpleQueue[Path]) -> None:
    """Pass the folder on when its request is there, and clean up after a Slicer that has gone."""
    if not (line := lifeline.readline()):
        os._exit(0)
    folder = Path(json.loads(line))
    for _ in lifeline:
        ready.put(folder)
    for _ in range(2):  # The job may write a file during the first pass.
        shutil.rmtree(folder, ignore_errors=True)
    try:
        kill_tree(os.getpid() if sys.platform == "win32" else os.getpgrp())
    finally:
        os._exit(1)


if __name__ == "__main__":
    main()
