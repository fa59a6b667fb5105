"""Reductions over axes and over windows. Common bodies become ONNX's own reductions, and any other a Loop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.sizes import Int
from converter.ops.arithmetic import is_float
from converter.ops.complex import Complex
from converter.ops.padding import fixed
from converter.ops.pooling import pads_fit_kernel
from converter.ops.tensors import arange, transposed

from ...rules import rule as tensorflow_rule
from ...rules.tensor_utils import constants, product, reshape, sizes
from ..program import Body, formula
from .elementwise import is_scalar
from .shapes import expanded, pad
from .table import COMPLEX_RULES, rule

# TensorFlow's name for each reduction, and the initial value that does not change its result.
_ON_NUMBERS = {"add": ("Sum", 0), "multiply": ("Prod", 1), "maximum": ("Max", -math.inf), "minimum": ("Min", math.inf)}
_ON_TRUTHS = {
    **dict.fromkeys(["or", "add", "maximum"], ("Any", 0)),
    **dict.fromkeys(["and", "multiply", "minimum"], ("All", 1)),
}
# The body of JAX's argmax and argmin: it prefers NaN, and of equal values the lower index.
_BEST = "select(or({0}(x,y),NE(x,x)),x,y) select(or(or({0}(x,y),NE(x,x)),and(EQ(x,y),LT(i,j))),i,j)"


def _plain(b: Builder, name: str, x: Value, axes: Sequence[int], keep: bool = False) -> Value:
    reduced: Value = tensorflow_rule.apply(name, b, [x, b.const(list(axes), DataType.INT64)], {"keep_dims": keep})
    return reduced


@rule("reduce")
def reduce(b: Builder, *operands: Value, dimensions: Sequence[int], body: Body) -> list[Value]:
    inputs, initial = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    known = _ON_TRUTHS if b.dtype(inputs[0]) == DataType.BOOL else _ON_NUMBERS
    if body.operator and body.operator in known:
        name, neutral = known[body.operator]
        y = _plain(b, name, b.cast(inputs[0], b.dtype(initial[0])), dimensions)
        return [y] if is_scalar(initial[0], neutral) else body.call([initial[0], y])
    if (extreme := _searches_for(body)) and dimensions:
        return body.call([*initial, *_best(b, extreme, inputs[0], inputs[1], dimensions)])
    kept = [axis for axis in range(b.rank(inputs[0])) if axis not in dimensions]
    dims = [b.dim(inputs[0], axis) for axis in kept]
    count = product(b.dim(inputs[0], axis) for axis in dimensions)
    rows = [reshape(b, transposed(b, x, [*dimensions, *kept]), [count, *dims]) for x in inputs]

    def step(index: Value, *totals: Value) -> list[Any]:
        results = body.call([*totals, *(b.Gather(x, index, axis=0) for x in rows)])
        return [True, *(expanded(b, result, dims) for result in results)]

    return b.loop(count, None, [expanded(b, start, dims) for start in initial], step)


def _searches_for(body: Body) -> str | None:
    if body.region is None or len(body.region.parameters) != 4:
        return None
    names = dict(zip(body.region.parameters, "xiyj", strict=True))
    text = " ".join(formula(result, names) for result in body.region.results)
    return {_BEST.format("GT"): "Max", _BEST.format("LT"): "Min"}.get(text)


def _best(b: Builder, name: str, x: Value, indices: Value, axes: Sequence[int]) -> list[Value]:
    values = b.cast(x, DataType.INT32) if b.dtype(x) == DataType.BOOL else x
    best = _plain(b, name, values, axes, keep=True)
    chosen = b.Equal(values, best)
    if is_float(b, x):
        has_nan = _plain(b, "Any", b.IsNaN(x), axes, keep=True)
        best, chosen = b.Where(has_nan, math.nan, best), b.Or(b.And(chosen, b.Not(has_nan)), b.IsNaN(x))
    last = np.array(b.dtype(indices).max, b.dtype(indices).numpy())
    return [b.cast(b.Squeeze(best, list(axes)), b.dtype(x)), _plain(b, "Min", b.Where(chosen, indices, last), axes)]


def _complex_sum(b: Builder, x: Complex, initial: Complex, *others: Any, dimensions: Sequence[int], body: Body) -> Any:
    if body.operator != "add" or others:
        raise Refusal("of the reductions of complex tensors, only the sum is supported")
    return Complex(*(b.Add(start, _plain(b, "Sum", part, dimensions)) for part, start in zip(x, initial, strict=True)))


COMPLEX_RULES["reduce"] = _complex_sum


@rule("reduce_window")
def reduce_windows(
    b: Builder,
    *operands: Value,
    body: Body,
    window_dimensions: Sequence[Int],
    window_strides: Sequence[int] = (),
    base_dilations: Sequence[int] = (),
    window_dilations: Sequence[int] = (),
    padding: Sequence[Int] = (),
) -> list[Value]:
    inputs, initial = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    ones = [1] * len(window_dimensions)
    strides, spacing, dilations = (list(given or ones) for given in (window_strides, base_dilations, window_dilations))
    before, after = (list(padding[side::2]) or [0] * len(ones) for side in (0, 1))
    settings = zip(window_dimensions, strides, before, after, strict=True)
    axes = [axis for axis, setting in enumerate(settings) if setting != (1, 1, 0, 0)]
    kernel, steps, gaps, *pads = (
        [each[axis] for axis in axes] for each in (window_dimensions, strides, dilations, before, after)
    )
    is_plain = body.operator in _ON_NUMBERS and is_scalar(initial[0], _ON_NUMBERS[body.operator][1]) and spacing == ones
    if is_plain and body.operator == "add" and (steps, gaps) == ([1], [1]) and kernel == [b.dim(inputs[0], axes[0])]:
        for reverse in (False, True):
            if pads[reverse] == [kernel[0] - 1] and pads[not reverse] == [0]:
                return [tensorflow_rule.apply("Cumsum", b, [inputs[0], b.const(axes[0])], {"reverse": reverse})]
    known_kernel, known_pads = fixed(kernel), fixed(pads[0] + pads[1])
    can_pool = is_plain and body.operator != "multiply" and is_float(b, inputs[0]) and 1 <= len(axes) <= 3
    if can_pool and known_kernel and known_pads and min(known_pads) >= 0 and pads_fit_kernel(known_pads, known_kernel):
        return [
            _pool(
                b,
                inputs[0],
                body.operator,
                axes,
                kernel_shape=known_kernel,
                strides=steps,
                dilations=gaps,
                pads=known_pads,
            )
        ]
    between = [step - 1 for step in spacing]
    padded = [
        pad(b, x, fill, edge_padding_low=before, edge_padding_high=after, interior_padding=between)
        for x, fill in zip(inputs, initial, strict=True)
    ]
    if can_pool and known_kernel:
        return [_pool(b, padded[0], body.operator, axes, kernel_shape=known_kernel, strides=steps, dilations=gaps)]
    # Give each window's elements an axis of their own, and reduce over those.
    for axis, size, step, gap in reversed(list(zip(axes, kernel, steps, gaps, strict=True))):
        count = b.max((b.dim(padded[0], axis) - (size - 1) * gap - 1) // step + 1, 0)
        positions = b.Add(b.Mul(arange(b, count, trailing=1), step), b.Mul(arange(b, size), gap))
        padded = [b.Gather(x, positions, axis=axis) for x in padded]
    return reduce(b, *padded, *initial, dimensions=[axis + at + 1 for at, axis in enumerate(axes)], body=body)


def _pool(b: Builder, x: Value, operator: str | None, axes: list[int], **settings: Any) -> Value:
    """Pool over these axes. The others become the batch and the channels."""
    others = [axis for axis in range(b.rank(x)) if axis not in axes]
    x = transposed(b, x, others + axes)
    leading, image = b.shape(x)[: len(others)], b.shape(x)[len(others) :]
    x = x if len(others) == 2 else reshape(b, x, [product(leading), 1, *image])
    if set(settings["dilations"]) == {1}:
        del settings["dilations"]
    if operator == "add":
        y = b.Mul(b.AveragePool(x, count_include_pad=1, **settings), math.prod(settings["kernel_shape"]))
    else:
        y = b.MaxPool(x, **settings) if operator == "maximum" else b.Neg(b.MaxPool(b.Neg(x), **settings))
    y = y if len(others) == 2 else reshape(b, y, [*leading, *b.shape(y)[2:]])
    return transposed(b, y, [(others + axes).index(axis) for axis in range(b.rank(y))])


@rule("stablehlo.dynamic_reduce_window")
def reduce_windows_at_run_time(b: Builder, *operands: Value, body: Body) -> list[Value]:
    *data, window, strides, spacing, dilations, padding = operands
    return reduce_windows(
        b,
        *data,
        body=body,
        window_dimensions=sizes(b, window),
        window_strides=constants(b, strides, "window_strides"),
        base_dilations=constants(b, spacing, "base_dilations"),
        window_dilations=constants(b, dilations, "window_dilations"),
        padding=sizes(b, padding),
    )
