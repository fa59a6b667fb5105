"""The audio features of keyword spotters."""

from __future__ import annotations

import numpy as np
from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.weights import array_of
from converter.ops import fourier
from converter.ops.tensors import arange, transposed

from .table import rule
from .tensor_utils import bounded, here, trailing, within

DOUBLE, FLOAT = DataType.DOUBLE, DataType.FLOAT
_QUIETEST = 1e-12
_MOST_FILTERS = 4096


@rule("AudioSpectrogram")
def spectrogram(b: Builder, x: Value, *, window_size: int, stride: int, magnitude_squared: bool = False) -> Value:
    """From samples x channels to channels x frames x frequencies.

    In float64, as in TensorFlow: a logarithm usually follows, and float32 loses faint frequencies beside a loud one.
    """
    if bounded(window_size, "samples in a window") < 2 or stride < 1:
        raise Refusal("it needs a window of at least 2 samples, and a positive stride")
    frames = b.max((b.dim(x, 0) - window_size) // stride + 1, 0)
    places = b.Add(b.Mul(arange(b, frames, trailing=1), stride), arange(b, window_size))
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(window_size) / window_size)
    windows = b.Mul(b.Gather(b.cast(transposed(b, x, [1, 0]), DOUBLE), places, axis=1), hann)
    pairs = fourier.from_real(b, windows, 2, 1 << (window_size - 1).bit_length())
    power = b.ReduceSum(b.Mul(pairs, pairs), [3], keepdims=0)
    return b.cast(power if magnitude_squared else b.Sqrt(power), FLOAT)


@rule("Mfcc")
def mfcc(
    b: Builder,
    power: Value,
    sample_rate: Value,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Value:
    count, limits = filterbank_channel_count, (lower_frequency_limit, upper_frequency_limit)
    if not (0 < dct_coefficient_count <= count <= _MOST_FILTERS and 0 <= limits[0] < limits[1]):
        raise Refusal("its numbers of channels and coefficients, or its frequency limits, are invalid")
    filters = _mel_filters(b, bounded(b.dim(power, 2), "frequencies"), sample_rate, limits, count)
    levels = b.Log(b.Max(b.MatMul(b.Sqrt(power), filters), _QUIETEST))
    cosines = np.cos(np.pi / count * np.outer(np.arange(count) + 0.5, np.arange(dct_coefficient_count)))
    return b.MatMul(levels, b.const(cosines * np.sqrt(2 / count), FLOAT))


def _mel_filters(b: Builder, bins: int, sample_rate: Value, limits: tuple[float, float], count: int) -> Value:
    """Triangles that are evenly spaced on the mel scale, as frequencies x filters. The sample rate may be an input."""
    width = b.Div(b.Mul(b.cast(b.Reshape(sample_rate, []), DOUBLE), 0.5), bins - 1)
    first, last = b.Floor(b.Add(b.Div(limits[0], width), 1.5)), b.Floor(b.Div(limits[1], width))
    if array_of(sample_rate) is not None and b.array(last, "sample_rate") >= bins:
        raise Refusal("its upper frequency limit is above half the sample rate")
    b.require(within(b, last, 0, bins - 1), f"a sample rate of at least {2 * limits[1]:g}{here(b)}")
    edges, spacing = np.linspace(np.log1p(limits[0] / 700), np.log1p(limits[1] / 700), count + 2, retstep=True)
    index = trailing(b, b.const(np.arange(bins), DOUBLE), 1)
    mel = b.Log(b.Add(b.Mul(index, b.Div(width, 700)), 1))
    triangles = b.cast(b.Sub(1, b.Div(b.Abs(b.Sub(mel, edges[1:-1])), float(spacing))), FLOAT)
    return b.Where(within(b, index, first, last), b.Relu(triangles), 0)
