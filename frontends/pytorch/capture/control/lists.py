"""Lists whose length is known only when the model runs.

Such a list holds one `Counted` in place of its items. Using it in a way that needs them asks for its length.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch

from converter.ir import symbols
from converter.ir.symbols import Dim

from ...graph.nodes import Ref
from ..algebra import Atom
from ..numbers import Reach
from ..sym_numbers import SYMBOLIC, compute, decided, fixed, wrap
from ..tensors import Memory, Traced, aten, sample_value
from ..tracer import Tracer

NUMBER_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_EXTEND: ContextVar[Callable[[list[Any], Counted], None]] = ContextVar("extend")


@contextlib.contextmanager
def extending(extend: Callable[[list[Any], Counted], None]) -> Iterator[None]:
    """For one trace. `extend` records the loop that appends items to a list."""
    token = _EXTEND.set(extend)
    try:
        yield
    finally:
        _EXTEND.reset(token)


class Counted:
    """Items that are found by their position."""

    def __init__(self, length: Any, item: Callable[[Any], Any]) -> None:
        self._length, self._item = length, item

    def length(self) -> Any:
        return self._length

    def item(self, position: Any) -> Any:
        return self._item(position)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        """PyTorch's C++ code reads a list without calling its methods, and so finds this in it."""

        def plain(x: Any) -> Any:
            return list(x) if counted_in(x) else x

        return function(*map(plain, args), **{key: plain(x) for key, x in (kwargs or {}).items()})


@dataclass(eq=False)
class Stored(Counted):
    """Items that the graph holds as a sequence of tensors."""

    tracer: Tracer
    name: str
    kind: type  # of the items: a tensor, or a number
    dtype: Any
    dims: tuple[Dim | None, ...]  # `None` where the items may differ
    count: Dim
    samples: tuple[Any, ...]
    memory: Memory

    def length(self) -> Any:
        numbers = self.tracer.numbers
        count = numbers.algebra.canonical(self.count)
        if isinstance(count, str) and count not in numbers.made:
            hint = numbers.hint_for(count, len(self.samples))
            name = self.tracer.recording.add_number("python.length", [Ref(self.name)], hint)
            numbers.sized(name, count, hint)
        return count if isinstance(count, int) else wrap(numbers.made[count])

    def item(self, position: Any) -> Any:
        tracer, at, samples = self.tracer, sample_value(position), self._samples()
        sample = samples[at % len(samples) if tracer.is_off_path else at]
        index = Ref(position.node.number.name) if isinstance(position, SYMBOLIC) else position
        y = self._tensor("python.item_at", [index], sample, self.dims)
        tracer.scopes.share(y.entry.memory, [self.memory])
        return y if self.kind is torch.Tensor else tracer.item(y)

    def joined(self, dim: int, *, stack: bool) -> Any:
        with self.tracer.paused():
            sample = (torch.stack if stack else torch.cat)(self._samples(), dim)
        axis = dim % sample.dim()
        each = 1 if stack else self.dims[axis]
        length = None if each is None else symbols.multiply(self.count, each)
        dims = (*self.dims[:axis], length, *self.dims[axis + (not stack) :])
        return self._tensor("python.join", [axis, stack], sample, dims)

    def appended(self, item: Any) -> Stored | None:
        """`None` if the item is of another kind."""
        tracer = self.tracer
        if not isinstance(item, self.kind) or (self.kind is int and isinstance(item, bool)):
            return None
        x = tracer.entry(item if self.kind is torch.Tensor else aten.scalar_tensor.default(item, dtype=self.dtype))
        if (x.value.dtype, len(x.dims)) != (self.dtype, len(self.dims)):
            return None
        name = tracer.recording.add("python.append", [Ref(self.name), Ref(x.name)])
        same = tracer.numbers.algebra.canonical
        dims = tuple(
            a if a is not None and same(a) == same(b) else None for a, b in zip(self.dims, x.dims, strict=True)
        )
        memory = tracer.scopes.share(Memory(is_spoiled=self.memory.is_spoiled), [x.memory, *self.memory.origins])
        count, samples = symbols.add(self.count, 1), (*self.samples, x.value)
        return Stored(tracer, name, self.kind, self.dtype, dims, count, samples, memory)

    def _samples(self) -> tuple[Any, ...]:
        self.tracer.require_unspoiled(self.memory)
        if self.samples or not self.tracer.is_off_path:
            return self.samples
        with self.tracer.paused():
            return (torch.zeros([self.tracer.numbers.hint_for(size or 1, 1) for size in self.dims], dtype=self.dtype),)

    def _tensor(self, operator: str, args: list[Any], sample: Any, dims: Iterable[Dim | None]) -> Traced:
        tracer = self.tracer
        sizes = [new_size(tracer, Reach.VALUES) if size is None else size for size in dims]
        y = tracer.new(operator.removeprefix("python."), sample, sizes)
        node = tracer.recording.node(operator, [Ref(self.name), *args], {})
        node.outputs = [y.entry.name]
        tracer.recording.nodes.append(node)
        return y


def new_size(tracer: Tracer, reach: Reach, names: frozenset[str] = frozenset(), *, signed: bool = False) -> Dim:
    """A size that depends on the path taken."""
    return tracer.numbers.algebra.new(Atom("result.size", names, signed=signed, from_values=reach >= Reach.VALUES))


def counted_in(x: Any) -> Counted | None:
    first = list.__getitem__(x, 0) if type(x) is OpenList and list.__len__(x) else None
    return first if isinstance(first, Counted) else None


class OpenList(list[Any]):
    """An ordinary list, unless it holds a `Counted`."""

    def _settle(self) -> None:
        if counted := counted_in(self):
            list.__setitem__(self, slice(None), list(self._items(counted)))

    def _items(self, counted: Counted) -> Iterator[Any]:
        return map(counted.item, range(fixed(counted.length())))

    def __iter__(self) -> Iterator[Any]:
        counted = counted_in(self)
        return self._items(counted) if counted else super().__iter__()

    def __len__(self) -> int:
        counted = counted_in(self)
        return int(fixed(counted.length())) if counted else super().__len__()

    def __bool__(self) -> bool:
        counted = counted_in(self)
        return decided(counted.length()) if counted else super().__len__() > 0

    def __getitem__(self, index: Any) -> Any:
        counted = counted_in(self)
        if not counted:
            found = super().__getitem__(index)
            return OpenList(found) if isinstance(index, slice) else found
        if isinstance(index, slice):
            return _slice(self, counted, index)
        index = index.item() if isinstance(index, torch.Tensor) else index
        if isinstance(counted, Stored):  # ONNX counts from the end, and checks the range, as Python does
            return counted.item(index)
        length = counted.length()
        torch._check_index((index >= -length) & (index < length), lambda: "list index out of range")
        return counted.item(index % length if isinstance(index, SYMBOLIC) else index + length if index < 0 else index)

    def append(self, item: Any) -> None:
        if (counted := counted_in(self)) and not isinstance(counted, Stored):
            self.clear()
            _EXTEND.get()(self, counted)
        if isinstance(counted := counted_in(self), Stored) and (longer := counted.appended(item)):
            super().__setitem__(0, longer)
        else:
            self._settle()
            super().append(item)

    def extend(self, items: Iterable[Any]) -> None:
        if counted := counted_in(items):
            _EXTEND.get()(self, counted)
        for item in [] if counted else list(items):
            self.append(item)

    def __iadd__(self, items: Iterable[Any]) -> OpenList:  # type: ignore[misc]
        self.extend(items)
        return self

    def copy(self) -> OpenList:
        return OpenList(super().__iter__())

    def __add__(self, other: Any) -> Any:
        return self.copy().__iadd__(other) if isinstance(other, list | tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        if type(other) is list and (counted := counted_in(self)):
            _EXTEND.get()(other, counted)  # which only asks for a new trace, where the other list is open too
        self._settle()  # a plain list then adds or extends as usual
        return (*other, *self) if type(other) is tuple else NotImplemented


def _slice(items: OpenList, counted: Counted, index: slice) -> Any:
    length = counted.length()
    if index == slice(None, None, -1):
        return OpenList([Counted(length, lambda at: counted.item(length - 1 - at))])
    if index.step is not None or not all(type(x) in (int, type(None)) for x in (index.start, index.stop)):
        return list(items)[index]

    def clamped(bound: int) -> Any:
        return compute("sym_max", length + bound, 0) if bound < 0 else compute("sym_min", bound, length)

    start, stop = clamped(index.start or 0), length if index.stop is None else clamped(index.stop)
    return OpenList([Counted(compute("sym_max", stop - start, 0), lambda at: counted.item(start + at))])


def _on_settled_items(name: str) -> Callable[..., Any]:
    def method(self: OpenList, *args: Any, **kwargs: Any) -> Any:
        for x in (self, *args):
            if type(x) is OpenList:
                x._settle()
        return getattr(list, name)(self, *args, **kwargs)

    return method


for _name in ("insert", "pop", "remove", "sort", "reverse", "index", "count"):
    setattr(OpenList, _name, _on_settled_items(_name))
for _name in ["setitem", "delitem", "contains", "reversed", "eq", "ne", "lt", "le", "gt", "ge", "mul", "rmul", "imul"]:
    setattr(OpenList, f"__{_name}__", _on_settled_items(f"__{_name}__"))
