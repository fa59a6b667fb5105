"""Evaluates a node whose inputs are constants: with numpy for common operators, otherwise with onnxruntime."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from converter.ir.nodes import QUANTIZING, RANDOM, bodies, schema_for, setting, static_dims
from converter.ir.shapes.rules import slice_range
from converter.ir.shapes.tracking import contents
from converter.ir.weights import Array, array_of, weight_of
from converter.system import ort

SMALL_ELEMENTS = 1024
_BOUNDED_BY_INPUT = ("NonZero", "Unique", "Compress")

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative, "Abs": np.abs, "Sqrt": np.sqrt,
    "Floor": np.floor, "Ceil": np.ceil, "Reciprocal": np.reciprocal, "Equal": np.equal, "Less": np.less,
    "Greater": np.greater, "LessOrEqual": np.less_equal, "GreaterOrEqual": np.greater_equal, "And": np.logical_and,
    "Or": np.logical_or, "Not": np.logical_not, "Where": np.where,
    "Min": lambda *arrays: functools.reduce(np.minimum, arrays),
    "Max": lambda *arrays: functools.reduce(np.maximum, arrays),
}  # fmt: skip
RESHAPING = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


def is_foldable(node: ir.Node) -> bool:
    """Whether the node is a deterministic standard operator with constant inputs and tensor outputs."""
    return (
        node.domain == ""
        and node.op_type not in RANDOM
        and node.op_type not in QUANTIZING  # folding would turn a quantized model into a float one
        and all(value is None or weight_of(value) is not None for value in node.inputs)
        and all(isinstance(output.type, ir.TensorType) for output in node.outputs)
        and schema_for(node.op_type, node.version or 0) is not None
        and not bodies(node)
    )


def small_results(node: ir.Node) -> list[Array] | None:
    """The node's results, if they are small and follow from proven sizes or from small constants."""
    if len(node.outputs) == 1 and (known := contents(node.outputs[0])) and all(isinstance(x, int) for x in known):
        output = node.outputs[0]
        assert output.dtype is not None
        return [np.array(known, output.dtype.numpy()).reshape(static_dims(output) or ())]
    if not is_foldable(node):
        return None
    for value in [*node.inputs, *(() if node.op_type in _BOUNDED_BY_INPUT else node.outputs)]:
        dims = static_dims(value)
        if value is not None and (dims is None or math.prod(dims) > SMALL_ELEMENTS):
            return None
    return evaluate(node, [array_of(value) for value in node.inputs])


def evaluate(node: ir.Node, inputs: Sequence[Array | None]) -> list[Array] | None:
    """The results of a foldable node, or `None` if they are undefined or cannot be computed here."""
    dtype = node.outputs[0].dtype
    assert dtype is not None
    if node.op_type in ("Div", "Mod") and dtype.is_integer() and not np.all(inputs[1]):
        return None
    given = [array for array in inputs if array is not None]
    plain = all(
        array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1 for array in [*given, np.empty(0, dtype.numpy())]
    )
    moves = node.op_type in (*RESHAPING, "Transpose", "Concat", "Gather", "Slice", "Expand")
    half = ir.DataType.BFLOAT16 in (dtype, *(value.dtype for value in node.inputs if value))
    if (plain or moves or (half and dtype.bitwidth >= 16)) and (node.version or 0) >= 7:
        try:
            with np.errstate(all="ignore"):
                result = _with_numpy(node, *given)
        except (IndexError, ValueError):
            return None  # it fails at run time too, unless that branch is never taken
        if result is not None:
            return [np.asarray(result, dtype.numpy())]
    return _with_onnxruntime(node, inputs)


def _with_numpy(node: ir.Node, *inputs: Array) -> Any:
    op_type, dims = node.op_type, static_dims(node.outputs[0])
    if dims is None or not inputs:
        return None
    x = inputs[0]
    if op_type in _ELEMENTWISE:
        return _ELEMENTWISE[op_type](*inputs)
    if op_type in RESHAPING:
        return x.reshape(dims)
    if op_type == "Div":
        return (x - np.fmod(x, inputs[1])) // inputs[1] if x.dtype.kind in "iu" else x / inputs[1]
    if op_type == "Mod":
        return np.fmod(*inputs) if setting(node, "fmod") else np.mod(*inputs)
    if op_type == "Cast":
        target = ir.DataType(setting(node, "to"))
        # Casting an out-of-range float to an integer is undefined, so leave that to the runtime.
        in_range = (
            not target.is_integer() or x.dtype.kind in "biu" or np.array_equal(x.astype(target.numpy()), np.trunc(x))
        )
        return x.astype(target.numpy()) if in_range else None
    if op_type == "Transpose":
        return x.transpose(setting(node, "perm"))
    if op_type == "Concat":
        return np.concatenate(inputs, setting(node, "axis"))
    if op_type == "Gather":
        return np.take(x, inputs[1], setting(node, "axis"))
    if op_type == "Expand":
        return np.broadcast_to(x, dims)
    if op_type == "ConstantOfShape":
        fill = setting(node, "value")
        return np.broadcast_to(0 if fill is None else fill.numpy().reshape(()), dims)
    if op_type == "Slice":
        starts, ends = setting(node, "starts"), setting(node, "ends")
        axes, steps = setting(node, "axes", list(range(len(starts)))), setting(node, "steps", [1] * len(starts))
        for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
            x = np.take(x, np.array(slice_range(x.shape[axis], *bounds), np.int64), axis)
        return x
    return None


def _with_onnxruntime(node: ir.Node, inputs: Sequence[Array | None]) -> list[Array] | None:
    names = ["" if array is None else f"x{index}" for index, array in enumerate(inputs)]
    results = [f"y{index}" for index in range(len(node.outputs))]
    proto = onnx.helper.make_node(node.op_type, names, results)
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    graph = onnx.helper.make_graph(
        [proto],
        "fold",
        [],
        [onnx.ValueInfoProto(name=name) for name in results],
        [onnx.numpy_helper.from_array(x, name) for name, x in zip(names, inputs, strict=True) if x is not None],
    )
    opset = node.version or 0
    model = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", opset)], ir_version=ort.ir_version_for(opset)
    )
    try:
        arrays = ort.plain_session(model.SerializeToString(), threads=1).run(None, {})
    except Exception:  # onnxruntime has no kernel, or the node fails; either way the node is not folded
        return None
    expected = [output.dtype and output.dtype.numpy() for output in node.outputs]
    return list(arrays) if [array.dtype for array in arrays] == expected else None
