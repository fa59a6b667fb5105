"""Recurrent operators. They keep their state in some of their inputs, and overwrite those."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.normalization import standardize
from converter.ops.recurrent import Direction, recurrent_layer
from converter.ops.tensors import TO_THE_END, flipped

from ...common.checks import call_checked
from .activations import activated
from .table import WithState, rule

Inputs = Sequence[Value | None]
# Runs one direction over a time-major sequence, and perhaps a second, auxiliary one. Returns the outputs, then the
# last states.
Pass = Callable[[Value, Value | None], list[Value]]
_NORMALIZATION_EPSILON = 1e-8


def _given(x: Value | None) -> Value:
    if x is None:
        raise Refusal("one of its weights or states is missing")
    return x


def _times(b: Builder, x: Value, weights: Value) -> Value:
    """The product with weights that have a row for each output. A vector stands for a diagonal matrix."""
    return b.Mul(x, weights) if b.rank(weights) == 1 else b.MatMul(x, b.Transpose(weights, perm=[1, 0]))


def _sum(b: Builder, *terms: Value | None) -> Value:
    return functools.reduce(b.Add, filter(None, terms))


def _clipped(b: Builder, x: Value, limit: float) -> Value:
    return b.Clip(x, -limit, limit) if limit > 0 else x


def _joined(b: Builder, x: Value, weights: Value, extra: Value | None, extra_weights: Value | None) -> list[Value]:
    """An auxiliary input with its weights is the same as more features."""
    if extra is None or extra_weights is None:
        return [x, weights]
    return [b.Concat(x, extra, axis=2), b.Concat(weights, extra_weights, axis=1)]


def _rnn_pass(b: Builder, inputs: Inputs, extra_weights: Value | None, activation: str) -> Pass:
    own_weights, recurrent, bias, state = map(_given, inputs)

    def run(x: Value, extra: Value | None) -> list[Value]:
        x, weights = _joined(b, x, own_weights, extra, extra_weights)
        if activation in ("TANH", "RELU"):
            direction, first = Direction(weights, recurrent, bias), b.Unsqueeze(state, [0])
            return recurrent_layer(b, "RNN", x, [direction], "h", [first], activations=[activation.title()])

        def step(hidden: Value, from_input: Value) -> list[Value]:
            return [activated(b, b.Add(from_input, _times(b, hidden, recurrent)), activation)] * 2

        return b.scan([state], [b.Add(_times(b, x, weights), bias)], step)[::-1]

    return run


class _Lstm(NamedTuple):
    """Gates are in the order input, forget, cell, output. Without an input gate, it is 1 minus the forget gate."""

    weights: Inputs
    recurrent: Inputs
    peepholes: Inputs
    biases: Inputs
    projection: Value | None
    projection_bias: Value | None
    norms: Inputs

    @classmethod
    def of(cls, inputs: Inputs, norms: Inputs = ()) -> _Lstm:
        peepholes = [inputs[8], inputs[9], None, inputs[10]]
        return cls(inputs[:4], inputs[4:8], peepholes, inputs[11:15], inputs[15], inputs[16], norms or [None] * 4)

    @property
    def gates(self) -> range:
        return range(0 if self.weights[0] else 1, 4)


def _lstm_pass(
    b: Builder,
    lstm: _Lstm,
    states: Inputs,
    extra_weights: Inputs = (),
    *,
    activation: str,
    cell_clip: float,
    projection_clip: float,
) -> Pass:
    def stacked(parts: Inputs) -> Value:
        return b.Concat(*(_given(parts[gate]) for gate in lstm.gates), axis=0)

    def gate(index: int, total: Value, cell: Value) -> Value:
        peephole, norm = lstm.peepholes[index], lstm.norms[index]
        total = _sum(b, total, peephole and b.Mul(cell, peephole))
        if norm is not None:  # the bias comes after the normalization
            total = _sum(b, b.Mul(standardize(b, total, [-1], _NORMALIZATION_EPSILON), norm), lstm.biases[index])
        return activated(b, total, activation) if index == 2 else b.Sigmoid(total)

    def step(hidden: Value, cell: Value, from_input: Value) -> list[Value]:
        repeated = b.Tile(hidden, [1, len(lstm.gates)]) if b.rank(recurrent) == 1 else hidden
        together = b.Add(from_input, _times(b, repeated, recurrent))
        parts = b.node("Split", [together], {"axis": 1, "num_outputs": len(lstm.gates)}, len(lstm.gates))
        totals = dict(zip(lstm.gates, parts, strict=True))
        forget = gate(1, totals[1], cell)
        admit = gate(0, totals[0], cell) if 0 in totals else b.Sub(1, forget)
        cell = _clipped(b, b.Add(b.Mul(forget, cell), b.Mul(admit, gate(2, totals[2], cell))), cell_clip)
        hidden = b.Mul(gate(3, totals[3], cell), activated(b, cell, activation))
        if lstm.projection is not None:
            hidden = _clipped(b, _sum(b, _times(b, hidden, lstm.projection), lstm.projection_bias), projection_clip)
        return [hidden, cell, hidden]

    def run(x: Value, extra: Value | None) -> list[Value]:
        x, weights = _joined(b, x, stacked(lstm.weights), extra, stacked(extra_weights) if any(extra_weights) else None)
        widths = b.dim(recurrent, -1) if b.rank(recurrent) == 2 else units, units
        first = [b.Reshape(_given(state), [b.dim(x, 1), width]) for state, width in zip(states, widths, strict=True)]
        bias = None if any(lstm.norms) else stacked(lstm.biases)
        # ONNX's `clip` limits the gates and not the cell, so a cell that is clipped needs a loop.
        plain = not any([*lstm.peepholes, *lstm.norms, lstm.projection]) and len(lstm.gates) == 4
        if plain and activation == "TANH" and cell_clip <= 0 and b.rank(recurrent) == 2:
            first = [b.Unsqueeze(state, [0]) for state in first]
            return recurrent_layer(b, "LSTM", x, [Direction(weights, recurrent, bias)], "ifco", first)
        hidden, cell, outputs = b.scan(first, [_sum(b, _times(b, x, weights), bias)], step)
        return [outputs, hidden, cell]

    recurrent, units = stacked(lstm.recurrent), b.dim(_given(lstm.weights[3]), 0)
    return run


def _swapped(b: Builder, x: Value, time_major: bool) -> Value:
    """Between batch-major and time-major, in either direction."""
    return x if time_major else b.Transpose(x, perm=[1, 0, 2])


def _one_way(b: Builder, run: Pass, x: Value, positions: Sequence[int], time_major: bool | None) -> WithState:
    """`time_major` is `None` for an operator that takes a single step."""
    single = time_major is None or b.rank(x) == 2
    outputs, *last = run(b.Unsqueeze(x, [0]) if single else _swapped(b, x, bool(time_major)), None)
    outputs = b.Squeeze(outputs, [0]) if single else _swapped(b, outputs, bool(time_major))
    return WithState([outputs], dict(zip(positions, last, strict=True)))


def _both_ways(
    b: Builder, passes: Sequence[Pass], x: Value, extra: Value | None, is_weighted: bool, time_major: bool
) -> tuple[list[Value], list[Value]]:
    """Both directions' outputs, and their last states. An auxiliary input without weights feeds the backward pass."""
    x, extra = _swapped(b, x, time_major), extra and _swapped(b, extra, time_major)
    backward_x, extra = (x, extra) if is_weighted or extra is None else (extra, None)
    forward, *forward_states = passes[0](x, extra)
    backward, *backward_states = passes[1](flipped(b, backward_x, [0]), extra and flipped(b, extra, [0]))
    outputs = [_swapped(b, y, time_major) for y in (forward, flipped(b, backward, [0]))]
    return outputs, forward_states + backward_states


@rule("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(b: Builder, x: Value, *rest: Value, activation: str, time_major: bool | None = None) -> WithState:
    return _one_way(b, _rnn_pass(b, rest, None, activation), x, [4], time_major)


@rule("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(
    b: Builder, x: Value, *rest: Value | None, activation: str, time_major: bool, merge: bool
) -> WithState:
    extra, *extra_weights = rest[8:]
    if not time_major and not any(extra_weights):
        extra = None  # in this layout, the interpreter gives the main input to both directions
    passes = [_rnn_pass(b, rest[4 * side : 4 * side + 4], extra_weights[side], activation) for side in (0, 1)]
    outputs, last = _both_ways(b, passes, x, extra, any(extra_weights), time_major)
    return WithState([b.Concat(*outputs, axis=2)] if merge else outputs, dict(zip([4, 8], last, strict=True)))


def _basic_lstm(b: Builder, x: Value, inputs: Inputs) -> WithState:
    """One step, with one matrix for all gates. Its last two results are scratch memory."""
    hidden, weights, bias, cell = map(_given, inputs)
    features = b.Concat(x, hidden, axis=-1)
    totals = b.Add(_times(b, features, weights), bias)
    admit, new, forget, output = b.node("Split", [totals], {"axis": -1, "num_outputs": 4}, 4)
    cell = b.Add(b.Mul(b.Sigmoid(admit), b.Tanh(new)), b.Mul(b.Sigmoid(forget), cell))
    hidden = b.Mul(b.Sigmoid(output), b.Tanh(cell))
    return WithState([hidden, cell, features, totals], {1: hidden, 4: cell})


@rule("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(
    b: Builder,
    x: Value,
    *rest: Value | None,
    activation: str,
    basic: bool = False,
    time_major: bool | None = None,
    **clips: Any,
) -> WithState:
    if basic:
        return _basic_lstm(b, x, rest)
    run = call_checked(_lstm_pass, b, _Lstm.of(rest, rest[19:]), rest[17:19], activation=activation, **clips)
    return _one_way(b, run, x, [18, 19], time_major)


@rule("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(
    b: Builder, x: Value, *rest: Value | None, activation: str, time_major: bool, merge: bool, **clips: Any
) -> WithState:
    sides = (rest[:17], rest[34:36], rest[39:43]), (rest[17:34], rest[36:38], rest[43:47])
    passes = [call_checked(_lstm_pass, b, _Lstm.of(own), *more, activation=activation, **clips) for own, *more in sides]
    outputs, last = _both_ways(b, passes, x, rest[38], any(rest[39:]), time_major)
    return WithState([b.Concat(*outputs, axis=2)] if merge else outputs, dict(zip(range(35, 39), last, strict=True)))


@rule("SVDF")
def svdf(
    b: Builder, x: Value, features: Value, times: Value, bias: Value | None, state: Value, *, rank: int, activation: str
) -> WithState:
    """Each filter remembers its last responses to the input, and weighs them. `rank` filters add up to one output."""
    memory = b.Slice(b.Reshape(state, [b.dim(x, 0), *b.shape(times)]), [1], [TO_THE_END], [2])
    memory = b.Concat(memory, b.Unsqueeze(_times(b, x, features), [2]), axis=2)
    by_output = b.Reshape(b.Mul(memory, times), [0, b.dim(times, 0) // rank, -1])
    return WithState([activated(b, _sum(b, b.ReduceSum(by_output, [2], keepdims=0), bias), activation)], {4: memory})
