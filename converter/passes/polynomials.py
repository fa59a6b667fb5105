"""Expands arithmetic nodes into a polynomial, so that a formula is recognised however it is bracketed."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator

import onnx_ir as ir

from converter.passes.matching import operand, producer_of, scalar_of

# A product of values, each with its exponent. The empty product is the constant term.
Term = frozenset[tuple[ir.Value, int]]
Polynomial = dict[Term, float]

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Neg", "Reciprocal", "Pow")
_DEEPEST = 6
_MOST_TERMS = 8
# Models give constants to only a few digits, and round them to their own element type.
_TOLERANCES = {ir.DataType.FLOAT: 1e-5, ir.DataType.FLOAT16: 1e-3}
ONE: Term = frozenset()


def term(*factors: ir.Value) -> Term:
    return frozenset(Counter(factors).items())


def times(first: Term, second: Term) -> Term:
    powers = Counter(dict(first))
    powers.update(dict(second))
    return frozenset(item for item in powers.items() if item[1])


def feeding(node: ir.Node, op_types: tuple[str, ...], depth: int) -> Iterator[ir.Node]:
    """The nodes of these types whose results reach `node` through at most `depth` steps of arithmetic."""
    for value in node.inputs:
        if value is None or (producer := value.producer()) is None or producer.domain:
            continue
        if producer.op_type in op_types:
            yield producer
        if depth and producer.op_type in _ARITHMETIC:
            yield from feeding(producer, op_types, depth - 1)


def expanded(value: ir.Value, is_variable: Callable[[ir.Value], bool], depth: int = _DEEPEST) -> Polynomial:
    """The value as a polynomial. Its variables are the values that `is_variable` accepts or that cannot be expanded."""
    if (number := scalar_of(value)) is not None:
        return {ONE: number}
    node = producer_of(value, *_ARITHMETIC) if depth and not is_variable(value) else None
    if node is not None:
        parts = [expanded(operand(node, index), is_variable, depth - 1) for index in range(len(node.inputs))]
        result = _combined(node.op_type, parts[0], parts[-1])
        if result is not None and len(result) <= _MOST_TERMS:
            return result
    return {term(value): 1.0}


def is_close(found: float | None, wanted: float, dtype: ir.DataType | None) -> bool:
    return found is not None and dtype in _TOLERANCES and math.isclose(found, wanted, rel_tol=_TOLERANCES[dtype])


def agrees(found: Polynomial, wanted: Polynomial, dtype: ir.DataType | None) -> bool:
    return found.keys() == wanted.keys() and all(is_close(found[key], wanted[key], dtype) for key in wanted)


def _combined(op_type: str, left: Polynomial, right: Polynomial) -> Polynomial | None:
    if op_type in ("Add", "Sub"):
        sign = 1 if op_type == "Add" else -1
        return {key: left.get(key, 0) + sign * right.get(key, 0) for key in left | right}
    if op_type == "Neg":
        return _product(left, {ONE: -1})
    if op_type == "Mul":
        return _product(left, right)
    if op_type == "Pow":
        square = _product(left, left)
        return square if right == {ONE: 2} else _product(square, left) if right == {ONE: 3} else None
    (divisor, number), *others = right.items()
    if others or not number:
        return None
    reciprocal = {frozenset((value, -power) for value, power in divisor): 1 / number}
    return _product(left, reciprocal) if op_type == "Div" else reciprocal


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    result: Polynomial = {}
    for (first, a), (second, b) in itertools.product(left.items(), right.items()):
        key = times(first, second)
        result[key] = result.get(key, 0) + a * b
    return result
