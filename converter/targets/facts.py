"""Questions that the limits of several profiles ask about a node."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import onnx
import onnx_ir as ir

from converter.ir.nodes import (
    dims_of,
    draws_random_numbers,
    input_at,
    is_op,
    operands,
    schema_for,
    setting,
    static_dims,
)
from converter.ir.weights import array_of
from converter.opsets.tables import is_used

Test = Callable[[ir.Node], bool]

FIX_SIZES = "fix the inputs' sizes with --input-shape"
_MOST_SIZES = 64


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def standard_operators(opset: int, *, without: str) -> frozenset[str]:
    """The operators of this opset, except the named ones and those on sequences and optionals."""
    known = {schema.name for schema in onnx.defs.get_all_schemas() if schema_for(schema.name, opset)}
    return frozenset(name for name in known if "Sequence" not in name.removeprefix("ReverseSequence")
                     and "Optional" not in name) - names(without)  # fmt: skip


def has_type(*dtypes: ir.DataType) -> Test:
    return lambda node: any(x is not None and x.dtype in dtypes for x in (*node.inputs, *node.outputs))


def is_set(name: str) -> Test:
    """Whether this attribute or input is not zero."""
    return lambda node: bool(setting(node, name, 0))


def is_one_of(name: str, *values: object) -> Test:
    return lambda node: setting(node, name) in values


def is_given(position: int) -> Test:
    return lambda node: input_at(node, position) is not None


def is_computed(*positions: int) -> Test:
    """Whether one of these inputs is given, and is not a constant."""
    return lambda node: any((x := input_at(node, at)) is not None and x.const_value is None for at in positions)


def uses_output(*positions: int) -> Test:
    return lambda node: any(is_used(node, position) for position in positions)


def rank_is_not(*ranks: int) -> Test:
    """For the first input."""
    return lambda node: (dims := dims_of(node.inputs[0])) is not None and len(dims) not in ranks


def has_unknown_rank(node: ir.Node) -> bool:
    """Whether the rank is lost at this node."""
    lost = any(isinstance(y.type, ir.TensorType) and y.shape is None and y.uses() for y in node.outputs)
    return lost and all(x is None or x.shape is not None for x in node.inputs)


def is_dilated(node: ir.Node) -> bool:
    return set(setting(node, "dilations", [1])) != {1}


def has_negative_pads(node: ir.Node) -> bool:
    return any(amount < 0 for amount in setting(node, "pads") or ())


def has_other_activations(node: ir.Node) -> bool:
    """Whether a recurrent layer clips, or has other activations than its default ones."""
    usual = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}[node.op_type]
    given = [name.lower() for name in node.attributes.get_strings("activations") or usual]
    return given not in (usual, usual * 2) or "clip" in node.attributes or bool(setting(node, "input_forget", 0))


def resizes_chosen_axes(node: ir.Node) -> bool:
    """Whether a Resize uses what opset 18 added for that: `axes`, or a kept aspect ratio."""
    return "axes" in node.attributes or setting(node, "keep_aspect_ratio_policy", "stretch") != "stretch"


def has_empty_input(node: ir.Node) -> bool:
    return 0 in (dims_of(node.inputs[0]) or ())


def may_have_negative_indices(node: ir.Node) -> bool:
    """For the second input."""

    def sources(x: ir.Value) -> bool | list[ir.Value]:
        if (known := array_of(x)) is not None:
            return bool((known < 0).any())
        producer = x.producer()
        if is_op(producer, "Concat", "Range"):
            return operands(producer)
        if is_op(producer, "Expand", "Gather", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"):
            return operands(producer)[:1]
        return not is_op(producer, "Abs", "ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Shape")

    return traced(operands(node)[1], "convert.may_be_negative", sources)


def has_smaller_indices(node: ir.Node) -> bool:
    """Whether the indices of a GatherElements may differ from its data in size, off the axis that it gathers along."""
    data, indices = dims_of(node.inputs[0]), dims_of(node.inputs[1])
    if data is None or indices is None:
        return False
    return any(a != b for axis, (a, b) in enumerate(zip(data, indices, strict=True))
               if axis != setting(node, "axis") % len(data))  # fmt: skip


def traced(value: ir.Value, key: str, sources: Callable[[ir.Value], bool | Iterable[ir.Value]]) -> bool:
    """Whether a value has a property. `sources` gives the answer, or the values from any of which it is inherited.

    Answers are kept under `key`, so that asking about every value takes linear time.
    """
    pending = [value]
    while pending:
        current = pending[-1]
        found = current.meta[key] if key in current.meta else sources(current)
        if not isinstance(found, bool):
            found = list(found)
            if unknown := [x for x in found if key not in x.meta]:
                pending += unknown
                continue
            found = any(x.meta[key] for x in found)
        pending.pop().meta[key] = found
    return bool(value.meta[key])


def depends_on_data(value: ir.Value) -> bool:
    """Whether the value depends on the elements of an input, and not only on sizes and constants."""

    def sources(x: ir.Value) -> bool | list[ir.Value]:
        if (node := x.producer()) is None:
            return x.const_value is None
        return draws_random_numbers(node) or (not is_op(node, "Shape", "Size") and operands(node))

    return traced(value, "convert.depends_on_data", sources)


def is_size_arithmetic(node: ir.Node) -> bool:
    sizes = [static_dims(y) for y in node.outputs]
    return all(dims is not None and math.prod(dims) <= _MOST_SIZES for dims in sizes) and not any(
        map(depends_on_data, node.outputs)
    )
