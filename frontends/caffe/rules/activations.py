"""Elementwise layers, and Softmax."""

from __future__ import annotations

import math

import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder, Value

from ..layer import Layer
from .table import axis_of, rule

_NATURAL_BASE = -1.0


@rule("ReLU")
def relu(b: Builder, _: Layer, x: Value, *, negative_slope: float = 0.0) -> Value:
    return b.LeakyRelu(x, alpha=negative_slope) if negative_slope else b.Relu(x)


@rule("ReLU6")
def relu6(b: Builder, _: Layer, x: Value) -> Value:
    return b.Clip(x, 0.0, 6.0)


@rule("PReLU")
def prelu(b: Builder, layer: Layer, x: Value, *, channel_shared: bool = False) -> Value:
    (slopes,) = layer.weights([1 if channel_shared else b.dim(x, axis_of(b, x, 1))])
    return b.PRelu(x, b.Reshape(slopes, [-1] + [1] * (b.rank(x) - 2)))


@rule("ELU")
def elu(b: Builder, _: Layer, x: Value, *, alpha: float = 1.0) -> Value:
    return b.Elu(x, alpha=alpha)


@rule("Sigmoid")
def sigmoid(b: Builder, _: Layer, x: Value) -> Value:
    return b.Sigmoid(x)


@rule("TanH")
def tanh(b: Builder, _: Layer, x: Value) -> Value:
    return b.Tanh(x)


@rule("AbsVal")
def absolute(b: Builder, _: Layer, x: Value) -> Value:
    return b.Abs(x)


@rule("BNLL")
def softplus(b: Builder, _: Layer, x: Value) -> Value:
    return b.Softplus(x)


@rule("Swish")
def swish(b: Builder, _: Layer, x: Value, *, beta: float = 1.0) -> Value:
    return b.Mul(x, b.Sigmoid(affine(b, x, beta)))


@rule("Clip")
def clip(b: Builder, _: Layer, x: Value, *, min: float, max: float) -> Value:
    # If min > max, Caffe returns min and ONNX returns max.
    return b.Clip(x, min, max if max > min else min)


@rule("Threshold")
def above_threshold(b: Builder, _: Layer, x: Value, *, threshold: float = 0.0) -> Value:
    return b.cast(b.Greater(x, threshold), ir.DataType.FLOAT)


@rule("Power")
def raise_to(b: Builder, _: Layer, x: Value, *, power: float = 1.0, scale: float = 1.0, shift: float = 0.0) -> Value:
    inner = affine(b, x, scale, shift)
    return inner if power == 1 else b.Pow(inner, power)


@rule("Exp")
def exp(
    b: Builder, _: Layer, x: Value, *, base: float = _NATURAL_BASE, scale: float = 1.0, shift: float = 0.0
) -> Value:
    return b.Exp(affine(b, x, scale * _log_of(base), shift * _log_of(base)))


@rule("Log")
def log(
    b: Builder, _: Layer, x: Value, *, base: float = _NATURAL_BASE, scale: float = 1.0, shift: float = 0.0
) -> Value:
    return affine(b, b.Log(affine(b, x, scale, shift)), 1 / _log_of(base))


@rule("Dropout")
def dropout(b: Builder, layer: Layer, x: Value, *, dropout_ratio: float = 0.5, scale_train: bool = True) -> Value:
    if layer.training and dropout_ratio:
        raise Refusal("its 'phase: TRAIN' makes it random", "remove that line")
    # With `scale_train: false`, the Faster R-CNN fork scales at test time instead of during training.
    return x if scale_train else affine(b, x, 1 - dropout_ratio)


@rule("Softmax")
def softmax(b: Builder, _: Layer, x: Value, *, axis: int = 1) -> Value:
    return b.Softmax(x, axis=axis_of(b, x, axis))


def affine(b: Builder, x: Value, scale: float, shift: float = 0.0) -> Value:
    scaled = x if scale == 1 else b.Mul(x, scale)
    return b.Add(scaled, shift) if shift else scaled


def _log_of(base: float) -> float:
    if base != _NATURAL_BASE and not base > 0:
        raise Refusal(f"'base' must be positive, or -1 for e, and is {base}")
    return 1.0 if base == _NATURAL_BASE else math.log(base)
