"""Lowers the branches, loops and growing lists that the tracer records.

    python.if(condition, then, otherwise, outer, writes=...)
    python.loop(count, condition, body, carried, outer, writes=...)

A body's last inputs are the `outer` values, under their own names. It shares their memory, and changes the `writes`.
A loop's body first takes the iteration's number and the carried values, and first returns whether to go on.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.origins import Origin
from converter.ops.complex import Complex
from converter.report import Problem

from ...graph import aliasing
from ...graph.nodes import Graph, Node, Ref, user_location
from ..views import Cell
from ..walk import Lowering
from . import sequences
from .control_flow import ControlFlow, Results
from .heap import Failed, Heap, Items, Place
from .merging import Merging


class _TracedHeap(Heap):
    def entangle(self, *things: Ref | Place) -> None:
        """The tracer has already refused each read that depends on which values share memory."""


class WithControlFlow(Lowering):
    def __init__(self, b: Builder, graph: Graph, outer: Lowering | None = None) -> None:
        super().__init__(b, graph, outer)
        self._around = outer if isinstance(outer, WithControlFlow) and graph.shares_inputs else None
        self._heap: Heap = self._around._heap if self._around else _TracedHeap(self._fail)
        self.cells = self._heap.cells
        self._control = ControlFlow(b, self._heap, Merging(b, self._heap, self._fail))

    def bind(self, name: str, value: Any) -> None:
        super().bind(name, value)
        self._heap.adopt(name)

    def step(self, node: Node) -> list[Any]:
        if self._around:
            for name in filter(self.cells.__contains__, node.reads()):
                self._heap.read(Ref(name))
            for name in aliasing.written(node):
                self._heap.announce_write(Ref(name))
        if node.operator not in _OPERATIONS:
            results = super().step(node)
        else:
            for name in node.reads():
                self._cell(name)
            made = _OPERATIONS[node.operator](self, *node.args)
            results = [self._named(str(name), y, node) for name, y in zip(node.outputs, made, strict=True)]
        for made_name in node.outputs:
            if made_name in self.cells:
                self._heap.adopt(made_name)
        return results

    def _named(self, name: str, y: Any, node: Node) -> Any:
        self._give(name, y)
        value = self.cells[name].read()
        if isinstance(value, Value | Complex) and name in self.graph.declared:
            self._as_declared(value, self.graph.declared[name], node)
        return value

    def _give(self, name: str, y: Any) -> None:
        if isinstance(y, Failed):
            raise Refusal(y.problems[0].message, y.problems[0].hint)
        self.cells[name] = self.cells[y.name] if isinstance(y, Ref) else Cell(y)
        self._heap.adopt(name)

    def _held(self, argument: Any) -> Any:
        """An argument in the heap's terms: only a tensor stays a `Ref`."""
        is_tensor = isinstance(argument, Ref) and argument.name in self.graph.declared
        return argument if is_tensor else self.resolve(argument)

    def _block(self, graph: Graph, *inputs: Any) -> Results:
        inner, origins = WithControlFlow(self.b, graph, self), self.b.origins
        for name, x in zip(graph.inputs, inputs, strict=False):
            inner._give(name, x)
            inner.learn_sizes(name)
        try:
            for node in graph.nodes:
                self.b.origins = (Origin(node.operator.removesuffix(".default"), node.name),)
                inner.step(node)
        except Refusal as refusal:
            where = user_location(node.trace)
            message = f"{node.family}, inside it: {refusal.message}" + (f" ({where})" if where else "")
            raise Refusal(message, refusal.hint) from refusal
        finally:
            self.b.origins = origins
        return tuple(map(inner._held, graph.outputs))

    @functools.cached_property
    def _bases(self) -> dict[str, str]:
        outer = self._around._bases if self._around else {}
        return outer | {name: outer.get(base, base) for name, base in aliasing.bases(self.graph).items()}

    def _fail(self, refusal: Refusal) -> Failed:
        operator, name = self.b.origins[0]
        return Failed([Problem(name, operator, refusal.message, refusal.hint)])

    def _if(self, condition: Any, then: Graph, otherwise: Graph, _: Any) -> Results:
        sides = [functools.partial(self._block, side) for side in (then, otherwise)]
        choice = self.resolve(condition)
        return sides[not choice]() if isinstance(choice, int) else self._control.branch(choice, *sides)

    def _loop(self, count: Any, condition: Any, body: Graph, carried: Sequence[Any], _: Any) -> Results:
        initial, step = tuple(map(self._held, carried)), functools.partial(self._block, body)
        return self._control.loop(self.resolve(count), self.resolve(condition), initial, step)

    # Lists

    def _items(self, argument: Any) -> Items:
        items: Items = self.resolve(argument)
        return items

    def _new_list(self, dtype: DataType, dims: Sequence[int | None], tensors: Sequence[Ref]) -> Results:
        b = self.b
        sequence = b.SequenceConstruct(*self.resolve(tensors)) if tensors else b.SequenceEmpty(dtype=dtype)
        return (sequences.new_items(self._heap, sequence, dtype, tuple(dims), []),)

    def _append(self, items: Ref, x: Ref) -> Results:
        return (sequences.appended(self.b, self._heap, self._items(items), x),)

    def _item_at(self, items: Ref, index: Any) -> Results:
        return (sequences.item_at(self.b, self._heap, self._items(items), self.resolve(index)),)

    def _length(self, items: Ref) -> Results:
        return (self.b.size(self.b.SequenceLength(self._items(items).sequence)),)

    def _join(self, items: Ref, dim: int, stack: bool) -> Results:
        return (sequences.joined(self.b, self._heap, self._items(items), dim, stack=stack),)


_OPERATIONS: dict[str, Callable[..., Results]] = {
    "python.if": WithControlFlow._if,
    "python.loop": WithControlFlow._loop,
    "python.list": WithControlFlow._new_list,
    "python.append": WithControlFlow._append,
    "python.item_at": WithControlFlow._item_at,
    "python.length": WithControlFlow._length,
    "python.join": WithControlFlow._join,
}
