"""Finds the sizes of a call's results by lowering the call on its own, so that the rules are the one authority."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from onnx_ir import DataType

from converter.errors import BAD_VALUE_ERRORS, Refusal, UnsupportedModelError, first_line
from converter.ir.builder import Builder, Value
from converter.ir.nodes import dims_of
from converter.ir.symbols import Dim, unknown
from converter.ir.weights import ArrayWeight
from converter.ops.complex import COMPLEX_PARTS, Complex, real_part

from ..graph.nodes import Graph, Node, Stored, flatten
from ..live.tensors import element_type, to_array
from ..lowering.model import stored_tensor
from ..lowering.walk import Lowering
from .algebra import Atom
from .numbers import Number, Numbers, Reach, hint_of
from .tensors import Entry, leaves, mapped
from .weights import dense

Shapes = list[tuple[Dim, ...] | None]  # `None` for a result that is not a tensor
# A negative number means something else to these, so they are told a number's symbol only if it cannot be negative.
_SIGN_MATTERS = ("slice", "select", "narrow", "arange", "roll", "tensor_split", "diag", "tri", "split")
_NUMBER_TYPES = {int: DataType.INT64, float: DataType.DOUBLE, bool: DataType.BOOL}


class ResultSizes:
    def __init__(self, numbers: Numbers, graph: Graph) -> None:
        self._numbers, self._algebra, self._graph = numbers, numbers.algebra, graph
        self._known: ChainMap[Hashable, Shapes] = ChainMap()  # layers repeat, and so do their calls

    @contextlib.contextmanager
    def apart(self) -> Iterator[None]:
        """For a body. The sizes that are found there may rest on its conditions."""
        self._known = self._known.new_child()
        try:
            yield
        finally:
            self._known = self._known.parents

    def of(self, operator: Any, node: Node, arguments: Any, results: Sequence[Any]) -> Shapes:
        """`arguments` are those of `node`, with an `Entry` or a `Number` for each `Ref`. Raises a rule's refusal."""
        key = (operator, *node.kwargs, self._likeness(arguments), len(results))
        if key in self._known:
            return [dims and tuple(map(self._algebra.canonical, dims)) for dims in self._known[key]]
        shapes, repeatable = self._adopted(operator, node, arguments, results, self._lowered(node, arguments))
        if repeatable:
            self._known[key] = shapes
        return shapes

    def without_rule(self, operator: Any, node: Node, arguments: Any, results: Sequence[Any]) -> Shapes:
        """For a call that cannot be converted. That is an error only if an output needs it."""
        return self._adopted(operator, node, arguments, results, [])[0]

    def _likeness(self, x: Any) -> Any:
        """All that the sizes of a result can depend on, unless they depend on the inputs' values."""
        if isinstance(x, list | tuple | dict):
            return tuple(map(self._likeness, x.values() if isinstance(x, dict) else x))
        if isinstance(x, Entry):
            counts = x.is_known and not x.value.is_floating_point() and x.has_data
            contents = to_array(dense(x.value)).tobytes() if counts else x.is_known
            return x.value.dtype, tuple(map(self._algebra.canonical, x.dims)), contents
        return (self._numbers.symbol_of(x) or x) if isinstance(x, Number) else (type(x), x)

    def _lowered(self, node: Node, arguments: Any) -> Shapes:
        args = arguments[0]
        if node.family == "aten.as_strided":
            return [tuple(self._size(size) for size in args[1])]
        if node.operator == "aten.slice.Tensor":
            defaults: list[Any] = [None, 0, None, None, 1]
            x, axis, start, end, step = args + defaults[len(args) :]
            dims = list(map(self._algebra.canonical, x.dims))
            bounds = (0 if start is None else start, 2**63 - 1 if end is None else end, step)
            length = self._algebra.sliced(dims[axis], *map(self._size, bounds))
            dims[axis] = unknown() if length is None else length
            return [tuple(dims)]
        try:
            return self._by_lowering(node, arguments, decomposes=False)
        except Refusal:
            if all(x.is_static if isinstance(x, Entry) else not isinstance(x, Number) for x in leaves(arguments)):
                raise
        # PyTorch traces a decomposition with modes of its own, which need a thread where ours are not active.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(self._by_lowering, node, arguments, decomposes=True).result()

    def _by_lowering(self, node: Node, arguments: Any, *, decomposes: bool) -> Shapes:
        b = Builder()
        lowering = Lowering(b, Graph([], [node], [], hints=self._graph.hints))
        lowering.decomposes = decomposes
        for x in leaves(arguments) if decomposes else ():
            if isinstance(x, Entry):
                lowering.graph.declared[x.name] = self._graph.declared[x.name]
        try:
            for x in leaves(arguments):
                if isinstance(x, Entry | Number):
                    lowering.bind(x.name, self._tensor(b, x) if isinstance(x, Entry) else self._number(b, x, node))
            results = flatten(lowering.step(node))
        except BAD_VALUE_ERRORS as error:
            raise Refusal(first_line(error)) from error
        if b.problems:
            raise UnsupportedModelError(next(iter(b.problems)).message)
        return [dims_of(real_part(y)) if isinstance(y, Value | Complex) else None for y in results]

    def _size(self, x: Any) -> Dim:
        size = self._numbers.symbol_of(x)
        return unknown() if size is None else size

    def _tensor(self, b: Builder, x: Entry) -> Any:
        if x.is_known and not x.value.is_meta:
            return stored_tensor(b, Stored(x.name, ArrayWeight(to_array(dense(x.value)))))
        dtype = element_type(x.value.dtype)
        part = b.input(x.name, COMPLEX_PARTS.get(dtype, dtype), list(map(self._algebra.canonical, x.dims)))
        return Complex(part, part) if dtype in COMPLEX_PARTS else part

    def _number(self, b: Builder, x: Number, node: Node) -> Any:
        symbol = self._numbers.symbol_of(x)
        if symbol is None:
            return b.input(x.name, _NUMBER_TYPES[type(x.hint)], [])
        sign_matters = x.hint < 0 or any(word in node.family for word in _SIGN_MATTERS)
        if self._algebra.is_signed(symbol) or (sign_matters and not self._algebra.is_not_negative(symbol)):
            return b.size(b.input(x.name, DataType.INT64, [1]))
        return b.dim(b.input(x.name, DataType.FLOAT, [symbol]), 0)

    def _adopted(
        self, operator: Any, node: Node, arguments: Any, results: Sequence[Any], inferred: Shapes
    ) -> tuple[Shapes, bool]:
        """The shapes in the trace's symbols, and whether a call like this one always has them."""
        given = [x for x in leaves(arguments) if isinstance(x, Entry | Number)]
        sizes = [self._algebra.canonical(size) for x in given if isinstance(x, Entry) for size in x.dims]
        numbers = [x for x in given if isinstance(x, Number)]
        static = not numbers and all(isinstance(size, int) for size in sizes)
        names = self._algebra.names_in(*sizes).union(*(x.names for x in numbers))
        inherits = self._algebra.is_from_values(*sizes) or any(x.reach >= Reach.VALUES for x in numbers)
        reads_values: bool | None = None
        opened: dict[str, Dim] = {}

        def adopt(size: Dim, axis: int, actual: int) -> Dim:
            def open_size(name: str) -> Dim:
                nonlocal reads_values
                if reads_values is None:
                    reads_values = _reads_values(operator, arguments)
                if name not in opened:
                    text = f"{node.module or node.family.partition('.')[2]}.size({axis})"
                    from_values = inherits or (reads_values and any(x.reach >= Reach.VALUES for x in given))
                    opened[name] = self._algebra.new(Atom(text, names, from_values=from_values))
                return opened[name]

            size = self._algebra.adopt(size, open_size)
            if isinstance(size, int) and size != actual:  # the final lowering reports it
                return actual if static else open_size(unknown())
            return actual if static and not reads_values else size

        shapes: Shapes = []
        for position, y in enumerate(results):
            dims = inferred[position] if position < len(inferred) else None
            if not isinstance(y, torch.Tensor):
                shapes.append(None)
                continue
            if dims is None or len(dims) != y.dim():
                dims = tuple(unknown() for _ in y.shape)
            shapes.append(tuple(adopt(size, axis, y.shape[axis]) for axis, size in enumerate(dims)))
        return shapes, not reads_values


def _reads_values(operator: Any, arguments: Any) -> bool:
    """Whether the sizes of the results depend on the values in a tensor that is not constant."""
    if operator.namespace == "aten":
        counts = [x for x in leaves(arguments) if isinstance(x, Entry) and not x.value.is_floating_point()]
        if counts and all(x.is_known and not x.value.is_complex() for x in counts):
            return False
    args, kwargs = mapped(lambda x: x.value.to("meta") if isinstance(x, Entry) else hint_of(x), arguments)
    try:
        operator(*args, **kwargs | ({"device": torch.device("meta")} if "device" in kwargs else {}))
    except Exception:  # each operator has its own way to say that it needs data
        return True
    return False
