"""Reads the arithmetic in a loop's body, for `recurrent_cells.py` and `recurrent_loops.py`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from converter.ir.builder import Builder, Value
from converter.ir.weights import Array, weight_of

from ...common.checks import expect
from ..graph.nodes import Node, Tensor, origin
from ..rules.tensor_list import TensorList
from .stacking import counts_steps

T = TypeVar("T")
ADDITIONS = ("Add", "AddV2", "BiasAdd")
# Cells cut their weights up inside the loop, with these operators.
_CUTS = ("Const", "Split", "Squeeze", "Unpack", "StridedSlice")
_DEEPEST = 16  # operators, in one sum
# The position of the list among a read's inputs. The index is second.
_READS = {"TensorListGetItem": 0, "TensorArrayReadV3": 2}


class Mismatch(Exception):
    """The loop does not have the form that was looked for."""


class Walk(Protocol):
    """The part of `walk.Lowering` that is needed here."""

    b: Builder

    def is_lowered(self, node: Node) -> bool: ...

    def evaluate_inside(self, tensors: Any) -> list[Any]: ...


class Linear(NamedTuple):
    """A sum of matrix products and biases. Each product is a tensor of the body times a matrix from outside."""

    matrices: Mapping[Tensor, Value]
    biases: tuple[Value, ...]
    width: int


def operands(tensor: Tensor, *operators: str) -> list[Tensor]:
    if tensor.node.op not in operators:
        raise Mismatch
    return list(map(origin, tensor.node.inputs))


def either_way(tensor: Tensor, operators: tuple[str, ...], match: Callable[[Tensor, Tensor], T]) -> T:
    """Match the two operands of a sum or a product, in whichever order fits."""
    first, second = operands(tensor, *operators)
    with contextlib.suppress(Mismatch):
        return match(first, second)
    return match(second, first)


def require(condition: object) -> None:
    if not condition:
        raise Mismatch


def is_zero(tensor: Tensor) -> bool:
    node = origin(tensor).node
    if node.op == "Fill":
        return is_zero(node.inputs[1])
    return node.op == "ZerosLike" or (node.op == "Const" and not np.any(node.attribute("value")))


class Body:
    def __init__(self, walk: Walk, loop: Node, initial: Mapping[int, Any]) -> None:
        self.b, self._walk, self._loop, self._initial = walk.b, walk, loop, initial
        self.linear = functools.cache(self._linear)

    def is_fixed(self, tensor: Tensor, depth: int = 0) -> bool:
        """Whether it is the same at every step."""
        node = origin(tensor).node
        if self._walk.is_lowered(node):
            return True
        return node.op in _CUTS and depth < 3 and all(self.is_fixed(x, depth + 1) for x in node.inputs)

    def fixed(self, tensor: Tensor, kind: type = Value) -> Any:
        require(self.is_fixed(tensor))
        (value,) = self._walk.evaluate_inside([origin(tensor)])
        require(isinstance(value, kind) and getattr(value, "shape", ()) is not None)
        return value

    def numbers(self, tensor: Tensor) -> Array:
        weight = weight_of(self.fixed(tensor))
        if weight is None:
            raise Mismatch
        return weight.numpy()

    def is_number(self, tensor: Tensor, number: float) -> bool:
        return self.is_fixed(tensor) and np.array_equal(self.numbers(tensor), np.float32(number))

    def is_counter(self, tensor: Tensor) -> bool:
        return counts_steps(tensor, self._loop, self._initial)

    def port_of(self, tensor: Tensor) -> int:
        """The position of this variable of the loop."""
        variable = tensor.node.stands_for
        if variable is None or variable.node is not self._loop:
            raise Mismatch
        return variable.port

    def sequence(self, tensor: Tensor) -> Value:
        """The tensor whose rows this one takes in turn."""
        inputs = operands(tensor, *_READS)
        items = self.fixed(inputs[_READS[tensor.node.op]], TensorList)
        require(self.is_counter(inputs[1]) and items.items is not None and items.sizes is None)
        return self.b.const(items.items)

    def _linear(self, tensor: Tensor, depth: int = 0) -> Linear:
        node = tensor.node
        require(depth < _DEEPEST)
        if node.op == "MatMul":
            return self._product(node)
        if node.op in ADDITIONS:
            return either_way(tensor, ADDITIONS, lambda x, y: self._sum(self.linear(x, depth + 1), y, depth + 1))
        whole = self.linear(operands(tensor, "Split", "SplitV", "StridedSlice")[node.op == "Split"], depth + 1)
        return self.columns(tensor, whole)

    def columns(self, tensor: Tensor, whole: Linear) -> Linear:
        """The part of `whole` that this result of a Split or a slice takes."""
        start, stop = self._column_range(tensor, whole.width)
        matrices = {x: _cut(self.b, matrix, 1, start, stop) for x, matrix in whole.matrices.items()}
        return Linear(matrices, tuple(_cut(self.b, bias, 0, start, stop) for bias in whole.biases), stop - start)

    def _product(self, node: Node) -> Linear:
        require(not node.attribute("transpose_a") and not node.attribute("transpose_b"))
        x, matrix = origin(node.inputs[0]), self.fixed(node.inputs[1])
        rows, columns = self.b.dims(matrix)
        if not isinstance(rows, int) or not isinstance(columns, int):
            raise Mismatch
        if x.node.op != "ConcatV2":
            return Linear({x: matrix}, (), columns)
        # TF1's cells multiply the input and the state together, by one matrix.
        require(len(x.node.inputs) == 3 and self.numbers(x.node.inputs[2]).tolist() in (1, -1))
        step, state, _ = operands(x, "ConcatV2")
        features = self.b.dims(self.sequence(step))[-1]
        if not isinstance(features, int) or step == state:
            raise Mismatch
        upper, lower = _cut(self.b, matrix, 0, 0, features), _cut(self.b, matrix, 0, features, rows)
        return Linear({step: upper, state: lower}, (), columns)

    def _sum(self, first: Linear, second: Tensor, depth: int) -> Linear:
        if self.is_fixed(second):
            bias = self.fixed(second)
            require(self.b.dims(bias) in ((), (first.width,)))
            bias = bias if self.b.rank(bias) else self.b.Expand(bias, [first.width])
            return first._replace(biases=(*first.biases, bias))
        other = self.linear(second, depth)
        require(other.width == first.width and first.matrices.keys().isdisjoint(other.matrices))
        return Linear({**first.matrices, **other.matrices}, first.biases + other.biases, first.width)

    def _column_range(self, tensor: Tensor, width: int) -> tuple[int, int]:
        node, port = tensor
        if node.op == "StridedSlice":
            begin, end, steps = (self.numbers(x).astype(int).ravel().tolist() for x in node.inputs[1:])
            plain = not any(node.attribute(f"{name}_mask") for name in ("ellipsis", "new_axis", "shrink_axis"))
            begin_mask, end_mask = (expect(node.attribute(name, 0), int, name) for name in ("begin_mask", "end_mask"))
            require(plain and steps == [1, 1] and begin_mask & end_mask & 1)
            return slice(None if begin_mask & 2 else begin[1], None if end_mask & 2 else end[1]).indices(width)[:2]
        require(self.numbers(node.inputs[0 if node.op == "Split" else 2]).tolist() in (1, -1))
        if node.op == "Split":
            size, rest = divmod(width, node.definition.attr["num_split"].i)
            require(not rest)
            return port * size, (port + 1) * size
        sizes = self.numbers(node.inputs[1]).astype(int).ravel().tolist()
        sizes = [width - 1 - sum(sizes) if size == -1 else size for size in sizes]
        require(sum(sizes) == width)
        return sum(sizes[:port]), sum(sizes[: port + 1])


def _cut(b: Builder, x: Value, axis: int, start: int, stop: int) -> Value:
    weight = weight_of(x)
    return b.const(weight.sliced(axis, start, stop), name=x.name) if weight else b.Slice(x, [start], [stop], [axis])
