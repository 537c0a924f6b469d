"""Where the cases are registered: in processes on this machine, or on a Dask cluster."""

from __future__ import annotations

import json
import math
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from threading import Lock

import gpmm
from gpmm.errors import GPMMWarning, InputError
from gpmm.io.files.paths import cause_of
from gpmm.parallel import THREAD_VARIABLES, cores
from gpmm.workflows.cohort import work
from gpmm.workflows.cohort.work import Task

MOST_WORKERS = 8
"""By default. An image registration takes about a gigabyte."""
PATIENCE = 0.25
"""Seconds between reports of progress, at which a job can be cancelled."""
IDLE_CLUSTER = 10.0
"""Seconds after which a job says that its cluster has no workers."""
_CRASH = "Its worker was ended, as happens when memory runs out. Resume with fewer workers."

Report = Callable[[int], None]
"""Called now and then with the number of tasks that are finished."""


def run_locally(tasks: Sequence[Task], report: Report, workers: int | None) -> None:
    """Each worker has one case at a time, so that a crash costs that case alone."""
    count = min(workers or min(cores(), MOST_WORKERS), len(tasks))
    environment = dict(os.environ) | dict.fromkeys(THREAD_VARIABLES, str(max(cores() // count, 1)))
    environment["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(Path(gpmm.__file__).parents[1]), os.getenv("PYTHONPATH")])
    )
    waiting, finished, processes, lock = list(reversed(tasks)), list[str](), list[subprocess.Popen[bytes]](), Lock()

    def attend() -> None:
        process = None
        while True:
            with lock:
                if not waiting:
                    return
                task = waiting.pop()
                if process is None:
                    command = [sys.executable, "-P", "-m", work.__name__]
                    process = subprocess.Popen(
                        command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
                    )
                    processes.append(process)
            if not _answered(process, task):
                process = None
                if cancelled:
                    return
                work.fail(task, _CRASH)
            finished.append(task["name"])

    cancelled = False
    with ThreadPoolExecutor(count) as pool:
        try:
            pending = {pool.submit(attend) for _ in range(count)}
            while pending:
                done, pending = wait(pending, PATIENCE, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                report(len(finished))
        finally:
            with lock:
                cancelled = True
                waiting.clear()
            for process in processes:
                process.terminate()
            pool.shutdown()
            for process in processes:
                process.communicate()


def _answered(process: subprocess.Popen[bytes], task: Task) -> bool:
    assert process.stdin and process.stdout
    with suppress(OSError):
        process.stdin.write(json.dumps(task).encode() + b"\n")
        return bool(process.stdout.readline())
    return False


def run_on_cluster(tasks: Sequence[Task], report: Report, scheduler: str) -> None:
    """Dask gives the case of a lost worker to another one."""
    try:
        import distributed
    except ImportError:
        raise InputError("A cluster needs Dask. Install it with: pip install 'dask[distributed]'") from None
    try:
        client = distributed.Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler} ({cause_of(error)}). Check its address.") from error

    def run_if_installed(task: Task, version: str) -> str | None:
        """Give the worker's fault, if it has one. A local function travels whole, and so it arrives without gpmm."""
        try:
            from gpmm import __version__
            from gpmm.workflows.cohort.work import run_case
        except ImportError as error:
            return f"cannot load gpmm ({error})"
        if __version__ != version:
            return f"has gpmm {__version__}"
        run_case(task)
        return None

    with client:
        pending = {client.submit(run_if_installed, task, gpmm.__version__, pure=False): task for task in tasks}
        check_at = time.monotonic() + IDLE_CLUSTER
        while pending:
            time.sleep(PATIENCE)
            for future in [future for future in pending if future.done()]:
                task = pending.pop(future)
                try:
                    if fault := future.result():
                        raise InputError(
                            f"A worker of {scheduler} {fault}. "
                            f"Install gpmm {gpmm.__version__} for every worker, and run again to resume."
                        )
                except distributed.KilledWorker:
                    work.fail(task, _CRASH)
                except distributed.CancelledError as error:
                    raise InputError(f"The scheduler at {scheduler} was lost. Run again to resume.") from error
            if time.monotonic() > check_at:
                check_at = math.inf
                if not client.scheduler_info().get("workers"):
                    warnings.warn(f"{scheduler} has no workers. The job waits for one.", GPMMWarning, stacklevel=2)
            report(len(tasks) - len(pending))
