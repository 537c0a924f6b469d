"""Threads over all cores. numpy, scipy and SimpleITK release the interpreter lock while they compute."""

import ctypes
import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
Value = TypeVar("Value")

THREAD_VARIABLES = (
    "GPMM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "OMP_NUM_THREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
)
"""The environment variables that limit the threads of a new process."""
_THREAD_NAME = "gpmm-worker"
_ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
_SINGLE_THREADED = 1
"""OpenBLAS's number of threads, and also Accelerate's BLAS_THREADING_SINGLE_THREADED."""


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

    def call(item: Item) -> Value:
        with single_threaded_blas():  # Accelerate has a setting for each thread, and OpenBLAS one for the process.
            return function(item)

    with single_threaded_blas():
        return list(_pool(os.getpid()).map(call, items))


def side_by_side(function: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
    """As `parallel_map` for a few long jobs, which can each use the pool. The first stays on the calling thread."""
    if len(items) < 2 or cores() == 1:
        return [function(item) for item in items]
    with single_threaded_blas(), ThreadPoolExecutor(len(items) - 1) as threads:
        others = threads.map(function, items[1:])
        return [function(items[0]), *others]


def chunks(count: int, size: int) -> list[slice]:
    """Cut `range(count)` into slices of nearly equal length, at most `size`."""
    pieces = math.ceil(count / max(size, 1))
    return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(pieces)]


@cache
def _blas_threading() -> tuple[Callable[[], int], Callable[[int], object]] | None:
    """The getter and setter of threading in the BLAS of numpy's wheel. Slicer has no threadpoolctl."""
    package = Path(np.__file__).parent
    for path in [*package.parent.glob("numpy.libs/*openblas*"), *package.glob(".dylibs/*openblas*")]:
        library = ctypes.CDLL(str(path))
        if hasattr(library, "scipy_openblas_set_num_threads64_"):
            return library.scipy_openblas_get_num_threads64_, library.scipy_openblas_set_num_threads64_
    if sys.platform == "darwin":
        library = ctypes.CDLL(_ACCELERATE)
        if hasattr(library, "BLASSetThreading"):  # From macOS 15
            return library.BLASGetThreading, library.BLASSetThreading
    return None


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS to one thread. Its idle threads spin, which halves the speed of ours."""
    controls = _blas_threading()
    if controls is None or controls[0]() == _SINGLE_THREADED:
        yield
        return
    get_threading, set_threading = controls
    before = get_threading()
    set_threading(_SINGLE_THREADED)
    try:
        yield
    finally:
        set_threading(before)
