"""Long work in three steps: read the nodes, compute in a worker process, and only then change the scene."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar

import SimpleITK as sitk
import slicer
import vtk

from gpmm.errors import GPMMError, GPMMWarning
from gpmm.progress import Progress, silent
from gpmm.scene.nodes.changes import version
from gpmm.scene.nodes.volumes import scalars_of, using_copies
from gpmm.scene.worker.exchange import Answer
from gpmm.scene.worker.process import Worker, in_background, is_done, take_worker

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Instance = TypeVar("Instance")


class Interrupted(GPMMError):
    """An input left the scene while its job ran."""


@dataclass(frozen=True)
class SceneTask(Generic[Result]):
    """A job for the worker, and what to do with its value."""

    function: Callable[..., object]
    """It runs in the worker, with `arguments` and `progress`. Its module must not import Slicer."""
    arguments: Mapping[str, object]
    deliver: Callable[[Any], Result] = lambda value: value
    """It puts the function's value into the scene, and returns what the caller gets."""
    inputs: tuple[slicer.vtkMRMLNode, ...] = ()
    """The nodes that must stay in their scene. `SceneCall` fills this in."""


class SceneCall(Generic[Parameters, Result]):
    """Decorates a function that returns a `SceneTask`. Calling it waits for the result; a panel starts its `task`."""

    def __init__(self, prepare: Callable[Parameters, SceneTask[Result]]) -> None:
        self._prepare = prepare
        update_wrapper(self, prepare)

    def task(self, *arguments: Parameters.args, **options: Parameters.kwargs) -> SceneTask[Result]:
        inputs = {name: value for name, value in options.items() if name != "previous"}  # Its nodes are outputs.
        return replace(self._prepare(*arguments, **options), inputs=tuple(nodes_in([arguments, inputs])))

    def __call__(self, *arguments: Any, progress: Progress = silent, **options: Any) -> Result:
        with closing(take_worker()) as worker:  # It loads its libraries while the nodes are read.
            job = Job(self.task(*arguments, **options), worker)
            while not job.poll(progress):
                time.sleep(0.01)
        return job.result


class Job(Generic[Result]):
    """A running task. Poll it from the main thread."""

    result: Result
    """It is there once `poll` has returned True."""

    def __init__(self, task: SceneTask[Result], worker: Worker | None = None) -> None:
        self._deliver = task.deliver
        self._copies: Future[list[tuple[sitk.Image, vtk.vtkDataArray]]] | None = None
        """The answer's voxels in VTK's memory. Copying them there on the main thread would hold the window."""
        self._inputs = [(node, node.GetScene()) for node in task.inputs]
        self._versions = {node: version(node) for node in task.inputs}
        self.worker = worker or take_worker()
        try:
            self.worker.submit(task.function, task.arguments)
        except BaseException:
            self.cancel()
            raise

    def poll(self, progress: Progress = silent) -> bool:
        """Whether the result has now been delivered. The job's errors and warnings surface here."""
        try:
            for node, scene in self._inputs:
                if scene is not None and not scene.IsNodePresent(node):
                    raise Interrupted(f"Stopped, because {node.GetName()} was removed from the scene.")
            answer = self.worker.answer()
            if answer is None:
                progress(*self.worker.progress())
                return False
            self._copies = self._copies or in_background(_copy_images, answer)
            if not is_done(self._copies):
                return False
        except BaseException:
            self.cancel()
            raise
        self.cancel()
        value, error, messages = answer
        if changed := [node.GetName() for node, before in self._versions.items() if version(node) != before]:
            messages.append(f"Changed while the job ran: {', '.join(changed)}. Run it again to take that into account.")
        for message in messages:
            warnings.warn(message, GPMMWarning, stacklevel=4)
        if error is not None:
            raise error
        with using_copies(self._copies.result()):
            self.result = self._deliver(value)
        return True

    def cancel(self) -> None:
        self.worker.close()


def nodes_in(value: object) -> Iterator[slicer.vtkMRMLNode]:
    return _instances_in(value, slicer.vtkMRMLNode)


def _copy_images(answer: Answer) -> list[tuple[sitk.Image, vtk.vtkDataArray]]:
    return [(image, scalars_of(image)) for image in _instances_in(answer, sitk.Image)]


def _instances_in(value: object, kind: type[Instance]) -> Iterator[Instance]:
    """All of a class in a nest of sequences, dictionaries and this package's dataclasses."""
    if isinstance(value, kind):
        yield value
    elif is_dataclass(value) and type(value).__module__.startswith("gpmm.scene"):
        yield from _instances_in([getattr(value, field.name) for field in fields(value)], kind)
    elif isinstance(value, dict):
        yield from _instances_in(list(value.values()), kind)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _instances_in(item, kind)
