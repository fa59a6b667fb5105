"""LSTM, GRU and RNN, as ONNX's own operators, with any length and batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ops.recurrent import Direction, recurrent_layer

from .slices import take_range
from .table import rule


class _Kind(NamedTuple):
    op_type: str
    gates: str
    activation: str | None = None

    def run(
        self,
        b: Builder,
        x: Value,
        directions: Sequence[Direction],
        states: Sequence[Value],
        lengths: Value | None = None,
    ) -> list[Value]:
        settings: dict[str, Any] = {"linear_before_reset": 1} if self.op_type == "GRU" else {}
        if self.activation:
            settings["activations"] = [self.activation] * len(directions)
        return recurrent_layer(b, self.op_type, x, directions, self.gates, states, lengths, **settings)


def stacked_layers(kind: _Kind) -> Callable[..., list[Value]]:
    def layers(
        b: Builder,
        input: Value,
        hx: Value | Sequence[Value],
        params: Sequence[Value],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
        lengths: Value | None = None,
    ) -> list[Value]:
        ways, each = 1 + bidirectional, 4 if has_biases else 2
        if train and dropout and num_layers > 1:
            raise Refusal("it drops elements at random, as in training", "call eval() before exporting")
        if len(params) != num_layers * ways * each:
            raise Refusal(
                "ONNX's LSTM has no projection", "fix the length with --input-shape, so that it can be unrolled"
            )
        directions = [Direction(*params[start : start + each]) for start in range(0, len(params), each)]
        x = b.Transpose(input, perm=[1, 0, 2]) if batch_first else input
        finals = []
        for first in range(0, len(directions), ways):
            states = [take_range(b, state, 0, first, first + ways) for state in ([hx] if isinstance(hx, Value) else hx)]
            x, *last = kind.run(b, x, directions[first : first + ways], states, lengths)
            finals.append(last)
        states = [b.Concat(*parts, axis=0) if num_layers > 1 else parts[0] for parts in zip(*finals, strict=True)]
        return [b.Transpose(x, perm=[1, 0, 2]) if batch_first else x, *states]

    return layers


def _cell_of(kind: _Kind) -> Callable[..., list[Value]]:
    def cell(
        b: Builder,
        input: Value,
        hx: Value | Sequence[Value],
        w_ih: Value,
        w_hh: Value,
        b_ih: Value | None = None,
        b_hh: Value | None = None,
    ) -> list[Value]:
        states = [b.Unsqueeze(state, [0]) for state in ([hx] if isinstance(hx, Value) else hx)]
        _, *last = kind.run(b, b.Unsqueeze(input, [0]), [Direction(w_ih, w_hh, b_ih, b_hh)], states)
        return [b.Squeeze(state, [0]) for state in last]

    return cell


KINDS = {
    "lstm": _Kind("LSTM", "ifco"),
    "gru": _Kind("GRU", "rzh"),
    "rnn_tanh": _Kind("RNN", "h", "Tanh"),
    "rnn_relu": _Kind("RNN", "h", "Relu"),
}
for _name, _kind in KINDS.items():
    rule(f"aten.{_name}.input")(stacked_layers(_kind))
    rule(f"aten.{_name}_cell")(_cell_of(_kind))
