"""Convolutions and linear layers: alone or fused with BatchNorm and ReLU, in their float, QAT and quantized forms."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.weights import Array, weight_of

from ...element_types import Quantized
from ...rules.quantization import converted, quantization_of
from ..reader import Layer
from . import arithmetic, layers, networks, shapes
from .quantization import fake_quantized, fake_quantized_result, quantized_result
from .table import rule

# Takes the layer that holds the settings, the input, the weight and the bias.
Product = Callable[[Builder, Layer, Value, Value, Value | None], Value]


def _conv(b: Builder, layer: Layer, x: Value, weight: Value, bias: Value | None) -> Value:
    padding = layer.padding
    if layer.get("padding_mode", "zeros") != "zeros":
        widths = [(amount, amount) for amount in (0, 0, *networks.per_axis(b, padding, b.rank(x) - 2))]
        x, padding = shapes.pad(b, x, widths, layer.padding_mode), 0
    return networks.conv(b, x, weight, bias, layer.stride, padding, layer.dilation, layer.groups, layer.conv_mode)


def _conv_transpose(b: Builder, layer: Layer, x: Value, weight: Value, bias: Value | None) -> Value:
    extra = layer.get("output_padding", 0)
    return networks.conv_transpose(b, x, weight, bias, layer.stride, layer.padding, extra, layer.dilation, layer.groups)


def _linear(b: Builder, layer: Layer, x: Value, weight: Value, bias: Value | None) -> Value:
    return arithmetic.linear(b, x, weight, bias)


def _batched_product(b: Builder, layer: Layer, x: Value, weight: Value, bias: Value | None) -> Value:
    y = arithmetic.matmul(b, weight, x)
    return y if bias is None else b.Add(y, bias)


def _core(layer: Layer) -> Layer:
    """The inner convolution or linear layer of a module fused with BatchNorm, or else the layer itself."""
    core: Layer = layer.get("conv") or layer.get("conv_transpose2d") or layer.get("linear") or layer
    return core


def _activated(b: Builder, layer: Layer, y: Value) -> Value:
    return b.Relu(y) if "Relu" in layer.kind.name or layer.get("nonlinear_mode") == "relu" else y


def _float(product: Product, b: Builder, layer: Layer, x: Value) -> Value:
    core = _core(layer)
    y = product(b, core, x, core.weight, core.bias)
    return _activated(b, layer, y if core is layer else layers.batch_norm(b, layer.bn, y))


def _folded(b: Builder, core: Layer, norm: Layer, *, transposed: bool) -> tuple[Value, Value]:
    """The weight and the bias with the BatchNorm folded in. QAT quantizes these."""

    def vector(value: Value | None, default: float) -> Array:
        return np.array([default], np.float32) if value is None else b.array(value, "BatchNorm").reshape(-1)

    weight = weight_of(core.weight)
    if norm.training or weight is None:
        raise Refusal("it was traced in training mode", "call eval() on the module before tracing it")
    factor = vector(norm.weight, 1) * (1 / np.sqrt(vector(norm.running_var, 1) + np.float32(norm.eps)))
    bias = vector(norm.bias, 0) + factor * (vector(core.bias, 0) - vector(norm.running_mean, 0))
    groups = [core.groups] if core.get("groups", 1) > 1 else []
    spatial = [1] * (len(weight.dims) - len(groups) - 2)
    scaled = weight.scaled(factor.reshape(*groups, *((1, -1) if transposed else (-1, 1)), *spatial))
    return b.const(scaled, name=core.weight.name), b.const(bias.reshape(1, -1, *spatial))


def _rounded_bias(b: Builder, x: Value, weight: Value, bias: Value | None) -> Value | None:
    """Round the bias as an integer kernel does: to multiples of the input scale times the weight scale."""
    first, second = quantization_of(x), quantization_of(weight)
    if bias is None or not first or not second:
        return bias
    return converted(b, bias, Quantized(DataType.INT32, first.scale * second.scale))


def _is_signed_and_symmetric(x: Value) -> bool:
    grid = quantization_of(x)
    return grid is not None and grid.stored == DataType.INT8 and not grid.zero_point


def _qat(product: Product, b: Builder, layer: Layer, x: Value) -> Value:
    core = _core(layer)
    transposed = product is _conv_transpose
    weight, bias = (core.weight, core.bias) if core is layer else _folded(b, core, layer.bn, transposed=transposed)
    weight = fake_quantized(b, layer, weight, layer.weight_fake_quant, layer.weight_observer)
    if layer.act_fake_quant and layer.act_fake_quant.enabled and all(map(_is_signed_and_symmetric, (x, weight))):
        bias = _rounded_bias(b, x, weight, bias)
    return fake_quantized_result(b, layer, _activated(b, layer, product(b, core, x, weight, bias)))


def _quantized(product: Product, b: Builder, layer: Layer, x: Value) -> Value:
    """A quantized layer. Any BatchNorm is already folded into its weight."""
    y = product(b, layer, x, layer.weight, _rounded_bias(b, x, layer.weight, layer.bias))
    return quantized_result(b, layer, _activated(b, layer, y))


_FAMILIES: dict[Product, tuple[str, ...]] = {
    _conv: ("Conv2d", "ConvRelu2d", "ConvBn2d", "ConvBnRelu2d"),
    _conv_transpose: ("ConvTranspose2d", "ConvTransposeRelu2d", "ConvTransposeBn2d", "ConvTransposeBnRelu2d"),
    _linear: ("Linear", "LinearRelu", "LinearBn1d", "LinearBnRelu1d"),
}
for _product, _names in _FAMILIES.items():
    for _package, _form in {"M": _float, "M.qat": _qat, "M.quantized": _quantized}.items():
        rule(*(f"{_package}.{name}" for name in _names))(functools.partial(_form, _product))
rule("M.Conv1d", "M.Conv3d")(functools.partial(_float, _conv))
rule("M.ConvTranspose3d")(functools.partial(_float, _conv_transpose))
rule("M.BatchMatMulActivation")(functools.partial(_float, _batched_product))
rule("M.qat.BatchMatMulActivation")(functools.partial(_qat, _batched_product))
