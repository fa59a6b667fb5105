"""Replaces nodes that onnxruntime cannot run on a CPU by equivalent ones. float64 is never narrowed."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from converter.errors import Refusal
from converter.ir.builder import Builder, Value
from converter.ir.dtypes import HALVES
from converter.ir.editing import replace_node
from converter.ir.nodes import all_nodes, is_op, schema_for, setting
from converter.ir.rule_table import RuleTable
from converter.ops.normalization import scale_and_shift, standardize
from converter.ops.padding import pad_spatial
from converter.ops.tensors import arange
from converter.opsets.function_bodies import expand, has_outdated_body
from converter.opsets.products import as_matmul
from converter.opsets.widening import Binding, binding_of, type_name, widen
from converter.passes.matching import settings_of
from converter.system import ort
from converter.targets.onnxruntime import float64, old_faults
from converter.targets.onnxruntime.max_roi_pool import max_roi_pool

_NO_LAST_VERSION = 2**31 - 1
_TYPES_WITH_FEW_KERNELS = frozenset({ir.DataType.DOUBLE, ir.DataType.BFLOAT16})

# Replacements for nodes that a cast to a wider type cannot help.
rule = RuleTable("kernels")


def cast_around_missing_kernels(model: ir.Model) -> None:
    """A node with no exact replacement is left as it is. The check of the written file then reports it."""
    irreplaceable: set[ir.Node] = set()
    while missing := [node for node in all_nodes(model.graph) if node not in irreplaceable and lacks_kernel(node)]:
        irreplaceable.update(node for node in missing if node.graph is not None and not _replace(node))


def is_unknown(node: ir.Node) -> bool:
    """Whether this is an operator of another domain that onnxruntime does not define."""
    return node.domain != "" and (node.domain, node.op_type) not in _defined()


@functools.cache
def _defined() -> set[tuple[str, str]]:
    schemas = ort.onnxruntime().capi.onnxruntime_pybind11_state.get_all_operator_schema()
    return {(schema.domain, schema.name) for schema in schemas}


def lacks_kernel(node: ir.Node) -> bool:
    opset = node.version or 0
    if node.domain != "" or schema_for(node.op_type, opset) is None or (binding := binding_of(node, opset)) is None:
        return False
    if old_faults.is_faulty(node):
        return True
    if _kernels(node.op_type, opset):
        return not _has_kernel(node, binding)
    # With no kernel, onnxruntime runs the operator's function body, which may be outdated or lack kernels itself.
    return (
        has_outdated_body(node.op_type, opset)
        or not _TYPES_WITH_FEW_KERNELS.isdisjoint(binding.values())
        or node.op_type in rule
    )


def _replace(node: ir.Node) -> bool:
    try:
        if old_faults.is_faulty(node):
            old_faults.replace(node)
            return True
        if widen(node, node.version or 0, functools.partial(_has_kernel, node)):
            return True
        if node.op_type not in rule:
            return expand(node)
        replace_node(node, [rule.rules[node.op_type](Builder.before(node), node, *node.inputs)])
    except Refusal:
        return False
    return True


def _has_kernel(node: ir.Node, binding: Binding) -> bool:
    if is_op(node, "ConvTranspose") and any(_whole_strides_of_padding(node)):
        return False
    reduction = setting(node, "reduction", "none") if is_op(node, "ScatterElements", "ScatterND") else "none"
    dtype = binding.get("T")
    if reduction != "none" and (dtype in HALVES or (dtype == ir.DataType.BOOL and reduction in ("max", "min"))):
        return False  # onnxruntime loads this kernel, but it fails at run time
    return _runs(node.op_type, node.version or 0, tuple(binding.items()))


@functools.cache
def _runs(op_type: str, opset: int, binding: tuple[tuple[str, ir.DataType], ...]) -> bool:
    # If there is no float16 kernel, onnxruntime casts to float32 by itself.
    widened = [(name, ir.DataType.FLOAT if dtype == ir.DataType.FLOAT16 else dtype) for name, dtype in binding]
    return any(
        all(type_name(ir.TensorType(dtype)) in kernel[name] for name, dtype in types if name in kernel)
        for kernel in _kernels(op_type, opset)
        for types in (binding, widened)
    )


@functools.cache
def _kernels(op_type: str, opset: int) -> list[Mapping[str, list[str]]]:
    """The types that each of an operator's kernels takes, by type variable."""
    schema = schema_for(op_type, opset)
    found = []
    for kernel in _registry().get(op_type, ()) if schema else ():
        first, last = kernel.version_range
        if schema and (first == schema.since_version or first < schema.since_version <= last < _NO_LAST_VERSION):
            found.append(kernel.type_constraints)
    return found


@functools.cache
def _registry() -> dict[str, list[Any]]:
    registry: dict[str, list[Any]] = {}
    for kernel in ort.onnxruntime().capi.onnxruntime_pybind11_state.get_all_opkernel_def():
        if kernel.domain == "" and kernel.provider == "CPUExecutionProvider":
            registry.setdefault(kernel.op_name, []).append(kernel)
    return registry


@rule("Relu")
def _relu(b: Builder, node: ir.Node, x: Value) -> Value:
    return b.Max(x, 0)


@rule("NonZero")
def _non_zero(b: Builder, node: ir.Node, x: Value) -> Value:
    if x.dtype == ir.DataType.STRING:
        raise Refusal("strings are not numbers")
    return b.NonZero(b.Cast(x, to=ir.DataType.BOOL))


rule("Gemm")(as_matmul)
rule("MaxRoiPool")(max_roi_pool)


@rule("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(b: Builder, node: ir.Node, x: Value) -> Value:
    reduce = b.ReduceMax if node.op_type == "GlobalMaxPool" else b.ReduceMean
    return reduce(x, list(range(2, b.rank(x))))


@rule("InstanceNormalization")
def _instance_normalization(b: Builder, node: ir.Node, x: Value, scale: Value, bias: Value) -> Value:
    axes = list(range(2, b.rank(x)))
    y = standardize(b, x, axes, setting(node, "epsilon"))
    return scale_and_shift(b, y, *(b.Reshape(vector, [-1] + [1] * len(axes)) for vector in (scale, bias)))


@rule(*float64.FORMULAS)
def _in_float64(b: Builder, node: ir.Node, x: Value) -> Value:
    if x.dtype != ir.DataType.DOUBLE:
        raise Refusal("the formula is for float64 only")
    return float64.FORMULAS[node.op_type](b, x)


@rule("Resize")
def _nearest_by_gather(b: Builder, node: ir.Node, x: Value, *others: Value | None) -> Value:
    """There is no kernel for 64-bit types. Resize the indices of each axis instead, and gather the elements."""
    scales = setting(node, "scales")
    crops = setting(node, "coordinate_transformation_mode", "") == "tf_crop_and_resize"
    if setting(node, "mode") != "nearest" or crops or not scales or not isinstance(scales, list):
        raise Refusal("only nearest-neighbour resizing by constant scales can be gathered")
    no_roi = b.const([], ir.DataType.FLOAT)
    for axis, scale in zip(setting(node, "axes", range(len(scales))), scales, strict=True):
        if scale != 1:
            indices = arange(b, b.dim(x, axis), ir.DataType.INT32)
            (sources,) = b.node("Resize", [indices, no_roi, [scale]], settings_of(node, axes=None))
            x = b.Gather(x, sources, axis=axis)
    return x


@rule("ConvTranspose")
def _conv_transpose(b: Builder, node: ir.Node, x: Value, *weights: Value | None) -> Value:
    """onnxruntime requires `output_padding` below the stride. A whole stride of it equals one more zero input pixel."""
    pixels = _whole_strides_of_padding(node)
    if not any(pixels) or "output_shape" in node.attributes or setting(node, "auto_pad") != "NOTSET":
        raise Refusal("only output padding beside explicit pads can be moved to the input")
    strides = setting(node, "strides", [1] * len(pixels))
    rest = [amount % stride for amount, stride in zip(setting(node, "output_padding"), strides, strict=True)]
    padded = pad_spatial(b, x, [0] * len(pixels) + pixels)
    return b.node("ConvTranspose", [padded, *weights], settings_of(node, output_padding=rest))[0]


def _whole_strides_of_padding(node: ir.Node) -> list[int]:
    amounts = setting(node, "output_padding", [])
    strides = setting(node, "strides", [1] * len(amounts))
    return [amount // stride for amount, stride in zip(amounts, strides, strict=False)]
