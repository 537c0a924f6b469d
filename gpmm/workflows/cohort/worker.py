"""A worker, which runs the tasks of a job. A local one takes them from the standard input of its parent.

Tasks and answers travel as pickles, only ever between a job and its own workers, and never through a file.
"""

from __future__ import annotations

import os
import pickle
import sys
import threading
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from gpmm.errors import GPMMError, GPMMWarning
from gpmm.progress import Progress, silent

Result = TypeVar("Result", covariant=True)
_ONE_AT_A_TIME = threading.Lock()
"""Catching warnings is not safe among threads."""


class Task(Protocol[Result]):
    """One piece of a job, which can be sent to another process or machine."""

    def run(self, progress: Progress = silent) -> Result:
        """Do the work."""

    def crashed(self, cause: str) -> Result:
        """What stands for the result if the worker is lost."""


@dataclass(frozen=True, eq=False)
class Reply(Generic[Result]):
    """What a task returned or raised in a worker, and what it warned of."""

    outcome: Result | Exception
    messages: tuple[str, ...] = ()

    def delivered(self) -> Result:
        """Warn, and return or raise, as if the task had run here."""
        for message in self.messages:
            warnings.warn(message, GPMMWarning, stacklevel=2)
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome


def answer(pickled_task: bytes) -> bytes:
    """Run a task, and give its pickled `Reply`."""
    with _ONE_AT_A_TIME, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GPMMWarning)
        try:
            outcome = pickle.loads(pickled_task).run()
        except GPMMError as error:
            outcome = error
        except Exception as error:  # Not every library's exception survives a pickle.
            outcome = RuntimeError(f"A worker raised {type(error).__name__}: {error}")
    messages = tuple(str(warning.message) for warning in caught if warning.category is GPMMWarning)
    return pickle.dumps(Reply(outcome, messages))


def serve() -> None:
    """Answer each task in turn. The worker ends when its parent does, since its input closes."""
    with suppress(BrokenPipeError, KeyboardInterrupt, EOFError), os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # What libraries print must not pass for an answer.
        while True:
            pickle.dump(answer(pickle.load(sys.stdin.buffer)), answers)
            answers.flush()
