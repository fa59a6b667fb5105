"""Layers that turn audio into spectrograms."""

from __future__ import annotations

import math

import numpy as np

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.weights import Array
from converter.ops import arithmetic, fourier
from converter.ops.layout import channels_first, channels_last

from ..model import Layer
from ..table import rule
from .convolution import convolve
from .operands import EPSILON, table_size

_COSINE_SHARES = {None: 0.0, "hann": 0.5, "hamming": 0.46}


@rule("STFTSpectrogram")
def stft_spectrogram(
    b: Builder,
    layer: Layer,
    x: Value,
    *,
    mode: str,
    frame_length: int,
    frame_step: int | None,
    padding: str,
    data_format: str,
    expand_dims: bool,
    **held_by_kernels: object,
) -> Value:
    x = x if data_format == "channels_first" else channels_first(b, x)
    batch, channels, length = b.shape(x)
    signals = b.Reshape(x, [batch * channels, 1, length])
    step = frame_step or frame_length // 2 or 1
    real, imag = (
        kernel and convolve(b, signals, kernel, strides=step, padding=padding, data_format="channels_first")
        for kernel in layer.variables(b, real_kernel=mode != "imag", imag_kernel=mode != "real")
    )
    y = real or imag if mode in ("real", "imag") else _combined(b, mode, real, imag)
    _, bins, frames = b.shape(y)
    if expand_dims:
        y = b.Reshape(y, [batch, channels, bins, frames])
        return b.Transpose(y, perm=[0, 1, 3, 2] if data_format == "channels_first" else [0, 3, 2, 1])
    y = b.Reshape(y, [batch, channels * bins, frames])
    return y if data_format == "channels_first" else channels_last(b, y)


def _combined(b: Builder, mode: str, real: Value, imag: Value) -> Value:
    if mode == "angle":
        return arithmetic.atan2(b, imag, real)
    if mode == "stft":
        return b.Concat(real, imag, axis=1)
    power = b.Add(b.Mul(real, real), b.Mul(imag, imag))
    if mode == "psd":  # each bin but the two ends stands for its mirror image too
        return b.Mul(power, [[1], *[[2]] * (int(b.dim(power, 1)) - 2), [1]])
    magnitude = b.Sqrt(b.Max(power, EPSILON))
    return magnitude if mode == "magnitude" else b.Log(magnitude)


@rule("MelSpectrogram")
def mel_spectrogram(
    b: Builder,
    layer: Layer,
    x: Value,
    *,
    fft_length: int,
    sequence_stride: int,
    sequence_length: int,
    window: str | None,
    sampling_rate: float,
    num_mel_bins: int,
    min_freq: float,
    max_freq: float,
    power_to_db: bool,
    top_db: float,
    mag_exp: float,
    min_power: float,
    ref_power: float,
) -> Value:
    if not (window is None or isinstance(window, str)) or window not in _COSINE_SHARES or b.rank(x) != 2:
        raise Refusal("only a batch of signals, and the windows 'hann' and 'hamming', are supported")
    table_size(max(fft_length, sequence_length) * num_mel_bins)
    share, margin = _COSINE_SHARES[window], fft_length - sequence_length
    period = sequence_length - sequence_length % 2  # TensorFlow makes only an even window periodic
    taper = 1 - share - share * np.cos(2 * np.pi * np.arange(sequence_length) / max(period, 1))
    padded = b.Pad(b.cast(x, layer.dtype), [0, fft_length // 2] * 2, mode="reflect")
    taper_in_frame = b.const(np.pad(taper, (margin // 2, margin - margin // 2)), layer.dtype)
    real, imag = fourier.unpack(
        b, b.STFT(b.Unsqueeze(padded, [2]), b.const(sequence_stride), taper_in_frame, onesided=True)
    )
    power = b.Add(b.Mul(real, real), b.Mul(imag, imag))
    filters = _mel_filters(np.linspace(0, sampling_rate / 2, fft_length // 2 + 1), min_freq, max_freq, num_mel_bins)
    y = b.MatMul(power if mag_exp == 2 else b.Pow(power, mag_exp / 2), b.const(filters, layer.dtype))
    if power_to_db:
        y = b.Mul(b.Log(b.Div(b.Max(y, min_power), max(abs(ref_power), min_power))), 10 / math.log(10))
        y = b.Max(y, b.Sub(b.ReduceMax(y), top_db))
    return b.Transpose(y, perm=[0, 2, 1])


def _mel_filters(frequencies: Array, lowest: float, highest: float, count: int) -> Array:
    """Triangular filters, evenly spaced on the mel scale, as a matrix of frequencies x filters."""
    edges, spacing = np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), count + 2, retstep=True)
    filters: Array = np.maximum(0, 1 - np.abs(np.log1p(frequencies / 700)[:, None] - edges[1:-1]) / spacing)
    return filters
