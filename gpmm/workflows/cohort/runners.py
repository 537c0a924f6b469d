"""Where the tasks of a job are run: in processes on this machine, or on a Dask cluster."""

from __future__ import annotations

import math
import os
import pickle
import subprocess
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Generic

from gpmm import __version__
from gpmm.errors import GPMMWarning, InputError
from gpmm.io.files.paths import cause_of
from gpmm.parallel import THREAD_VARIABLES, cores
from gpmm.workflows.cohort import worker
from gpmm.workflows.cohort.worker import Reply, Result, Task

MAX_DEFAULT_WORKERS = 8
"""An image registration takes about a gigabyte."""
POLL_SECONDS = 0.25
"""Between reports of progress, at which a job can be cancelled."""
IDLE_CLUSTER = 10.0
"""Seconds after which a job says that its cluster has no workers."""
_CRASH = "Its worker was ended, as happens when memory runs out. Run again with fewer workers."

Report = Callable[[int], None]
"""Called now and then with the number of tasks that are finished."""


@dataclass(frozen=True)
class Workers:
    """So many local processes, by default one a core; or the cluster of a Dask scheduler."""

    count: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.count is not None and (self.count < 1 or self.scheduler):
            raise InputError("Give either a positive number of local workers, or a scheduler.")

    @classmethod
    def if_given(cls, count: int | None, scheduler: str | None) -> Workers | None:
        """None, if a job that can run in its own process was given neither."""
        return None if count is None and not scheduler else cls(count, scheduler)

    def run(self, tasks: Sequence[Task[Result]], report: Report) -> list[Result]:
        """The tasks' results, in their order."""
        if self.scheduler:
            return run_on_cluster(tasks, report, self.scheduler)
        return run_locally(tasks, report, self.count)


def run_locally(tasks: Sequence[Task[Result]], report: Report, workers: int | None) -> list[Result]:
    """Each worker has one task at a time, so that a crash costs that task alone."""
    count = min(workers or min(cores(), MAX_DEFAULT_WORKERS), len(tasks))
    job = _LocalJob(tasks, threads=max(cores() // count, 1))
    with ThreadPoolExecutor(count) as attendants:
        try:
            pending = {attendants.submit(job.attend) for _ in range(count)}
            while pending:
                done, pending = wait(pending, POLL_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                report(len(job.answers))
        finally:
            job.stop()
            attendants.shutdown()
            for process in job.processes:
                process.communicate()
    return [job.answers[number].delivered() for number in range(len(tasks))]


class _LocalJob(Generic[Result]):
    """A queue of tasks, from which several threads each feed one process."""

    def __init__(self, tasks: Sequence[Task[Result]], threads: int) -> None:
        self.waiting = deque(enumerate(tasks))
        self.answers: dict[int, Reply[Result]] = {}
        self.processes: list[subprocess.Popen[bytes]] = []
        self.is_stopped = False
        self.lock = Lock()
        self.environment = dict(os.environ) | dict.fromkeys(THREAD_VARIABLES, str(threads))
        search_path = [str(Path(__file__).parents[3]), os.getenv("PYTHONPATH")]
        self.environment["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))

    def attend(self) -> None:
        """Give tasks to one process until none is left. A process that is lost is replaced."""
        process = None
        while True:
            with self.lock:
                if self.is_stopped or not self.waiting:
                    return
                number, task = self.waiting.popleft()
                process = process or self._started()
            answer = _answered(process, task)
            if self.is_stopped:
                return
            if answer is None:
                process = None
                answer = Reply(task.crashed(_CRASH))
            elif isinstance(answer.outcome, Exception):
                raise answer.outcome
            self.answers[number] = answer

    def stop(self) -> None:
        with self.lock:
            self.is_stopped = True
        for process in self.processes:
            process.terminate()

    def _started(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-c", f"from {worker.__name__} import serve; serve()"]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self.environment)
        self.processes.append(process)
        return process


def _answered(process: subprocess.Popen[bytes], task: Task[Result]) -> Reply[Result] | None:
    """None if the process ends before it has answered."""
    assert process.stdin and process.stdout
    try:
        pickle.dump(pickle.dumps(task), process.stdin)
        process.stdin.flush()
        return pickle.loads(pickle.load(process.stdout))
    except (OSError, EOFError, pickle.UnpicklingError):
        with suppress(OSError):  # What is left in its buffer can never be sent.
            process.stdin.close()
        process.stdin = None
        return None


def run_on_cluster(tasks: Sequence[Task[Result]], report: Report, scheduler: str) -> list[Result]:
    """Dask gives the task of a lost worker to another one. Only a few tasks for each worker are under way at a time."""
    try:
        import distributed
    except ImportError:
        raise InputError("A cluster needs Dask. Install it with: pip install 'dask[distributed]'") from None
    try:
        client = distributed.Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler} ({cause_of(error)}). Check its address.") from error

    def answer_if_installed(pickled_task: bytes, version: str) -> bytes | str:
        """The answer, or else the worker's fault. A local function travels whole, and so it arrives without gpmm."""
        try:
            from gpmm import __version__ as installed
            from gpmm.workflows.cohort.worker import answer
        except ImportError as error:
            return f"cannot load gpmm ({error})"
        return answer(pickled_task) if installed == version else f"has gpmm {installed}"

    def result_of(future: distributed.Future, task: Task[Result]) -> Result:
        try:
            reply = future.result()
        except distributed.KilledWorker:
            return task.crashed(_CRASH)
        except distributed.CancelledError as error:
            raise InputError(lost) from error
        if isinstance(reply, str):
            raise InputError(
                f"A worker of {scheduler} {reply}. Install gpmm {__version__} for every worker, and run again."
            )
        return pickle.loads(reply).delivered()

    lost = f"The scheduler at {scheduler} was lost. Run again."
    waiting = deque(range(len(tasks)))
    pending: dict[distributed.Future, int] = {}
    results: dict[int, Result] = {}
    warn_at = time.monotonic() + IDLE_CLUSTER
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # A task may hold an image.
        while waiting or pending:
            try:
                workers = len(client.nthreads())
            except (OSError, RuntimeError) as error:
                raise InputError(lost) from error
            if not workers and time.monotonic() > warn_at:
                warn_at = math.inf
                warnings.warn(f"{scheduler} has no workers. The job waits for one.", GPMMWarning, stacklevel=2)
            while waiting and len(pending) < 3 * max(workers, 1):
                number = waiting.popleft()
                future = client.submit(answer_if_installed, pickle.dumps(tasks[number]), __version__, pure=False)
                pending[future] = number
            time.sleep(POLL_SECONDS)
            for future in [future for future in pending if future.done()]:
                number = pending.pop(future)
                results[number] = result_of(future, tasks[number])
            report(len(results))
    return [results[number] for number in range(len(tasks))]
