"""Ceil-mode and adaptive pooling, against windows taken one at a time."""

import math

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from converter.ir.builder import Builder
from converter.ops.pooling import (
    Window,
    adaptive_average_along,
    adaptive_windows,
    average_pool,
    max_pool_with_positions,
)
from tests.support import assert_close, run_onnx


def windows(size, kernel, stride, pad, dilation, ceil):
    """The positions of each window, without its overhang. Those of the padding are below 0 or from `size` on."""
    room = size + 2 * pad - dilation * (kernel - 1) - 1
    starts = [index * stride - pad for index in range((-(-room // stride) if ceil else room // stride) + 1)]
    spans = [range(start, start + dilation * kernel, dilation) for start in starts if start < size]
    return [[at for at in span if at < size + pad] for span in spans]


@settings(max_examples=150)
@given(*(st.integers(low, high) for low, high in [(1, 9), (1, 4), (1, 4), (0, 3), (1, 3)]), *[st.booleans()] * 3)
def test_windows(size, kernel, stride, pad, dilation, ceil, dynamic, count_padding):
    spans = windows(size, kernel, stride, pad, dilation, ceil)
    inside = [[at for at in span if 0 <= at < size] for span in spans]
    assume(pad < kernel and spans and all(inside))
    data = np.random.default_rng(0).normal(size=(2, 2, size)).astype(np.float32)
    b = Builder()
    x = b.input("x", ir.DataType.FLOAT, [2, 2, "size" if dynamic else size])
    window = Window([kernel], [stride], [pad], ceil, [dilation])
    outputs = dict(zip(["maxima", "positions"], max_pool_with_positions(b, x, window), strict=True))
    if dilation == 1:
        outputs["means"] = average_pool(b, x, window, count_padding=count_padding)

    maxima, positions, *means = run_onnx(b.finish(outputs), data)
    assert_close(maxima, np.stack([data[..., span].max(-1) for span in inside], -1))
    assert_close(positions, np.stack([np.array(span)[data[..., span].argmax(-1)] for span in inside], -1))
    divisors = np.float32([len(span) for span in (spans if count_padding else inside)])
    for mean in means:
        assert_close(mean, np.stack([data[..., span].sum(-1) for span in inside], -1) / divisors)


@pytest.mark.parametrize("size", [7, "size"])
@pytest.mark.parametrize("count", [1, 3, 7, 10])
def test_adaptive_windows(size, count):
    data = np.random.default_rng(0).normal(size=(2, 7, 3)).astype(np.float32)
    b = Builder()
    x = b.input("x", ir.DataType.FLOAT, [2, size, 3])
    maxima = b.ReduceMax(adaptive_windows(b, x, 1, count), [2], keepdims=0)

    maxima, means = run_onnx(b.finish({"maxima": maxima, "means": adaptive_average_along(b, x, 1, count)}), data)
    parts = [data[:, math.floor(index * 7 / count) : math.ceil((index + 1) * 7 / count)] for index in range(count)]
    assert_close(maxima, np.stack([part.max(1) for part in parts], 1))
    assert_close(means, np.stack([part.mean(1) for part in parts], 1))
