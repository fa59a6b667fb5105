"""Recognises the formula of an LSTM, a GRU or a simple RNN in a loop's body, whichever library wrote it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from converter.ir.builder import Builder, Value
from converter.ir.weights import concatenated, weight_of
from converter.ops.masked_steps import activation_settings
from converter.ops.recurrent import Direction

from ..graph.nodes import Tensor
from .loop_body import ADDITIONS, Body, Linear, Mismatch, either_way, operands, require

_PRODUCT = ("Mul",)
Activation = tuple[Any, ...]  # its name in ONNX, then its alpha and beta if it has them


class Cell(NamedTuple):
    operator: str
    gates: str  # their order in `weights`
    weights: Direction
    settings: dict[str, Any]
    step: Tensor  # the input of one step
    states: dict[Tensor, Tensor]  # for each state's variable, its next value. The first is also the output


class _Gate(NamedTuple):
    activation: Activation
    total: Linear


def match_cell(body: Body, state: Tensor, new: Tensor) -> Cell:
    """The cell that computes `new` as the next value of the loop's variable `state`."""
    for match in (_lstm, _gru):
        with contextlib.suppress(Mismatch):
            return match(body, state, new)
    gate = _gate(body, new)
    step, weights = _weights(body.b, [gate.total], [state])
    return Cell("RNN", "h", weights, activation_settings([gate.activation]), step, {state: new})


def _lstm(body: Body, state: Tensor, new: Tensor) -> Cell:
    """`c = f * c + i * g`, and `h = o * activation(c)`."""
    o, (squash, carry) = either_way(new, _PRODUCT, lambda x, y: (_gate(body, x), _activated(body, y)))

    def forgetting(gate: Tensor, old: Tensor) -> tuple[_Gate, Tensor]:
        body.port_of(old)
        return _gate(body, gate), old

    def admitting(gate: Tensor, candidate: Tensor) -> tuple[_Gate, _Gate]:
        require(_gate(body, gate).activation == o.activation)
        return _gate(body, gate), _gate(body, candidate)

    (f, old), (i, g) = either_way(
        carry, ADDITIONS, lambda x, y: (either_way(x, _PRODUCT, forgetting), either_way(y, _PRODUCT, admitting))
    )
    require(f.activation == o.activation and old != state)
    step, weights = _weights(body.b, [gate.total for gate in (i, o, f, g)], [state] * 4)
    settings = activation_settings([o.activation, g.activation, squash])
    return Cell("LSTM", "iofc", weights, settings, step, {state: new, old: carry})


def _gru(body: Body, state: Tensor, new: Tensor) -> Cell:
    """`h = z * h + (1 - z) * candidate`. The reset gate scales the state before its product, or after."""

    def beside(product: Tensor, known: Tensor) -> Tensor:
        first, second = operands(product, *_PRODUCT)
        require(known in (first, second))
        return second if first == known else first

    def blend(kept: Tensor, admitted: Tensor) -> tuple[Tensor, Tensor]:
        def rest(share: Tensor, candidate: Tensor) -> Tensor:
            one, subtracted = operands(share, "Sub")
            require(body.is_number(one, 1) and subtracted == update)
            return candidate

        update = beside(kept, state)
        return update, either_way(admitted, _PRODUCT, rest)

    def reset_after(driven: Tensor, scaled: Tensor) -> tuple[Linear, _Gate, Linear]:
        return body.linear(driven), *either_way(scaled, _PRODUCT, lambda x, y: (_gate(body, x), body.linear(y)))

    update, candidate = either_way(new, ADDITIONS, blend)
    b, z, (activation, total) = body.b, _gate(body, update), _activated(body, candidate)
    try:
        driven, r, fed_back = either_way(total, ADDITIONS, reset_after)
    except Mismatch:
        scaled = [x for x in body.linear(total).matrices if x.node.op == "Mul"]
        require(len(scaled) == 1)
        r, after = _gate(body, beside(scaled[0], state)), None
        step, weights = _weights(b, [z.total, r.total, body.linear(total)], [state, state, *scaled])
    else:
        require(list(fed_back.matrices) == [state] and state not in driven.matrices and driven.width == fed_back.width)
        joined, after = driven._replace(matrices={**driven.matrices, **fed_back.matrices}), 1
        step, weights = _weights(b, [z.total, r.total, joined], [state] * 3)
        only_last = [z.total._replace(biases=()), r.total._replace(biases=()), fed_back]
        weights = weights._replace(recurrent_bias=_bias(b, only_last))
    require(r.activation == z.activation)
    settings = activation_settings([z.activation, activation]) | {"linear_before_reset": after}
    return Cell("GRU", "zrh", weights, settings, step, {state: new})


def _gate(body: Body, tensor: Tensor) -> _Gate:
    if tensor.node.op == "Split":  # TF1's GRU activates two gates at once
        activation, total = _activated(body, operands(tensor, "Split")[1])
        return _Gate(activation, body.columns(tensor, body.linear(total)))
    activation, total = _activated(body, tensor)
    return _Gate(activation, body.linear(total))


def _activated(body: Body, tensor: Tensor) -> tuple[Activation, Tensor]:
    """The activation that gives this tensor, and its argument."""

    def without(tensor: Tensor, number: float, *operators: str) -> Tensor:
        x, given = operands(tensor, *operators)
        require(body.is_number(given, number))
        return x

    if tensor.node.op in ("Sigmoid", "Tanh", "Relu"):
        return (tensor.node.op,), operands(tensor, tensor.node.op)[0]
    if tensor.node.op == "RealDiv":  # the hard sigmoid of Keras 3
        return ("HardSigmoid", 1 / 6, 0.5), without(operands(without(tensor, 6, "RealDiv"), "Relu6")[0], 3, *ADDITIONS)
    line = without(without(tensor, 0, "Maximum"), 1, "Minimum")  # and that of Keras 2
    return ("HardSigmoid", 0.2, 0.5), without(without(line, 0.5, *ADDITIONS), 0.2, "Mul")


def _weights(b: Builder, gates: Sequence[Linear], states: Sequence[Tensor]) -> tuple[Tensor, Direction]:
    """The input of a step, and the gates' weights. Each gate must read that input and its own one of `states`."""
    step = next((x for x in gates[0].matrices if x != states[0]), states[0])
    units = gates[0].width
    for gate, state in zip(gates, states, strict=True):
        require(len(gate.matrices) == 2 and gate.matrices.keys() == {step, state})
        require(b.dims(gate.matrices[state]) == (units, units))
    kernel = _joined(b, [gate.matrices[step] for gate in gates])
    recurrent_kernel = _joined(b, [gate.matrices[state] for gate, state in zip(gates, states, strict=True)])
    return step, Direction(kernel, recurrent_kernel, _bias(b, gates))


def _bias(b: Builder, gates: Sequence[Linear]) -> Value | None:
    zeros = b.const(np.zeros(gates[0].width, np.float32))
    sums = [functools.reduce(b.Add, gate.biases or [zeros]) for gate in gates]
    return _joined(b, sums) if any(gate.biases for gate in gates) else None


def _joined(b: Builder, parts: Sequence[Value]) -> Value:
    """The gates' matrices, transposed, or their vectors, one below the other."""
    order = list(reversed(range(b.rank(parts[0]))))
    weights = [weight for part in parts if (weight := weight_of(part))]
    if len(weights) < len(parts):
        return b.Transpose(b.Concat(*parts, axis=-1), perm=order)
    return b.const(concatenated(weights, -1).transposed(order), name=parts[0].name)
