"""Folds BatchNormalization, and arithmetic with a constant per channel, into the weights of the layer before."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from converter.ir.builder import Builder
from converter.ir.nodes import dims_of, input_at, setting
from converter.ir.weights import Array, computed, constant, weight_of
from converter.passes.derived_weights import can_derive, derived, name_after
from converter.passes.matching import (
    FLOAT_TYPES,
    is_rewritable,
    numbers_of,
    operand,
    producer_of,
    producer_with_one_reader,
    rank_of,
    settings_of,
)
from converter.passes.sweep import Replacement, rewrites

_AFFINE = ("Add", "Sub", "Mul", "Div", "BatchNormalization")


class _Affine(NamedTuple):
    """`x * scale + shift`, in float64."""

    x: ir.Value
    scale: Array
    shift: Array


@rewrites(*_AFFINE)
def absorb_scale_and_shift(node: ir.Node) -> Replacement:
    producers = _BIASED if node.op_type == "Add" else (*_LAYERS, "Add")
    if not any(producer_with_one_reader(node, value, *producers) for value in node.inputs[:2]):
        return None
    if (affine := _affine(node)) is None:
        return None
    fused = []
    # Above rank 2, a dense layer's bias is a node of its own.
    add = producer_with_one_reader(node, affine.x, "Add") if np.any(affine.scale != 1) else None
    if add is not None and (bias := _affine(add)) is not None and producer_with_one_reader(add, bias.x, "MatMul"):
        affine, fused = _Affine(bias.x, affine.scale, bias.shift * affine.scale + affine.shift), [add]
    layer = producer_with_one_reader(node, affine.x, *_LAYERS)
    if layer is None or weight_of(layer.inputs[1]) is None:
        return None
    axis = 1 if layer.op_type in _CHANNELS_FIRST else -1
    scale, shift = _per_channel(affine.scale, affine.x, axis), _per_channel(affine.shift, affine.x, axis)
    if scale is None or shift is None or not (np.all(scale == 1) or _can_scale(operand(layer, 1))):
        return None
    return _LAYERS[layer.op_type](Builder.before(node, layer, *fused), layer, scale, shift)


@rewrites("Conv")
def absorb_input_scale(node: ir.Node) -> Replacement:
    inner = producer_with_one_reader(node, node.inputs[0], "Mul", "Div")
    if inner is None or (affine := _affine(inner)) is None or not _can_scale(filters := operand(node, 1)):
        return None
    # In float16, a filter divided by 255 would lose digits.
    if filters.dtype == ir.DataType.FLOAT16 or (scale := _per_channel(affine.scale, affine.x, 1)) is None:
        return None
    factor = _by_group(scale, setting(node, "group"), filters)
    return Builder.before(node, inner).Conv(affine.x, _scaled(filters, factor), *node.inputs[2:], **settings_of(node))


@rewrites("Conv")
def absorb_input_shift(node: ir.Node) -> Replacement:
    """Fold an Add into the bias of the next Conv.

    This needs no padding, and a normalized input to avoid losing digits.
    """
    inner, filters = producer_with_one_reader(node, node.inputs[0], "Add"), weight_of(node.inputs[1])
    affine = None if inner is None else _affine(inner)
    if inner is None or affine is None or filters is None or not _is_normalized(affine.x):
        return None
    padded = any(setting(node, "pads", ())) or setting(node, "auto_pad").startswith("SAME")
    shift, bias = _per_channel(affine.shift, affine.x, 1), _bias_of(node)
    if shift is None or bias is None or padded or setting(node, "group") != 1 or not can_derive(node.inputs[1]):
        return None
    lazy = computed(filters.dtype, filters.dims[:1], lambda w: w.sum(tuple(range(2, w.ndim))) @ shift + bias, filters)
    shifted = derived(lazy, node.inputs[1])
    shifted.name = name_after(input_at(node, 2))
    return Builder.before(node, inner).Conv(affine.x, node.inputs[1], shifted, **settings_of(node))


def _is_normalized(x: ir.Value) -> bool:
    gain = producer_of(x, "Mul")
    quotient = producer_of(x if gain is None else gain.inputs[0], "Div")
    return quotient is not None and producer_of(quotient.inputs[1], "Sqrt") is not None


def _affine(node: ir.Node) -> _Affine | None:
    dtype = node.outputs[0].dtype
    if dtype is None or dtype not in FLOAT_TYPES:
        return None
    with np.errstate(all="ignore"):
        found = _normalization(node) if node.op_type == "BatchNormalization" else _arithmetic(node)
    # A larger factor could make the scaled weight overflow, even if the layer's result does not.
    limit = math.sqrt(dtype.max)
    return found if found and np.abs(found.scale).max() < limit and np.abs(found.shift).max() < limit else None


def _arithmetic(node: ir.Node) -> _Affine | None:
    reverse = weight_of(node.inputs[1]) is None
    x, numbers = operand(node, reverse), _as_float64(node.inputs[not reverse])
    if numbers is None or (reverse and node.op_type == "Div"):
        return None
    if node.op_type in ("Mul", "Div"):
        return _Affine(x, numbers if node.op_type == "Mul" else 1 / numbers, np.zeros(()))
    if node.op_type == "Sub":
        return _Affine(x, -np.ones(()), numbers) if reverse else _Affine(x, np.ones(()), -numbers)
    return _Affine(x, np.ones(()), numbers)


def _normalization(node: ir.Node) -> _Affine | None:
    rank, parameters = (
        rank_of(node.inputs[0]),
        [array for array in map(_as_float64, node.inputs[1:]) if array is not None],
    )
    if not rank or len(parameters) != 4 or not _is_inference_mode(node):
        return None
    gain, bias, mean, variance = (array.reshape(-1, *[1] * (rank - 2)) for array in parameters)
    scale = gain / np.sqrt(variance + setting(node, "epsilon"))
    return _Affine(operand(node), scale, bias - mean * scale)


def _is_inference_mode(node: ir.Node) -> bool:
    return len(node.outputs) == 1 and not setting(node, "training_mode", 0) and setting(node, "spatial", 1) == 1


def _as_float64(value: ir.Value | None) -> Array | None:
    numbers = numbers_of(value)
    return None if numbers is None else numbers.astype(np.float64)


def _bias_of(layer: ir.Node) -> Array | None:
    return np.zeros(()) if input_at(layer, 2) is None else _as_float64(layer.inputs[2])


def _per_channel(numbers: Array, x: ir.Value, axis: int) -> Array | None:
    """The numbers as one per channel, if they vary only along this axis and do not broadcast `x` to a larger shape."""
    dims = dims_of(x)
    if dims is None or len(dims) < max(numbers.ndim, 2) or not isinstance(channels := dims[axis], int):
        return None
    along = ((1,) * (len(dims) - numbers.ndim) + numbers.shape)[axis]
    return np.broadcast_to(numbers.reshape(-1), channels) if along == numbers.size and along in (1, channels) else None


def _can_scale(value: ir.Value) -> bool:
    return is_rewritable(value) and can_derive(value)


def _scaled(value: ir.Value, factor: Array) -> ir.Value:
    weight = weight_of(value)
    assert weight is not None
    if np.any(factor != factor.item(0)):
        return derived(weight.scaled(factor), value)
    number = factor.item(0)
    return value if number == 1 else derived(weight.mapped(lambda part: part * np.float64(number)), value)


def _by_group(scale: Array, groups: int, filters: ir.Value) -> Array:
    """Reshape a per-channel scale to multiply a grouped filter, whose second axis holds the channels of one group."""
    dims = dims_of(filters) or ()
    return np.repeat(scale.reshape(groups, -1), int(dims[0]) // groups, 0).reshape(
        *map(int, dims[:2]), *[1] * len(dims[2:])
    )


def _rebuilt(b: Builder, layer: ir.Node, factor: Array, scale: Array, shift: Array) -> ir.Value | None:
    """Rebuild a layer with its weights times `factor` and a new bias.

    Its inputs must be data, weights and optional bias.
    """
    bias, dtype = input_at(layer, 2), operand(layer, 1).dtype
    numbers = _bias_of(layer)
    if numbers is None or dtype is None:
        return None
    numbers = numbers * setting(layer, "beta", 1.0) * scale + shift
    if bias is not None or np.any(numbers):
        bias = constant(numbers.astype(dtype.numpy()), name_after(bias))
    inputs = [operand(layer), _scaled(operand(layer, 1), factor), bias, *layer.inputs[3:]]
    return b.node(layer.op_type, inputs, settings_of(layer, beta=None))[0]


def _into_conv(b: Builder, layer: ir.Node, scale: Array, shift: Array) -> ir.Value | None:
    return _rebuilt(b, layer, scale.reshape(-1, *[1] * (b.rank(operand(layer, 1)) - 1)), scale, shift)


def _into_conv_transpose(b: Builder, layer: ir.Node, scale: Array, shift: Array) -> ir.Value | None:
    return _rebuilt(b, layer, _by_group(scale, setting(layer, "group"), operand(layer, 1)), scale, shift)


def _into_gemm(b: Builder, layer: ir.Node, scale: Array, shift: Array) -> ir.Value | None:
    return _rebuilt(b, layer, scale[:, None] if setting(layer, "transB") else scale, scale, shift)


def _into_matmul(b: Builder, layer: ir.Node, scale: Array, shift: Array) -> ir.Value | None:
    x, matrix = operand(layer), operand(layer, 1)
    if b.rank(matrix) != 2 or np.all(scale == 1):
        return None
    product = b.MatMul(x, _scaled(matrix, scale))
    return b.Add(product, b.const(shift, x.dtype)) if np.any(shift) else product


def _into_normalization(b: Builder, layer: ir.Node, scale: Array, shift: Array) -> ir.Value | None:
    has_bias = layer.op_type != "RMSNormalization"
    fits = _is_inference_mode(layer) and dims_of(layer.inputs[1]) == scale.shape and (has_bias or not np.any(shift))
    return _rebuilt(b, layer, scale, scale, shift) if fits else None


_CHANNELS_FIRST = ("Conv", "ConvTranspose", "BatchNormalization", "InstanceNormalization")
_LAYERS: dict[str, Callable[[Builder, ir.Node, Array, Array], ir.Value | None]] = {
    "Conv": _into_conv,
    "ConvTranspose": _into_conv_transpose,
    "Gemm": _into_gemm,
    "MatMul": _into_matmul,
    "BatchNormalization": _into_normalization,
    "InstanceNormalization": _into_normalization,
    "LayerNormalization": _into_normalization,
    "RMSNormalization": _into_normalization,
}
_BIASED = tuple(op_type for op_type in _LAYERS if op_type != "MatMul")
RULES = (absorb_scale_and_shift, absorb_input_scale, absorb_input_shift)
