"""Layers of `megengine.module`, other than convolutions and linear layers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from converter.ir.builder import Builder, Value

from ....common.checks import expect
from ...rules import recurrent
from ..reader import Layer
from . import arithmetic, networks, shapes
from .table import rule

# Layers that only call a function: the function's name, then the attributes that are passed after the input.
_WRAPPERS = {
    "AdaptiveAvgPool2d": "adaptive_avg_pool2d oshp",
    "AdaptiveMaxPool2d": "adaptive_max_pool2d oshp",
    "AvgPool2d": "avg_pool2d kernel_size stride padding mode",
    "Dropout": "dropout drop_prob training",
    "Embedding": "embedding weight",
    "GELU": "gelu",
    "GeneralNorm": "general_norm normalized_axis affine weight bias eps",
    "GroupNorm": "group_norm num_groups affine weight bias eps",
    "InstanceNorm": "instance_norm affine weight bias eps",
    "LayerNorm": "layer_norm normalized_shape affine weight bias eps",
    "LeakyReLU": "leaky_relu negative_slope",
    "LocalResponseNorm": "local_response_norm kernel_size k alpha beta",
    "MaxPool2d": "max_pool2d kernel_size stride padding",
    "Pad": "pad pad_width mode pad_val",
    "PixelShuffle": "pixel_shuffle upscale_factor",
    "PReLU": "prelu weight",
    "ReLU": "relu",
    "Sigmoid": "sigmoid",
    "SiLU": "silu",
    "SlidingWindow": "sliding_window kernel_size padding stride dilation",
    "Softmax": "softmax axis",
}


def _wrapper(call: str, b: Builder, layer: Layer, x: Value) -> Any:
    function, *attributes = call.split()
    return rule.apply(f"F.{function}", b, [x, *(getattr(layer, name) for name in attributes)], {})


for _name, _call in _WRAPPERS.items():
    rule(f"M.{_name}")(functools.partial(_wrapper, _call))


@rule("M.Identity", "M.QuantStub", "M.DequantStub", "M.qat.DequantStub", "M.quantized.DequantStub")
def identity(b: Builder, layer: Layer, x: Value) -> Value:
    return x


@rule("M.Elemwise")
def elemwise(b: Builder, layer: Layer, *operands: Value) -> Value:
    return arithmetic.elemwise(b, *operands, mode=layer.method)


@rule("M.Concat")
def concat(b: Builder, layer: Layer, inps: Sequence[Value], axis: int = 0) -> Value:
    return shapes.concat(b, inps, axis)


@rule("M.BatchNorm1d", "M.BatchNorm2d", "M.SyncBatchNorm")
def batch_norm(b: Builder, layer: Layer, x: Value) -> Value:
    tracked = layer.track_running_stats or layer.freeze
    mean, variance = (layer.running_mean, layer.running_var) if tracked else (None, None)
    training = layer.training and not layer.freeze
    return networks.batch_norm(b, x, mean, variance, layer.weight, layer.bias, training=training, eps=layer.eps)


def _sequence(
    b: Builder, layer: Layer, run: Callable[..., list[Value]], x: Value, states: Sequence[Any]
) -> list[Value]:
    def swapped(y: Value) -> Value:
        return b.Transpose(y, perm=[1, 0, 2]) if layer.batch_first else y

    biased = expect(layer.get("bias"), int, "'bias'")  # a flag here, and a tensor in all other layers
    settings = {"layers": layer.num_layers, "hidden": layer.hidden_size, "biased": biased}
    settings |= {"bidirectional": layer.bidirectional, "dropout": layer.dropout, "inference": not layer.training}
    y, *finals = run(b, swapped(x), *states, layer.get("_flatten_weights"), **settings)
    return [swapped(y), *finals]


@rule("M.LSTM")
def lstm(b: Builder, layer: Layer, x: Value, hx: Sequence[Value] | None = None) -> list[Value]:
    return _sequence(b, layer, functools.partial(recurrent.lstm, projection=layer.proj_size), x, hx or [None, None])


@rule("M.RNN")
def rnn(b: Builder, layer: Layer, x: Value, hx: Value | None = None) -> list[Value]:
    return _sequence(b, layer, functools.partial(recurrent.rnn, activation=layer.nonlinearity.upper()), x, [hx])


def _cell_operands(b: Builder, layer: Layer, x: Value, state: Value | None) -> list[Value]:
    return [x, layer.weight_ih, layer.bias_ih, _or_zeros(b, layer, x, state), layer.weight_hh, layer.bias_hh]


def _or_zeros(b: Builder, layer: Layer, x: Value, state: Value | None) -> Value:
    return state or b.Expand(b.const(0, b.dtype(x)), [b.dim(x, 0), layer.hidden_size])


@rule("M.RNNCell")
def rnn_cell(b: Builder, layer: Layer, x: Value, hx: Value | None = None) -> Value:
    return recurrent.rnn_cell(b, *_cell_operands(b, layer, x, hx), activation=layer.nonlinearity.upper())


@rule("M.LSTMCell")
def lstm_cell(b: Builder, layer: Layer, x: Value, hx: Sequence[Value] | None = None) -> list[Value]:
    h, c = hx or (None, None)
    return recurrent.lstm_cell(b, *[*_cell_operands(b, layer, x, h), _or_zeros(b, layer, x, c)])


@rule("M.DeformableConv2d")
def deformable_conv(b: Builder, layer: Layer, x: Value, offset: Value, mask: Value) -> Value:
    geometry = layer.stride, layer.padding, layer.dilation, layer.groups, layer.conv_mode
    return networks.deformable_conv(b, x, layer.weight, offset, mask, layer.bias, *geometry)
