"""Normalization, softmax, and the losses built on it."""

from __future__ import annotations

from converter.ir.builder import Builder, Value
from converter.ops.layout import channels_first, channels_last
from converter.ops.normalization import deviation, moments, scale_and_shift
from converter.ops.tensors import arange

from .slicing import require_indices
from .table import rule
from .tensor_utils import int64, product, trailing
from .windows import Layout


@rule("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    b: Builder,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Value, Value, Value]:
    layout, dtype = Layout(data_format), b.dtype(x)
    x = b.cast(x, b.dtype(scale))
    if not is_training:
        y = layout.leave(b, b.BatchNormalization(layout.enter(b, x), scale, offset, mean, variance, epsilon=epsilon))
        return b.cast(y, dtype), mean, variance
    axes = [axis for axis in range(b.rank(x)) if axis != layout.channel_axis % b.rank(x)]
    batch_mean, centred, batch_variance = moments(b, x, axes)
    y = b.Div(centred, deviation(b, batch_variance, epsilon))
    y = scale_and_shift(b, y, layout.per_channel(b, scale, x), layout.per_channel(b, offset, x))

    def running(old: Value, new: Value) -> Value:
        new = b.Squeeze(new, axes)
        return new if exponential_avg_factor == 1 else b.Add(old, b.Mul(b.Sub(new, old), exponential_avg_factor))

    count = b.const(product(b.dim(x, axis) for axis in axes), b.dtype(x))
    unbiased = b.Mul(batch_variance, b.Div(count, b.Max(b.Sub(count, 1), 1)))
    return b.cast(y, dtype), running(mean, batch_mean), running(variance, unbiased)


@rule("BatchNormWithGlobalNormalization")
def global_batch_norm(
    b: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    offset: Value,
    scale: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    scale = scale if scale_after_normalization else b.Expand(b.const(1, b.dtype(x)), b.shape(scale))
    return batch_norm(b, x, scale, offset, mean, variance, epsilon=variance_epsilon, is_training=False)[0]


@rule("LRN")
def local_response_norm(
    b: Builder, x: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    size = 2 * depth_radius + 1
    # ONNX divides alpha by the window size; TensorFlow does not.
    return channels_last(b, b.LRN(channels_first(b, x), size=size, alpha=alpha * size, beta=beta, bias=bias))


@rule("Softmax")
def softmax(b: Builder, x: Value) -> Value:
    return b.Softmax(x, axis=-1)


@rule("LogSoftmax")
def log_softmax(b: Builder, x: Value) -> Value:
    return b.LogSoftmax(x, axis=-1)


@rule("SoftmaxCrossEntropyWithLogits")
def cross_entropy(b: Builder, logits: Value, labels: Value) -> tuple[Value, Value]:
    loss = b.Neg(b.ReduceSum(b.Mul(labels, log_softmax(b, logits)), [-1], keepdims=0))
    return loss, b.Sub(softmax(b, logits), labels)


@rule("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(b: Builder, logits: Value, labels: Value) -> tuple[Value, Value]:
    require_indices(b, labels)
    labels = trailing(b, int64(b, labels), 1)
    loss = b.Neg(b.Squeeze(b.GatherElements(log_softmax(b, logits), labels, axis=1), [1]))
    return loss, b.Sub(softmax(b, logits), b.cast(b.Equal(labels, arange(b, b.dim(logits, 1))), b.dtype(logits)))
