"""Models tensors that share memory, using ONNX values, which cannot be changed in place.

A write through a view must reach its base and the base's other views. The write is propagated only when one of those is
read, so `relu_` on a tensor with no other views costs nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.complex import Tensor, real_part, zip_parts


@dataclass(frozen=True)
class View:
    """`derive` computes a view from its parent. `restore` computes the new parent from the old and a changed view."""

    derive: Callable[[Tensor], Tensor]
    restore: Callable[[Tensor, Tensor], Tensor]
    certain: bool = True  # false if it might be a copy


class _Storage:
    def __init__(self) -> None:
        self.writes = 0
        self.unsettled: Cell | None = None  # the view last written to, until that write has been propagated to the base
        self.cells: list[Cell] = []  # the base, then its views


class Cell:
    """The current value of a name in the graph: a number, or a tensor that may be a view of another cell."""

    def __init__(self, value: Any, parent: Cell | None = None, view: View | None = None) -> None:
        self._value = value
        self._link = (parent, view) if parent and view else None
        self._storage: _Storage = parent._storage if parent else _Storage()
        self._seen = self._storage.writes
        self._storage.cells.append(self)

    @property
    def base(self) -> Cell:
        return self._storage.cells[0]

    def saved(self) -> Callable[[], None]:
        """Returns a function that restores this memory to its current state, to undo the writes of a branch."""
        storage = self._storage
        counters, states = (storage.writes, storage.unsettled), [(c, c._value, c._seen) for c in storage.cells]

        def restore() -> None:
            storage.writes, storage.unsettled = counters
            for cell, value, seen in states:
                cell._value, cell._seen = value, seen

        return restore

    def read(self) -> Any:
        if self._seen != self._storage.writes:
            self.settle()
            self._refresh()
        return self._value

    def write(self, value: Tensor) -> None:
        if self._storage.unsettled is not self:
            self.settle()
            self._refresh()  # refresh the parents too, since the write will be merged into their current values
        self._storage.writes += 1
        self._storage.unsettled = self
        self._value, self._seen = value, self._storage.writes

    def settle(self) -> None:
        """Propagate the last write to this memory up to its base."""
        cell, self._storage.unsettled = self._storage.unsettled, None
        while cell and cell._link:
            parent, view = cell._link
            parent._value, parent._seen = _checked(view).restore(parent._value, cell._value), cell._seen
            cell = parent

    def _refresh(self) -> None:
        stale, cell = [], self
        while cell._seen != self._storage.writes and cell._link:
            stale.append((cell, *cell._link))
            cell = cell._link[0]
        for cell, parent, view in reversed(stale):
            cell._value, cell._seen = _checked(view).derive(parent._value), self._storage.writes


def _checked(view: View) -> View:
    if not view.certain:
        raise Refusal(
            "it reads a tensor after a write to another, and the graph does not tell whether the two share memory",
            "use view() or clone() in place of reshape(), or write out of place",
        )
    return view


def scatter_through(b: Builder, derive: Callable[[Tensor], Tensor], parent: Tensor, view: Tensor) -> Tensor:
    """Write a view back into its parent. Applying the view to a tensor of indices shows where each element goes."""
    shape = b.shape(real_part(parent))
    numbered = b.Reshape(b.Range(0, b.const(math.prod(shape)), 1), shape, allowzero=1)
    positions = b.Reshape(derive(numbered), [-1])

    def scatter(old: Value, new: Value) -> Value:
        return b.Reshape(b.ScatterElements(b.Reshape(old, [-1]), positions, b.Reshape(new, [-1])), shape, allowzero=1)

    return zip_parts(b, scatter, parent, view)
