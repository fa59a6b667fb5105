"""LSTM and RNN, on inputs of shape [time, batch, features].

The second bottom holds sequence markers, and a marker of 0 resets the state at that step. ONNX's LSTM and RNN cannot do
that, so these layers become a Scan.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.nodes import is_op
from converter.ir.weights import weight_of

from ..layer import Layer
from ..settings import Positive
from .arithmetic import features_from, project
from .table import require_same, rule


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
    return [sequence, *_last_states(b, layer, final, expose_hidden)]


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
    return [b.Tanh(project(b, sequence, 2, matrix, bias)), *_last_states(b, layer, [final], expose_hidden)]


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
    states = [b.Squeeze(state, [0]) for state in initial] or _hidden_states(b, layer, markers, state_count, units)
    return _Unrolled(states, [projected, b.Unsqueeze(markers, [2])], weights)


def _hidden_states(b: Builder, layer: Layer, markers: Value, count: int, units: int) -> list[Value]:
    """The initial states of a layer without `expose_hidden`. Caffe takes them from the run before.

    Callers start each sequence with a marker of 0, which clears them, so they become inputs only if the net's own
    markers never do.
    """
    shape, first_markers = [b.dim(markers, 1), units], b.Gather(markers, 0, axis=0)
    if not _are_set(markers):
        text = f"markers of 0 at the first step of '{layer.name}' (to continue a sequence, set its expose_hidden)"
        b.require(b.Equal(first_markers, 0), text)
        return [b.Expand(b.const(0.0), shape)] * count
    zeros = np.zeros(list(map(int, shape)), np.float32)
    return [layer.memory.recall((layer, index), f"{layer.name}_{'hc'[index]}", zeros) for index in range(count)]


def _are_set(markers: Value) -> bool:
    """Whether these are constants, as from DummyData, that continue a sequence at the first step."""
    node = markers.producer()
    weight = weight_of(node.inputs[0] if node and is_op(node, "Expand") else markers)
    return weight is not None and bool(np.atleast_2d(weight.numpy())[0].any())


def _last_states(b: Builder, layer: Layer, states: Sequence[Value], exposed: bool) -> list[Value]:
    for index, state in enumerate(states):
        layer.memory.keep((layer, index), state)
    return [b.Unsqueeze(state, [0]) for state in states if exposed]
