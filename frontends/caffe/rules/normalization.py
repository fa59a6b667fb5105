"""Layers that normalise by stored statistics, or by those of their own input."""

from __future__ import annotations

import enum

import numpy as np

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.normalization import moments, standardize
from converter.ops.pooling import Window, average_pool

from ..layer import Layer
from ..settings import Positive
from .activations import affine
from .table import axis_of, require_images, rule


class Region(enum.Enum):
    ACROSS_CHANNELS = 0
    WITHIN_CHANNEL = 1


@rule("BatchNorm")
def batch_norm(b: Builder, layer: Layer, x: Value, *, use_global_stats: bool | None = None, eps: float = 1e-5) -> Value:
    channels = b.dim(x, axis_of(b, x, 1))
    if layer.training if use_global_stats is None else not use_global_stats:
        return standardize(b, x, [0, *range(2, b.rank(x))], eps)
    # The first two blobs are running sums. The third is the factor to divide them by.
    means, variances, count = (b.array(blob, "blobs") for blob in layer.weights([channels], [channels], [1]))
    with np.errstate(all="ignore"):
        factor = 1 / count if count else np.zeros_like(count)
        mean, spread = means * factor, variances * factor
    return b.BatchNormalization(x, np.ones_like(mean), np.zeros_like(mean), mean, spread, epsilon=eps)


@rule("MVN")
def mean_variance_norm(
    b: Builder, _: Layer, x: Value, *, normalize_variance: bool = True, across_channels: bool = False, eps: float = 1e-9
) -> Value:
    x = b.Unsqueeze(x, list(range(b.rank(x), 4))) if b.rank(x) < 4 else x
    require_images(b, x)
    _mean, centred, variance = moments(b, x, [1, 2, 3] if across_channels else [2, 3])
    return b.Div(centred, b.Add(b.Sqrt(variance), eps)) if normalize_variance else centred


@rule("LRN")
def local_response_norm(
    b: Builder, _: Layer, x: Value, *, local_size: Positive = 5, alpha: float = 1.0, beta: float = 0.75, k: float = 1.0,
    norm_region: Region = Region.ACROSS_CHANNELS,
) -> Value:  # fmt: skip
    require_images(b, x)
    if local_size % 2 == 0:
        raise Refusal(f"'local_size' must be odd, and is {local_size}")
    if norm_region is Region.ACROSS_CHANNELS:
        return b.LRN(x, size=local_size, alpha=alpha, beta=beta, bias=k)
    window = Window([local_size] * 2, [1, 1], [local_size // 2] * 2)
    energy = average_pool(b, b.Mul(x, x), window, count_padding=True)
    return b.Mul(x, b.Pow(affine(b, energy, alpha, 1.0), -beta))  # here Caffe ignores k


@rule("Normalize")
def l2_norm(
    b: Builder, layer: Layer, x: Value, *, across_spatial: bool = True, channel_shared: bool = True, eps: float = 1e-10
) -> Value:
    channels = b.dim(x, axis_of(b, x, 1))
    (gain,) = layer.weights([1 if channel_shared else channels])
    energy = b.ReduceSumSquare(x, list(range(1, b.rank(x))) if across_spatial else [1])
    return b.Mul(b.Div(x, b.Sqrt(b.Add(energy, eps))), b.Reshape(gain, [-1] + [1] * (b.rank(x) - 2)))
