"""Activations: by name, as operations, and as layers."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops.layout import move_axis

from ...common.checks import call_checked
from .. import versions
from ..calls import activate
from ..model import Layer
from ..table import keeps_mask, rule
from .operands import Axes, axes_of


@rule("activations.linear", "ops.Copy", "ops.StopGradient", "tf.identity", "tf.stop_gradient")
def linear(b: Builder, x: Value) -> Value:
    return x


@rule("activations.relu", "ops.Relu", "ops.ReLU", "tf.nn.relu")
def relu(
    b: Builder, x: Value, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Value:
    if max_value is None and not threshold:
        return b.LeakyRelu(x, alpha=negative_slope) if negative_slope else b.Relu(x)
    y = b.Where(b.Greater(x, threshold), x, 0) if threshold else x
    y = y if max_value is None else b.Clip(y, 0, max_value)
    return b.Add(y, b.Mul(b.Min(b.Sub(x, threshold), 0), negative_slope)) if negative_slope else y


@rule("activations.relu6", "ops.Relu6", "tf.nn.relu6")
def relu6(b: Builder, x: Value) -> Value:
    return b.Clip(x, 0, 6)


@rule("activations.leaky_relu", "ops.LeakyRelu", "tf.nn.leaky_relu")
def leaky_relu(b: Builder, x: Value, negative_slope: float = 0.2, alpha: float | None = None) -> Value:
    return b.LeakyRelu(x, alpha=negative_slope if alpha is None else alpha)


@rule("activations.elu", "ops.Elu", "tf.nn.elu")
def elu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    return b.Elu(x, alpha=alpha)


@rule("activations.celu", "ops.Celu")
def celu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    return b.Celu(x, alpha=alpha)


@rule("activations.gelu", "tf.nn.gelu")
def gelu(b: Builder, x: Value, approximate: bool = False) -> Value:
    return b.Gelu(x, approximate="tanh" if approximate else None)


@rule("ops.Gelu")
def gelu_operation(b: Builder, x: Value, approximate: bool = True) -> Value:
    return gelu(b, x, approximate)


@rule("activations.silu", "activations.swish", "ops.Silu", "tf.nn.silu")
def silu(b: Builder, x: Value, beta: float = 1.0) -> Value:
    return b.Mul(x, b.Sigmoid(x if beta == 1 else b.Mul(x, beta)))


@rule("activations.hard_sigmoid", "ops.HardSigmoid")
def hard_sigmoid(b: Builder, x: Value) -> Value:
    return b.HardSigmoid(x, alpha=1 / 6, beta=0.5)


@rule("tf.keras.backend.hard_sigmoid")
def hard_sigmoid_of_keras_2(b: Builder, x: Value) -> Value:
    return b.HardSigmoid(x, alpha=0.2, beta=0.5)


@rule("activations.sparse_sigmoid", "ops.SparseSigmoid")
def sparse_sigmoid(b: Builder, x: Value) -> Value:
    return b.HardSigmoid(x, alpha=0.5, beta=0.5)


@rule("activations.log_sigmoid", "ops.LogSigmoid", "tf.math.log_sigmoid")
def log_sigmoid(b: Builder, x: Value) -> Value:
    return b.Neg(b.Softplus(b.Neg(x)))


@rule("activations.hard_tanh", "ops.HardTanh")
def hard_tanh(b: Builder, x: Value) -> Value:
    return b.Clip(x, -1, 1)


@rule("activations.tanh_shrink", "ops.TanhShrink")
def tanh_shrink(b: Builder, x: Value) -> Value:
    return b.Sub(x, b.Tanh(x))


@rule("activations.soft_shrink", "ops.SoftShrink")
def soft_shrink(b: Builder, x: Value, threshold: float = 0.5) -> Value:
    return b.Shrink(x, lambd=threshold, bias=threshold)


@rule("activations.hard_shrink", "ops.HardShrink")
def hard_shrink(b: Builder, x: Value, threshold: float = 0.5) -> Value:
    return b.Shrink(x, lambd=threshold)


@rule("ops.Threshold")
def thresholded(b: Builder, x: Value, threshold: float, default_value: float) -> Value:
    return b.Where(b.Greater(x, threshold), x, default_value)


@rule("activations.squareplus", "ops.Squareplus")
def squareplus(builder: Builder, x: Value, /, b: float = 4) -> Value:
    return builder.Mul(builder.Add(x, builder.Sqrt(builder.Add(builder.Mul(x, x), b))), 0.5)


@rule("activations.sparse_plus", "ops.SparsePlus")
def sparse_plus(b: Builder, x: Value) -> Value:
    ramp = sparse_sigmoid(b, x)
    return b.Where(b.Less(x, 1), b.Mul(ramp, ramp), x)


@rule("activations.glu", "ops.Glu")
def glu(b: Builder, x: Value, axis: int = -1) -> Value:
    values, gates = b.node("Split", [x], {"axis": axis, "num_outputs": 2}, outputs=2)
    return b.Mul(values, b.Sigmoid(gates))


@rule("activations.softmax", "activations.softmax_v2", "ops.Softmax")
def softmax(b: Builder, x: Value, axis: Axes = -1) -> Value:
    axes = axes_of(b, x, axis)
    return b.Softmax(x, axis=axes[0]) if len(axes) == 1 else b.Exp(log_softmax(b, x, axes))


@rule("activations.log_softmax", "activations.log_softmax_v2", "ops.LogSoftmax")
def log_softmax(b: Builder, x: Value, axis: Axes = -1) -> Value:
    axes = axes_of(b, x, axis)
    return b.LogSoftmax(x, axis=axes[0]) if len(axes) == 1 else b.Sub(x, b.ReduceLogSumExp(x, axes))


# `axis=None` means the last axis in TensorFlow, but all axes in Keras.
rule("tf.nn.softmax", "tf.v1.nn.softmax")(lambda b, x, axis=None: softmax(b, x, -1 if axis is None else axis))
rule("tf.nn.log_softmax")(lambda b, x, axis=None: log_softmax(b, x, -1 if axis is None else axis))


@rule("activations.sparsemax", "ops.Sparsemax")
def sparsemax(b: Builder, x: Value, axis: int = -1) -> Value:
    last = move_axis(b, x, axis, -1)
    descending = b.node("TopK", [last, [b.dim(last, -1)]], outputs=2)[0]
    counts = b.cast(b.Range(1, b.const(b.dim(last, -1) + 1), 1), b.dtype(x))
    # For each k, find the threshold at which the k largest values sum to 1. The largest of these is the right one.
    thresholds = b.Div(b.Sub(b.CumSum(descending, b.const(-1)), 1), counts)
    return move_axis(b, b.Relu(b.Sub(last, b.ReduceMax(thresholds, [-1]))), -1, axis)


# Layers


@rule("Activation")
@keeps_mask
def activation_layer(b: Builder, layer: Layer, x: Value, *, activation: Layer) -> Value:
    return activate(b, activation, x)


@rule("ReLU")
@keeps_mask
def relu_layer(
    b: Builder, layer: Layer, x: Value, *, max_value: float | None, negative_slope: float = 0.0, threshold: float = 0.0
) -> Value:
    return relu(b, x, float(negative_slope), None if max_value is None else float(max_value), float(threshold))


@rule("LeakyReLU")
@keeps_mask
def leaky_relu_layer(b: Builder, layer: Layer, x: Value, **slope: float) -> Value:
    return call_checked(leaky_relu, b, x, **slope)


@rule("ELU")
@keeps_mask
def elu_layer(b: Builder, layer: Layer, x: Value, *, alpha: float = 1.0) -> Value:
    return elu(b, x, alpha)


@rule("ThresholdedReLU")
@keeps_mask
def thresholded_relu(b: Builder, layer: Layer, x: Value, *, theta: float) -> Value:
    return b.ThresholdedRelu(x, alpha=theta)


@rule("PReLU")
@keeps_mask
def prelu(b: Builder, layer: Layer, x: Value, *, shared_axes: Sequence[int] | None) -> Value:
    return b.PRelu(x, *layer.variables(b, alpha=True))


@rule("Softmax")
@keeps_mask
def softmax_layer(
    b: Builder, layer: Layer, x: Value, mask: Value | None = None, *, axis: Axes, robust_masking: bool = False
) -> Value:
    if layer.version < versions.SOFTMAX_ZEROES_MASKED:
        return softmax(b, suppressed(b, x, mask, by_adding=not robust_masking), axis)
    return zeroed(b, softmax(b, suppressed(b, x, mask), axis), mask)


def suppressed(b: Builder, scores: Value, mask: Value | None, *, by_adding: bool = False) -> Value:
    """Lower the scores of masked positions so far that a softmax ignores them."""
    if mask is None:
        return scores
    lowest = -3e4 if b.dtype(scores) == DataType.FLOAT16 else -1e9
    if by_adding:
        return b.Add(scores, b.Mul(b.Sub(1, b.cast(mask, b.dtype(scores))), lowest))
    return b.Where(_is_on(b, mask), scores, lowest)


def zeroed(b: Builder, x: Value, mask: Value | None) -> Value:
    return x if mask is None else b.Where(_is_on(b, mask), x, 0)


def _is_on(b: Builder, mask: Value) -> Value:
    return b.Greater(mask, 0.5) if b.dtype(mask).is_floating_point() else b.cast(mask, DataType.BOOL)
