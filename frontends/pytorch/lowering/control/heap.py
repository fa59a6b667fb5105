"""The values of a running script, and the memory that holds its tensors, lists and objects.

A tensor is a `Ref`. A list, dict or object is a `Box`. A number that is known only at run time is a `Size` or a 0-d
`Value`. Anything else is the Python value itself.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Value
from converter.ir.symbols import Dim
from converter.report import Problem

from ...graph.names import stateful
from ...graph.nodes import Ref
from ..views import Cell

UNDEFINED = object()  # what a variable holds on a path that never reads it


class Failed(Exception):
    """A value that could not be converted. It is raised when used, and is an error only if an output needs it."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(dict.fromkeys(problems))


class Raised(Exception):
    """The script itself raises on this path."""


@dataclass(eq=False)
class Box:
    """A mutable container. Its content is replaced on each write, and never changed in place.

    A list holds a tuple or `Items`. A dict or an object holds a dict.
    """

    content: Any


@dataclass(frozen=True, eq=False)
class Items:
    """Tensors whose number is known only when the model runs: an ONNX sequence."""

    sequence: Value
    dtype: DataType
    dims: tuple[Dim | None, ...]  # the sizes that all the tensors share; `None` if they may differ
    memory: Box  # represents the memory of all the tensors, to track aliasing


Place = Cell | Box


@dataclass
class Scope:
    """Records the writes of a branch or a loop body to places that were created outside it."""

    undo: dict[Place, Callable[[], None]] = field(default_factory=dict)
    written: dict[Place, None] = field(default_factory=dict)


class Heap:
    def __init__(self, fail: Callable[[Refusal], Failed]) -> None:
        self.cells: dict[str, Cell] = {}
        self._fail = fail
        self._numbers = itertools.count()
        self._scopes: list[Scope] = []
        self._depths: dict[Place, int] = {}  # the depth of the scope that created each place
        self._lasting: dict[Place, str] = {}  # places that outlive a call, with their names in the model
        self._maybe_same: dict[Place, dict[Place, None]] = {}
        self._spoiled: dict[Place, Failed] = {}

    def new_name(self) -> str:
        return f"t{next(self._numbers)}"

    def tensor(self, value: Any) -> Ref:
        name = self.new_name()
        self.cells[name] = Cell(value)
        return self.adopt(name)

    def adopt(self, name: str) -> Ref:
        self._depths.setdefault(self.cells[name].base, len(self._scopes))
        return Ref(name)

    def box(self, content: Any) -> Box:
        box = Box(content)
        self._depths[box] = len(self._scopes)
        return box

    def place(self, x: Ref | Place) -> Place:
        return self.cells[x.name].base if isinstance(x, Ref) else x

    def keep(self, x: Ref | Box, name: str) -> None:
        """Mark a value as belonging to the module, so that a write to it is refused as state."""
        self._lasting[self.place(x)] = name

    def is_outer(self, x: Ref | Place) -> bool:
        return self._depths.get(self.place(x), 0) < len(self._scopes)

    def read(self, x: Ref | Place | Failed) -> Any:
        if isinstance(x, Failed):
            raise x
        place = self._visit(x)
        if place in self._spoiled:
            raise self._spoiled[place]
        return x.content if isinstance(x, Box) else (self.cells[x.name] if isinstance(x, Ref) else x).read()

    def write(self, place: Place, content: Any) -> None:
        self.announce_write(place)
        if isinstance(content, Failed):
            self.spoil(place, content)
        elif isinstance(place, Box):
            place.content = content
        else:
            place.write(content)

    def announce_write(self, x: Ref | Place) -> None:
        place = self._visit(x)
        if self.is_outer(place):
            self._scopes[-1].written[place] = None
        for other in self._maybe_same.get(place, [place]):
            if other in self._lasting:
                raise stateful(self._lasting[other])
            if other is not place and other not in self._spoiled:
                message = "it writes to a value that, depending on a branch or loop, may also be one that is read later"
                self._spoiled[other] = self._fail(Refusal(message, "write out of place, or to a clone()"))

    def spoil(self, x: Ref | Place, failed: Failed) -> None:
        """Mark the value, and all that may share its memory, as unknown. Reading them then raises `failed`."""
        for place in self._maybe_same.get(self.place(x), [self.place(x)]):
            self._spoiled.setdefault(place, failed)

    def count_spoiled(self) -> int:
        """The number of spoiled places that the current scope can see."""
        return sum(self._depths.get(place, 0) <= len(self._scopes) for place in self._spoiled)

    def entangle(self, *things: Ref | Place) -> None:
        """Record that these may share memory, so that a write to one makes the others unknown."""
        group = {p: None for x in things for p in self._maybe_same.get(self.place(x), [self.place(x)])}
        self._maybe_same.update(dict.fromkeys(group, group))

    def is_same(self, first: Any, second: Any) -> bool:
        """Python's `is`."""
        if isinstance(first, Ref) and isinstance(second, Ref):
            first, second = self.cells[first.name], self.cells[second.name]
        if first is not second and isinstance(first, Place) and second in list(self._maybe_same.get(first, ())):
            raise Refusal("whether the two are the same object depends on a branch or loop", "compare their values")
        return first is second

    def _visit(self, x: Ref | Place) -> Place:
        place = self.place(x)
        if self.is_outer(place) and place not in self._scopes[-1].undo:
            self._scopes[-1].undo[place] = place.saved() if isinstance(place, Cell) else _saved(place)
        return place

    @contextlib.contextmanager
    def scope(self) -> Iterator[Scope]:
        """Writes inside are undone at the end."""
        self._scopes.append(Scope())
        try:
            yield self._scopes[-1]
        finally:
            for undo in self._scopes.pop().undo.values():
                undo()

    def content(self, x: Any) -> Any:
        """What a list, dict or object holds; any other value is its own content."""
        return self.read(x) if isinstance(x, Box | Failed) else x

    def counted(self, x: Any) -> Any:
        """Like `content`, but refuses a list whose length is known only at run time."""
        if isinstance(content := self.content(x), Items):
            raise Refusal("it takes a list whose length is known only when the model runs", "torch.stack it first")
        return content

    def plain(self, x: Any) -> Any:
        """The value with each list and tuple in it as a Python list."""
        content = self.counted(x)
        return [self.plain(part) for part in content] if isinstance(content, tuple) else x


def _saved(box: Box) -> Callable[[], None]:
    content = box.content
    return lambda: setattr(box, "content", content)
