"""The operators that TensorFlow Lite took from StableHLO, through StableHLO's rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from converter.ir.builder import Builder, Value

from ...tensorflow.rules.tensor_utils import constants, unstack
from ...tensorflow.stablehlo.program import Body, Type
from ...tensorflow.stablehlo.rules import apply
from ...tensorflow.stablehlo.rules.indexing import write_window
from ...tensorflow.stablehlo.rules.reductions import reduce_windows
from ...tensorflow.stablehlo.rules.shapes import pad
from ..model import Operator
from .table import Callee, rule

_PREFIX = "STABLEHLO_"
_KINDS = (
    "abs add and broadcast_in_dim cbrt clamp compare concatenate convert convolution cosine divide dot_general "
    "dynamic_slice dynamic_update_slice exponential floor gather iota log logistic maximum minimum multiply negate or "
    "pad power reduce reduce_window remainder reshape rsqrt scatter select shift_left slice sort subtract tanh "
    "transpose"
)
# StableHLO's names for the builtin operators that combine two values.
_COMBINING = {
    "ADD": "add", "MUL": "multiply", "MINIMUM": "minimum", "MAXIMUM": "maximum", "ALL": "and", "ANY": "or",
    "LOGICAL_AND": "and", "LOGICAL_OR": "or",
}  # fmt: skip


def _body(callee: Callee) -> Body:
    graph, name = callee.graph, None
    if len(graph.inputs) == 2 and graph.outputs == graph.inputs[1:]:
        name = "second"
    elif len(graph.inputs) == 2 and len(graph.operators) == 1:
        (only,) = graph.operators
        if (only.inputs, only.outputs) == (graph.inputs, graph.outputs) and set(only.options.values()) <= {"NONE"}:
            name = (
                only.kind.removeprefix(_PREFIX).lower() if only.kind.startswith(_PREFIX) else _COMBINING.get(only.kind)
            )
    return Body(callee.call, name)


def _same_as(kind: str) -> Callable[..., Any]:
    def lower(b: Builder, *inputs: Value, operator: Operator, body: Callee | None = None, **options: Any) -> Any:
        if body is not None:
            options["body"] = _body(body)
        if kind == "scatter":
            options["whole_windows"] = False
        # A declared shape holds only until an input is resized, so use it only where it is the operator's setting.
        states_shape = kind in ("broadcast_in_dim", "iota", "reshape")
        results = [Type(y.dtype, y.shape if states_shape else ()) for y in operator.outputs]
        return apply(b, kind, inputs, options, results)

    return lower


for _kind in _KINDS.split():
    rule(_PREFIX + _kind.upper())(_same_as(_kind))


@rule("DYNAMIC_UPDATE_SLICE")
def update_slice(b: Builder, x: Value, update: Value, starts: Value) -> Value:
    return write_window(b, x, update, *unstack(b, starts))


@rule("DILATE")
def dilate(b: Builder, x: Value, dilations: Value, fill: Value) -> Value:
    none, gaps = [0] * b.rank(x), [step - 1 for step in constants(b, dilations, "dilations")]
    return pad(b, x, _scalar(b, fill), edge_padding_low=none, edge_padding_high=none, interior_padding=gaps)


@rule("REDUCE_WINDOW")
def reduce_window(
    b: Builder, x: Value, initial: Value, window: Value, strides: Value, dilations: Value, *, reducer: str
) -> list[Value]:
    def combine(pair: Sequence[Any]) -> list[Any]:
        return apply(b, _COMBINING[reducer], pair, {}, [Type(b.dtype(x), ())])

    return reduce_windows(
        b,
        x,
        _scalar(b, initial),
        body=Body(combine, _COMBINING[reducer]),
        window_dimensions=constants(b, window, "window_shape"),
        window_strides=constants(b, strides, "window_strides"),
        window_dilations=constants(b, dilations, "window_dilations"),
    )


def _scalar(b: Builder, x: Value) -> Value:
    return b.Squeeze(x) if b.rank(x) else x
