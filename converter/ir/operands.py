"""Matches the arguments that a rule passes for an operator to that operator's schema in the opset."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.nodes import schema_for, signature
from converter.ir.weights import Weight, array_of

LOWERED_OPSET = 23


def arrange(
    op_type: str, domain: str, opset: int, inputs: Sequence[Any], settings: Mapping[str, Any]
) -> tuple[list[Any], list[ir.Attr]]:
    """Sort operands into inputs and attributes: `axes` and the like may come in either form, at any opset."""
    input_names, definitions = signature(op_type, opset, domain)
    given = list(inputs)
    named = {name: value for name, value in settings.items() if value is not None}
    newer_names = signature(op_type, max(opset, LOWERED_OPSET), domain)[0]
    for index in range(len(input_names), min(len(given), len(newer_names))):
        if given[index] is not None and newer_names[index] in definitions:
            value = array_of(given[index]) if isinstance(given[index], ir.Value) else given[index]
            if value is None:
                raise Refusal(f"'{newer_names[index]}' of {op_type} must be a constant at opset {opset}")
            named[newer_names[index]], given[index] = value, None
    attributes = []
    for name, value in named.items():
        if name in definitions:
            attributes.append(_attribute(name, value, ir.AttributeType(int(definitions[name].type))))
        elif name in input_names:
            given += [None] * (input_names.index(name) + 1 - len(given))
            given[input_names.index(name)] = value
        else:
            raise Refusal(f"{op_type} has no '{name}' at opset {opset}")
    while given and given[-1] is None:
        given.pop()
    return given, attributes


def _attribute(name: str, value: Any, kind: ir.AttributeType) -> ir.Attr:
    if isinstance(value, ir.Attr):
        value = value.value
    elif kind in (ir.AttributeType.INT, ir.AttributeType.FLOAT):
        value = int(value) if kind == ir.AttributeType.INT else _as_float32(value)
    elif kind in (ir.AttributeType.INTS, ir.AttributeType.FLOATS):
        value = tuple(int(x) if kind == ir.AttributeType.INTS else _as_float32(x) for x in value)
    elif kind == ir.AttributeType.STRINGS:
        value = tuple(value)
    elif kind == ir.AttributeType.TENSOR and isinstance(value, np.ndarray | Weight):
        value = ir.serde.deserialize_tensor(onnx.numpy_helper.from_array(np.asarray(value)))
    return ir.Attr(name, kind, value)


def _as_float32(number: Any) -> float:
    """Round to float32, as the file will, so that the value is the same after a round trip through a .cir file."""
    return ctypes.c_float(float(number)).value


@functools.cache
def _type_groups(op_type: str, domain: str, opset: int) -> tuple[tuple[str, ir.DataType | None], ...]:
    """For each input: the name of its type constraint, and its type if only one is allowed."""
    schema = schema_for(op_type, opset, domain)
    assert schema is not None
    only = {"tensor(int64)": ir.DataType.INT64, "tensor(float)": ir.DataType.FLOAT, "tensor(bool)": ir.DataType.BOOL}
    return tuple((formal.type_str, only.get(formal.type_str)) for formal in schema.inputs)


def literal_type(op_type: str, domain: str, opset: int, inputs: Sequence[Any], index: int) -> ir.DataType | None:
    """The element type for a Python number at this position, taken from an input that must have the same type."""
    groups = _type_groups(op_type, domain, opset)
    group, only = groups[min(index, len(groups) - 1)]
    if op_type == "Pow" and index == 1 and isinstance(inputs[0], ir.Value):
        base = inputs[0].dtype
        return base if base and base.is_floating_point() else None
    for position, other in enumerate(inputs):
        if isinstance(other, ir.Value) and groups[min(position, len(groups) - 1)][0] == group:
            return other.dtype
    return only
