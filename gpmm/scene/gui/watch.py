"""Observers that follow a changing set of nodes."""

from collections.abc import Callable, Iterable
from typing import Any


class Watch:
    """Calls an action on the events that it was last told to follow."""

    def __init__(self, action: Callable[[], Any], priority: float = 0.0) -> None:
        self._action, self._priority = action, priority
        self._tags: dict[tuple[Any, Any], int] = {}

    def follow(self, nodes: Iterable[Any] = (), events: Iterable[Any] = ()) -> None:
        wanted = {(node, event) for node in nodes if node is not None for event in events}
        for node, event in self._tags.keys() - wanted:
            node.RemoveObserver(self._tags.pop((node, event)))
        for node, event in wanted - self._tags.keys():
            self._tags[node, event] = node.AddObserver(event, lambda *_event: self._action(), self._priority)
