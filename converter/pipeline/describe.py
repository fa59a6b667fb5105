"""Describes a model's inputs and outputs for the report."""

from __future__ import annotations

import onnx_ir as ir

from converter.ir import dtypes, symbols
from converter.ir.nodes import count_nodes, dims_of, fed_inputs
from converter.ir.state import state_of
from converter.report import ModelReport, TensorInfo


def describe_value(value: ir.Value) -> TensorInfo:
    dims = dims_of(value)
    shape = None if dims is None else [None if symbols.is_ours(size) else size for size in dims]
    return TensorInfo(value.name or "", _type_name(value.type), shape)


def _type_name(value_type: ir.TypeProtocol | None) -> str:
    if isinstance(value_type, ir.SequenceType | ir.OptionalType):
        kind = "sequence" if isinstance(value_type, ir.SequenceType) else "optional"
        return f"{kind}({_type_name(value_type.elem_type)})"
    if value_type is None:
        return "unknown"
    return "opaque" if value_type.dtype is None else dtypes.name_of(value_type.dtype)


def describe_model(model: ir.Model) -> ModelReport:
    graph = model.graph
    inputs, outputs = map(describe_value, fed_inputs(graph)), map(describe_value, graph.outputs)
    return ModelReport(list(inputs), list(outputs), count_nodes(graph), state=state_of(model))
