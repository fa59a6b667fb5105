"""The recurrent operators that run only on a GPU. They hold all their weights in one vector, in cuDNN's layout."""

from __future__ import annotations

from typing import Any

from onnx_ir import DataType

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.weights import weight_of
from converter.ops.layout import move_axis
from converter.ops.recurrent import Direction, recurrent_layer

from .table import rule
from .tensor_utils import bounded, product

# ONNX's operator, cuDNN's order of the gates, and the activation of a simple RNN.
_MODES = {
    "lstm": ("LSTM", "ifco", None),
    "gru": ("GRU", "rzh", None),
    "rnn_tanh": ("RNN", "h", "Tanh"),
    "rnn_relu": ("RNN", "h", "Relu"),
}


@rule("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
def cudnn_rnn(
    b: Builder,
    x: Value,
    h: Value,
    c: Value,
    packed: Value,
    lengths: Value | None = None,
    *,
    rnn_mode: str = "lstm",
    input_mode: str = "linear_input",
    direction: str = "unidirectional",
    dropout: float = 0.0,
    seed: int = 0,
    seed2: int = 0,
    num_proj: int = 0,
    is_training: bool = True,
    time_major: bool = True,
) -> tuple[Value, Value, Value]:
    (operator, gates, activation), directions = _MODES[rnn_mode], 1 + (direction == "bidirectional")
    x, *states = (y if time_major else move_axis(b, y, 1, 0) for y in ([x, h, c] if operator == "LSTM" else [x, h]))
    count, features, units = bounded(b.dim(states[0], 0), "layers"), int(b.dim(x, 2)), int(b.dim(h, 2))
    if num_proj or input_mode == "skip_input" or (input_mode == "auto_select" and features == units):
        raise Refusal("a projection, or an input without weights, is not supported")
    if (count > 1 and not time_major) or (count > directions and is_training and dropout):
        raise Refusal("several layers need time_major, and no dropout", "export the model for inference")
    weights = _unpacked(b, packed, [features] * directions + [units * directions] * (count - directions), units, gates)
    settings: dict[str, Any] = {"activations": activation and [activation] * directions}
    settings["linear_before_reset"] = 1 if operator == "GRU" else None
    lengths, ends = lengths and b.cast(lengths, DataType.INT32), []
    for first in range(0, count, directions):
        own = [b.Slice(state, [first], [first + directions], [0]) for state in states]
        x, *last = recurrent_layer(b, operator, x, weights[first : first + directions], gates, own, lengths, **settings)
        ends.append(last)
    results = [x, *(b.Concat(*parts, axis=0) for parts in zip(*ends, strict=True))]
    x, *last = (y if time_major else move_axis(b, y, 0, 1) for y in results)
    return x, last[0], last[1] if operator == "LSTM" else b.const(0, b.dtype(x))


def _unpacked(b: Builder, packed: Value, features: list[int], units: int, gates: str) -> list[Direction]:
    """The vector holds the two matrices of each layer and direction, and then their two biases."""
    rows = len(gates) * units
    shapes = [[rows, columns] for own in features for columns in (own, units)] + [[rows]] * 2 * len(features)
    total, weight = sum(map(product, shapes)), weight_of(packed)
    if isinstance(size := b.dim(packed, 0), int) and size != total:
        raise Refusal(f"it has {size} weights, and its settings call for {total}")
    parts, start = [], 0
    for shape in shapes:
        stop = start + int(product(shape))
        if weight is None:
            parts.append(b.Reshape(b.Slice(packed, [start], [stop]), shape))
        else:
            parts.append(b.const(weight.sliced(0, start, stop).reshaped(shape), name=packed.name))
        start = stop
    matrices, biases = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    return list(map(Direction, matrices[::2], matrices[1::2], biases[::2], biases[1::2]))
