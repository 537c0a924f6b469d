"""A section that edits a list of items, such as a prior's terms, with one set of widgets."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import ClassVar

from gpmm.scene.gui.form import Value
from gpmm.scene.gui.section import Section


class Listing(Section):
    """The widgets whose names start with `item` hold the selected item's values, stored under its own number."""

    item: ClassVar[str]
    """The word for an item, such as "term". Its list is then "termList", and the numbers are stored as "terms"."""
    current = 0
    """The number of the item that the widgets show, or 0."""

    def describe(self, number: int) -> str:
        """An item's row in the list."""
        raise NotImplementedError

    def key(self, name: str) -> str:
        return f"{name}{self.current}" if name.startswith(self.item) else name

    def setup(self) -> None:
        self._rows: list[str] = []
        self._list = getattr(self.ui, f"{self.item}List")
        self._list.connect("currentRowChanged(int)", self._select)
        self._list.maximumHeight = 120

    def refresh(self) -> None:
        numbers = self.numbers()
        if self.current not in numbers:
            self.current = numbers[0] if numbers else 0
        if (rows := [self.describe(number) for number in numbers]) != self._rows:
            self._rows = rows
            self._list.clear()
            self._list.addItems(rows)
        self._list.currentRow = numbers.index(self.current) if numbers else -1

    def numbers(self) -> list[int]:
        return json.loads(self.form.node.GetParameter(f"{self.item}s") or "[]")

    def values(self, number: int) -> Callable[[str], Value]:
        """A function that gives an item's value for the widget of each name."""
        return lambda name: self.form.get(name, f"{name}{number}")

    def add(self) -> None:
        self.store([*self.numbers(), self.new_number()])

    def remove(self) -> None:
        self.store([number for number in self.numbers() if number != self.current])

    def new_number(self) -> int:
        """Make an item with default values the current one."""
        counter = f"last{self.item.title()}"
        number = int(self.form.node.GetParameter(counter) or 0) + 1
        self.form.node.SetParameter(counter, str(number))
        self.current = number
        return number

    def store(self, numbers: Sequence[int]) -> None:
        self.form.node.SetParameter(f"{self.item}s", json.dumps(numbers))

    def _select(self, row: int) -> None:
        if not self.form.is_muted and row >= 0:
            self.current = self.numbers()[row]
            self.panel.refresh()
