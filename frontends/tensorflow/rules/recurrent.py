"""TensorFlow's fused recurrent cells."""

from __future__ import annotations

from converter.ir.builder import Builder, Value
from converter.ops.tensors import arange

from .slicing import split
from .table import rule
from .tensor_utils import trailing


def _gates(b: Builder, x: Value, state: Value, weights: Value, bias: Value, count: int) -> list[Value]:
    return split(b, 1, b.Add(b.MatMul(b.Concat(x, state, axis=1), weights), bias), num_split=count)


@rule("LSTMBlockCell")
def lstm_cell(
    b: Builder,
    x: Value,
    memory: Value,
    state: Value,
    weights: Value,
    peep_input: Value,
    peep_forget: Value,
    peep_output: Value,
    bias: Value,
    *,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
    order: str = "icfo",
) -> tuple[Value, ...]:
    gates = dict(zip(order, _gates(b, x, state, weights, bias, 4), strict=True))

    def opening(gate: Value, peephole: Value, cell: Value) -> Value:
        return b.Sigmoid(b.Add(gate, b.Mul(cell, peephole)) if use_peephole else gate)

    admit, keep = opening(gates["i"], peep_input, memory), opening(b.Add(gates["f"], forget_bias), peep_forget, memory)
    candidate = b.Tanh(gates["c"])
    memory = b.Add(b.Mul(candidate, admit), b.Mul(memory, keep))
    if cell_clip > 0:
        memory = b.Clip(memory, -cell_clip, cell_clip)
    emit, squashed = opening(gates["o"], peep_output, memory), b.Tanh(memory)
    return admit, memory, keep, emit, candidate, squashed, b.Mul(squashed, emit)


@rule("BlockLSTM")
def block_lstm(
    b: Builder,
    length: Value,
    x: Value,
    memory: Value,
    state: Value,
    *weights: Value,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
    order: str = "icfo",
) -> tuple[Value, ...]:
    def step(memory: Value, state: Value, x: Value) -> list[Value]:
        results = lstm_cell(
            b, x, memory, state, *weights, forget_bias=forget_bias, cell_clip=cell_clip, use_peephole=use_peephole,
            order=order,
        )  # fmt: skip
        return [results[1], results[-1], *results]

    running = trailing(b, b.Less(arange(b, b.dim(x, 0)), length), 2)
    return tuple(b.Where(running, steps, 0) for steps in b.scan([memory, state], [x], step)[2:])


@rule("BlockLSTMV2")
def block_lstm_v2(b: Builder, *inputs: Value, cell_clip: float = 0.0, use_peephole: bool = False) -> tuple[Value, ...]:
    return block_lstm(b, *inputs, forget_bias=0, cell_clip=cell_clip, use_peephole=use_peephole, order="ifco")


@rule("GRUBlockCell")
def gru_cell(
    b: Builder, x: Value, state: Value, gate_weights: Value, weights: Value, gate_bias: Value, bias: Value
) -> tuple[Value, ...]:
    reset, update = map(b.Sigmoid, _gates(b, x, state, gate_weights, gate_bias, 2))
    candidate = b.Tanh(*_gates(b, x, b.Mul(state, reset), weights, bias, 1))
    return reset, update, candidate, b.Add(b.Mul(update, b.Sub(state, candidate)), candidate)
