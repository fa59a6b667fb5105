"""Runs a recurrent cell over a sequence: as ONNX's own operator where one fits, and otherwise in a Scan.

Sequences are batch x time x features, and masks batch x time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ir.weights import weight_of
from converter.ops.layout import move_axis
from converter.ops.masked_steps import activation_settings, masked_layer
from converter.ops.recurrent import Direction
from converter.ops.tensors import filled

from ..calls import activate, is_built_in
from ..model import Layer
from .dense import biased

Step = Callable[[Value, Sequence[Value]], list[Value]]  # from an input and the states, to the new states

_GATES = {"RNN": "h", "GRU": "zrh", "LSTM": "ifco"}
# For each activation, ONNX's name for it, then its alpha and beta if it has them.
_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "activations.sigmoid": ("Sigmoid",),
    "activations.tanh": ("Tanh",),
    "activations.relu": ("Relu",),
    "activations.hard_sigmoid": ("HardSigmoid", 1 / 6, 0.5),
    "tf.keras.backend.hard_sigmoid": ("HardSigmoid", 0.2, 0.5),
}


@dataclass
class Cell:
    operator: str  # ONNX's
    kernel: Value
    recurrent_kernel: Value
    bias: Value | None
    activation: Layer
    recurrent_activation: Layer | None = None
    reset_after: bool = False

    @property
    def state_count(self) -> int:
        return 2 if self.operator == "LSTM" else 1


def run_cell(b: Builder, cell: Cell, x: Value, states: Sequence[Value], mask: Value | None) -> list[Value]:
    """The output at each step, then the last states. A masked step repeats the states; `states` may be empty."""
    activations = [cell.recurrent_activation, cell.activation, cell.activation][: cell.state_count + 1]
    activations = [cell.activation] if cell.operator == "RNN" else activations
    named = [_ACTIVATIONS.get(each.kind) if each and is_built_in(each) else None for each in activations]
    known = [entry for entry in named if entry]
    if len(known) == len(named) and b.dtype(x) != DataType.DOUBLE:
        return _run_natively(b, cell, x, states, mask, known)
    bias, recurrent_bias = _biases(b, cell)
    zeros = filled(b, [b.dim(x, 0), b.dim(cell.recurrent_kernel, 0)], 0, b.dtype(x))

    def step(driven: Value, states: Sequence[Value]) -> list[Value]:
        if cell.operator == "GRU":
            return [_gru_step(b, cell, driven, states[0], recurrent_bias)]
        total = b.Add(driven, b.MatMul(states[0], cell.recurrent_kernel))
        if cell.operator == "RNN":
            return [activate(b, cell.activation, total)]
        return lstm_step(b, cell, total, states[1], axis=-1)

    return scan(b, step, biased(b, b.MatMul(x, cell.kernel), bias), states or [zeros] * cell.state_count, mask)


def scan(b: Builder, step: Step, x: Value, states: Sequence[Value], mask: Value | None) -> list[Value]:
    """Like `run_cell`, for any step function whose output is its first state."""
    count = len(states)

    def body(*values: Value) -> list[Value]:
        old, (now, *on) = values[:count], values[count:]
        new = step(now, old)
        if on:
            keep = b.Unsqueeze(on[0], list(range(1, b.rank(old[0]))))
            new = [b.Where(keep, after, before) for after, before in zip(new, old, strict=True)]
        new = [b.assume_shape(after, b.dims(before)) for after, before in zip(new, old, strict=True)]
        return [*new, new[0]]

    *last, outputs = b.scan(states, [move_axis(b, each, 1, 0) for each in (x, mask) if each is not None], body)
    return [move_axis(b, outputs, 0, 1), *last]


def lstm_step(b: Builder, cell: Cell, total: Value, carry: Value, axis: int) -> list[Value]:
    """The new states. `total` holds the inputs of the four gates, side by side along `axis`."""
    i, f, c, o = b.node("Split", [total], {"axis": axis, "num_outputs": 4}, outputs=4)
    i, f, o = (activate(b, cell.recurrent_activation, gate) for gate in (i, f, o))
    carry = b.Add(b.Mul(f, carry), b.Mul(i, activate(b, cell.activation, c)))
    return [b.Mul(o, activate(b, cell.activation, carry)), carry]


def _gru_step(b: Builder, cell: Cell, driven: Value, state: Value, recurrent_bias: Value | None) -> Value:
    def thirds(x: Value) -> list[Value]:
        return b.node("Split", [x], {"axis": -1, "num_outputs": 3}, outputs=3)

    xz, xr, xh = thirds(driven)
    hz, hr, hh = thirds(biased(b, b.MatMul(state, cell.recurrent_kernel), recurrent_bias))
    update, reset = (activate(b, cell.recurrent_activation, b.Add(*pair)) for pair in ((xz, hz), (xr, hr)))
    hh = b.Mul(reset, hh) if cell.reset_after else b.MatMul(b.Mul(reset, state), thirds(cell.recurrent_kernel)[2])
    candidate = activate(b, cell.activation, b.Add(xh, hh))
    return b.Add(b.Mul(update, state), b.Mul(b.Sub(1, update), candidate))


def _biases(b: Builder, cell: Cell) -> list[Value | None]:
    """The input bias and the recurrent bias."""
    both = weight_of(cell.bias)
    if both is None or not cell.reset_after:
        return [cell.bias, None]
    return [b.const(both.sliced(0, row, row + 1).reshaped([-1])) for row in range(2)]


def _run_natively(
    b: Builder,
    cell: Cell,
    x: Value,
    states: Sequence[Value],
    mask: Value | None,
    activations: Sequence[tuple[Any, ...]],
) -> list[Value]:
    kernels = [weight_of(kernel) for kernel in (cell.kernel, cell.recurrent_kernel)]
    kernel, recurrent_kernel = (b.const(kernel.transposed([1, 0])) for kernel in kernels if kernel)
    weights = Direction(kernel, recurrent_kernel, *_biases(b, cell))
    settings = activation_settings(activations) | {"linear_before_reset": 1 if cell.reset_after else None}
    return masked_layer(b, cell.operator, x, weights, _GATES[cell.operator], states, mask, **settings)
