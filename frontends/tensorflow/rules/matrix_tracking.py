"""Finds the fixed elements of a small integer matrix that the graph computes, such as paddings.

The builder tracks the elements of vectors only, and gives up on a sum with an unknown term, even if it cancels later.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from converter.ir import symbols
from converter.ir.builder import Value
from converter.ir.evaluation import RESHAPING, SMALL_ELEMENTS, evaluate
from converter.ir.nodes import is_op, static_dims
from converter.ir.shapes.tracking import contents
from converter.ir.weights import Array, array_of

from ...common.order import needed_in_order

_ARITHMETIC: dict[str, Callable[..., symbols.Dim]] = {
    "Add": symbols.add,
    "Sub": symbols.subtract,
    "Mul": symbols.multiply,
}
_MOVES = (*RESHAPING, "Transpose", "Gather", "Slice")


def fixed_elements(x: Value) -> list[int | None]:
    """In row-major order, with `None` for those that depend on the model's inputs. The shape must be fixed."""
    formulas: dict[Value, Array] = {}
    for value in needed_in_order([x], _operands):
        found = _combined(value, [formulas[operand] for operand in _operands(value)])
        formulas[value] = _as_terms(value, len(formulas)) if found is None else found
    return [formula if isinstance(formula, int) else None for formula in formulas[x].flat]


def _operands(x: Value) -> list[Value]:
    """The small tensors whose elements make up those of `x`, or none."""
    node = x.producer()
    if not is_op(node, *_ARITHMETIC, "Concat", *_MOVES):
        return []
    inputs = [value for value in node.inputs if value is not None]
    operands = inputs[:1] if node.op_type in _MOVES else inputs
    small = all((dims := static_dims(value)) is not None and math.prod(dims) <= SMALL_ELEMENTS for value in operands)
    return operands if small and all(value.const_value is not None for value in inputs[len(operands) :]) else []


def _combined(x: Value, operands: Sequence[Array]) -> Array | None:
    node = x.producer()
    if node is None or not operands:
        return None
    if node.op_type in _ARITHMETIC:
        return np.asarray(np.frompyfunc(_ARITHMETIC[node.op_type], 2, 1)(*operands), object)
    # Run the node on the elements' serial numbers, to see where it moves each element.
    starts = itertools.accumulate((operand.size for operand in operands), initial=0)
    numbers = [start + np.arange(part.size).reshape(part.shape) for start, part in zip(starts, operands, strict=False)]
    moved = evaluate(node, [*map(np.asarray, numbers), *map(array_of, node.inputs[len(operands) :])])
    return None if moved is None else np.asarray(np.concatenate(operands, axis=None)[moved[0]], object)


def _as_terms(x: Value, serial: int) -> Array:
    """The elements of `x`: a number if it is known, and otherwise a new symbol."""
    if (array := array_of(x)) is not None:
        return array.astype(object)
    dims = static_dims(x) or ()
    known = contents(x) or [None] * math.prod(dims)
    terms = [term if isinstance(term, int) else f"{serial}.{index}" for index, term in enumerate(known)]
    return np.array(terms, object).reshape(dims)
