"""Threads over all cores. numpy, scipy and SimpleITK release the interpreter lock while they compute."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")
Value = TypeVar("Value")

_THREAD_NAME = "gpmm-worker"


def cores() -> int:
    """The number of cores this process may use. The environment variable GPMM_THREADS can lower it."""
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("GPMM_THREADS", "")
    return max(min(int(limit), available), 1) if limit.isdecimal() else available


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool per process, since a forked child inherits no threads."""
    return ThreadPoolExecutor(cores(), _THREAD_NAME)


def parallel_map(function: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Apply `function` to every item on all cores, keeping their order. A nested call stays on its thread."""
    items = list(items)
    if len(items) < 2 or cores() == 1 or threading.current_thread().name.startswith(_THREAD_NAME):
        return [function(item) for item in items]
    with single_threaded_blas():
        return list(_pool(os.getpid()).map(function, items))


def chunks(count: int, size: int) -> list[slice]:
    """Cut `range(count)` into slices of nearly equal length, at most `size`."""
    pieces = -(-count // max(size, 1))
    return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


@cache
def _openblas() -> tuple[Any, Any] | None:
    """The thread-count getter and setter of the OpenBLAS in numpy's wheel. Slicer has no threadpoolctl."""
    package = Path(np.__file__).parent
    for path in [*package.parent.glob("numpy.libs/*openblas*"), *package.glob(".dylibs/*openblas*")]:
        library = ctypes.CDLL(str(path))
        if hasattr(library, "scipy_openblas_set_num_threads64_"):
            return library.scipy_openblas_get_num_threads64_, library.scipy_openblas_set_num_threads64_
    return None


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS to one thread. Its idle threads spin, which halves the speed of ours."""
    blas = _openblas()
    threads = blas[0]() if blas else 1
    if blas is None or threads == 1:
        yield
        return
    blas[1](1)
    try:
        yield
    finally:
        blas[1](threads)
