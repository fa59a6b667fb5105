"""Recurrent layers. Their weights are one flat vector: two matrices and two biases for each layer and direction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.weights import weight_of
from converter.ops.recurrent import Direction, recurrent_layer

from ...common.checks import call_checked
from .elementwise import activate
from .matrices import matmul
from .shapes import reshape
from .table import choose, rule


def _slice_flat(b: Builder, flat: Value, start: int, length: int) -> Value:
    weight = weight_of(flat)
    return b.const(weight.sliced(0, start, start + length)) if weight else b.Slice(flat, [start], [start + length])


def _layers(
    b: Builder,
    op_type: str,
    x: Value,
    states: Sequence[Value | None],
    weights: Value,
    gates: str,
    *,
    layers: int,
    bidirectional: bool,
    biased: bool,
    hidden: int,
    dropout: float,
    inference: bool,
    activation: str | None = None,
) -> list[Value]:
    """Returns the last layer's outputs, then the final hidden states, and for an LSTM the final cell states."""
    if dropout and not inference:
        raise Refusal("it was traced in training mode, with dropout", "call eval() on the module before tracing it")
    flat, used, count, rows = reshape(b, weights, [-1]), 0, 1 + bidirectional, len(gates) * hidden
    finals = []
    for layer in range(layers):
        directions = []
        for _ in range(count):
            parts = []
            for shape in [[rows, int(b.dim(x, 2))], [rows, hidden], *[[rows], [rows]] * biased]:
                parts.append(reshape(b, _slice_flat(b, flat, used, math.prod(shape)), shape))
                used += math.prod(shape)
            directions.append(Direction(*parts))
        initial = [b.Slice(state, [layer * count], [(layer + 1) * count]) for state in states if state]
        activations = [activation] * count if activation else None
        x, *final = recurrent_layer(b, op_type, x, directions, gates, initial, activations=activations)
        finals.append(final)
    return [x, *(b.Concat(*kind, axis=0) for kind in zip(*finals, strict=True))]


@rule("LSTMForward")
def lstm(
    b: Builder, x: Value, h: Value | None, c: Value | None, weights: Value, *, projection: int, **settings: Any
) -> list[Value]:
    if projection:
        raise Refusal("an LSTM with a projection is not supported")
    return call_checked(_layers, b, "LSTM", x, [h, c], weights, "ifco", **settings)


@rule("RNNForward")
def rnn(b: Builder, x: Value, h: Value | None, weights: Value, *, activation: str, **settings: Any) -> list[Value]:
    function = choose({"TANH": "Tanh", "RELU": "Relu"}, activation, "activation")
    return call_checked(_layers, b, "RNN", x, [h], weights, "h", activation=function, **settings)


@rule("RNNCellForward")
def rnn_cell(
    b: Builder, x: Value, w: Value, w_bias: Value, h: Value, r: Value, r_bias: Value, *, activation: str
) -> Value:
    fed, carried = matmul(b, x, w, transpose_b=True), matmul(b, h, r, transpose_b=True)
    return activate(b, b.Add(b.Add(fed, w_bias), b.Add(carried, r_bias)), activation)


@rule("LSTMCellForward")
def lstm_cell(
    b: Builder, x: Value, w: Value, w_bias: Value, h: Value, r: Value, r_bias: Value, c: Value
) -> list[Value]:
    gates = rnn_cell(b, x, w, w_bias, h, r, r_bias, activation="IDENTITY")
    input_gate, forget_gate, candidate, output_gate = b.node("Split", [gates, [b.dim(r, 1)] * 4], {"axis": 1}, 4)
    c = b.Add(b.Mul(b.Sigmoid(forget_gate), c), b.Mul(b.Sigmoid(input_gate), b.Tanh(candidate)))
    return [b.Mul(b.Sigmoid(output_gate), b.Tanh(c)), c]
