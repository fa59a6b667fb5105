"""tract computes with sizes as symbols, in a type of their own, and must prove every shape before it runs.

Shape gives that type, and so does any Cast to int64. Few operators accept it, and the caller cannot read it. CastLike
gives real int64 values.
"""

from __future__ import annotations

import re

import onnx_ir as ir

from converter.ir import symbols
from converter.ir.builder import Builder, Value
from converter.ir.editing import replace_node
from converter.ir.naming import Names
from converter.ir.nodes import (
    all_graphs,
    all_nodes,
    bodies,
    dims_of,
    fed_inputs,
    is_op,
    operands,
    set_dims,
    setting,
    static_dims,
)
from converter.ops.tensors import TO_THE_END
from converter.passes.matching import is_all, producer_of
from converter.targets.facts import traced

_INT64 = ir.DataType.INT64
_ON_SYMBOLS = ("Add", "Cast", "Concat", "Div", "Gather", "Identity", "Max", "Min", "Mod", "Mul", "Neg", "ReduceProd",
               "Reshape", "Slice", "Split", "Squeeze", "Sub", "Unsqueeze")  # fmt: skip
# From this position on, these operators' inputs are sizes.
_SIZE_INPUTS = {"ConstantOfShape": 0, "Expand": 1, "Range": 0, "Reshape": 1, "Resize": 3, "Slice": 1, "Tile": 1}


def is_symbolic(value: Value | None) -> bool:
    """Whether tract has a formula for this value, in terms of the inputs' sizes."""

    def lacks_formula(x: Value) -> bool | list[Value]:
        node = x.producer()
        if x.const_value is not None or is_op(node, "Shape", "Size"):
            return False
        if x.dtype != _INT64 or not is_op(node, *_ON_SYMBOLS) or (node.op_type == "Mod" and _may_be_negative(node)):
            return True
        return [operand for operand in node.inputs if operand is not None]

    return value is not None and value.const_value is None and not traced(value, "convert.no_formula", lacks_formula)


def _may_be_negative(node: ir.Node) -> bool:
    """Whether a size is subtracted in the dividend, as in `-length % 4`. A symbol's remainder keeps that sign."""
    dividend = node.inputs[0].producer() if node.inputs[0] else None
    return is_op(dividend, "Neg", "Sub") and operands(dividend)[-1].const_value is None


def has_shape_without_formula(node: ir.Node) -> bool:
    sizes = node.inputs[_SIZE_INPUTS[node.op_type] :]
    return any(x is not None and x.const_value is None and not is_symbolic(x) for x in sizes)


def has_sizes_from_data(node: ir.Node) -> bool:
    """Whether the shape of one of the inputs depends on the elements of a tensor."""

    def sources(x: Value) -> bool | list[Value]:
        if (producer := x.producer()) is None or static_dims(x) is not None:
            return False
        chosen = is_op(producer, *_SIZE_INPUTS) and has_shape_without_formula(producer)
        return chosen or is_op(producer, "NonMaxSuppression", "NonZero") or operands(producer)

    return any(x is not None and traced(x, "convert.sizes_from_data", sources) for x in node.inputs)


def has_unproven_sizes(node: ir.Node) -> bool:
    """Whether sizes that must be equal for this node to run are not the same formula."""
    shapes = [dims for x in node.inputs if (dims := dims_of(x)) is not None]
    if len(shapes) < sum(x is not None for x in node.inputs):
        return False
    match node.op_type:
        case "Concat":
            axis = setting(node, "axis") % len(shapes[0])
            return len({(*dims[:axis], *dims[axis + 1 :]) for dims in shapes}) > 1
        case "Gemm":
            return shapes[0][1 - int(setting(node, "transA"))] != shapes[1][int(setting(node, "transB"))]
        case "MatMul" if shapes[0][-1] != shapes[1][-min(2, len(shapes[1]))]:
            return True
        case "MatMul":
            batches = zip(shapes[0][-3::-1], shapes[1][-3::-1], strict=False)
            return any(first != second and 1 not in (first, second) for first, second in batches)
        case "GRU" | "LSTM" | "RNN":
            states = (dims_of(x) for x in node.inputs[5:7] if x is not None)
            return not setting(node, "layout", 0) and any(dims and dims[1] != shapes[0][1] for dims in states)
        case "NonMaxSuppression":
            return shapes[0][:2] != shapes[1][::2]
        case "Reshape":
            new = dims_of(node.outputs[0])
            return new is not None and symbols.product(shapes[0]) != symbols.product(new)
        case "ScatterElements":
            return shapes[1] != shapes[2]
    first, second = ([dims_of(y) for y in body.outputs] for body in bodies(node))
    return first != second


def may_slice_past_the_end(node: ir.Node) -> bool:
    """tract limits a Slice's bounds to the axis only if it knows both as numbers."""
    dims, starts, ends = dims_of(node.inputs[0]) or (), setting(node, "starts") or (), setting(node, "ends") or ()
    bounds = zip(setting(node, "axes", range(len(starts))) or (), starts, ends, strict=False)
    return any(isinstance(dims[axis], str) and (start < -1 or 1 < end < TO_THE_END) for axis, start, end in bounds)


def pads_only_empty_axes(node: ir.Node) -> bool:
    """Whether each amount is 0 or `max(1 - size, 0)`, which spares onnxruntime's recurrent layers an empty batch."""

    def is_zero_unless_empty(amount: Value) -> bool:
        if (largest := producer_of(amount, "Max")) is None:
            return is_all(amount, 0)
        missing = producer_of(largest.inputs[0], "Sub")
        counts = missing is not None and is_all(missing.inputs[0], 1) and is_symbolic(missing.inputs[1])
        return counts and is_all(largest.inputs[-1], 0)

    amounts = producer_of(node.inputs[1], "Concat")
    return amounts is not None and all(map(is_zero_unless_empty, operands(amounts)))


def hide_counters(model: ir.Model) -> None:
    """tract derives formulas for masks that compare positions, and then folds Where to wrong shapes."""
    for node in list(all_nodes(model.graph)):
        if (
            is_op(node, "Range")
            and is_symbolic(node.inputs[1])
            and (setting(node, "start"), setting(node, "delta")) == (0, 1)
        ):
            b = Builder.before(node)
            counter = b.Range(*node.inputs)
            replace_node(node, [b.Gather(counter, counter, axis=0)])


def use_real_integers(model: ir.Model) -> None:
    """Keep symbols for sizes alone."""
    for node in list(all_nodes(model.graph)):
        if is_op(node, "Cast") and node.outputs[0].dtype == _INT64 and not is_symbolic(node.outputs[0]):
            b = Builder.before(node)
            replace_node(node, [b.CastLike(node.inputs[0], b.const(0))])
    for node in list(all_nodes(model.graph)):
        if not is_op(node, "CastLike", "Shape", "Size") and not all(map(is_symbolic, node.outputs)):
            for position, x in enumerate(node.inputs[: _SIZE_INPUTS.get(node.op_type)]):
                if is_symbolic(x):
                    b = Builder.before(node)
                    node.replace_input_with(position, b.CastLike(x, b.const(0)))
    for position, old in enumerate(model.graph.outputs):
        if is_symbolic(old):
            b = Builder.at_end(model.graph, model.opset_imports[""])
            new = model.graph.outputs[position] = b.CastLike(old, b.const(0))
            new.name, old.name = old.name, None


def leave_sizes_to_tract(model: ir.Model) -> None:
    """tract stops if a stated size is not the very formula that it finds, and it reads an input's sizes as formulas."""
    computed = [y for node in all_nodes(model.graph) for y in node.outputs]
    for value in (*computed, *(x for body in list(all_graphs(model.graph))[1:] for x in body.inputs)):
        if static_dims(value) is None and (dims := dims_of(value)) is not None:
            set_dims(value, [size if isinstance(size, int) else None for size in dims])
    inputs = [(x, dims) for x in fed_inputs(model.graph) if (dims := dims_of(x)) is not None]
    given = dict.fromkeys(size for _, dims in inputs for size in dims if isinstance(size, str))
    names = Names(size for size in given if size.isascii() and size.isidentifier())
    renamed = {size: names.take(_as_identifier(size)) for size in given if not (size.isascii() and size.isidentifier())}
    for x, dims in inputs:
        set_dims(x, [renamed.get(size, size) if isinstance(size, str) else size for size in dims])


def _as_identifier(size: str) -> str:
    return "size" if symbols.is_ours(size) else re.sub(r"^(?=\d)|\W", "_", size, flags=re.ASCII)
