"""LSTM and RNN, over time x batch x features.

A marker of 0 clears the state at any step, which ONNX's LSTM and RNN cannot do. So the steps are a Scan.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from frontends.caffe.layer import Layer
from frontends.caffe.rules.arithmetic import features_from, project
from frontends.caffe.rules.table import require_same, rule
from frontends.caffe.settings import Positive


class _Unrolled(NamedTuple):
    states: list[Value]  # before the first step, each batch x units
    scanned: list[Value]  # for every step: what the inputs add to the gates, and the markers as a column
    weights: list[Value]  # those that are left, from the recurrent matrix on


@rule("LSTM")
def lstm(
    b: Builder,
    layer: Layer,
    x: Value,
    markers: Value,
    *others: Value,
    num_output: Positive,
    expose_hidden: bool = False,
) -> list[Value]:
    shapes = [[4 * num_output, num_output]]
    states, scanned, (recurrent,) = _prepare(b, layer, [x, markers, *others], shapes, 2, expose_hidden)

    def step(hidden: Value, cell: Value, driven: Value, marker: Value) -> list[Value]:
        gates = b.Gemm(b.Mul(hidden, marker), recurrent, driven, transB=1)
        admit, keep, emit, candidate = b.node("Split", [gates, [num_output] * 4], {"axis": 1}, 4)
        kept = b.Mul(b.Mul(b.Sigmoid(keep), marker), cell)
        cell = b.Add(kept, b.Mul(b.Sigmoid(admit), b.Tanh(candidate)))
        hidden = b.Mul(b.Sigmoid(emit), b.Tanh(cell))
        return [hidden, cell, hidden]

    *final, sequence = b.scan(states, scanned, step)
    return [sequence, *(b.Unsqueeze(state, [0]) for state in final if expose_hidden)]


@rule("RNN")
def rnn(
    b: Builder,
    layer: Layer,
    x: Value,
    markers: Value,
    *others: Value,
    num_output: Positive,
    expose_hidden: bool = False,
) -> list[Value]:
    shapes = [[num_output, num_output], [num_output, num_output], [num_output]]
    states, scanned, (recurrent, matrix, bias) = _prepare(b, layer, [x, markers, *others], shapes, 1, expose_hidden)

    def step(hidden: Value, driven: Value, marker: Value) -> list[Value]:
        return [b.Tanh(b.Gemm(b.Mul(hidden, marker), recurrent, driven, transB=1))] * 2

    final, sequence = b.scan(states, scanned, step)
    return [b.Tanh(project(b, sequence, 2, matrix, bias)), *([b.Unsqueeze(final, [0])] if expose_hidden else [])]


def _prepare(
    b: Builder, layer: Layer, bottoms: Sequence[Value], shapes: Sequence[Sequence[int]], state_count: int, exposed: bool
) -> _Unrolled:
    """`shapes` are those of the blobs from the recurrent matrix on."""
    gates, units = shapes[0]
    x, markers, *others = bottoms
    static_count = len(others) - state_count * exposed
    if static_count not in (0, 1) or b.rank(x) < 3:
        raise Refusal("it takes a sequence of three axes or more, markers, perhaps a static input, and exposed states")
    require_same(b.dims(x)[:2], b.dims(markers))
    statics, initial = others[:static_count], others[static_count:]
    static_shapes = [[gates, features_from(b, static, 1)] for static in statics]
    matrix, bias, *weights = layer.weights([gates, features_from(b, x, 2)], [gates], *static_shapes, *shapes)
    driven = project(b, x, 2, matrix, bias)
    for static in statics:
        require_same(b.dims(x)[1:2], b.dims(static)[:1])
        driven = b.Add(driven, project(b, static, 1, weights.pop(0)))
    for state in initial:
        require_same([1, b.dims(x)[1], units], b.dims(state))
    states = [b.Squeeze(state, [0]) for state in initial] or [
        b.Expand(b.const(0.0), [b.dim(x, 1), units])
    ] * state_count
    return _Unrolled(states, [driven, b.Unsqueeze(markers, [2])], weights)
