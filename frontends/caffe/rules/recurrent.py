"""LSTM and RNN, on inputs of shape [time, batch, features].

The second bottom holds sequence markers, and a marker of 0 resets the state at that step. ONNX's LSTM and RNN cannot do
that, so these layers become a Scan.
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
    states: list[Value]  # the initial states, each of shape [batch, units]
    scanned: list[Value]  # for each step: the input's contribution to the gates, and the markers
    weights: list[Value]  # the remaining blobs, starting with the recurrent matrix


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

    def step(hidden: Value, cell: Value, projected: Value, marker: Value) -> list[Value]:
        gates = b.Gemm(b.Mul(hidden, marker), recurrent, projected, transB=1)
        input_gate, forget_gate, output_gate, candidate = b.node("Split", [gates, [num_output] * 4], {"axis": 1}, 4)
        kept = b.Mul(b.Mul(b.Sigmoid(forget_gate), marker), cell)
        cell = b.Add(kept, b.Mul(b.Sigmoid(input_gate), b.Tanh(candidate)))
        hidden = b.Mul(b.Sigmoid(output_gate), b.Tanh(cell))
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

    def step(hidden: Value, projected: Value, marker: Value) -> list[Value]:
        return [b.Tanh(b.Gemm(b.Mul(hidden, marker), recurrent, projected, transB=1))] * 2

    final, sequence = b.scan(states, scanned, step)
    return [b.Tanh(project(b, sequence, 2, matrix, bias)), *([b.Unsqueeze(final, [0])] if expose_hidden else [])]


def _prepare(
    b: Builder, layer: Layer, bottoms: Sequence[Value], shapes: Sequence[Sequence[int]], state_count: int, exposed: bool
) -> _Unrolled:
    """Load the weights and project the inputs. `shapes` are the blob shapes, starting with the recurrent matrix."""
    gates, units = shapes[0]
    x, markers, *others = bottoms
    static_count = len(others) - state_count * exposed
    if static_count not in (0, 1) or b.rank(x) < 3:
        raise Refusal("it takes a sequence of three axes or more, markers, perhaps a static input, and exposed states")
    require_same(b.dims(x)[:2], b.dims(markers))
    statics, initial = others[:static_count], others[static_count:]
    static_shapes = [[gates, features_from(b, static, 1)] for static in statics]
    matrix, bias, *weights = layer.weights([gates, features_from(b, x, 2)], [gates], *static_shapes, *shapes)
    projected = project(b, x, 2, matrix, bias)
    for static in statics:
        require_same(b.dims(x)[1:2], b.dims(static)[:1])
        projected = b.Add(projected, project(b, static, 1, weights.pop(0)))
    for state in initial:
        require_same([1, b.dims(x)[1], units], b.dims(state))
    states = [b.Squeeze(state, [0]) for state in initial] or [
        b.Expand(b.const(0.0), [b.dim(x, 1), units])
    ] * state_count
    return _Unrolled(states, [projected, b.Unsqueeze(markers, [2])], weights)
