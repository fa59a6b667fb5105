"""Hands an instruction on tensors to the ATen rules."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.complex import Complex, type_of

from ..graph import aliasing
from ..graph.nodes import Graph, Node, Placement, Ref, flatten, names_in
from ..live.tensors import argument, element_type
from ..lowering.control.heap import Heap
from ..lowering.views import Cell
from ..lowering.walk import Lowering
from .code import Instruction

# TorchScript encodes element types, layouts and memory formats as numbers.
_ELEMENT_TYPES = dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]))
_ELEMENT_TYPES |= {9: "complex64", 10: "complex128", 11: "bool", 15: "bfloat16"}
_TYPE_NUMBERS = {getattr(torch, name): number for number, name in _ELEMENT_TYPES.items()}
_PLACEMENTS = {
    "layout": ["strided"],
    "memory_format": ["contiguous_format", "preserve_format", "channels_last", "channels_last_3d"],
}


def type_number(dtype: DataType) -> int:
    return _TYPE_NUMBERS[argument(dtype)]


def numbered_type(number: int) -> DataType:
    if number not in _ELEMENT_TYPES:
        raise Refusal(f"the element type number {number} is not supported")
    return element_type(getattr(torch, _ELEMENT_TYPES[number]))


class Tensors(Lowering):
    """A `Lowering` that gets its nodes one at a time, with no declared types or shapes for their results."""

    def __init__(self, b: Builder, heap: Heap) -> None:
        super().__init__(b, Graph([], [], []))
        self.heap, self.cells = heap, heap.cells
        # Names for the current call's results; `_compute` adds more if it returns a list.
        self._names: list[str | None] = []

    def execute(self, instruction: Instruction, given: Sequence[Any]) -> list[Any]:
        """The instruction's outputs."""
        heap, schema = self.heap, instruction.schema
        self._names = [heap.new_name() for _ in schema.returns]
        node = Node(instruction.operator, *_arguments(schema, [heap.plain(x) for x in given]), self._names)
        for name in node.reads():
            heap.read(Ref(name))
        targets = [Ref(name) for name in aliasing.written(node)]
        for target in targets:
            heap.announce_write(target)
        if aliasing.is_in_place(node) and not targets:
            targets = [given[0]]
            if node.family[:-1] in aliasing.VIEWS:  # such as `unsqueeze_`
                if heap.is_outer(given[0]):
                    raise Refusal("it reshapes a tensor in place inside a branch or loop", "call it out of place")
                heap.announce_write(given[0])
        elif schema.is_mutable and not targets:
            raise Refusal("it writes to its arguments in a way that is not supported", "call it out of place")
        results = self.step(node)
        made = [
            heap.adopt(str(name)) if isinstance(x, Value | Complex) else x
            for name, x in zip(self._names, results, strict=False)
        ]
        if not targets and aliasing.viewed(node, 0) is None and any(y.alias_info for y in schema.returns):
            # A kind of view that we do not track.
            heap.entangle(*(x for x in [*made, *given[:1]] if isinstance(x, Ref)))
        return list(self._grouped(schema.returns, [*targets, *made[len(targets) :]]))

    def _grouped(self, returns: Sequence[Any], results: list[Any]) -> Iterator[Any]:
        if len(returns) == 1 and isinstance(returns[0].type, torch.ListType):
            yield self.heap.box(tuple(results))
            return
        for returned, x in zip(returns, results, strict=True):
            if isinstance(returned.type, torch.TensorType):
                yield x if isinstance(x, Ref | None) else self.heap.tensor(self.b.const(x))
            else:
                yield self.heap.read(x) if isinstance(x, Ref) else x

    def _compute(self, node: Node, args: Sequence[Any], kwargs: Any) -> Any:
        results = super()._compute(node, args, kwargs)
        self._names.extend(self.heap.new_name() for _ in flatten(results)[len(self._names) :])
        return results

    def _cell_for(self, node: Node, position: int, result: Any, args: list[Any], kwargs: dict[str, Any]) -> Cell:
        """Decide whether a cast copies from its types and arguments, since a script declares no layouts."""
        if node.family not in ("aten.to", "aten.type_as") or not any(names_in(node.args[:1])):
            return super()._cell_for(node, position, result, args, kwargs)
        if type_of(self.b, result) != type_of(self.b, args[0]):
            return Cell(result)
        source = node.args[0].name
        reordered = any(isinstance(x, Placement) and x.name.endswith(("_format", "_last", "_3d")) for x in args)
        if reordered or "memory_format" in node.kwargs or aliasing.shares_memory(node, source, "", self.graph) is False:
            return super()._cell_for(node, position, result, args, kwargs)
        return self.cells[source]


def _arguments(schema: Any, given: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    """Arrange arguments as torch.export does: keyword-only ones by name, and trailing defaults left out."""
    args: list[Any] = []
    kwargs, needed = {}, 0
    for parameter, x in zip(schema.arguments, given, strict=False):
        default = parameter.default_value
        is_default = parameter.has_default_value() and type(x) is type(default) and x == default
        if type(x) is int and (parameter.name == "dtype" or "ScalarType" in str(parameter.real_type)):
            x = numbered_type(x)
        elif type(x) is int and parameter.name in _PLACEMENTS:
            x = Placement(_PLACEMENTS[parameter.name][x])
        if not parameter.kwarg_only:
            args.append(x)
            needed = needed if is_default else len(args)
        elif not is_default:
            kwargs[parameter.name] = x
    return args[:needed], kwargs
