"""Exact forms of the integer operators that onnxruntime computes in float64, which rounds beyond 2**53."""

from __future__ import annotations

from collections import Counter

import onnx_ir as ir

from converter.ir.builder import Builder, Value
from converter.ir.nodes import setting
from converter.ir.weights import array_of
from converter.targets.onnxruntime.edges.floats import Results, reduced_axes

_LONGEST_UNROLLED = 8


def total(b: Builder, node: ir.Node, x: Value, *_: Value | None) -> Results:
    """The last element of a running sum. A leading 0 gives an empty axis one."""
    for axis in reduced_axes(b, node, x):
        padded = b.Pad(x, [int(index == axis) for index in range(2 * b.rank(x))])
        x = b.Gather(b.CumSum(padded, axis), [-1], axis=axis)
    return [_without_reduced_axes(b, node, x)]


def product(b: Builder, node: ir.Node, x: Value, *_: Value | None) -> Results:
    for axis in reduced_axes(b, node, x):
        x = b.Unsqueeze(_product_along(b, x, axis), [axis])
    return [_without_reduced_axes(b, node, x)]


def _product_along(b: Builder, x: Value, axis: int) -> Value:
    count, shape = b.dim(x, axis), b.shape(x)
    if isinstance(count, int) and 0 < count <= _LONGEST_UNROLLED:
        result = b.Gather(x, 0, axis=axis)
        for index in range(1, count):
            result = b.Mul(result, b.Gather(x, index, axis=axis))
        return result
    ones = b.Expand(b.const(1, x.dtype), shape[:axis] + shape[axis + 1 :])
    return b.loop(count, None, [ones], lambda index, done: [True, b.Mul(done, b.Gather(x, index, axis=axis))])[0]


def _without_reduced_axes(b: Builder, node: ir.Node, x: Value) -> Value:
    axes = reduced_axes(b, node, x)
    return x if setting(node, "keepdims") or not axes else b.Squeeze(x, axes)


def einsum(b: Builder, node: ir.Node, *operands: Value) -> Results | None:
    """A letter of one operand alone is summed inexactly. Paired with a vector of ones, it is an exact product."""
    left, arrow, result = setting(node, "equation").replace(" ", "").partition("->")
    if not arrow:
        single = sorted(letter for letter, count in Counter(left).items() if count == 1 and letter.isalpha())
        result = "..." * ("..." in left) + "".join(single)
    terms, ones = left.split(","), {}
    for term, x in zip(terms, operands, strict=True):
        before, _, after = term.partition("...")
        for axis, letter in (*enumerate(before), *enumerate(after, -len(after))):
            if letter not in result and sum(letter in other for other in terms) == 1:
                ones[letter] = b.Expand(b.const(1, x.dtype), [b.dim(x, axis)])
    return [b.Einsum(*operands, *ones.values(), equation=f"{','.join([*terms, *ones])}->{result}")] if ones else None


def power(b: Builder, node: ir.Node, x: Value, exponent: Value) -> Results | None:
    """By repeated squaring. With a negative exponent the result is tiny, and the kernel is right."""
    known = array_of(exponent)
    if not b.dtype(exponent).is_integer() or (known is not None and (known <= 1).all()):
        return None
    if known is not None and known.ndim == 0:
        result = x
        for bit in f"{int(known):b}"[1:]:
            result = b.Mul(result, result)
            result = b.Mul(result, x) if bit == "1" else result
        return [result]

    def step(_: Value, result: Value, square: Value, rest: Value) -> list[Value]:
        result = b.Where(b.Equal(b.Mod(rest, 2), 1), b.Mul(result, square), result)
        return [b.const(True), result, b.Mul(square, square), b.Div(rest, 2)]

    rounded = b.Pow(x, exponent)
    ones = b.Expand(b.const(1, x.dtype), b.Shape(rounded))
    exact = b.loop(b.dtype(exponent).bitwidth, None, [ones, x, exponent], step)[0]
    return [b.Where(b.Less(exponent, 0), rounded, exact)]
