"""Reacting to the scene: observers that follow a changing set of nodes, and timers that gather their events."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import qt
import vtk


class Watch:
    """Calls an action on the events that it was last told to follow."""

    def __init__(self, action: Callable[[], object], priority: float = 0.0) -> None:
        self._action = action
        self._priority = priority
        self._tags: dict[tuple[vtk.vtkObject, int], int] = {}

    def follow(self, nodes: Iterable[vtk.vtkObject | None] = (), events: Iterable[int] = ()) -> None:
        subscriptions = {(node, event) for node in nodes if node is not None for event in events}
        for node, event in self._tags.keys() - subscriptions:
            node.RemoveObserver(self._tags.pop((node, event)))
        for node, event in subscriptions - self._tags.keys():
            self._tags[node, event] = node.AddObserver(event, lambda *_event: self._action(), self._priority)


def single_shot(action: Callable[[], object], milliseconds: int = 0) -> qt.QTimer:
    """A timer that acts once after it is started, however often that happens meanwhile."""
    timer = qt.QTimer()
    timer.setInterval(milliseconds)
    timer.setSingleShot(True)
    timer.connect("timeout()", action)
    return timer
