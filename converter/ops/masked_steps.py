"""Runs ONNX's RNN, GRU or LSTM over a sequence in which a mask skips any steps. The operators take only lengths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_ir import DataType

from converter.ir.builder import Builder, Value
from converter.ops.layout import move_axis
from converter.ops.recurrent import Direction, recurrent_layer


def masked_layer(
    b: Builder,
    op_type: str,
    x: Value,
    weights: Direction,
    gates: str,
    states: Sequence[Value],
    mask: Value | None,
    **settings: Any,
) -> list[Value]:
    """The output at each step, then the last states. `x` is batch x time x features, and `states` may be empty.

    A masked step repeats the step before it. Outputs before a row's first unmasked step are arbitrary.
    """
    counts = lengths = None
    if mask is not None:
        counts = b.CumSum(b.cast(mask, DataType.INT64), b.const(1))
        x = _steps_at(b, x, _unmasked_first(b, mask, counts))
        lengths = b.ReduceSum(b.cast(mask, DataType.INT32), [1], keepdims=0)
    initial = [b.Unsqueeze(state, [0]) for state in states]
    outputs, *last = recurrent_layer(b, op_type, move_axis(b, x, 1, 0), [weights], gates, initial, lengths, **settings)
    outputs, last = move_axis(b, outputs, 0, 1), [b.Squeeze(state, [0]) for state in last]
    if counts is None:
        return [outputs, *last]
    if states:  # for a length of zero, ONNX gives zeros
        any_step = b.Unsqueeze(b.Greater(lengths, 0), [1])
        last = [b.Where(any_step, after, before) for after, before in zip(last, states, strict=True)]
    return [_steps_at(b, outputs, b.Max(b.Sub(counts, 1), 0)), *last]


def activation_settings(activations: Sequence[tuple[Any, ...]]) -> dict[str, Any]:
    """The operator's attributes, from each activation's name in ONNX and its alpha and beta if it has them."""
    return {
        "activations": [entry[0] for entry in activations],
        "activation_alpha": [entry[1] for entry in activations if entry[1:]] or None,
        "activation_beta": [entry[2] for entry in activations if entry[1:]] or None,
    }


def _unmasked_first(b: Builder, mask: Value, counts: Value) -> Value:
    """For each row, the positions of its unmasked steps in order, and then those of the others."""
    steps = b.Expand(b.Range(0, b.const(b.dim(mask, 1)), 1), b.shape(mask))
    places = b.Where(mask, b.Sub(counts, 1), b.Sub(b.Add(counts, b.dim(mask, 1) - 1), steps))
    return b.ScatterElements(steps, places, steps, axis=1)


def _steps_at(b: Builder, x: Value, positions: Value) -> Value:
    return b.assume_shape(b.GatherND(x, b.Unsqueeze(positions, [2]), batch_dims=1), b.dims(x))
