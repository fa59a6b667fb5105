"""ONNX's RNN, GRU and LSTM, from weights whose gates come in another order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from converter.ir.builder import Builder, Value
from converter.ir.weights import computed, weight_of

# LSTM: input, output, forget, cell. GRU: update (z), reset, hidden.
GATES = {"RNN": "h", "GRU": "zrh", "LSTM": "iofc"}


class Direction(NamedTuple):
    """The weights of one direction, each with its gates along the first axis."""

    kernel: Value  # gates * hidden x features
    recurrent_kernel: Value  # gates * hidden x hidden
    bias: Value | None = None
    recurrent_bias: Value | None = None


def recurrent_layer(
    b: Builder,
    op_type: str,
    x: Value,
    directions: Sequence[Direction],
    gates: str,
    states: Sequence[Value] = (),
    lengths: Value | None = None,
    **settings: Any,
) -> list[Value]:
    """Run over `x` (time x batch x features); a second direction runs backwards. `gates` spells the weights' order.

    Returns the outputs (time x batch x directions * hidden), then the last states, which like the initial `states`
    are directions x batch x hidden. `lengths` is int32. `settings` are further attributes of the operator.
    """
    order = [gates.index(gate) for gate in GATES[op_type]]
    hidden = int(b.dim(directions[0].recurrent_kernel, 1))
    kernel = _stacked(b, [direction.kernel for direction in directions], order)
    recurrent_kernel = _stacked(b, [direction.recurrent_kernel for direction in directions], order)
    biases = [bias for direction in directions for bias in (direction.bias, direction.recurrent_bias)]
    bias = None
    if any(part is not None for part in biases):
        zeros = b.const(np.zeros(len(order) * hidden), b.dtype(x))
        bias = _stacked(b, [zeros if part is None else part for part in biases], order, rows=len(directions))
    settings = {"hidden_size": hidden, "direction": "bidirectional" if len(directions) == 2 else None} | settings
    inputs = [x, kernel, recurrent_kernel, bias, lengths, *states]
    outputs, *last = b.node(op_type, inputs, settings, outputs=3 if op_type == "LSTM" else 2)
    if len(directions) == 1:
        return [b.Squeeze(outputs, [1]), *last]
    return [b.Reshape(b.Transpose(outputs, perm=[0, 2, 1, 3]), [0, 0, 2 * hidden]), *last]


def _stacked(b: Builder, parts: Sequence[Value], order: Sequence[int], rows: int | None = None) -> Value:
    """Reorder the gates of each part, and stack the parts in `rows` rows (by default, one row for each part)."""
    first, *others = (int(size) for size in b.shape(parts[0]))
    dims = [rows or len(parts), first * len(parts) // (rows or len(parts)), *others]
    by_gate = [len(parts), len(order), -1]
    weights = [weight for part in parts if (weight := weight_of(part)) is not None]
    if len(weights) < len(parts):
        return b.Reshape(b.Gather(b.Reshape(b.Concat(*parts, axis=0), by_gate), list(order), axis=1), dims)
    if first % len(order) or any(weight.dims != weights[0].dims for weight in weights):
        raise ValueError(
            f"weights of the shapes {[list(weight.dims) for weight in weights]} cannot be split into {len(order)} gates"
        )
    stacked = computed(weights[0].dtype, dims, lambda *arrays: np.stack(arrays).reshape(by_gate)[:, order], *weights)
    return b.const(stacked, name=parts[0].name)
